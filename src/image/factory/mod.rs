//! A client for the Image Factory's API. It caches the answers, and uses them when the Factory
//! cannot be reached.

mod auth;
mod catalog;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Deserialize;

pub use self::catalog::{Extension, Overlay};
use super::cache::{Answer, Cache};
use super::schematic::Schematic;
use crate::error::{Error, Result};
use crate::http::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use crate::http::{self, Cause, Client, Download, Failure, Method, Request, StatusCode, Tls, Url};
use crate::model::{Digest, SchematicId, TalosVersion};
use crate::yaml::Document;

pub const PUBLIC_URL: &str = "https://factory.talos.dev";
/// The Factory sends no header until it has built the asset, which may take it 20 minutes.
const BUILD_DEADLINE: Duration = Duration::from_secs(21 * 60);
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
                              application/vnd.docker.distribution.manifest.list.v2+json, */*";
const ALTERNATIVES: &str = "use a mirror with --factory-url, a local disk with --from, or bring \
                            the downloads over with `talosimg cache import`";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    /// Use the cache, and the Factory for the rest.
    AsNeeded,
    Offline,
    /// Take nothing from the cache.
    Refresh,
}

pub struct Factory {
    pub network: Network,
    base: Url,
    auth: Option<HeaderValue>,
    client: Client,
    cache: Arc<Cache>,
    listings: catalog::Listings,
    /// The failure that made this run use a cached listing, if there was one.
    outage: OnceLock<Error>,
}

impl Factory {
    pub fn parse_url(text: &str) -> Result<Url> {
        http::base_url(text).map_err(|error| {
            error
                .context("the Factory's URL")
                .hint("put the credentials in TALOSIMG_FACTORY_AUTH instead")
        })
    }

    pub fn new(base: Url, network: Network, cache: Arc<Cache>) -> Result<Self> {
        let (auth, client) = (auth::from_env()?, Client::for_downloads()?);
        Ok(Self {
            network,
            base,
            auth,
            client,
            cache,
            listings: Default::default(),
            outage: OnceLock::new(),
        })
    }

    /// The Factory's host, as the registry part of an installer reference.
    pub fn registry(&self) -> &str {
        self.base.authority()
    }

    pub fn url(&self, segments: &[&str]) -> Url {
        http::join(&self.base, segments)
    }

    /// Every request is made here, so that `--offline` cannot be forgotten.
    fn request(&self, method: Method, url: &Url) -> Result<Request> {
        if self.network == Network::Offline {
            return Err(Error::failed(format!("--offline is set, and the cache lacks {url}"))
                .hint(format!("run it once without --offline, {ALTERNATIVES}")));
        }
        let request = Request::new(method, url.clone());
        Ok(self
            .auth
            .iter()
            .cloned()
            .fold(request, |request, auth| request.header(AUTHORIZATION, auth)))
    }

    /// Stores the schematic in the Factory, and returns the id that the Factory gives it.
    pub async fn register(&self, schematic: &Schematic) -> Result<SchematicId> {
        #[derive(Deserialize)]
        struct Created {
            id: SchematicId,
        }
        let url = self.url(&["schematics"]);
        let request =
            self.request(Method::POST, &url)?.body("application/yaml", schematic.canonical());
        let reply = self.client.send(&request).await.map_err(explain)?;
        let Created { id } = reply.json().map_err(|error| not_a_factory(error, &url))?;
        let question = self.registration(schematic.id());
        self.cache.put(&Answer { question, body: id.to_string() }).map(|()| id)
    }

    /// The id that the Factory last gave the schematic whose own id is `written`.
    pub fn registered(&self, written: SchematicId) -> Option<SchematicId> {
        self.cache.get::<Answer>(&self.registration(written))?.body.parse().ok().map(SchematicId)
    }

    /// Whether posting the schematic `written` is certain to return `id`. It finds out without
    /// posting.
    pub async fn knows(&self, written: SchematicId, id: SchematicId) -> Result<bool> {
        let lacks_owner = self.auth.is_some() && id == written;
        Ok(self.registered(written) == Some(id)
            || !lacks_owner && self.schematic(id).await?.is_some())
    }

    /// The cache key for the id of a posted schematic. It says whether the request was
    /// authenticated, because the id then depends on the user.
    fn registration(&self, written: SchematicId) -> String {
        let asker = if self.auth.is_some() { "authenticated" } else { "anonymous" };
        format!("{} {written} {asker}", self.url(&["schematics"]))
    }

    /// The schematic with this id, if the cache has it.
    pub fn cached_schematic(&self, id: SchematicId) -> Option<Result<Schematic>> {
        let answer = self.cache.get::<Answer>(self.schematic_url(id).as_str())?;
        Some(parse_stored(id, answer.body))
    }

    /// Fetches the schematic with this id. None if the Factory lacks it, or is too old to return
    /// schematics. The inner error means that the schematic has keys that this talosimg does not
    /// know.
    pub async fn schematic(&self, id: SchematicId) -> Result<Option<Result<Schematic>>> {
        if let Some(schematic) = self.cached_schematic(id) {
            return Ok(Some(schematic));
        }
        let url = self.schematic_url(id);
        let body = match self.client.send(&self.request(Method::GET, &url)?).await {
            Ok(reply) => String::from_utf8_lossy(&reply.body).into_owned(),
            Err(failure) if matches!(failure.status().map(u16::from), Some(404 | 405)) => {
                return Ok(None);
            }
            Err(failure) => return Err(explain(failure)),
        };
        // An id is the digest of the schematic's text, so an answer that matches it can be cached
        // for ever.
        if Digest::of(&body) == id.0 {
            self.cache.put(&Answer { question: url.into(), body: body.clone() })?;
        }
        Ok(Some(parse_stored(id, body)))
    }

    fn schematic_url(&self, id: SchematicId) -> Url {
        self.url(&["schematics", &id.to_string()])
    }

    pub async fn has_installer(
        &self,
        name: &str,
        id: SchematicId,
        version: &TalosVersion,
    ) -> Result<bool> {
        let url = self.url(&["v2", name, &id.to_string(), "manifests", &version.to_string()]);
        let request = self.request(Method::GET, &url)?.header_deadline(BUILD_DEADLINE);
        let request = request.header(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
        // Once the installer is built, the Factory redirects to its registry. The registry wants
        // its own token, so the redirect is taken as success and not followed.
        match Client::for_api(&Tls::default())?.send(&request).await {
            Err(failure) if failure.status() == Some(StatusCode::NOT_FOUND) => Ok(false),
            Err(failure) if !failure.status().is_some_and(|status| status.is_redirection()) => {
                let is_unreachable = matches!(*failure.cause, Cause::Unreachable(_));
                let error = explain(failure).context("the nodes' installer");
                Err(if is_unreachable {
                    error.replace_hint(
                        "check the network; if only the nodes can reach it, add --offline",
                    )
                } else {
                    error
                })
            }
            _ => Ok(true),
        }
    }

    /// Starts one attempt at a download. The outer error comes from `--offline` or a signal, and
    /// the inner error from the network.
    pub async fn download(&self, url: &Url) -> Result<Result<Download, Failure>> {
        let request = self.request(Method::GET, url)?.header_deadline(BUILD_DEADLINE);
        crate::interrupt::abortable(Download::start(&self.client, &request)).await
    }

    /// The cached answers that concern one release, for an air-gap bundle.
    pub fn answers_about(
        &self,
        version: &TalosVersion,
        written: SchematicId,
        id: SchematicId,
    ) -> Vec<Answer> {
        let listings = self.listing_urls(version).map(String::from);
        let about_schematic = [self.registration(written), self.schematic_url(id).into()];
        listings.iter().chain(&about_schematic).filter_map(|key| self.cache.get(key)).collect()
    }
}

fn parse_stored(id: SchematicId, text: String) -> Result<Schematic> {
    Schematic::parse(&Document::parse(&format!("schematic {}", id.0.short(8)), text)?)
}

fn not_a_factory(error: Error, url: &Url) -> Error {
    error.context(url).hint("check that --factory-url names an Image Factory")
}

/// Turns a failed request to the Factory into an error with a hint.
pub fn explain(failure: Failure) -> Error {
    let hint = match (&*failure.cause, failure.status()) {
        (Cause::Unreachable(_), _) => format!("check the network, or {ALTERNATIVES}"),
        (Cause::Tls(_), _) => "to trust a private CA, name its file in SSL_CERT_FILE".into(),
        (_, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
            "set TALOSIMG_FACTORY_AUTH to USER:PASSWORD or to a token".into()
        }
        (_, Some(StatusCode::BAD_REQUEST)) => return Error::input(failure),
        (_, Some(StatusCode::NOT_FOUND)) => {
            "check that --factory-url names an Image Factory".into()
        }
        _ => format!("try again later, or {ALTERNATIVES}"),
    };
    Error::from(failure).hint(hint)
}
