//! The cloud API token for software that runs inside the cluster, such as a cloud controller.

use crate::error::{Error, Result};
use crate::secret::Secret;

/// Reads the token from `variable`. It must differ from talosimg's own token, so that either can be
/// revoked without the other. `consumer` names what needs the token, for the error.
pub fn for_cluster(variable: &str, own_token: Option<Secret>, consumer: &str) -> Result<Secret> {
    let hint = "create a second API token for the cluster, so that you can revoke it separately";
    match Secret::from_env(variable) {
        None => Err(Error::input(format!("{consumer} needs a token in {variable}")).hint(hint)),
        token if token == own_token => {
            Err(Error::input(format!("{variable} holds talosimg's own token")).hint(hint))
        }
        Some(token) => Ok(token),
    }
}
