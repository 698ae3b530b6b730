//! Carries one patch over. A file that needs no change is only named, and any other is copied.

use std::path::Path;
use std::rc::Rc;

use super::output::Output;
use crate::error::{Location, Result};
use crate::sops::{self, Decryption};
use crate::talos::patch::Patch;
use crate::yaml::{self, Document, Value};

const TEMPLATE_HINT: &str =
    "talosimg runs no Go templates; write the value, or use `vars` and `${NAME}`";

/// Rewrites the placeholders and escapes in one scalar as talosimg spells them.
pub type Respell<'a> = &'a mut dyn FnMut(&str) -> String;

/// A patch of the new project.
#[derive(Clone)]
pub struct Carried {
    pub path: String,
    /// None if it could not be read.
    patch: Option<Rc<Patch>>,
}

impl Carried {
    fn new(path: String, text: &str, output: &mut Output) -> Self {
        let documents = Document::parse_all(Path::new(&path), text.into());
        output.needs_variables |=
            documents.iter().flatten().any(|document| document.mentions("${"));
        Self { patch: documents.and_then(Patch::read).ok().map(Rc::new), path }
    }

    pub fn is_independent_of(&self, other: &Self) -> bool {
        self.patch
            .as_ref()
            .zip(other.patch.as_ref())
            .is_some_and(|(own, other)| own.is_independent_of(other))
    }

    pub fn patch(&self) -> Option<Rc<Patch>> {
        self.patch.clone()
    }
}

/// Keeps every `${` as text.
pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

/// Applies `respell` to every key and text, and leaves out each entry that holds a Go template.
pub fn convert(value: &Value, respell: Respell) -> Option<Value> {
    Some(match value {
        Value::String(text) if text.contains("{{") => return None,
        Value::String(text) => Value::String(respell(text)),
        Value::List(items) => {
            Value::List(items.iter().filter_map(|item| convert(item, respell)).collect())
        }
        Value::Map(entries) => Value::Map(
            entries
                .iter()
                .filter_map(|(key, value)| Some((convert(key, respell)?, convert(value, respell)?)))
                .collect(),
        ),
        other => other.clone(),
    })
}

/// Lists each scalar that [`convert`] leaves out.
pub fn report_templates(document: &Document, output: &mut Output) {
    for place in document.scalar_locations().into_iter().filter_map(template_in) {
        output.skip(Some(place), "this Go template is left out", TEMPLATE_HINT);
    }
}

fn template_in(place: Location) -> Option<Location> {
    let start = place.bytes.start + place.source.text.get(place.bytes.clone())?.find("{{")?;
    Some(Location { bytes: start..start + 2, ..place })
}

/// A patch of documents that the import has made. None if there are none.
pub fn generated(stem: &str, documents: &[Value], output: &mut Output) -> Option<Carried> {
    let text = emit(documents);
    (!documents.is_empty()).then(|| Carried::new(output.add(stem, text.clone()), &text, output))
}

fn emit(documents: &[Value]) -> String {
    Vec::from_iter(documents.iter().map(yaml::emit)).join("---\n")
}

/// A patch that the project file holds as text, at `place`.
pub fn inline(
    stem: &str,
    text: String,
    place: &Location,
    respell: Respell,
    output: &mut Output,
) -> Option<Carried> {
    let documents = parsed(Document::parse_nested(text.clone(), place), place.clone(), output)?;
    documents.iter().for_each(|document| report_templates(document, output));
    let text = rewritten(&text, respell)?;
    Some(Carried::new(output.add(stem, text.clone()), &text, output))
}

/// A patch file that the project file names at `place`.
pub async fn file(
    path: &Path,
    place: Option<Location>,
    respell: Respell<'_>,
    output: &mut Output,
) -> Result<Option<Carried>> {
    let (text, reference) =
        (yaml::read_text(path).map_err(|error| error.at(place.clone()))?, output.reference(path)?);
    let documents = Document::parse_all(path, text.clone()).unwrap_or_default();
    if !sops::is_encrypted(&documents) {
        return Ok(of_text(path, text, Some(reference), respell, output));
    }
    let Ok(opened) = sops::open(path, Decryption::On).await else {
        let what = format!(
            "{} could not be decrypted, so its placeholders are not checked",
            path.display()
        );
        output.skip(place, what, "`talosimg render` warns of any that it cannot fill in");
        return Ok(Some(Carried { path: reference, patch: None }));
    };
    if rewritten(&opened.text, respell).is_some_and(|own| own != opened.text) {
        let what =
            format!("{} is encrypted, so its placeholders are not converted", path.display());
        output.skip(place, what, "edit it with sops: write `$patch`, `${NAME}` for a variable, `$${` to keep `${`, and no Go template");
    }
    Ok(Some(Carried::new(reference, &opened.text, output)))
}

/// A patch with the text of the file at `path`. With a `reference`, the file still has that text.
pub fn of_text(
    path: &Path,
    text: String,
    reference: Option<String>,
    respell: Respell,
    output: &mut Output,
) -> Option<Carried> {
    let whole = Location::whole(path, &text);
    let documents = parsed(Document::parse_all(path, text.clone()), whole, output)?;
    documents.iter().for_each(|document| report_templates(document, output));
    let converted = rewritten(&text, respell)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(".tpl").trim_end_matches(".yaml").trim_end_matches(".yml");
    let path = reference
        .filter(|_| converted == text)
        .unwrap_or_else(|| output.add(stem, converted.clone()));
    Some(Carried::new(path, &converted, output))
}

fn parsed(
    documents: Result<Vec<Document>>,
    whole: Location,
    output: &mut Output,
) -> Option<Vec<Document>> {
    let report = |error: crate::error::Error| match template_in(whole) {
        Some(place) => output.skip(
            Some(place),
            "this whole patch is left out, because it is a Go template",
            TEMPLATE_HINT,
        ),
        None => output.skip_for(error.context("this patch is left out")),
    };
    documents.map_err(report).ok()
}

/// The text with its scalars converted. It keeps its comments and layout where that is possible.
/// None if it holds no patch.
fn rewritten(text: &str, respell: Respell) -> Option<String> {
    let values =
        |documents: &[Document]| Vec::from_iter(documents.iter().map(|own| own.as_written().0));
    let documents = Document::parse_all(Path::new(""), text.into()).ok()?;
    let wanted =
        Vec::from_iter(values(&documents).iter().filter_map(|value| convert(value, respell)));
    let mut spans =
        Vec::from_iter(documents.iter().flat_map(Document::scalar_locations).map(|own| own.bytes));
    spans.sort_by_key(|span| span.start);
    let (mut edited, mut copied) = (String::new(), 0);
    for span in spans {
        if let Some((between, scalar)) = text.get(copied..span.start).zip(text.get(span.clone())) {
            (edited, copied) = (edited + between + &respell(scalar), span.end);
        }
    }
    edited += &text[copied..];
    let is_right =
        Document::parse_all(Path::new(""), edited.clone()).is_ok_and(|own| values(&own) == wanted);
    let is_empty = wanted
        .iter()
        .all(|value| !value.is_scalar() && value.entries().is_empty() && value.items().is_empty());
    (!is_empty).then(|| if is_right { edited } else { emit(&wanted) })
}
