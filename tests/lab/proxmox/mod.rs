//! A strict stand-in for a Proxmox VE cluster of two hosts.
//!
//! As in the real one: TLS by the cluster's own CA, errors in the status line, no chunked bodies,
//! an upload parser that wants its parts in order, tasks that take time, and a token that is never
//! root.

mod guest;
mod routes;
mod storage;
mod vms;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::disk::sha256;
use super::server::{self, Response, Server};
use super::talos::{Lan, Node};

pub const TOKEN: &str = "ci@pve!talosimg=lab-pve-secret";
/// What `docs/ci.md` tells users to grant.
pub const PRIVILEGES: &str = "Datastore.Audit Datastore.AllocateTemplate Datastore.AllocateSpace Datastore.Allocate \
                              SDN.Use VM.Allocate VM.Audit VM.Config.CPU VM.Config.Disk VM.Config.HWType \
                              VM.Config.Memory VM.Config.Network VM.Config.Options";

/// What `docs/proxmox.md` adds for a cluster.
pub const CLUSTER_PRIVILEGES: &str =
    "Sys.Audit VM.PowerMgmt VM.Config.CDROM VM.Config.Cloudinit Mapping.Use Pool.Audit";

pub struct Storage {
    pub name: &'static str,
    pub content: &'static str,
    pub is_shared: bool,
}

#[derive(Clone)]
pub struct Volume {
    /// None on shared storage.
    pub host: Option<String>,
    pub id: String,
    pub contents: Arc<Vec<u8>>,
    pub created: i64,
}

#[derive(Clone, Default)]
pub struct Vm {
    pub host: String,
    pub config: BTreeMap<String, String>,
    /// What applies once QEMU is started again.
    pub pending: BTreeMap<String, String>,
    pub is_running: bool,
    pub is_under_ha: bool,
    /// Whether HA is to start or stop it, and when it was asked.
    pub ha_request: Option<(bool, Instant)>,
    pub pool: Option<String>,
    pub guest: Option<Arc<Node>>,
    /// The name of the file that its disk was imported from.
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
    /// Its one host is in no cluster.
    pub is_standalone: bool,
    pub storages: Vec<Storage>,
    pub bridges: Vec<&'static str>,
    /// Each PCI mapping, with a host that has it.
    pub mappings: Vec<(&'static str, &'static str)>,
    pub pools: Vec<&'static str>,
    /// Where started VMs boot as Talos nodes.
    pub lan: Option<Arc<Lan>>,
    pub volumes: Vec<Volume>,
    pub vms: BTreeMap<u64, Vm>,
    /// The token's, on every path.
    pub privileges: Vec<&'static str>,
    /// The next task of this type ends with this text. It does its work only for a warning.
    pub task_endings: Vec<(&'static str, &'static str)>,
    /// Adds fields and enum values that today's API does not have.
    pub is_from_the_future: bool,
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

impl Proxmox {
    pub fn start() -> Self {
        Self::start_at((server::own_loopback_address(), 0).into())
    }

    /// Its certificate also names pve1.lan.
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

        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "PVE Cluster Manager CA");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new([address.ip().to_string(), "pve1.lan".into()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![leaf.der().clone()], key.into());
        let digest = sha256(leaf.der()).to_uppercase();
        let pairs: Vec<&str> = (0..32).map(|at| &digest[2 * at..2 * at + 2]).collect();

        let shared = state.clone();
        let server = Server::start_on(address, Some(tls.unwrap().into()), move |request| {
            shared.lock().unwrap().answer(request)
        });
        Self { server, state, ca: authority.pem(), fingerprint: pairs.join(":") }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// With every task that has had its time done.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        state.settle();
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

/// As before pve-http-server 5.2, the text is in the status line only.
pub fn refusal(status: u16, reason: &str) -> Response {
    Response { reason: reason.into(), ..Response::json(status, &serde_json::json!({"data": null})) }
}
