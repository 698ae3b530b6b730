//! A server's user data. Any process on the server can read it, so it must never hold a secret.

use crate::model::{Minor, TalosVersion};

/// A partial config that only repeats a default. Talos loads it, and goes on to maintenance mode.
const PARTIAL_CONFIG: &str =
    "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: accept\n";

/// Returns the user data for a server with this version of Talos, if it needs any.
///
/// Hetzner answers 204 if a server has no user data, and older versions of Talos then retry
/// forever. Newer versions get none, because it would replace a partial config that is built into
/// the image.
pub fn for_talos(talos: &TalosVersion) -> Option<&'static str> {
    let needs_some = match talos.minor() {
        Minor(1, ..10) => true,
        Minor(1, 10) => talos.patch() < 8,
        Minor(1, 11) => talos.patch() == 0,
        Minor(1, 12) => !talos.is_stable(),
        _ => false,
    };
    needs_some.then_some(PARTIAL_CONFIG)
}
