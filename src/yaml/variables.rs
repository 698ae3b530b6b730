//! Fills in `${NAME}` inside the scalars of a parsed document. A value is never parsed as YAML, so
//! it cannot change the document's structure.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::Document;
use super::tree::{Content, Node};
use crate::error::{Error, Location, Problems, Result};
use crate::secret::Secret;
use crate::suggest;

/// How much the variables may add to the patches of one node, or to the values of one add-on.
const MAX_FILLED_BYTES: usize = 32 << 20;

pub type Scope = BTreeMap<String, Variable>;

#[derive(Clone)]
pub struct Variable {
    /// The value, or else why there is none.
    value: Result<Node>,
    is_secret: bool,
    has_type: bool,
}

/// One part of a scalar's text.
#[derive(PartialEq)]
pub enum Part<'a> {
    Text(&'a str),
    Name(&'a str),
}

/// Fills documents from the scopes, of which the first that has a name wins.
pub struct Filler<'a> {
    scopes: Vec<&'a Scope>,
    filled_bytes: usize,
    /// Each scalar that a secret value went into.
    pub secrets: Vec<Secret>,
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'))
}

/// Splits a text at each `${NAME}`. The escape `$${` gives the text `${`.
pub fn parts(mut text: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        let name = after.split_once(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
        let name = name.filter(|(name, _)| is_name(name) && after[name.len()..].starts_with('}'));
        text = match (before.strip_suffix('$'), name) {
            (None, Some((name, rest))) => {
                parts.extend([Part::Text(before), Part::Name(name)]);
                rest
            }
            (escaped, _) => {
                parts.extend([Part::Text(escaped.unwrap_or(before)), Part::Text("${")]);
                after
            }
        };
    }
    parts.push(Part::Text(text));
    parts.retain(|part| *part != Part::Text(""));
    parts
}

/// Finds a placeholder that nothing will fill in, and says what to do about it.
pub fn leftover(text: &str, has_variables: bool) -> Option<(&str, &'static str)> {
    let enclosed =
        |start: usize, end: &str| Some(&text[start..start + text[start..].find(end)? + end.len()]);
    if let Some(template) = text.find("{{").and_then(|start| enclosed(start, "}}")) {
        return Some((template, "talosimg runs no templates; use `vars` and `${NAME}` instead"));
    }
    let starts = text.match_indices("${").map(|(start, _)| start);
    let found = starts.filter(|start| !(has_variables && text[..*start].ends_with('$')));
    let mut found = found.map_while(|start| enclosed(start, "}"));
    match has_variables {
        true => found.find(|found| !is_name(&found[2..found.len() - 1])).map(|found| {
            (found, "only a plain `${NAME}` is filled in; write `$${` to keep the text")
        }),
        false => found
            .next()
            .map(|found| (found, "to have it filled in, declare it in `vars` or `varsFrom`")),
    }
}

impl Variable {
    pub fn of(value: Document, is_secret: bool) -> Self {
        Self { value: Ok(value.root), is_secret, has_type: true }
    }

    pub fn text(text: impl ToString, is_secret: bool) -> Self {
        let content = Content::Scalar { text: text.to_string(), plain: false };
        Self { value: Ok(Node { content, bytes: 0..0 }), is_secret, has_type: true }
    }

    /// A secret text with no type of its own. It is read as if it were written in place of the
    /// placeholder, so it stays text if that is quoted.
    pub fn untyped(text: String) -> Self {
        Self { has_type: false, ..Self::text(text, true) }
    }

    /// The texts in the value, if that is secret.
    pub fn secrets(&self) -> impl Iterator<Item = Secret> {
        let value = self.value.as_ref().ok().filter(|_| self.is_secret);
        value.into_iter().flat_map(Node::texts).filter(|text| !text.is_empty()).map(Secret::new)
    }

    /// A variable that is declared, and that is an error to use.
    pub fn missing(why: Error) -> Self {
        Self { value: Err(why), is_secret: false, has_type: true }
    }

    /// Stands for an encrypted value. Each of its scalars fills in as the placeholder itself.
    pub fn unread(name: &str, mut value: Document) -> Self {
        value
            .root
            .each_scalar(&mut |text, plain| (*text, *plain) = (format!("${{{name}}}"), false));
        Self::of(value, false)
    }
}

