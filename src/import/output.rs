//! Collects the files of the new project, and what could not be carried into it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Location, Problem, Result};
use crate::files::{self, Access};
use crate::project::{self, FILE_NAME};

/// The folder for the patches and schematics that the import makes.
const FOLDER: &str = "imported";

pub struct Output {
    pub dir: PathBuf,
    /// Each file by its path from `dir`.
    files: Vec<(String, String)>,
    pub not_carried: Vec<Problem>,
    /// Set once a patch has a placeholder or its escape.
    pub needs_variables: bool,
}

impl Output {
    pub fn new(dir: &Path) -> Result<Self> {
        if let Some(existing) = project::project_file_in(dir) {
            return Err(exists(&existing));
        }
        Ok(Self {
            dir: dir.into(),
            files: Vec::new(),
            not_carried: Vec::new(),
            needs_variables: false,
        })
    }

    /// How the new project names a file of the old one.
    pub fn reference(&self, path: &Path) -> Result<String> {
        let from = if self.dir.as_os_str().is_empty() { Path::new(".") } else { &self.dir };
        let [path, from] = [path, from].map(|path| resolved(path).cannot("find", path));
        let path = path?;
        let relative = pathdiff::diff_paths(&path, from?).unwrap_or(path).display().to_string();
        // In a list of patches, a leading `@` is not part of the name.
        Ok(if relative.starts_with('@') { format!("./{relative}") } else { relative })
    }

    /// Adds a file, and returns its path for the project. Equal files with one name are added once.
    pub fn add(&mut self, stem: &str, text: String) -> String {
        let stem = stem.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.', "-");
        let mut number = 1;
        loop {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            let name = format!("{FOLDER}/{}{suffix}.yaml", stem.trim_start_matches('.'));
            match self.files.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name)) {
                Some((own, own_text)) if *own_text == text => return own.clone(),
                Some(_) => number += 1,
                None => return self.files.push_mut((name, text)).0.clone(),
            }
        }
    }

    pub fn skip(&mut self, place: Option<Location>, what: impl Display, hint: impl Display) {
        self.skip_for(Error::input(what).at(place).hint(hint));
    }

    pub fn skip_for(&mut self, error: Error) {
        for problem in error.problems {
            if !self.not_carried.contains(&problem) {
                self.not_carried.push(problem);
            }
        }
    }

    /// Writes the project file last, so that it never names a file that is missing. A file from a
    /// run that was stopped is the same as the new one, and is kept.
    pub fn write(&self, project_text: String) -> Result<Vec<PathBuf>> {
        let all = self
            .files
            .iter()
            .map(|(name, text)| (name.as_str(), text))
            .chain([(FILE_NAME, &project_text)]);
        let all = Vec::from_iter(all.map(|(name, text)| (self.dir.join(name), text)));
        let is_other = |path: &Path, text: &str| {
            path.symlink_metadata().is_ok()
                && std::fs::read(path).ok().is_none_or(|own| own != text.as_bytes())
        };
        if let Some((path, _)) = all.iter().find(|(path, text)| is_other(path, text)) {
            return Err(exists(path));
        }
        for (path, text) in &all {
            files::update(path, text.as_bytes(), Access::Umask)?;
        }
        Ok(all.into_iter().map(|(path, _)| path).collect())
    }
}

/// The path with the symbolic links of its folders followed, because `..` follows them too. The
/// last parts of it need not exist.
fn resolved(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let folder = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(&path);
    Ok(folder.canonicalize()?.join(path.strip_prefix(folder).unwrap_or(&path)))
}

fn exists(path: &Path) -> Error {
    Error::input(format!("{} already exists, and the import overwrites nothing", path.display()))
        .hint("move it away, or choose another folder with --out")
}
