//! Removing the builders that `kill -9` left.

use serde::Serialize;
use time::OffsetDateTime;

use super::api::Api;
use super::builder::{EXPIRES, PARTS};
use super::{Named, ROLE, selector};
use crate::error::Result;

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

impl Builders<'_> {
    /// A parallel job's builder has not expired, and so is spared.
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
                }
            }
        }
        Ok(leftovers)
    }

    pub async fn remove(&self, Leftover { collection, id, .. }: &Leftover) -> Result<()> {
        self.0.delete(&format!("{collection}/{id}")).await
    }
}
