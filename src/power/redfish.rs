//! Controls a machine through its BMC's Redfish API.

use std::path::Path;

use base64::prelude::*;
use serde_json::{Value, json};

use super::{PowerState, Switch};
use crate::error::{Error, Result};
use crate::http::header::{ACCEPT, AUTHORIZATION, ETAG, HeaderValue, IF_MATCH};
use crate::http::{Cause, Client, Failure, Method, Reply, Request, Tls, Trust, Url};
use crate::project::{FirmwareMode, PowerSpec};
use crate::secret::Secret;
use crate::suggest;

const SYSTEMS: &str = "/redfish/v1/Systems";
const RESET: &str = "#ComputerSystem.Reset";
/// AMI's firmware answers with this, and takes the change at the system's `SD` resource.
const USE_FUTURE_STATE: &str = "OperationSupportedInFutureStateURI";

pub struct Redfish {
    client: Client,
    base: Url,
    login: HeaderValue,
    system: Option<String>,
    firmware: Option<FirmwareMode>,
}

struct Resource {
    path: String,
    body: Value,
    etag: Option<HeaderValue>,
}

pub fn parse_address(text: &str) -> Result<Url> {
    let url = if text.contains("://") { text.into() } else { format!("https://{text}") };
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    let url = Url::parse(&url).ok().filter(is_usable).ok_or_else(|| {
        Error::input("the `address` of `power` is not one of a Redfish BMC")
            .hint("write HOST, HOST:PORT or an https:// URL, with no user or password in it")
    })?;
    // To ignore the path of a system's URL would be to switch another machine.
    match url.path().trim_end_matches('/') {
        "" | "/redfish/v1" => Ok(url),
        path => Err(Error::input(format!("the `address` of `power` has the path {path}"))
            .hint("remove the path; to choose one of a BMC's machines, give its id as `system`")),
    }
}

/// A BMC puts the reason into the body, and often only into the extended information.
fn reason(reply: &Reply) -> Option<String> {
    let body: Value = reply.json().ok()?;
    let extended = body["error"]["@Message.ExtendedInfo"][0]["Message"].as_str();
    extended.or(body["error"]["message"].as_str()).map(String::from)
}

fn explained(failure: Failure) -> Error {
    let hint = match (&*failure.cause, failure.status().map(u16::from)) {
        (Cause::Tls(why), _) if !why.contains("fingerprint") => {
            Some("check the port; if the BMC has no TLS, start its `address` with http://")
        }
        (Cause::Tls(_), _) => Some(
            "compare that fingerprint with the one that the BMC's web page shows, and give it as \
             `fingerprint:` in `power`; or name the certificate's CA as `ca:`",
        ),
        (_, Some(401)) => Some("check the user and the password"),
        (_, Some(403)) => Some("the user needs the role Operator or Administrator"),
        (Cause::Unreachable(_), _) => Some("check the `address` of `power`"),
        _ => None,
    };
    hint.into_iter().fold(failure.reworded(reason).into(), Error::hint)
}

impl Redfish {
    pub fn new(
        address: &str,
        username: &str,
        password: &Secret,
        spec: &PowerSpec,
        dir: &Path,
    ) -> Result<Self> {
        let trust = match (&spec.ca, spec.fingerprint) {
            (Some(ca), _) => Trust::ca_file(&dir.join(ca))?,
            (None, pin) => pin.map_or(Trust::System, Trust::Pin),
        };
        let login = BASE64_STANDARD.encode(format!("{username}:{}", password.expose()));
        let mut login = HeaderValue::try_from(format!("Basic {login}")).map_err(Error::failed)?;
        login.set_sensitive(true);
        Ok(Self {
            client: Client::for_nodes(&Tls::trusting(trust))?,
            base: parse_address(address)?,
            login,
            system: spec.system.clone(),
            firmware: spec.firmware,
        })
    }

    /// Only the path of a link is used, so that the password goes to no other host.
    fn request(&self, method: Method, link: &str) -> Request {
        let mut url = self.base.clone();
        url.set_path(Url::parse(link).as_ref().map_or(link, Url::path));
        Request::new(method, url)
            .header(AUTHORIZATION, self.login.clone())
            .header(ACCEPT, HeaderValue::from_static("application/json"))
    }

    async fn get(&self, path: &str) -> Result<Resource> {
        let reply = self.client.send(&self.request(Method::GET, path)).await.map_err(explained)?;
        let body: Value = reply.json()?;
        let in_body = body["@odata.etag"].as_str().and_then(|etag| etag.try_into().ok());
        Ok(Resource { path: path.into(), etag: reply.headers.get(ETAG).cloned().or(in_body), body })
    }

