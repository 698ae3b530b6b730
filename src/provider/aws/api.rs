//! Signs and sends calls to the services of one region, and reads their errors.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{Context, SignRequest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::http::{self, Backoff, Cause, Client, Failure, Method, Reply, Request, Url};
use crate::model::Digest;
use crate::secret;

/// How long a call is repeated while AWS throttles it, or does not know a new resource yet.
const PATIENCE: Duration = Duration::from_secs(5 * 60);
const THROTTLED: [&str; 5] = [
    "ConcurrentLimitExceededException",
    "RequestLimitExceeded",
    "RequestThrottledException",
    "Throttling",
    "ThrottlingException",
];

#[derive(Clone)]
pub struct Region(String);

pub struct Api {
    pub client: Client,
    pub context: Context,
    pub region: Region,
    /// The URL that replaces those of all services.
    pub endpoint: Option<String>,
}

/// The parameters of a call to EC2 or STS.
#[derive(Clone)]
pub struct Form {
    action: &'static str,
    pairs: Vec<(String, String)>,
}

pub struct Call {
    /// The name under which the service signs.
    pub service: &'static str,
    pub action: &'static str,
    pub method: Method,
    pub path: Vec<String>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
    /// The error code of a resource that is so new that the service does not know it yet.
    pub unknown_yet: Option<&'static str>,
}

/// A call that has failed for good.
pub struct Refusal {
    /// Empty if no answer came.
    pub code: String,
    /// Whether an earlier attempt may have had its effect.
    pub was_repeated: bool,
    error: Error,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

impl Region {
    /// The name becomes part of a host name, to which the signed calls go.
    pub fn new(name: &str) -> Result<Self> {
        let is_word = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|own| own.is_ascii_lowercase() || own.is_ascii_digit())
        };
        let is_region = name.split('-').all(is_word)
            && name.contains('-')
            && name.ends_with(|own: char| own.is_ascii_digit());
        is_region.then(|| Self(name.into())).ok_or_else(|| {
            Error::input(format!("`{name}` is not an AWS region"))
                .hint("write it like eu-central-1, without a zone's letter")
        })
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Form {
    pub fn new(action: &'static str, version: &str) -> Self {
        Self { action, pairs: Vec::new() }.with("Action", action).with("Version", version)
    }

    pub fn with(mut self, name: impl ToString, value: impl ToString) -> Self {
        self.pairs.push((name.to_string(), value.to_string()));
        self
    }
}

impl Call {
    pub fn form(service: &'static str, Form { action, pairs }: Form) -> Self {
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let call = Self::new(service, action, "application/x-www-form-urlencoded", body.into());
        call.with_signed_body()
    }

    pub fn new(service: &'static str, action: &'static str, media: &str, body: Bytes) -> Self {
        let headers = vec![("content-type", media.into())];
        Self {
            service,
            action,
            method: Method::POST,
            path: Vec::new(),
            headers,
            body,
            unknown_yet: None,
        }
    }

    /// Without this, the signature leaves the body out, which only the upload of a block may do.
    pub fn with_signed_body(mut self) -> Self {
        self.headers.push(("x-amz-content-sha256", Digest::of(&self.body).to_string()));
        self
    }
}

pub fn parse_xml<T: DeserializeOwned>(reply: &Reply) -> Result<T> {
    quick_xml::de::from_reader(&reply.body[..]).map_err(|cause| {
        Error::failed(format!("the reply of AWS is not the expected XML: {cause}"))
    })
}

/// EC2 nests its error one level deeper than the other services do.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct XmlError {
    #[serde(alias = "Errors")]
    error: Option<Box<Self>>,
    code: String,
    message: String,
}

/// The code and the message of an error reply.
fn error_of(reply: &Reply) -> (String, String) {
    if let Some(kind) = reply.headers.get("x-amzn-errortype").and_then(|own| own.to_str().ok()) {
        let body: Value = reply.json().unwrap_or_default();
        let message = body["Message"].as_str().or(body["message"].as_str()).unwrap_or_default();
        return (kind.split(':').next().unwrap_or_default().into(), message.into());
    }
    let mut error: XmlError = parse_xml(reply).unwrap_or_default();
    while let Some(inner) = error.error {
        error = *inner;
    }
    (error.code, error.message)
}

