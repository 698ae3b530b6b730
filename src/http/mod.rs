//! The one HTTP client: deadlines, retries, proxies and TLS for every service.

mod download;
mod failure;
mod retry;
mod tls;

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
pub use reqwest::{Method, StatusCode, header};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
pub use url::Url;

pub use self::download::Download;
pub use self::failure::{Cause, Failure};
pub use self::retry::Backoff;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::secret::Secret;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const HEADER_DEADLINE: Duration = Duration::from_secs(60);
/// The longest silence inside a body.
const STALL_DEADLINE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
pub struct Client(reqwest::Client);

#[derive(Clone)]
pub struct Request {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<Bytes>,
    header_deadline: Duration,
}

/// A reply that was read to its end.
#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
            header_deadline: HEADER_DEADLINE,
        }
    }

    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }

    pub fn body(mut self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.body = Some(body.into());
        self.header(header::CONTENT_TYPE, HeaderValue::from_static(content_type))
    }

    /// For servers that do slow work before they answer.
    pub fn header_deadline(mut self, deadline: Duration) -> Self {
        self.header_deadline = deadline;
        self
    }

    fn fail(&self, cause: Cause) -> Failure {
        Failure { request: format!("{} {}", self.method, self.url), cause: Box::new(cause) }
    }
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|cause| Error::failed(format!("the reply is not the expected JSON: {cause}")))
    }
}

impl Client {
    pub fn new() -> Result<Self> {
        reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config()?)
            .user_agent(concat!("talosimg/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_DEADLINE)
            .redirect(Policy::custom(follow_safely))
            .referer(false)
            .build()
            .map(Self)
            .map_err(|cause| Error::failed(format!("cannot set up HTTP: {cause}")))
    }

    /// Sends a request that is safe to repeat, and repeats it after passing faults.
    pub async fn send(&self, request: &Request) -> Result<Reply, Failure> {
        let mut backoff = Backoff::default();
        let attempts = async {
            loop {
                match self.send_once(request).await {
                    Err(failure) if backoff.pause_after(&failure).await => {}
                    result => return result,
                }
            }
        };
        interrupt::abortable(attempts).await.unwrap_or_else(|_| Err(request.fail(Cause::Stopped)))
    }

    pub async fn send_once(&self, request: &Request) -> Result<Reply, Failure> {
        read_whole(self.open(request).await?).await.map_err(|cause| request.fail(cause))
    }

    /// Waits for the headers of a successful reply.
    async fn open(&self, request: &Request) -> Result<reqwest::Response, Failure> {
        let mut builder = self
            .0
            .request(request.method.clone(), request.url.clone())
            .headers(request.headers.clone());
        if let Some(body) = &request.body {
            builder = builder.body(body.clone());
        }
        let waited = request.header_deadline;
        let response = timeout(waited, builder.send())
            .await
            .map_err(|_| request.fail(Cause::Lost(format!("no answer in {waited:?}"))))?
            .map_err(|error| request.fail(Cause::of(&error)))?;
        tracing::debug!("{} {}: {}", request.method, request.url, response.status());
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers) = (response.status(), response.headers().clone());
        let body = read_whole(response).await.map(|reply| reply.body).unwrap_or_default();
        Err(request.fail(Cause::Refused(Reply { status, headers, body })))
    }
}

/// reqwest drops `Authorization` when a redirect leaves the host.
fn follow_safely(attempt: reqwest::redirect::Attempt) -> reqwest::redirect::Action {
    let was_secure = attempt.previous().iter().any(|url| url.scheme() == "https");
    if attempt.previous().len() > MAX_REDIRECTS {
        attempt.error("too many redirects")
    } else if was_secure && attempt.url().scheme() != "https" {
        attempt.error("refused a redirect from HTTPS to plain HTTP")
    } else {
        attempt.follow()
    }
}

async fn read_whole(mut response: reqwest::Response) -> Result<Reply, Cause> {
    let mut body = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Cause::Invalid("the reply is larger than the limit of 16 MiB".into()));
        }
    }
    Ok(Reply { status: response.status(), headers: response.headers().clone(), body: body.into() })
}

async fn next_chunk(response: &mut reqwest::Response) -> Result<Option<Bytes>, Cause> {
    timeout(STALL_DEADLINE, response.chunk())
        .await
        .map_err(|_| Cause::Lost(format!("the transfer stalled for {STALL_DEADLINE:?}")))?
        .map_err(|error| Cause::of(&error))
}

/// A header value that debug output hides. `source` says where the secret came from.
pub fn secret_header(value: &Secret, source: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::from_str(value.expose()).map_err(|_| {
        Error::input(format!("{source} holds a line break or another control character"))
            .hint("set it to the bare value")
    })?;
    header.set_sensitive(true);
    Ok(header)
}

/// A service's address, without credentials that would then show up in logs.
pub fn base_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url {
        _ if text.contains('@') => Err(Error::input("the URL holds credentials")),
        Some(url) if url.query().is_none() && url.fragment().is_none() => Ok(url),
        _ => Err(Error::input(format!("`{text}` is not the address of a service"))
            .hint("write it like https://host or https://host:port/path")),
    }
}

/// `base` with each segment appended and escaped, keeping any path prefix.
pub fn join<S: AsRef<str>>(base: &Url, segments: impl IntoIterator<Item = S>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
