//! Reads and writes encrypted files by running the user's `sops`. Their plain text exists only in
//! memory.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use crate::error::{Error, IoContext, Result};
use crate::process::Program;
use crate::progress;
use crate::yaml::{self, Document};

const CIPHERTEXT: &str = "ENC[AES256_GCM,";
const SOPS: Program = Program {
    name: "sops",
    install_hint: "install it to use encrypted files",
    deadline: Duration::from_secs(300),
    harmless_exit: None,
};

/// Whether the name, as in `secrets.sops.yaml`, asks for a new file to be encrypted.
pub fn is_meant_for(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with(".sops"))
}

/// Whether to run `sops` for an encrypted file.
#[derive(Clone, Copy, PartialEq)]
pub enum Decryption {
    On,
    /// For checks that must work without the keys. SOPS leaves a file's structure readable.
    Off,
}

/// The file's text, decrypted if it has a `sops` key.
pub async fn read(path: &Path) -> Result<String> {
    open(path, Decryption::On).await.map(|opened| opened.text)
}

pub struct Opened {
    pub text: String,
    pub was_encrypted: bool,
    /// True if the values in `text` are still encrypted.
    pub is_unread: bool,
}

pub async fn open(path: &Path, decryption: Decryption) -> Result<Opened> {
    let text = yaml::read_text(path)?;
    let documents = Document::parse_all(path, text.clone())?;
    let was_encrypted = is_encrypted(&documents);
    if !was_encrypted {
        return Ok(Opened { text, was_encrypted, is_unread: false });
    }
    if decryption == Decryption::Off {
        progress::note_once(format!(
            "{} is encrypted, so its values are not checked",
            path.display()
        ));
        return Ok(Opened { text, was_encrypted, is_unread: true });
    }
    let text = run(&["--decrypt".into(), absolute(path)?], "", path).await?;
    Ok(Opened { text, was_encrypted, is_unread: false })
}

impl Opened {
    /// The file's documents, without SOPS's own key.
    pub fn documents(&self, path: &Path) -> Result<Vec<Document>> {
        let documents = Document::parse_all(path, self.text.clone())?.into_iter();
        Ok(documents.map(|own| if self.is_unread { own.without("sops") } else { own }).collect())
    }
}

pub fn is_encrypted(documents: &[Document]) -> bool {
    documents.iter().any(|document| document.locate(&["sops", "mac"]).is_some())
}

pub fn is_ciphertext(text: &str) -> bool {
    text.starts_with(CIPHERTEXT)
}

/// Whether a file of any format has a value that SOPS has encrypted.
pub fn holds_ciphertext(text: &str) -> bool {
    text.contains(CIPHERTEXT)
}

/// Encrypts `plain` by the rules that `.sops.yaml` has for `path`. The file at `path` is neither
/// read nor written.
pub async fn encrypt(plain: &str, path: &Path) -> Result<String> {
    let path_argument = absolute(path)?;
    let mut args: Vec<OsString> =
        vec!["--encrypt".into(), "--filename-override".into(), path_argument.clone()];
    // sops searches for its rules from the current folder, which may be outside the project. So
    // search from the file's folder instead.
    let rules = Path::new(&path_argument)
        .ancestors()
        .map(|dir| dir.join(".sops.yaml"))
        .find(|rules| rules.is_file());
    args.extend(
        rules
            .filter(|_| crate::secret::env("SOPS_CONFIG").is_none())
            .into_iter()
            .flat_map(|rules| ["--config".into(), rules.into()]),
    );
    args.push("/dev/stdin".into());
    run(&args, plain, path).await
}

fn absolute(path: &Path) -> Result<OsString> {
    std::path::absolute(path).cannot("find", path).map(Into::into)
}

async fn run(args: &[OsString], input: &str, path: &Path) -> Result<String> {
    let mut output = Vec::new();
    let ran =
        SOPS.run_with_input(args, input.as_bytes(), |bytes| output.extend_from_slice(bytes)).await;
    ran.map_err(|error| error.context(path.display()).into_input())?;
    String::from_utf8(output).map_err(|_| Error::failed("sops printed something that is not text"))
}
