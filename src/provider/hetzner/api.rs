//! The client for Hetzner's API. It handles error codes, paging and actions, and it creates a
//! resource only once even if a reply is lost.
//!
//! An action is Hetzner's record of a change that runs in the background. The reply to a request
//! lists the actions that it started, and the client polls those until they end.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::http::header::{AUTHORIZATION, HeaderValue};
use crate::http::{self, Backoff, Client, Failure, Method, Reply, Request, Tls, Url};
use crate::secret::{Secret, env};

/// The first pause of every retry and poll. Hetzner's rate limit refills by one request a second.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const ACTIONS_PER_REQUEST: usize = 25;
const MAX_PAGES: usize = 1000;
/// The error codes which mean that another server type or location may work.
const NO_CAPACITY: [&str; 4] =
    ["resource_unavailable", "placement_error", "maintenance", "unavailable"];

#[derive(Clone)]
pub struct Api {
    client: Client,
    base: Url,
    auth: HeaderValue,
}

/// An error together with Hetzner's code for it. Callers branch on the code and not on the message.
/// The code is empty if Hetzner sent none.
pub struct ApiError {
    pub code: String,
    error: Error,
}

#[derive(Deserialize)]
struct ErrorBody {
    code: String,
    #[serde(default)]
    message: String,
}

#[derive(Deserialize)]
struct Action {
    id: u64,
    command: String,
    status: String,
    error: Option<ErrorBody>,
}

fn error_body(reply: &Reply) -> Option<ErrorBody> {
    field(&reply.json().ok()?, "error").ok()
}

fn code_of(failure: &Failure) -> String {
    failure.reply().and_then(error_body).map(|body| body.code).unwrap_or_default()
}

fn is_transient(failure: &Failure) -> bool {
    failure.is_transient() || code_of(failure) == "conflict"
}

/// Decodes the value under `key` in a reply.
pub fn field<T: DeserializeOwned>(reply: &Value, key: &str) -> Result<T> {
    T::deserialize(&reply[key])
        .map_err(|cause| Error::failed(format!("Hetzner's reply has no usable `{key}`: {cause}")))
}

/// A deadline whose pauses respect Hetzner's rate limit.
pub fn deadline(minutes: u64, waiting_for: impl std::fmt::Display) -> Deadline {
    Deadline::minutes(minutes, waiting_for).first_pause(FIRST_PAUSE)
}

impl ApiError {
    /// Whether another server type or location may work. An invalid server type counts too, because
    /// the catalogue can still list a type that Hetzner no longer creates.
    pub fn is_no_capacity(&self) -> bool {
        NO_CAPACITY.contains(&self.code.as_str())
            || self.code == "invalid_server_type"
            || self.code == "invalid_input" && self.error.to_string().contains("server type")
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let code = code_of(&failure);
        let describe = |reply: &Reply| {
            error_body(reply).map(|body| format!("{} ({})", body.message, body.code))
        };
        let error = Error::from(failure.reworded(describe));
        let error = match code.as_str() {
            "unauthorized" => {
                error.hint("check the token; each token belongs to one Hetzner project")
            }
            "token_readonly" => error.hint("make a token with read and write permission"),
            "resource_limit_exceeded" => {
                error.hint("raise the project's limits, or run `talosimg images prune`")
            }
            "deprecated_api_endpoint" => error.hint("upgrade talosimg"),
            _ => error,
        };
        Self { code, error }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self { code: String::new(), error }
    }
}

impl From<ApiError> for Error {
    fn from(api_error: ApiError) -> Self {
        api_error.error
    }
}

impl Api {
    pub fn new(token: &Secret) -> Result<Self> {
        let endpoint =
            env("HCLOUD_ENDPOINT").unwrap_or_else(|| "https://api.hetzner.cloud/v1".into());
        Ok(Self {
            base: http::base_url(&endpoint).map_err(|error| error.context("HCLOUD_ENDPOINT"))?,
            auth: http::secret_header(
                &Secret::new(format!("Bearer {}", token.expose())),
                "the Hetzner token",
            )?,
            client: Client::for_api(&Tls::default())?,
        })
    }

