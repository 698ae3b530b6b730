//! One region's Glance as an image store.

use std::collections::HashSet;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::glance::{Glance, TAG, published_image};
use crate::error::Result;
use crate::http;
use crate::image::build::Payload;
use crate::progress::Task;
use crate::provider::{
    Deletion, DesiredImage, ImageStore, Kind, Operation, PublishedImage, Relabel, TemporaryResource,
};

#[async_trait(?Send)]
impl ImageStore for Glance {
    fn kind(&self) -> Kind {
        Kind::Image
    }

    fn location(&self) -> String {
        self.region.clone()
    }

    async fn list(&self) -> Result<Vec<PublishedImage>> {
        let mut records = Vec::new();
        for hidden in ["false", "true"] {
            let query =
                [("tag", TAG), ("owner", &self.project), ("os_hidden", hidden), ("limit", "200")];
            let url = http::with_query(self.url(&[]), &query);
            records.extend(self.pages(url, "images", |page| page["next"].as_str()).await?);
        }
        // Check the owner, because an image that another project shares can have the same
        // properties as ours.
        Ok(records
            .iter()
            .filter(|record| record["owner"] == *self.project)
            .filter_map(published_image)
            .collect())
    }

    /// Nothing can be checked in advance, because Glance reveals neither its policy nor its quota.
    async fn check(&self, _: Operation) -> Result<()> {
        Ok(())
    }

    async fn publish(
        &self,
        desired: &DesiredImage,
        payload: &Payload,
        task: &Task,
    ) -> Result<PublishedImage> {
        super::upload::publish(self, desired, payload, task).await
    }

    async fn relabel(&self, image: &PublishedImage, change: &Relabel) -> Result<()> {
        let name = change.name.iter().map(|name| ("name", name));
        let set = change.set.iter().map(|(key, value)| (key.as_str(), value)).chain(name);
        let set: Vec<_> = set.map(|(key, value)| (key, json!(value))).collect();
        self.patch(&image.id, &set, &change.remove).await.map(drop)
    }

    async fn in_use(&self, _: &[PublishedImage]) -> Result<HashSet<String>> {
        fn next(page: &Value) -> Option<&str> {
            page["servers_links"].as_array()?.iter().find(|link| link["rel"] == "next")?["href"]
                .as_str()
        }
        let Some(compute) = &self.compute else { return Ok(HashSet::new()) };
        let servers =
            self.pages(http::join(compute, ["servers", "detail"]), "servers", next).await?;
        Ok(servers
            .iter()
            .filter_map(|server| Some(server["image"]["id"].as_str()?.into()))
            .collect())
    }

    async fn delete(&self, image: &PublishedImage) -> Result<Deletion> {
        self.remove(&image.id).await
    }

    async fn expired(&self) -> Result<Vec<TemporaryResource>> {
        Ok(Vec::new())
    }

    async fn delete_expired(&self, resource: &TemporaryResource) -> Result<()> {
        Err(resource.not_found())
    }
}
