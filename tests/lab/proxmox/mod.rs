//! A strict stand-in for a Proxmox VE cluster of two hosts.
//!
//! Like the real one, it has a certificate from the cluster's own CA, puts errors in the status
//! line, and refuses chunked bodies. It needs the parts of an upload in a fixed order. Its tasks
//! take time, and its token never has root's rights.

mod guest;
mod pci;
mod routes;
mod storage;
mod vms;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::cloud::{Cloud, Operation, Variables};
use super::server::{self, Request, Response, Server};
use super::talos::{Lan, Node};
use super::tls::Identity;

pub const TOKEN: &str = "ci@pve!talosimg=lab-pve-secret";
/// The privileges that `docs/ci.md` tells users to grant.
pub const PRIVILEGES: &str = "Datastore.Audit Datastore.AllocateTemplate Datastore.AllocateSpace Datastore.Allocate \
                              SDN.Use VM.Allocate VM.Audit VM.Config.CPU VM.Config.Disk VM.Config.HWType \
                              VM.Config.Memory VM.Config.Network VM.Config.Options";

/// The further privileges that `docs/proxmox.md` lists for a cluster.
pub const CLUSTER_PRIVILEGES: &str =
    "Sys.Audit VM.PowerMgmt VM.Config.CDROM VM.Config.Cloudinit Mapping.Use Pool.Audit";

pub struct Storage {
    pub name: &'static str,
    pub content: &'static str,
    pub is_shared: bool,
}

#[derive(Clone)]
pub struct Volume {
    /// The host that has the volume, or None if the volume is on shared storage.
    pub host: Option<String>,
    pub id: String,
    pub contents: Arc<Vec<u8>>,
    pub created: i64,
}

#[derive(Clone, Default)]
pub struct Vm {
    pub host: String,
    pub config: BTreeMap<String, String>,
    /// Changes that take effect when the VM next starts.
    pub pending: BTreeMap<String, String>,
    pub is_running: bool,
    pub is_under_ha: bool,
    /// The pending request to the high-availability manager, and when it was made. It asks to start
    /// the VM (true) or to stop it (false).
    pub ha_request: Option<(bool, Instant)>,
    pub pool: Option<String>,
    pub guest: Option<Arc<Node>>,
    /// The name of the file that the VM's disk was imported from.
    pub image: String,
}

impl Vm {
    pub fn new(host: &str, config: &[(&str, &str)]) -> Self {
        let config =
            config.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Self { host: host.into(), config, ..Self::default() }
    }
}

type Work = Box<dyn FnOnce(&mut State) -> Result<(), String> + Send>;

struct Task {
    upid: String,
    vmid: Option<u64>,
    started: Instant,
    work: Option<Work>,
    ended: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub release: &'static str,
    /// Each host, with its status.
    pub hosts: Vec<(&'static str, &'static str)>,
    /// Whether the stand-in is a single host that belongs to no Proxmox cluster.
    pub is_standalone: bool,
    pub storages: Vec<Storage>,
    pub bridges: Vec<&'static str>,
    /// Each PCI mapping by its name, with its one device.
    pub mappings: BTreeMap<String, String>,
    pub pools: Vec<&'static str>,
    /// The LAN on which started VMs boot as Talos nodes.
    pub lan: Option<Arc<Lan>>,
    pub volumes: Vec<Volume>,
    pub vms: BTreeMap<u64, Vm>,
    /// The privileges that the token has. They apply to every path.
    pub privileges: Vec<&'static str>,
    /// Pairs of a task type and an exit status. The next task of that type ends with that status.
    /// The task still does its work if the status is a warning.
    pub task_results: Vec<(&'static str, &'static str)>,
    /// Adds fields and enum values that today's API does not have.
    pub has_unknown_fields: bool,
    pub task_time: Duration,
    tasks: Vec<Task>,
}

pub struct Proxmox {
    server: Server,
    state: Arc<Mutex<State>>,
    pub ca: String,
    pub fingerprint: String,
}

impl Deref for Proxmox {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Cloud for Proxmox {
    fn variables(&self) -> Variables {
        vec![("PROXMOX_VE_ENDPOINT", self.url()), ("PROXMOX_VE_API_TOKEN", TOKEN.into())]
    }

    fn files(&self) -> Vec<(&'static str, String)> {
        vec![("ca.pem", self.ca.clone())]
    }

    fn operation(request: &Request) -> Operation {
        Operation::of_rest(request, request.path.contains("/tasks/"))
    }

    fn transient_error() -> Response {
        error_response(596, "Connection timed out")
    }

    fn permanent_error() -> Response {
        error_response(500, "cluster not ready - no quorum?")
    }
}

impl Proxmox {
    pub fn start() -> Self {
        Self::start_at((server::own_loopback_address(), 0).into())
    }

    /// Starts the stand-in with a certificate that is valid for this address and for pve1.lan.
    pub fn start_at(address: SocketAddr) -> Self {
        let storage = |name, content, is_shared| Storage { name, content, is_shared };
        let state = Arc::new(Mutex::new(State {
            release: "9.1",
            hosts: vec![("pve1", "online"), ("pve2", "online")],
            storages: vec![
                storage("local", "iso,import", false),
                storage("local-lvm", "images", false),
                storage("nas", "import", true),
            ],
            bridges: vec!["vmbr0", "vmbr1"],
            privileges: PRIVILEGES.split_whitespace().collect(),
            task_time: Duration::from_millis(60),
            ..State::default()
        }));

        let names = vec![address.ip().to_string(), "pve1.lan".into()];
        let Identity { config, ca, fingerprint } = Identity::new("PVE Cluster Manager CA", names);
        let shared = state.clone();
        let server = Server::start_on(address, Some(config), move |request| {
            shared.lock().unwrap().respond(request)
        });
        Self { server, state, ca, fingerprint }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// Finishes every task whose time is up, and returns the state.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        state.finish_due_tasks();
        state
    }

    pub fn is_idle(&self) -> bool {
        self.state().tasks.iter().all(|task| task.ended.is_some())
    }

    /// The files that were uploaded.
    pub fn imports(&self) -> Vec<Volume> {
        self.state()
            .volumes
            .iter()
            .filter(|volume| volume.id.contains(":import/"))
            .cloned()
            .collect()
    }
}

/// An error whose reason is only in the status line, as in pve-http-server before 5.2.
pub fn error_response(status: u16, reason: &str) -> Response {
    Response { reason: reason.into(), ..Response::json(status, &serde_json::json!({"data": null})) }
}