impl Document {
    /// Whether any key or value contains `part`.
    pub fn mentions(&self, part: &str) -> bool {
        self.root.texts().iter().any(|text| text.contains(part))
    }

    /// Where each scalar is written, keys too. An alias repeats the place of its anchor.
    pub fn scalar_locations(&self) -> Vec<Location> {
        self.root.scalars().into_iter().map(|node| self.location(node)).collect()
    }

    /// Each key of the map at `path`, with its value as a document of its own.
    pub fn children(&self, path: &[&str]) -> Vec<(String, Self)> {
        let Some((_, Node { content: Content::Map(entries), .. })) = self.find(path) else {
            return Vec::new();
        };
        let child = |node: &Node| Self { source: self.source.clone(), root: node.clone() };
        entries.iter().filter_map(|(key, value)| Some((key.text()?.into(), child(value)))).collect()
    }
}

impl Node {
    /// Every scalar, keys too.
    fn scalars(&self) -> Vec<&Self> {
        match &self.content {
            Content::Scalar { .. } => vec![self],
            Content::List(items) => items.iter().flat_map(Self::scalars).collect(),
            Content::Map(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .flat_map(Self::scalars)
                .collect(),
        }
    }

    fn texts(&self) -> Vec<&str> {
        self.scalars().into_iter().filter_map(Self::text).collect()
    }

    /// Visits every scalar that is not a key.
    fn each_scalar(&mut self, visit: &mut dyn FnMut(&mut String, &mut bool)) {
        match &mut self.content {
            Content::Scalar { text, plain } => visit(text, plain),
            Content::List(items) => items.iter_mut().for_each(|item| item.each_scalar(visit)),
            Content::Map(entries) => {
                entries.iter_mut().for_each(|(_, value)| value.each_scalar(visit))
            }
        }
    }

    /// Makes errors about any part of this value point at `bytes`.
    fn move_to(&mut self, bytes: &Range<usize>) {
        self.bytes = bytes.clone();
        match &mut self.content {
            Content::Scalar { .. } => {}
            Content::List(items) => items.iter_mut().for_each(|item| item.move_to(bytes)),
            Content::Map(entries) => {
                entries
                    .iter_mut()
                    .flat_map(|(key, value)| [key, value])
                    .for_each(|node| node.move_to(bytes));
            }
        }
    }
}

impl<'a> Filler<'a> {
    pub fn new(scopes: Vec<&'a Scope>) -> Self {
        Self { scopes, filled_bytes: 0, secrets: Vec::new() }
    }

    pub fn fill(&mut self, document: &Document) -> Result<Document> {
        let (mut root, mut problems) = (document.root.clone(), Problems::default());
        self.fill_node(&mut root, document, &mut problems);
        problems.finish().map(|()| Document { source: document.source.clone(), root })
    }

    fn fill_node(&mut self, node: &mut Node, document: &Document, problems: &mut Problems) {
        match &mut node.content {
            Content::Scalar { .. } => self.fill_scalar(node, false, document, problems),
            Content::List(items) => {
                items.iter_mut().for_each(|item| self.fill_node(item, document, problems))
            }
            Content::Map(entries) => {
                let mut keys = HashSet::new();
                for (key, value) in entries {
                    self.fill_scalar(key, true, document, problems);
                    if !keys.insert(key.text().map(String::from)) {
                        let error =
                            Error::input("with its variables filled in, this key appears twice");
                        problems.add(
                            error.at(Some(document.location(key))).hint("merge the two into one"),
                        );
                    }
                    self.fill_node(value, document, problems);
                }
            }
        }
    }

