//! The names that the user gives to things in the project file.

use std::fmt;
use std::str::FromStr;

const MAX_LENGTH: usize = 40;

/// A name from the project file, safe in file names, URLs and every cloud's labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(String);

/// Whether `text` is up to `longest` letters and digits, with `-`, `_` or `.` only between them.
/// Every cloud accepts such text in a label.
pub fn is_word(text: &str, longest: usize) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

impl Name {
    /// The name of the image that a project gets when it lists none.
    pub fn default_image() -> Self {
        Self("default".into())
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        is_word(text, MAX_LENGTH).then(|| Self(text.into())).ok_or_else(|| {
            format!(
                "`{text}` is not a valid name; use up to {MAX_LENGTH} letters and digits, with \
                 `-`, `_` or `.` between them"
            )
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

spelled_as_text!(Name, {
    "type": "string",
    "pattern": "^[A-Za-z0-9]([A-Za-z0-9._-]{0,38}[A-Za-z0-9])?$"
});
