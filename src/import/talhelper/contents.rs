//! Carries inline manifests and machine files, whose contents may be `@PATH`.

use super::Reader;
use crate::error::Result;
use crate::import::patch_text;
use crate::sops;
use crate::yaml::{self, Document, Value};

impl Reader<'_> {
    /// An encrypted manifest cannot go into a patch, so it is added to `files` for `manifests`.
    pub(super) fn inline_manifests(&mut self, files: &mut Vec<String>) -> Result<Option<Value>> {
        let mut manifests = Vec::new();
        for item in self.config.items(&["inlineManifests"]) {
            manifests.extend(self.with_contents(&item, "contents", Some(files))?);
        }
        Ok((!manifests.is_empty()).then_some(Value::List(manifests)))
    }

    pub(super) fn machine_files(&mut self, owner: &Document) -> Result<Value> {
        let mut files = Vec::new();
        for item in owner.items(&["machineFiles"]) {
            files.extend(self.with_contents(&item, "content", None)?);
        }
        Ok(Value::List(files))
    }

    /// The item with its contents under `key`. These are no Go templates, so `{{` stays.
    fn with_contents(
        &mut self,
        item: &Document,
        key: &str,
        encrypted: Option<&mut Vec<String>>,
    ) -> Result<Option<Value>> {
        let (mut value, place) = item.clone().without("skipEnvsubst").without(key).as_written();
        value = patch_text::convert(&value, &mut |text| self.env.respell(text)).unwrap_or(value);
        let Some(written) = item.child(&[key]) else { return Ok(Some(value)) };
        let text = written.as_written().0.text();
        if !text.starts_with('@') {
            value.set(key, Value::String(self.env.respell(&text)));
            return Ok(Some(value));
        }
        let Some(path) = self.path(&written) else { return Ok(None) };
        let text = yaml::read_text(&path).map_err(|error| error.at(written.locate(&[])))?;
        if sops::holds_ciphertext(&text) {
            let (what, hint) = match encrypted {
                Some(files) => {
                    files.push(self.output.reference(&path)?);
                    (
                        "this manifest is encrypted, so it is listed in `manifests`",
                        "there it is named after its file, and its variables are not filled in",
                    )
                }
                None => (
                    "this file is left out, because it is encrypted",
                    "put its text into an encrypted patch or variable",
                ),
            };
            self.output.skip(Some(place), what, hint);
            return Ok(None);
        }
        let contents = if self.is_on(item, "skipEnvsubst") {
            patch_text::escape(&text)
        } else {
            self.env.respell(&text)
        };
        value.set(key, Value::String(contents));
        Ok(Some(value))
    }
}
