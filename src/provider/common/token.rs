//! The API token that something inside the cluster gets for a cloud.

use crate::error::{Error, Result};
use crate::secret::Secret;

/// Reads the token for `user` from `variable`. It must differ from talosimg's `own` token, so that
/// the one in the cluster can be revoked by itself.
pub fn for_cluster(variable: &str, own: Option<Secret>, user: &str) -> Result<Secret> {
    let hint = "make a second API token, which can be revoked by itself";
    match Secret::from_env(variable) {
        None => Err(Error::input(format!("{user} needs a token in {variable}")).hint(hint)),
        token if token == own => {
            Err(Error::input(format!("{variable} holds talosimg's own token")).hint(hint))
        }
        Some(token) => Ok(token),
    }
}
