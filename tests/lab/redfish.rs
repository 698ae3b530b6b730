//! A stand-in for a BMC's Redfish API, with the quirks of several vendors.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::*;
use serde_json::{Value, json};

use super::pxe;
use super::server::{Request, Response, Server, own_loopback_address};
use super::talos::Node;
use super::tls::Identity;

pub const PASSWORD: &str = "lab-bmc-secret";
const SYSTEMS: &str = "/redfish/v1/Systems";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    NeedsMode,
    RefusesMode,
    NeedsEtag,
    /// As AMI's firmware does, it takes a boot override only at the resource `SD`, with its ETag.
    FutureState,
    /// It offers `PowerCycle` in place of `ForceRestart`.
    NoForceRestart,
    TwoSystems,
}

#[derive(Default)]
pub struct State {
    pub quirks: Vec<Quirk>,
    pub is_on: bool,
    /// The override for the next boot.
    pub boot: Value,
    /// Each reset, followed by ` Pxe` if an override applied to it.
    pub resets: Vec<String>,
    pub node: Option<Arc<Node>>,
}

pub struct Bmc {
    server: Server,
    state: Arc<Mutex<State>>,
    pub ca: String,
    pub fingerprint: String,
}

impl Deref for Bmc {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

fn refusal(status: u16, id: &str, message: &str) -> Response {
    let details = [json!({"MessageId": id, "Message": message})];
    Response::json(
        status,
        &json!({"error": {"message": "A general error has occurred.", "@Message.ExtendedInfo": details}}),
    )
}

/// Boots as a machine does that tries its disk first, and then the network.
fn firmware(node: &Node) -> bool {
    if node.machine().system_disk.is_some() {
        return true;
    }
    let Some(booted) = pxe::try_netboot("lo", &node.mac()) else { return false };
    match booted.address() {
        Some(address) => node.machine().lease = address,
        None => drop(
            pxe::DhcpRequest::new(pxe::DISCOVER, &node.mac()).requesting(node.lease()).broadcast(),
        ),
    }
    true
}

impl Bmc {
    pub fn start(quirks: &[Quirk]) -> Self {
        let (ip, state) =
            (own_loopback_address(), State { quirks: quirks.into(), ..State::default() });
        let Identity { config, ca, fingerprint } = Identity::new("BMC CA", vec![ip.to_string()]);
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let server = Server::start_at(ip, Some(config), move |request| {
            shared.lock().unwrap().respond(request)
        });
        Self { server, state, ca, fingerprint }
    }

    /// The BMC of a machine that is off. It needs a network namespace to boot in.
    pub fn of(node: &Arc<Node>) -> Self {
        let bmc = Self::start(&[]);
        node.machine().firmware = Some(Arc::new(firmware));
        bmc.state().node = Some(node.clone());
        bmc
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A node's `power` keys, beside its pool's type and user.
    pub fn keys(&self) -> String {
        format!("address: '{}', fingerprint: '{}'", self.address(), self.fingerprint)
    }
}

impl State {
    fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    fn respond(&mut self, request: &Request) -> Response {
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("admin:{PASSWORD}")));
        if request.header("authorization") != Some(&login) {
            return refusal(401, "Base.1.8.NoValidSession", "There is no valid session.");
        }
        let restart = if self.has(Quirk::NoForceRestart) { "PowerCycle" } else { "ForceRestart" };
        match (&*request.method, request.path.strip_prefix(SYSTEMS).unwrap_or("other")) {
            ("GET", "") => {
                let ids = if self.has(Quirk::TwoSystems) { &["0", "Self"][..] } else { &["Self"] };
                let members = Vec::from_iter(
                    ids.iter().map(|id| json!({"@odata.id": format!("{SYSTEMS}/{id}")})),
                );
                Response::json(200, &json!({"Members": members}))
            }
            ("GET", "/Self") => {
                let reset = json!({"target": format!("{SYSTEMS}/Self/Actions/Reset"), "ResetType@Redfish.AllowableValues": ["On", "ForceOff", restart]});
                let system = json!({
                    "PowerState": if self.is_on { "On" } else { "Off" },
                    "Boot": {"BootSourceOverrideMode": "Legacy"},
                    "Actions": {"#ComputerSystem.Reset": reset},
                });
                Response::json(200, &system).header("ETag", "W/\"system\"")
            }
            ("GET", "/Self/SD") if self.has(Quirk::FutureState) => {
                Response::json(200, &json!({"@odata.etag": "W/\"future\""}))
            }
            ("PATCH", "/Self") if self.has(Quirk::FutureState) => {
                refusal(400, "Ami.1.0.OperationSupportedInFutureStateURI", "Use the future state.")
            }
            ("PATCH", "/Self") => {
                self.set_boot(request, self.has(Quirk::NeedsEtag).then_some("W/\"system\""))
            }
            ("PATCH", "/Self/SD") if self.has(Quirk::FutureState) => {
                self.set_boot(request, Some("W/\"future\""))
            }
            ("POST", "/Self/Actions/Reset") => {
                self.reset(request.json()["ResetType"].as_str().unwrap(), restart)
            }
            _ => refusal(404, "Base.1.8.ResourceMissingAtURI", "There is no such resource."),
        }
    }

    fn set_boot(&mut self, request: &Request, etag: Option<&str>) -> Response {
        let boot = request.json()["Boot"].clone();
        let has_mode = !boot["BootSourceOverrideMode"].is_null();
        if etag.is_some() && request.header("if-match") != etag {
            refusal(428, "Base.1.8.PreconditionRequired", "A precondition header is required.")
        } else if self.has(if has_mode { Quirk::RefusesMode } else { Quirk::NeedsMode }) {
            refusal(
                400,
                "Base.1.8.PropertyValueIncorrect",
                "The property BootSourceOverrideMode is wrong.",
            )
        } else {
            self.boot = boot;
            Response::new(204, "")
        }
    }

    fn reset(&mut self, kind: &str, restart: &str) -> Response {
        if !if self.is_on { [restart, "ForceOff"].contains(&kind) } else { kind == "On" } {
            return refusal(
                409,
                "Base.1.8.ActionNotSupported",
                "The server is not in a state for that.",
            );
        }
        self.is_on = kind != "ForceOff";
        let boot = if self.is_on { self.boot.take() } else { Value::Null };
        let netboots = boot["BootSourceOverrideTarget"] == "Pxe"
            && boot["BootSourceOverrideEnabled"] == "Once";
        let mode = boot["BootSourceOverrideMode"].as_str();
        self.resets.push(
            Vec::from_iter([Some(kind), netboots.then_some("Pxe"), mode].into_iter().flatten())
                .join(" "),
        );
        if let Some(node) = &self.node {
            node.power_off();
            self.is_on.then(|| node.switch_on());
        }
        Response::new(204, "")
    }
}
