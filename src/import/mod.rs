//! Writes a talosimg project from one of talhelper or topf.
//!
//! The aim is that the project gives each node the config that it already has. Whatever cannot be
//! carried over is listed, and no decrypted value is written.

mod draft;
mod output;
mod patch_text;
mod talhelper;
mod topf;

use std::path::{Path, PathBuf};

use self::output::Output;
use crate::error::{Error, Problem, Result};
use crate::project;
use crate::yaml::Document;

pub struct Imported {
    pub files: Vec<PathBuf>,
    pub not_carried: Vec<Problem>,
}

/// `source` is the other tool's project file, or its folder. The new project goes to `out`, or else
/// beside that file.
pub async fn import(
    source: &Path,
    out: Option<&Path>,
    json_schema: &serde_json::Value,
) -> Result<Imported> {
    let inside = ["talconfig.yaml", "talconfig.yml", "topf.yaml"].map(|name| source.join(name));
    let source = inside.iter().find(|path| path.is_file()).map_or(source, PathBuf::as_path);
    let (document, dir) =
        (Document::read_secret(source)?, source.parent().unwrap_or(Path::new("")));
    let mut output = Output::new(out.unwrap_or(dir))?;
    let has = |key| document.locate(&[key]).is_some();
    let draft = match () {
        () if has("clusterName") && has("clusterEndpoint") => {
            topf::read(&document, dir, &mut output).await?
        }
        () if has("clusterName") && has("endpoint") => {
            talhelper::read(&document, dir, &mut output).await?
        }
        () => {
            return Err(Error::input(format!(
                "{} is a project of neither talhelper nor topf",
                source.display()
            ))
            .hint(
                "name a talconfig.yaml, which has `clusterName` and `endpoint`, or a topf.yaml",
            ));
        }
    };
    let name = source.file_name().unwrap_or_default().to_string_lossy();
    let text = draft.text(&crate::printable::line(&name), output.needs_variables);
    let mut files = output.write(text)?;
    files.extend(project::add_companions(&output.dir, json_schema)?);
    Ok(Imported { files, not_carried: output.not_carried })
}