    async fn system(&self) -> Result<Resource> {
        let listed = self.get(SYSTEMS).await?.body;
        let members = listed["Members"].as_array().into_iter().flatten();
        let paths = Vec::from_iter(members.filter_map(|member| member["@odata.id"].as_str()));
        let id_of = |path: &str| {
            path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned()
        };
        let choice = |typed| suggest::choice(typed, paths.iter().map(|path| id_of(path)));
        let path = match (&self.system, &paths[..]) {
            (_, []) => Err(Error::failed("the BMC lists no system")),
            (None, [only]) => Ok(only),
            (None, _) => {
                Err(Error::input("the BMC manages several systems, and `power` names no `system`")
                    .hint(choice("")))
            }
            (Some(id), _) => (paths.iter().find(|path| id_of(path) == *id)).ok_or_else(|| {
                Error::input(format!("the BMC has no system `{id}`")).hint(choice(id))
            }),
        };
        self.get(path?).await
    }

    pub async fn state(&self) -> Result<PowerState> {
        Ok(match self.system().await?.body["PowerState"].as_str() {
            Some("On") => PowerState::On,
            Some("Off") => PowerState::Off,
            _ => PowerState::Unknown,
        })
    }

    pub async fn switch(&self, switch: Switch, netboots: bool) -> Result<()> {
        let system = self.system().await?;
        let action = &system.body["Actions"][RESET];
        let candidates: &[&str] = match switch {
            Switch::On => &["On", "ForceOn"],
            Switch::Off => &["ForceOff"],
            Switch::Cycle => &["ForceRestart", "PowerCycle"],
        };
        let allowed = action["ResetType@Redfish.AllowableValues"].as_array();
        let kind =
            candidates.iter().find(|kind| allowed.is_none_or(|all| all.contains(&json!(kind))));
        let (kind, target) = kind.zip(action["target"].as_str()).ok_or_else(|| {
            Error::failed(format!(
                "the BMC does not offer the reset type {}",
                candidates.join(" or ")
            ))
        })?;
        if netboots {
            self.boot_from_network_once(&system).await?;
        }
        // A repeated restart would interrupt the boot that the first one began.
        let reset = self.request(Method::POST, target).json(&json!({"ResetType": kind}));
        self.client.send_once(&reset).await.map(drop).map_err(explained)
    }

    /// Some BMCs need the firmware mode, and some refuse it. So a refusal gets a second attempt.
    async fn boot_from_network_once(&self, system: &Resource) -> Result<()> {
        let chosen =
            self.firmware.map(|mode| if mode == FirmwareMode::Uefi { "UEFI" } else { "Legacy" });
        let own = system.body["Boot"]["BootSourceOverrideMode"].as_str().unwrap_or("UEFI");
        let (first, second) = if chosen.is_some() { (chosen, None) } else { (None, Some(own)) };
        let mut outcome = self.patch_boot(system, first).await;
        let body_has = |failure: &Failure, word| {
            failure.reply().is_some_and(|reply| String::from_utf8_lossy(&reply.body).contains(word))
        };
        let future_state;
        let mut resource = system;
        if outcome.as_ref().is_err_and(|failure| body_has(failure, USE_FUTURE_STATE)) {
            future_state = self.get(&format!("{}/SD", system.path.trim_end_matches('/'))).await?;
            resource = &future_state;
            outcome = self.patch_boot(resource, first).await;
        }
        match outcome {
            Err(refusal) if refusal.status().is_some_and(|status| status == 400) => {
                self.patch_boot(resource, second).await.map_err(|_| refusal)
            }
            outcome => outcome,
        }
        .map_err(|failure| explained(failure).context("cannot choose a network boot"))
    }

    async fn patch_boot(&self, resource: &Resource, mode: Option<&str>) -> Result<(), Failure> {
        let mut boot =
            json!({"BootSourceOverrideEnabled": "Once", "BootSourceOverrideTarget": "Pxe"});
        mode.into_iter().for_each(|mode| boot["BootSourceOverrideMode"] = mode.into());
        let request = self.request(Method::PATCH, &resource.path).json(&json!({"Boot": boot}));
        let request = resource
            .etag
            .iter()
            .fold(request, |request, etag| request.header(IF_MATCH, etag.clone()));
        self.client.send_once(&request).await.map(drop)
    }
}
