//! Loads what `--schematic` names: a file, a preset or an id.

use std::path::Path;

use include_dir::{Dir, include_dir};

use super::Schematic;
use crate::error::{Error, Result};
use crate::model::SchematicId;
use crate::suggest;
use crate::yaml::Document;

/// Each file is a preset, and the file's stem is the preset's name.
static PRESETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/schematics");

#[derive(Clone)]
pub enum Base {
    Known(Box<Schematic>),
    /// A schematic whose contents only the Factory knows.
    Id(SchematicId),
}

impl Default for Base {
    fn default() -> Self {
        Self::Known(Box::default())
    }
}

impl Base {
    /// A preset wins over a file with the same name, so that a name means the same in every folder.
    pub fn load(reference: &str, dir: &Path) -> Result<Self> {
        let known = |schematic| Self::Known(Box::new(schematic));
        if let Some(found) = presets().find(|(name, _)| *name == reference) {
            return preset(found).map(known);
        }
        if let Ok(digest) = reference.parse() {
            let id = SchematicId(digest);
            let same = presets().flat_map(preset).find(|preset| preset.id() == id);
            return Ok(same.map_or(Self::Id(id), known));
        }
        let path = if reference == "-" { "/dev/stdin".into() } else { dir.join(reference) };
        if !path.exists() && !reference.contains(['/', '.']) {
            let hint = if reference.len() > 16 && reference.chars().all(|c| c.is_ascii_hexdigit()) {
                format!("an id has 64 hex digits, and this has {}", reference.len())
            } else {
                suggest::choice(reference, preset_names())
            };
            let message = format!("`{reference}` is not a preset, a schematic id or a file");
            return Err(Error::input(message).hint(hint));
        }
        Schematic::parse(&Document::read(&path)?).map(known)
    }
}

/// The name and the text of each preset, in the order of the files' names.
fn presets() -> impl Iterator<Item = (&'static str, &'static str)> {
    PRESETS.files().filter_map(|file| {
        Some((file.path().to_str()?.strip_suffix(".yaml")?, file.contents_utf8()?))
    })
}

pub fn preset_names() -> Vec<&'static str> {
    presets().map(|(name, _)| name).collect()
}

fn preset((name, text): (&str, &str)) -> Result<Schematic> {
    let schematic = Schematic::parse(&Document::parse(name, text.into())?)?;
    // An error should not point into a file that the user does not have.
    Ok(Schematic { locations: Default::default(), ..schematic })
}