    fn fill_scalar(
        &mut self,
        node: &mut Node,
        is_key: bool,
        document: &Document,
        problems: &mut Problems,
    ) {
        let Some(text) = node.text().filter(|text| text.contains("${")) else { return };
        if self.filled_bytes > MAX_FILLED_BYTES {
            return;
        }
        let filled = match parts(text)[..] {
            [Part::Name(name)] if !is_key => {
                self.value(name).map(|(value, variable)| match (&value.content, &node.content) {
                    (Content::Scalar { text, .. }, Content::Scalar { plain, .. })
                        if !variable.has_type =>
                    {
                        Content::Scalar { text: text.clone(), plain: *plain }
                    }
                    (content, _) => content.clone(),
                })
            }
            ref parts => self.joined(parts).map(|text| Content::Scalar { text, plain: false }),
        };
        if let Some(content) =
            problems.keep(filled.map_err(|error| error.at(Some(document.location(node)))))
        {
            node.content = content;
            node.move_to(&node.bytes.clone());
        }
    }

    fn joined(&mut self, parts: &[Part]) -> Result<String> {
        let (mut joined, mut holds_secret) = (String::new(), false);
        for part in parts {
            joined += match *part {
                Part::Text(text) => text,
                Part::Name(name) => {
                    let (value, variable) = self.value(name)?;
                    holds_secret |= variable.is_secret;
                    let text = if value.is_null() { Some("") } else { value.text() };
                    text.ok_or_else(|| {
                        Error::input(format!(
                            "the variable {name} is a list or a map, and cannot be part of a text"
                        ))
                        .hint(format!("make `${{{name}}}` the whole value"))
                    })?
                }
            };
        }
        self.secrets.extend(holds_secret.then(|| Secret::new(joined.clone())));
        Ok(joined)
    }

    fn value(&mut self, name: &str) -> Result<(&'a Node, &'a Variable)> {
        let variable = self.scopes.iter().find_map(|scope| scope.get(name)).ok_or_else(|| {
            let names = self.scopes.iter().flat_map(|scope| scope.keys()).map(String::as_str);
            let fix = suggest::nearest(name, names)
                .map_or("declare it in `vars`, `varsFrom` or `varsFromEnv`.".into(), |near| {
                    format!("did you mean `{near}`?")
                });
            Error::input(format!("the variable {name} is not defined"))
                .hint(format!("{fix} To keep the text as it is, write `$${{{name}}}`"))
        })?;
        let value = variable.value.as_ref().map_err(Clone::clone)?;
        let texts = value.texts();
        self.filled_bytes += texts.iter().map(|text| text.len() + size_of::<Node>()).sum::<usize>();
        if self.filled_bytes > MAX_FILLED_BYTES {
            let message =
                format!("the variables add more than the limit of {} MiB", MAX_FILLED_BYTES >> 20);
            return Err(Error::input(message).hint(format!("check the value of {name}")));
        }
        Ok((value, variable))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> Result<serde_json::Value> {
        let values =
            "{N: 9000, QUOTED: '1.10', YAML: 'a: [b]  # c', LIST: [x], NESTED: '${N}', NONE: }";
        let values = Document::parse("vars", values.into())?.children(&[]).into_iter();
        let scope = values.map(|(name, value)| (name, Variable::of(value, false))).collect();
        Filler::new(vec![&scope]).fill(&Document::parse("patch", text.into())?)?.decode()
    }

    #[test]
    fn a_value_stays_text_unless_it_is_the_whole_scalar() {
        for (text, expected) in [
            ("a: ${N}", r#"{"a":9000}"#),
            ("a: ['${LIST}', '${QUOTED}']", r#"{"a":[["x"],"1.10"]}"#),
            ("a: ${N}${N}${NONE}", r#"{"a":"90009000"}"#),
            ("a: ${YAML}", r#"{"a":"a: [b]  # c"}"#),
            ("${N}: ${NESTED}", r#"{"9000":"${N}"}"#),
            ("a: $${N} $N $$ ${N:-1} ${", r#"{"a":"${N} $N $$ ${N:-1} ${"}"#),
        ] {
            assert_eq!(filled(text).unwrap().to_string(), expected);
        }
        for (text, expected) in [
            ("a: 1\nb: x${LISTS}", "patch:2:4"),
            ("a: x${LIST}", "a list or a map"),
            ("{'9000': 1, '${N}': 2}", "appears twice"),
        ] {
            assert!(filled(text).unwrap_err().to_string().contains(expected), "{text}");
        }
    }
}
