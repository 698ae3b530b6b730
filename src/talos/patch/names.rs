//! Checks a patch's kinds, keys and types against those that a Talos version has.

use super::operations;
use super::walk::{self, Visit};
use super::{Action, Patch, Step};
use crate::error::{Error, Problems, Result};
use crate::model::Minor;
use crate::talos::config::MAIN;
use crate::talos::schema::{self, KINDS, RULES, Type};
use crate::yaml::Value;
use crate::{sops, suggest};

/// The most problems that are reported for one document. More usually means the wrong file.
const MAX_PROBLEMS: usize = 20;

impl Patch {
    pub fn check_names(&self, talos: Minor) -> Result<()> {
        let mut problems = Problems::default();
        for step in &self.steps {
            problems.keep(step.check_names(talos));
        }
        problems.finish()
    }
}

impl Step {
    fn check_names(&self, talos: Minor) -> Result<()> {
        let Some(written) = &self.written else { return Ok(()) };
        if let Action::Strategic(identity, _, rest) = &self.action
            && identity.kind() != MAIN
        {
            let (document, _) = written.as_written();
            // A document that only deletes never reaches the node.
            let checked = check_kind(&document, identity.kind(), rest.as_ref().map(|_| talos));
            checked.map_err(|error| error.at(written.locate(&["kind"])))?;
        }
        let (mut problems, mut count) = (Problems::default(), 0);
        self.walk(&mut |visit| {
            if let Err(error) =
                check(visit, talos, matches!(self.action, Action::Strategic(.., None)))
                && count < MAX_PROBLEMS
            {
                count += 1;
                let place = match &self.action {
                    Action::Operation(_) => operations::locate_keys(written, visit.keys),
                    Action::Strategic(..) => written.search(visit.keys, None),
                };
                problems.add(error.at(place).at(Some(self.location.clone())));
            }
        });
        problems.finish()
    }
}

fn check_kind(document: &Value, kind: &str, talos: Option<Minor>) -> Result<()> {
    let api_version = document.get("apiVersion").map(Value::text).unwrap_or_default();
    let Some(keys) = Type::of_kind(kind) else {
        let kinds = KINDS.iter().map(|(kind, _)| kind.as_str()).filter(|kind| *kind != MAIN);
        let hint = match suggest::nearest(kind, kinds) {
            _ if document.get("metadata").is_some() => {
                "this looks like a Kubernetes manifest; list its file in `manifests`".into()
            }
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "Talos's configuration reference lists the kinds".into(),
        };
        return Err(Error::input(format!("unknown kind `{kind}`")).hint(hint));
    };
    if api_version != MAIN {
        return Err(Error::input(format!("{kind} has no `apiVersion` `{api_version}`"))
            .hint("write `apiVersion: v1alpha1`"));
    }
    if let Some((talos, since)) = talos.zip(RULES.since(kind)).filter(|(own, since)| own < since) {
        return Err(too_new(kind, talos, since, &super::other_form::old_forms(document)));
    }
    if keys.field("name").is_some() && document.get("name").is_none_or(|name| name.text() == "") {
        return Err(Error::input(format!("the {kind} has no `name`"))
            .hint("add one; a patch finds its document by kind and name"));
    }
    Ok(())
}

fn too_new(what: &str, talos: Minor, since: Minor, old_forms: &[String]) -> Error {
    let upgrade = format!("use Talos {since} or later");
    Error::input(format!("Talos {talos} has no {what}, which came with Talos {since}")).hint(
        match old_forms {
            [] => format!("remove it, or {upgrade}"),
            forms => format!("write it as {}, or {upgrade}", forms.join(" and ")),
        },
    )
}

fn check(visit: &Visit, talos: Minor, only_deletes: bool) -> Result<()> {
    let Visit { path, outer, value, .. } = *visit;
    let (shown, key) = (schema::shown(path), visit.keys.last().copied().unwrap_or_default());
    let Some(expected) = visit.expected else {
        let hint =
            match misplaced(key, path).filter(|_| suggest::nearest(key, outer.keys()).is_none()) {
                Some(place) => format!("did you mean `{place}`? Check its indentation"),
                None => suggest::choice(key, outer.keys()),
            };
        return Err(Error::input(format!("unknown key `{shown}`")).hint(hint));
    };
    if walk::is_deletion(value) || only_deletes {
        return Ok(());
    }
    if let Some(since) = RULES.since(path).filter(|since| talos < *since) {
        return Err(too_new(&format!("`{shown}`"), talos, since, &[]));
    }
    match (outer, value) {
        (Type::Flags, Value::List(_)) if talos < RULES.flag_lists_since => {
            Err(too_new("list as the value of a flag", talos, RULES.flag_lists_since, &[]))
        }
        (Type::Flags, Value::List(items)) if items.iter().all(Value::is_scalar) => Ok(()),
        _ => wanted_type(expected, value).map_or(Ok(()), |(wanted, example)| {
            let shown = shown.replace(schema::ANY_KEY, key);
            Err(Error::input(format!("`{shown}` takes {wanted}"))
                .hint(format!("write it as in `{key}: {example}`")))
        }),
    }
}

/// Finds `key` one level above or below where the patch has it.
fn misplaced(key: &str, path: &str) -> Option<String> {
    let (parent, _) = path.rsplit_once('.')?;
    let below = Type::at(parent)?.keys().map(|inner| format!("{parent}.{inner}"));
    let mut near = parent.rsplit_once('.').map(|(above, _)| above.into()).into_iter().chain(below);
    let found = near.find(|place: &String| {
        Type::at(place).is_some_and(|own| own.keys().any(|own| own == key))
    })?;
    Some(format!("{}.{key}", schema::shown(&found)))
}

/// Says what `expected` takes, with an example, if `value` is something else.
fn wanted_type(expected: &Type, value: &Value) -> Option<(&'static str, &'static str)> {
    // The type of a value that was not filled in or decrypted is unknown.
    let is_placeholder =
        value.as_str().is_some_and(|text| text.contains("${") || sops::is_ciphertext(text));
    match (expected, value) {
        _ if is_placeholder => None,
        (Type::Any, _) | (_, Value::Null) => None,
        (Type::List(item), Value::List(items)) => {
            let mut items = items.iter().filter(|item| !walk::is_deletion(item));
            items.find_map(|value| wanted_type(item, value)).map(|_| match **item {
                Type::Struct(_) => ("a list of maps", "[{KEY: VALUE}]"),
                _ => ("a list of single values", "[ONE, OTHER]"),
            })
        }
        (Type::List(_), _) => Some(("a list", "[ITEM]")),
        (Type::Struct(_) | Type::Map(_) | Type::Flags, Value::Map(_)) => None,
        (Type::Struct(_) | Type::Map(_) | Type::Flags, _) => Some(("a map", "{KEY: VALUE}")),
        (_, Value::List(_) | Value::Map(_)) => Some(("a single value", "VALUE")),
        (Type::Bool, _) if walk::typed(expected, value).as_bool().is_none() => {
            Some(("true or false", "true"))
        }
        (Type::Number | Type::OptionalNumber, _) => {
            let number = walk::typed(expected, value).resolved();
            (!matches!(number, Value::Integer(_) | Value::Float(_))).then_some(("a number", "1"))
        }
        _ => None,
    }
}
