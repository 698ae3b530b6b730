//! Lists what the Factory offers: versions, extensions and overlays.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{Factory, Network, explain, not_a_factory};
use crate::error::{Error, Result};
use crate::http::{Method, Url};
use crate::image::cache::Answer;
use crate::model::{TalosVersion, VersionRequest};
use crate::progress;

/// Each listing as this run first received it, so that all images of the run see the same listing.
pub type Listings = Mutex<HashMap<Url, Result<String>>>;

#[derive(Serialize, Deserialize)]
pub struct Extension {
    pub name: String,
    #[serde(default, rename = "ref")]
    pub reference: String,
    #[serde(default)]
    pub digest: String,
    #[serde(default)]
    pub author: String,
    #[serde(default)]
    pub description: String,
}

#[derive(Serialize, Deserialize)]
pub struct Overlay {
    pub name: String,
    #[serde(default)]
    pub image: String,
    #[serde(default, rename = "ref")]
    pub reference: String,
    #[serde(default)]
    pub digest: String,
}

impl Factory {
    /// Lists the Talos versions, oldest first.
    pub async fn versions(&self) -> Result<Vec<TalosVersion>> {
        let names: Vec<String> = self.listing(self.url(&["versions"])).await?;
        let mut versions: Vec<TalosVersion> = names.iter().flat_map(|name| name.parse()).collect();
        versions.sort();
        Ok(versions)
    }

    /// The newest version that the Factory offers for `request`.
    pub async fn newest(&self, request: &VersionRequest) -> Result<TalosVersion> {
        let versions = self.versions().await?;
        let newest = |admits: &dyn Fn(&TalosVersion) -> bool| versions.iter().rfind(|v| admits(v));
        if let Some(version) = newest(&|version| request.admits(version)) {
            return Ok(version.clone());
        }
        let nearby = newest(&|version| Some(version.minor()) == request.minor())
            .or_else(|| newest(&TalosVersion::is_stable))
            .map(|version| format!("the nearest is {version}; "));
        let stable = if matches!(request, VersionRequest::Exact(_)) { "" } else { "stable " };
        Err(self.with_outage(
            Error::input(format!("the Factory has no {stable}Talos {request}")).hint(format!(
                "{}`talosimg factory versions` lists them",
                nearby.unwrap_or_default()
            )),
        ))
    }

    /// If a cached listing was used because of an outage, adds that outage to `refusal`. The
    /// listing may be out of date, so it does not prove that the user's input is wrong.
    pub fn with_outage(&self, refusal: Error) -> Error {
        self.outage.get().cloned().into_iter().fold(refusal, Error::and)
    }

    pub async fn extensions(&self, version: &TalosVersion) -> Result<Vec<Extension>> {
        self.listing(self.official("extensions", version)).await
    }

    pub async fn overlays(&self, version: &TalosVersion) -> Result<Vec<Overlay>> {
        self.listing(self.official("overlays", version)).await
    }

    fn official(&self, kind: &str, version: &TalosVersion) -> Url {
        self.url(&["version", &version.to_string(), kind, "official"])
    }

    pub(super) fn listing_urls(&self, version: &TalosVersion) -> [Url; 3] {
        let official = |kind| self.official(kind, version);
        [self.url(&["versions"]), official("extensions"), official("overlays")]
    }

    async fn listing<T: DeserializeOwned>(&self, url: Url) -> Result<Vec<T>> {
        let mut listings = self.listings.lock().await;
        let body = match listings.get(&url) {
            Some(body) => body.clone(),
            None => self.fetch_listing::<T>(&url).await,
        };
        listings.insert(url.clone(), body.clone());
        parse(&body?, &url)
    }

    /// Asks the Factory for a listing. If that fails transiently, it uses the cached listing.
    async fn fetch_listing<T: DeserializeOwned>(&self, url: &Url) -> Result<String> {
        let cached = self.cache.get::<Answer>(url.as_str());
        let reply = match (cached, self.network) {
            (Some(answer), Network::Offline) => return Ok(answer.body),
            (Some(answer), Network::AsNeeded) => {
                let request = self.request(Method::GET, url)?.header_deadline(REFRESH_DEADLINE);
                match self.client.send(&request).await {
                    Err(failure) if failure.is_transient() => {
                        progress::warn(format_args!(
                            "{failure}; using the Factory's last answer, from the cache"
                        ));
                        self.outage.get_or_init(|| explain(failure));
                        return Ok(answer.body);
                    }
                    reply => reply,
                }
            }
            _ => self.client.send(&self.request(Method::GET, url)?).await,
        };
        let body = String::from_utf8_lossy(&reply.map_err(explain)?.body).into_owned();
        parse::<T>(&body, url)?;
        self.cache.put(&Answer { question: url.to_string(), body: body.clone() }).map(|()| body)
    }
}

/// How long to wait for a fresh listing when the cache has an older one.
const REFRESH_DEADLINE: std::time::Duration = std::time::Duration::from_secs(10);

/// Go writes an empty list as `null`.
fn parse<T: DeserializeOwned>(body: &str, url: &Url) -> Result<Vec<T>> {
    serde_json::from_str::<Option<Vec<T>>>(body).map(Option::unwrap_or_default).map_err(|cause| {
        not_a_factory(Error::failed(format!("the reply is not the expected list: {cause}")), url)
    })
}
