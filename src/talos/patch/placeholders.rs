//! Fills in a patch's variables, and warns of the placeholders that would reach Talos.

use super::{Patch, Step};
use crate::error::{self, Error, Result};
use crate::progress;
use crate::talos::schema::{RULES, Type};
use crate::yaml::Value;
use crate::yaml::variables::{self, Filler};

impl Patch {
    /// None if the patch has no placeholder, and so stays as it is.
    pub fn filled(&self, filler: &mut Filler) -> Result<Option<Self>> {
        let Some(documents) = &self.template else { return Ok(None) };
        Self::read(error::all(documents.iter().map(|document| filler.fill(document)))?).map(Some)
    }

    /// `has_variables` says that each `${NAME}` will be filled in.
    pub fn warn_of_placeholders(&self, has_variables: bool, is_encrypted: bool) {
        self.steps.iter().for_each(|step| step.warn_of_placeholders(has_variables, is_encrypted));
    }
}

impl Step {
    fn warn_of_placeholders(&self, has_variables: bool, is_encrypted: bool) {
        let Some(written) = &self.written else { return };
        self.walk(&mut |visit| {
            // The walk comes to the values inside a struct or a map by itself.
            let is_last = visit.expected.is_some_and(|expected| {
                !matches!(expected.item(), Type::Struct(_) | Type::Map(_) | Type::Flags)
                    || visit.value.is_scalar()
            });
            let is_checked = is_last && !RULES.contents.contains(visit.path);
            let values =
                visit.value.leaves().into_iter().filter(|_| is_checked).filter_map(Value::as_str);
            let places =
                values.map(|text| (text, true)).chain(visit.keys.last().map(|key| (*key, false)));
            for (text, is_value) in places {
                let Some((found, hint)) = variables::leftover(text, has_variables) else {
                    continue;
                };
                let found =
                    if is_encrypted { "a placeholder".into() } else { format!("`{found}`") };
                let place = match is_value {
                    true => {
                        written.search(visit.keys, Some(text)).or(written.search(&[], Some(text)))
                    }
                    false => written.search(visit.keys, None),
                };
                let warning = Error::input(format!("{found} goes to Talos as it stands"));
                progress::warn_once(warning.at(place).at(Some(self.location.clone())).hint(hint));
            }
        });
    }
}