    fn request(&self, method: Method, path: &str, query: &[(&str, String)]) -> Request {
        let url = http::with_query(http::join(&self.base, path.split('/')), query);
        Request::new(method, url).header(AUTHORIZATION, self.auth.clone())
    }

    /// Sends a request that is safe to repeat. If a running action has locked the resource, it
    /// waits and tries again.
    async fn send(&self, request: &Request) -> Result<Value, ApiError> {
        let mut unlocked = deadline(30, "a running action to release its lock");
        loop {
            match self
                .client
                .send_with(request, Backoff::starting_at(FIRST_PAUSE), is_transient)
                .await
            {
                Ok(reply) if reply.body.is_empty() => return Ok(Value::Null),
                Ok(reply) => return Ok(reply.json()?),
                Err(failure) if code_of(&failure) == "locked" => unlocked.pause().await?,
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    /// Reads one resource, such as `servers/1`, from the field `key` of the reply. Returns None if
    /// the resource does not exist.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, key: &str) -> Result<Option<T>> {
        match self.send(&self.request(Method::GET, path, &[])).await {
            Err(api_error) if api_error.code == "not_found" => Ok(None),
            reply => field(&reply?, key).map(Some),
        }
    }

    /// Reads every page of a collection, such as `servers`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &str,
        filters: &[(&str, String)],
    ) -> Result<Vec<T>> {
        let pages = Box::pin(self.pages(collection, filters)).await?;
        pages.iter().try_fold(Vec::new(), |mut items, page| {
            items.extend(field::<Vec<T>>(page, collection)?);
            Ok(items)
        })
    }

    /// This is not generic, so that it is compiled once and not for each kind of resource.
    async fn pages(&self, collection: &str, filters: &[(&str, String)]) -> Result<Vec<Value>> {
        let (mut pages, mut page) = (Vec::new(), 1);
        for _ in 0..MAX_PAGES {
            let paging = [("page", page.to_string()), ("per_page", "50".into())];
            let reply = self
                .send(&self.request(Method::GET, collection, &[filters, &paging].concat()))
                .await?;
            let next = reply["meta"]["pagination"]["next_page"].as_u64();
            pages.push(reply);
            match next {
                Some(next) => page = next,
                None => return Ok(pages),
            }
        }
        Err(Error::failed(format!(
            "Hetzner's list of {collection} has more than {MAX_PAGES} pages"
        )))
    }

    /// Sends a request that is safe to repeat, and waits for its actions.
    pub async fn change(&self, method: Method, path: &str, body: &Value) -> Result<(), ApiError> {
        self.wait_for(&self.send(&self.request(method, path, &[]).json(body)).await?).await
    }

    /// Starts an action, and returns the reply without waiting. `done_code` is the error code that
    /// Hetzner gives if the action was already done, which counts as success. It is empty if the
    /// action has no such code.
    pub async fn start_action(
        &self,
        path: &str,
        body: &Value,
        done_code: &str,
    ) -> Result<Value, ApiError> {
        match self.send(&self.request(Method::POST, path, &[]).json(body)).await {
            Err(api_error) if !done_code.is_empty() && api_error.code == done_code => {
                Ok(Value::Null)
            }
            reply => reply,
        }
    }

    /// Starts an action as [`Self::start_action`] does, and waits for it.
    pub async fn run_action(
        &self,
        path: &str,
        body: &Value,
        done_code: &str,
    ) -> Result<(), ApiError> {
        self.wait_for(&self.start_action(path, body, done_code).await?).await
    }

    /// Starts a deletion, and returns the reply without waiting. A resource that is already gone
    /// counts as success.
    pub async fn start_delete(&self, path: &str) -> Result<Value, ApiError> {
        match self.send(&self.request(Method::DELETE, path, &[])).await {
            Err(api_error) if api_error.code == "not_found" => Ok(Value::Null),
            reply => reply,
        }
    }

    /// Deletes a resource and waits. Unlike [`Self::delete`], it keeps Hetzner's error code.
    pub async fn try_delete(&self, path: &str) -> Result<(), ApiError> {
        self.wait_for(&self.start_delete(path).await?).await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        Ok(self.try_delete(path).await?)
    }

    /// Creates a resource with a POST to `path`. `key` is the field of the reply that holds the
    /// resource. Returns the resource's id and the reply, which is null if it was lost.
    ///
    /// The API has no idempotency key, so a blind retry could create a second resource. Once a
    /// reply has been lost, this calls `find` after every failed attempt, to see if the resource
    /// exists.
    pub async fn create(
        &self,
        (path, key): (&str, &str),
        body: &Value,
        find: impl AsyncFn() -> Result<Option<u64>>,
    ) -> Result<(u64, Value), ApiError> {
        let request = self.request(Method::POST, path, &[]).json(body);
        let mut backoff = Backoff::starting_at(FIRST_PAUSE);
        let mut unlocked = deadline(30, "a running action to release its lock");
        let mut in_doubt = false;
        loop {
            let failure = match self.client.send_once(&request).await {
                Ok(reply) => {
                    let reply: Value = reply.json()?;
                    return Ok((field(&reply[key], "id")?, reply));
                }
                Err(failure) => failure,
            };
            let code = code_of(&failure);
            let is_no_capacity = NO_CAPACITY.contains(&code.as_str());
            in_doubt |= failure.is_in_doubt() && !is_no_capacity;
            let should_retry = match code.as_str() {
                "locked" => unlocked.pause().await.map(|()| true)?,
                _ => {
                    !is_no_capacity && is_transient(&failure) && backoff.pause_after(&failure).await
                }
            };
            if in_doubt && let Some(id) = find().await? {
                return Ok((id, Value::Null));
            }
            if !should_retry {
                return Err(failure.into());
            }
        }
    }

    /// Waits for the actions that a reply lists.
    pub async fn wait_for(&self, reply: &Value) -> Result<(), ApiError> {
        self.wait_for_all(std::slice::from_ref(reply)).await?.pop().unwrap_or(Ok(()))
    }

    /// Waits for the actions of all the replies, and returns one result for each reply. It stops
    /// waiting for a reply as soon as one of its actions fails.
    pub async fn wait_for_all(&self, replies: &[Value]) -> Result<Vec<Result<(), ApiError>>> {
        let mut actions_by_reply = Vec::new();
        for reply in replies {
            let mut actions: Vec<Action> =
                field::<Option<_>>(reply, "next_actions")?.unwrap_or_default();
            actions.extend(field::<Option<Vec<Action>>>(reply, "actions")?.unwrap_or_default());
            actions.extend(field::<Option<Action>>(reply, "action")?);
            actions_by_reply.push(actions);
        }
        let commands: BTreeSet<&str> =
            actions_by_reply.iter().flatten().map(|action| action.command.as_str()).collect();
        let mut done =
            deadline(45, format_args!("Hetzner to finish {}", Vec::from_iter(commands).join(", ")));
        loop {
            let without_error = actions_by_reply
                .iter_mut()
                .filter(|actions| !actions.iter().any(|action| action.status == "error"));
            let mut pending: Vec<&mut Action> =
                without_error.flatten().filter(|action| action.status != "success").collect();
            if pending.is_empty() {
                return Ok(actions_by_reply
                    .iter()
                    .map(|actions| actions.iter().try_for_each(Action::outcome))
                    .collect());
            }
            done.pause().await?;
            for batch in pending.chunks_mut(ACTIONS_PER_REQUEST) {
                let ids: Vec<_> =
                    batch.iter().map(|action| ("id", action.id.to_string())).collect();
                let mut latest: Vec<Action> = field(
                    &self.send(&self.request(Method::GET, "actions", &ids)).await?,
                    "actions",
                )?;
                for action in batch {
                    let index = latest.iter().position(|listed| listed.id == action.id);
                    **action = latest.swap_remove(index.ok_or_else(|| {
                        Error::failed("Hetzner no longer lists an action that was running")
                    })?);
                }
            }
        }
    }
}

impl Action {
    fn outcome(&self) -> Result<(), ApiError> {
        if self.status != "error" {
            return Ok(());
        }
        let (code, message) =
            self.error.as_ref().map(|body| (&*body.code, &*body.message)).unwrap_or_default();
        Err(ApiError {
            code: code.into(),
            error: Error::failed(format!("{} failed: {message} ({code})", self.command)),
        })
    }
}
