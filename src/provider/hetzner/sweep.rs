//! Finds and deletes the builders of runs that could not clean up, for example after `kill -9`.

use time::OffsetDateTime;

use super::account::{ROLE, ResourceSummary, selector};
use super::api::Api;
use super::builder::{EXPIRES, RESOURCE_KINDS};
use crate::error::Result;
use crate::progress;
use crate::provider::Labels;
use crate::provider::images::TemporaryResource;

/// Warns if this server or SSH key belongs to a builder. The caller must not have a builder of its
/// own at the time, because the warning says that it belongs to another run.
pub(super) fn warn_if_builder(name: &str, labels: &Labels) {
    if labels.get(ROLE).is_some_and(|role| role == "builder") {
        progress::warn_once(format!(
            "Hetzner has the temporary builder {name} of another run. If that run was killed, \
             delete the builder's server and SSH key in Hetzner's console, because the server is \
             billed. `talosimg images prune` also deletes them once they are two hours old"
        ));
    }
}

/// Lists the servers and SSH keys of expired builders. A builder that has not expired may belong to
/// a run that is still going, so it only gets a warning.
pub async fn expired(api: &Api) -> Result<Vec<TemporaryResource>> {
    let now = OffsetDateTime::now_utc().unix_timestamp();
    let mut expired = Vec::new();
    for (collection, kind) in RESOURCE_KINDS {
        for ResourceSummary { id, name, labels } in
            api.list(collection, &[selector(&[(ROLE, "builder")])]).await?
        {
            if labels.get(EXPIRES).and_then(|at| at.parse().ok()).is_some_and(|at: i64| at < now) {
                expired.push(TemporaryResource { kind, id: id.to_string(), name });
            } else {
                warn_if_builder(&name, &labels);
            }
        }
    }
    Ok(expired)
}

pub async fn delete(api: &Api, resource: &TemporaryResource) -> Result<()> {
    let entry = RESOURCE_KINDS.iter().find(|(_, kind)| *kind == resource.kind);
    let (collection, _) = entry.ok_or_else(|| resource.not_found())?;
    api.delete(&format!("{collection}/{}", resource.id)).await
}
