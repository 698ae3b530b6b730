//! The HTTP transport for the typed calls of the `proxmox-api` crate. It handles Proxmox's
//! conventions for parameters, errors and tasks.
//!
//! The crate's reply types use closed enums, which fail on a value that a newer Proxmox adds. So a
//! reply that has such an enum is read with [`Api::read`] into a type of our own.

use std::fmt::Display;
use std::sync::Arc;

use proxmox_api::client::{self, Client as _};
use proxmox_api::nodes::NodesClient;
use proxmox_api::nodes::node::NodeClient;
use proxmox_api::nodes::node::qemu::vmid::VmidClient;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::http::header::{AUTHORIZATION, HeaderValue};
use crate::http::{self, Backoff, Cause, Client, Failure, Method, Reply, Request, Url};

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    base: Url,
    auth: HeaderValue,
    /// Held from choosing a VMID until the call that creates its VM returns. `/cluster/nextid` does
    /// not reserve the id, so two concurrent creations would otherwise get the same one.
    pub vmid_lock: Arc<Mutex<()>>,
}

#[derive(Debug)]
pub struct ApiError {
    error: Error,
    /// Whether another attempt may succeed. That attempt must first read the current state.
    pub is_transient: bool,
}

const BUSY_PHRASES: [&str; 2] = ["got timeout", "is locked"];

/// Proxmox answers nearly every failure with status 500, so only the message tells whether the
/// failure is temporary.
fn is_transient_message(text: &str) -> bool {
    let race_phrases = [
        "got no worker upid",
        "checksum mismatch (file change",
        "detected modified configuration",
        "already running",
        "is running - destroy failed",
    ];
    BUSY_PHRASES.iter().chain(&race_phrases).any(|phrase| text.contains(phrase))
}

fn is_transient(failure: &Failure) -> bool {
    match failure.reply().filter(|reply| reply.status == 500) {
        Some(reply) => error_message(reply).is_some_and(|message| is_transient_message(&message)),
        None => failure.is_transient(),
    }
}

/// Proxmox puts the message in the HTTP status line. Only newer versions repeat it in the body.
fn error_message(reply: &Reply) -> Option<String> {
    let body: Value = reply.json().unwrap_or_default();
    let message = body["message"].as_str().map(String::from).or(reply.reason.clone());
    let details = body["errors"].as_object().into_iter().flatten();
    let details =
        details.map(|(name, text)| format!("{name}: {}", text.as_str().unwrap_or_default()));
    Some(message.into_iter().chain(details).collect::<Vec<_>>().join(" "))
}

impl ApiError {
    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    /// An error that [`Self::is_busy`] recognises, so that the caller waits and tries again.
    pub fn busy(reason: String) -> Self {
        Self { error: Error::failed(format!("{reason}, and is locked")), is_transient: true }
    }

    /// Whether the call failed because another task holds the VM's lock.
    pub fn is_busy(&self) -> bool {
        self.mentions("can't lock file") || self.mentions("is locked")
    }

    pub fn mentions(&self, phrase: &str) -> bool {
        self.error.problems.iter().any(|problem| problem.message.contains(phrase))
    }
}

impl Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.error.fmt(f)
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let is_transient = is_transient(&failure);
        let hint = match (&*failure.cause, failure.status().map(u16::from)) {
            (Cause::Tls(_), _) => Some(
                "compare the certificate's fingerprint with `pvenode cert info` on the host. Then \
                 give the target that fingerprint as `fingerprint:`, or this cluster's \
                 /etc/pve/pve-root-ca.pem as `ca:`; `publish` and `images` also take \
                 --proxmox-fingerprint and --proxmox-ca",
            ),
            (Cause::Unreachable(_), _) => Some("check the URL; the API is usually on port 8006"),
            (_, Some(401)) => Some("check the API token and its expiry"),
            (_, Some(403)) => {
                Some("a token with privilege separation needs permissions of its own")
            }
            _ => None,
        };
        Self {
            error: hint.into_iter().fold(failure.reworded(error_message).into(), Error::hint),
            is_transient,
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self { error, is_transient: false }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        error.error
    }
}

/// Repeats `attempt` after a transient error. A failed attempt may have had an effect, so each one
/// must first check what the earlier ones did.
pub async fn retry<T>(attempt: impl AsyncFn() -> Result<T, ApiError>) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Err(error) if error.is_transient && backoff.pause_after_error(&error).await => {}
            result => return Ok(result?),
        }
    }
}

impl Api {
    pub fn new(client: Client, base: Url, auth: HeaderValue) -> Self {
        Self { client, base, auth, vmid_lock: Arc::default() }
    }

    pub fn host(&self, name: &str) -> NodeClient<&Self> {
        NodesClient::new(self).node(name)
    }

    pub fn vm(&self, host: &str, vmid: u64) -> Result<VmidClient<&Self>> {
        Ok(self.host(host).qemu().vmid(typed(i128::from(vmid))?))
    }

    pub fn request(&self, method: Method, path: &str, query: &[(&str, String)]) -> Request {
        let url =
            http::join(&self.base, ["api2", "json"].into_iter().chain(path.split('/').skip(1)));
        Request::new(method, http::with_query(url, query)).header(AUTHORIZATION, self.auth.clone())
    }

