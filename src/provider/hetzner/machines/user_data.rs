//! A server's user data. Any process on the server can read it, so it must never hold a secret.

use crate::model::{Minor, TalosVersion};

/// Whether a server with this version of Talos must have user data.
///
/// Hetzner answers 204 if a server has no user data, and older versions of Talos then retry
/// forever. Newer versions get none, because it would replace a partial config that is built into
/// the image.
pub fn is_needed_by(talos: &TalosVersion) -> bool {
    match talos.minor() {
        Minor(1, ..10) => true,
        Minor(1, 10) => talos.patch() < 8,
        Minor(1, 11) => talos.patch() == 0,
        Minor(1, 12) => !talos.is_stable(),
        _ => false,
    }
}
