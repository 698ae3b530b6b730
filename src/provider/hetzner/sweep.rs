//! Reporting and removing the builders that `kill -9` left.

use serde::Serialize;
use time::OffsetDateTime;

use super::api::Api;
use super::builder::{EXPIRES, PARTS};
use super::{Named, ROLE, selector};
use crate::error::Result;
use crate::progress;
use crate::provider::Labels;

/// All builders of a project, whichever run made them.
pub struct Builders<'a>(pub(super) &'a Api);

/// A builder's server or key.
#[derive(Clone, Serialize)]
pub struct Leftover {
    pub kind: &'static str,
    pub id: String,
    pub name: String,
    #[serde(skip)]
    collection: &'static str,
}

/// Says so if this server or key is a builder's. The caller must have no builder of its own.
pub(super) fn warn_if_builder(name: &str, labels: &Labels) {
    if labels.get(ROLE).is_some_and(|role| role == "builder") {
        progress::warn_once(format!(
            "Hetzner has the temporary builder {name} of another run. If that run was killed, \
             delete its server and SSH key in the console, since a server is billed; `talosimg \
             images prune` deletes them once they are two hours old"
        ));
    }
}

impl Builders<'_> {
    /// One that has not expired may be a parallel job's, so it only gets a warning.
    pub async fn expired(&self) -> Result<Vec<Leftover>> {
        let now = OffsetDateTime::now_utc().unix_timestamp();
        let mut leftovers = Vec::new();
        for (collection, kind) in PARTS {
            for Named { id, name, labels } in
                self.0.list(collection, &[selector(&[(ROLE, "builder")])]).await?
            {
                if labels
                    .get(EXPIRES)
                    .and_then(|at| at.parse().ok())
                    .is_some_and(|at: i64| at < now)
                {
                    leftovers.push(Leftover { kind, id: id.to_string(), name, collection });
                } else {
                    warn_if_builder(&name, &labels);
                }
            }
        }
        Ok(leftovers)
    }

    pub async fn remove(&self, Leftover { collection, id, .. }: &Leftover) -> Result<()> {
        self.0.delete(&format!("{collection}/{id}")).await
    }
}