fn hint_for(code: &str) -> Option<&'static str> {
    Some(match code {
        "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => {
            "the identity lacks a right; the manual's page on publishing has the policy"
        }
        "AuthFailure"
        | "InvalidClientTokenId"
        | "SignatureDoesNotMatch"
        | "UnrecognizedClientException" => {
            "check the credentials, this computer's clock, and that the account has enabled this region"
        }
        "ExpiredToken" | "ExpiredTokenException" | "RequestExpired" => {
            "log in again, and check this computer's clock"
        }
        "ResourceLimitExceeded" | "ServiceQuotaExceededException" => {
            "free some with `talosimg images prune`, or raise the quota"
        }
        _ => return None,
    })
}

type GetCredential<'a> = dyn Fn() -> LocalBoxFuture<'a, Result<Option<Credential>>> + 'a;

impl Api {
    fn url(&self, service: &str) -> Result<Url> {
        let Self { region: Region(region), endpoint, .. } = self;
        let domain = match region.split('-').next() {
            Some("cn") => "amazonaws.com.cn",
            Some("eusc") => "amazonaws.eu",
            _ => "amazonaws.com",
        };
        let own = secret::env(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()));
        let is_ignored = secret::env("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
            .is_some_and(|own| own.eq_ignore_ascii_case("true"));
        let configured = own.or(endpoint.clone()).filter(|_| !is_ignored);
        http::base_url(
            &configured.unwrap_or_else(|| format!("https://{service}.{region}.{domain}")),
        )
    }

    async fn sign(&self, call: &Call, credential: Option<&Credential>) -> Result<Request> {
        let unsigned = |cause: &dyn fmt::Display| {
            Error::input(format!("cannot sign {}: {cause}", call.action))
        };
        let url = self.url(call.service)?;
        let url = if call.path.is_empty() { url } else { http::join(&url, &call.path) };
        let builder = hyper::Request::builder().method(call.method.clone()).uri(url.as_str());
        let builder = call
            .headers
            .iter()
            .fold(builder, |builder, (name, value)| builder.header(*name, value));
        let (mut head, ()) = builder.body(()).map_err(|cause| unsigned(&cause))?.into_parts();
        let signer = RequestSigner::new(call.service, &self.region.0);
        signer
            .sign_request(&self.context, &mut head, credential, None)
            .await
            .map_err(|cause| unsigned(&cause))?;
        Request::signed(head, call.body.clone())
    }

    /// Sends a call that is safe to repeat. Each attempt is signed anew, because signatures and
    /// credentials expire. A signal lets the attempt end, so that a cleanup finds what it has made.
    pub async fn send<'a>(
        &self,
        call: &Call,
        credential: &GetCredential<'a>,
    ) -> Result<Result<Reply, Refusal>> {
        let (mut backoff, mut patience, mut was_repeated) =
            (Backoff::default(), Deadline::after(PATIENCE, ""), false);
        loop {
            let request = self.sign(call, credential().await?.as_ref()).await?;
            let failure = match self.client.send_once(&request).await {
                Ok(reply) => return Ok(Ok(reply)),
                Err(failure) if matches!(*failure.cause, Cause::Stopped) => {
                    return Err(failure.into());
                }
                Err(failure) => failure,
            };
            let (code, message) = failure.reply().map(error_of).unwrap_or_default();
            let failure = Failure {
                request: format!(
                    "{} at {}",
                    call.action,
                    failure.request.split(' ').next_back().unwrap_or_default()
                ),
                ..failure
            };
            let failure =
                failure.reworded(|_| (!code.is_empty()).then(|| format!("{code}: {message}")));
            if THROTTLED.contains(&&*code) || call.unknown_yet == Some(&code) {
                patience.waiting_for = format!("AWS; last seen: {failure}");
                patience.pause().await?;
            } else if failure.is_transient() && backoff.pause_after(&failure).await {
                was_repeated |= failure.is_in_doubt();
            } else {
                let error = hint_for(&code).into_iter().fold(Error::from(failure), Error::hint);
                return Ok(Err(Refusal { code, was_repeated, error }));
            }
        }
    }
}