    /// Sends one API call and returns the reply's JSON. A read is retried. A write is sent only
    /// once, because it may have started a task.
    ///
    /// This function is not generic, so that it is compiled once and not for each type of call.
    async fn send(
        &self,
        method: client::Method,
        path: &str,
        query: Parameters,
        form: Option<Parameters>,
    ) -> Result<Value, ApiError> {
        let method: Method = method.to_string().parse().map_err(Error::failed)?;
        let query: Vec<_> =
            query.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        let mut request = self.request(method.clone(), path, &query);
        if let Some(form) = form {
            let body =
                url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
            request = request.body("application/x-www-form-urlencoded", body);
        }
        let reply = match method {
            Method::GET => {
                self.client.send_with(&request, Backoff::default(), is_transient).await?
            }
            _ => self.client.send_once(&request).await?,
        };
        Ok(reply.json().map_err(|error| error.context(path))?)
    }

    /// Sends a GET request, and decodes the reply's `data`.
    pub async fn read<T: DeserializeOwned>(&self, path: &str, query: Value) -> Result<T, ApiError> {
        self.get(path, &query).await
    }

    /// Sends a POST request without waiting for its task. Returns the task's id, if it starts one.
    pub async fn post_once(
        &self,
        path: &str,
        fields: &impl Serialize,
    ) -> Result<Option<String>, ApiError> {
        self.post(path, fields).await
    }

    /// Sends a POST request and waits for its task, if it starts one. `put_task` and `delete_task`
    /// do the same for their methods.
    pub async fn post_task(&self, path: &str, fields: &impl Serialize) -> Result<(), ApiError> {
        self.wait_if_task(self.post(path, fields).await?).await
    }

    pub async fn put_task(&self, path: &str, fields: &impl Serialize) -> Result<(), ApiError> {
        self.wait_if_task(self.put(path, fields).await?).await
    }

    pub async fn delete_task(&self, path: &str, query: &impl Serialize) -> Result<(), ApiError> {
        self.wait_if_task(self.request_with_query(client::Method::Delete, path, query).await?).await
    }

    pub async fn wait_if_task(&self, upid: Option<String>) -> Result<(), ApiError> {
        match upid {
            Some(upid) => self.wait_for_task(&upid).await,
            None => Ok(()),
        }
    }

    /// Waits for a task to end, and fails if the task did. The task's id, which Proxmox calls a
    /// UPID, names the host to ask.
    pub async fn wait_for_task(&self, upid: &str) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Status {
            status: String,
            exitstatus: Option<String>,
        }
        let ["UPID", host, _, _, _, kind, ..] = upid.split(':').collect::<Vec<_>>()[..] else {
            return Err(
                Error::failed(format!("Proxmox answered {upid:?} instead of a task id")).into()
            );
        };
        let mut deadline = Deadline::minutes(60, format_args!("task {upid}"));
        let exit_status = loop {
            let task: Status =
                self.read(&format!("/nodes/{host}/tasks/{upid}/status"), Value::Null).await?;
            match task.exitstatus.filter(|_| task.status == "stopped") {
                Some(exit_status) => break exit_status,
                None => deadline.pause().await?,
            }
        };
        if exit_status.starts_with("WARNINGS") {
            let log = self.host(host).tasks().upid(upid).log().get(Default::default()).await;
            for line in log.unwrap_or_default().iter().filter(|line| line.t.starts_with("WARN")) {
                crate::progress::warn(format_args!("{kind} on {host}: {}", line.t));
            }
        } else if exit_status != "OK" {
            let error = Error::failed(format!("task {kind} on {host} failed: {exit_status}"));
            return Err(ApiError { error, is_transient: is_transient_message(&exit_status) });
        }
        Ok(())
    }
}

/// Decodes the `data` field, in which Proxmox wraps every reply.
pub fn data<T: DeserializeOwned>(reply: &Value) -> Result<T> {
    T::deserialize(&reply["data"])
        .map_err(|cause| Error::failed(format!("Proxmox's reply is not as expected: {cause}")))
}

/// The names and values of a query or a form.
type Parameters = Vec<(String, String)>;

/// Spells the fields as Proxmox expects them: a boolean is 0 or 1, and a null is left out.
fn parameters(fields: serde_json::Result<Value>) -> Result<Parameters> {
    let Value::Object(fields) = fields.map_err(Error::failed)? else {
        return Ok(Vec::new());
    };
    let text = |value: Value| match value {
        Value::Null => None,
        Value::Bool(flag) => Some(u8::from(flag).to_string()),
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    Ok(fields.into_iter().filter_map(|(name, value)| Some((name, text(value)?))).collect())
}

impl client::Client for Api {
    type Error = ApiError;

    async fn request_with_body_and_query<B: Serialize, Q: Serialize, R: DeserializeOwned>(
        &self,
        method: client::Method,
        path: &str,
        body: Option<&B>,
        query: Option<&Q>,
    ) -> Result<R, ApiError> {
        let query = parameters(serde_json::to_value(query))?;
        let form = body.map(|body| parameters(serde_json::to_value(body))).transpose()?;
        let reply = self.send(method, path, query, form).await?;
        Ok(data(&reply).map_err(|error| error.context(path))?)
    }
}

/// Reads a number or a flag. Proxmox sends them sometimes as JSON numbers and sometimes as strings.
pub fn number(value: &Value) -> Option<u64> {
    value
        .as_u64()
        .or_else(|| value.as_str()?.parse().ok())
        .or_else(|| value.as_bool().map(u64::from))
}

/// Converts a value to one of the bounded string or number types of `proxmox-api`.
pub fn typed<S, T: TryFrom<S, Error: Display>>(value: S) -> Result<T> {
    T::try_from(value)
        .map_err(|cause| Error::failed(format!("a value for Proxmox is invalid: {cause}")))
}
