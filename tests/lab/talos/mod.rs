//! Stand-in Talos nodes, written from Talos's source. Each has the real ports on a loopback address
//! of its own, real TLS, and reboots that drop its connections.
//!
//! As with real ones: a bootstrap looks only at that node's disk, so a second one founds a second
//! cluster; a failed pull is never reported; and a worker's API waits for a control plane.

mod api;
mod calls;
pub mod config;
mod control_plane;
mod day_two;
mod life;
mod pki;
mod resources;
mod wire;

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, Runtime};
use tokio::task::JoinHandle;

pub use self::config::Config;
pub use self::control_plane::{Cluster, Kubernetes};
use super::server::own_loopback_address;

pub const EMPTY_ID: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

#[derive(Clone)]
pub struct Disk {
    pub name: &'static str,
    pub gigabytes: u64,
    pub transport: &'static str,
    pub serial: &'static str,
}

impl Disk {
    fn symlink(&self) -> String {
        format!("/dev/disk/by-id/{}-{}", self.transport, self.serial)
    }
}

/// A machine's hardware, what is on its disk, and how it misbehaves.
pub struct Machine {
    /// Its address under DHCP.
    pub lease: Ipv4Addr,
    pub uuid: String,
    /// Each link's name and MAC.
    pub links: Vec<(String, String)>,
    pub disks: Vec<Disk>,
    pub platform: &'static str,
    pub version: String,
    pub schematic: String,
    pub system_disk: Option<&'static str>,
    /// The volumes below /var that have a partition of their own.
    pub partitions: Vec<&'static str>,
    /// The partitions that its last reset named.
    pub wiped: Vec<String>,
    /// What the last installer took from its config.
    pub grub_args: Vec<String>,
    pub saved: Option<Config>,
    /// The cluster whose data its etcd has.
    pub etcd: Option<usize>,
    pub install_time: Duration,
    pub clock_skew: time::Duration,
    pub has_time: bool,
    pub can_pull: bool,
    /// Talos does not notice if it cannot, since it gives the API server no probe.
    pub can_start_api: bool,
    pub has_secure_boot: bool,
    /// After an install it boots its first image again.
    pub ignores_installer: bool,
    /// With a config that has this in it, it never comes up, or its pods fail.
    pub dies_of: Option<&'static str>,
    pub boots: u32,
    /// What comes before Talos at each boot. It is tried until it returns true.
    pub firmware: Option<Arc<Firmware>>,
    /// It accepts a reset, and then boots with all that it had.
    pub fails_reset: bool,
    /// How long a call to an etcd that is not there hangs. A real node outlasts any client.
    pub etcd_timeout: Duration,
    /// How long Talos's own cordon stays after an upgrade.
    pub uncordon_time: Duration,
    /// The version and schematic of its next boot.
    upgrade: Option<(String, String)>,
    /// What a fatal error takes it back to, from an upgrade until it is running and ready.
    pub fallback: Option<(String, String)>,
    pub now: Boot,
}

/// What a reboot forgets.
#[derive(Default)]
pub struct Boot {
    pub stage: &'static str,
    pub active: Option<Config>,
    pub etcd_state: &'static str,
    pub is_registered: bool,
    pub has_cni: bool,
    is_bootstrapped: bool,
    must_reboot: bool,
    /// When a config that was applied in `try` mode gives way, and to which one.
    pub trial: Option<(Instant, Config)>,
    /// How often the active config has been set since it was loaded.
    config_updates: u32,
    /// From Talos 1.10 the saved config is a resource, but only once this boot has saved one.
    has_saved: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// The node's lease.
    pub node: Ipv4Addr,
    /// Such as `Bootstrap`, with `DryRun` for such an `ApplyConfiguration`.
    pub method: String,
}

impl Call {
    pub fn changes_something(&self) -> bool {
        [
            "ApplyConfiguration",
            "Bootstrap",
            "Reboot",
            "Reset",
            "Upgrade",
            "EtcdLeaveCluster",
            "EtcdRemoveMemberByID",
        ]
        .contains(&&*self.method)
    }
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// A gRPC status, and the call has no effect.
    Refuse(u32, &'static str),
    /// The call takes effect, and its stream is reset.
    Lose,
    /// The call takes effect, and no reply comes.
    Hang,
}

type Firmware = dyn Fn(&Node) -> bool + Send + Sync;
type Hook = dyn FnMut(&Call) -> Option<Fault> + Send;

struct World {
    kubernetes: Kubernetes,
    runtime: Handle,
    nodes: Mutex<Vec<Arc<Node>>>,
    clusters: Mutex<Vec<Arc<Cluster>>>,
    calls: Mutex<Vec<Call>>,
    hook: Mutex<Box<Hook>>,
    has_lost_quorum: Mutex<bool>,
}

/// Some machines that can reach each other.
pub struct Lan {
    world: Arc<World>,
    runtime: Option<Runtime>,
}

pub struct Node {
    world: Arc<World>,
    machine: Mutex<Machine>,
    power: Mutex<Option<JoinHandle<()>>>,
}

impl Lan {
    pub fn new(kubernetes: Kubernetes) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .unwrap();
        let (nodes, clusters, calls, has_lost_quorum) = Default::default();
        let hook: Mutex<Box<Hook>> = Mutex::new(Box::new(|_| None));
        let world = World {
            kubernetes,
            runtime: runtime.handle().clone(),
            nodes,
            clusters,
            calls,
            hook,
            has_lost_quorum,
        };
        Self { world: Arc::new(world), runtime: Some(runtime) }
    }

    /// A machine with an empty disk and an ISO in its drive. It is off.
    pub fn machine(&self) -> Arc<Node> {
        let lease = own_loopback_address();
        let [_, a, b, c] = lease.octets();
        let machine = Machine {
            lease,
            uuid: format!("4c4c4544-0000-4000-8000-000000{a:02x}{b:02x}{c:02x}"),
            links: vec![("ens18".into(), format!("02:00:00:{a:02x}:{b:02x}:{c:02x}"))],
            disks: vec![Disk { name: "sda", gigabytes: 250, transport: "sata", serial: "SYSTEM1" }],
            platform: "metal",
            version: "v1.12.6".into(),
            schematic: EMPTY_ID.into(),
            system_disk: None,
            partitions: Vec::new(),
            wiped: Vec::new(),
            grub_args: Vec::new(),
            saved: None,
            etcd: None,
            install_time: Duration::from_millis(150),
            clock_skew: time::Duration::ZERO,
            has_time: true,
            can_pull: true,
            can_start_api: true,
            has_secure_boot: false,
            ignores_installer: false,
            dies_of: None,
            boots: 0,
            firmware: None,
            fails_reset: false,
            etcd_timeout: Duration::from_millis(200),
            uncordon_time: Duration::ZERO,
            upgrade: None,
            fallback: None,
            now: Boot::default(),
        };
        let node = Arc::new(Node {
            world: self.world.clone(),
            machine: machine.into(),
            power: Mutex::default(),
        });
        self.world.nodes.lock().unwrap().push(node.clone());
        node
    }

    /// The running machine with that address.
    pub fn node_at(&self, address: &str) -> Arc<Node> {
        let is_it = |machine: &Machine| {
            !machine.now.stage.is_empty() && machine.address().to_string() == address
        };
        self.world.nodes().into_iter().find(|node| is_it(&node.machine())).unwrap()
    }

    /// How many clusters have been founded.
    pub fn bootstraps(&self) -> usize {
        self.world.clusters.lock().unwrap().len()
    }

    pub fn has_lost_quorum(&self) -> bool {
        *self.world.has_lost_quorum.lock().unwrap()
    }

    /// The newest one.
    pub fn cluster(&self) -> Arc<Cluster> {
        self.world.cluster(self.bootstraps() - 1)
    }

    /// A load balancer in front of the first cluster.
    pub fn balance(&self, address: Ipv4Addr) {
        let world = self.world.clone();
        self.world.runtime.spawn(async move {
            let api = life::until(|| Some(world.clusters.lock().unwrap().first()?.address)).await;
            control_plane::forward(address, api).await;
        });
    }

    /// As a second `talosctl bootstrap` would.
    pub fn found_by_hand(&self, config: &Config) -> usize {
        let index = self.world.found(config, Vec::new());
        self.world.cluster(index).join(config.short_hostname());
        index
    }

    /// Those since it was last asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.world.calls.lock().unwrap())
    }

    pub fn before_each_call(&self, hook: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *self.world.hook.lock().unwrap() = Box::new(hook);
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        drop(self.runtime.take());
        self.before_each_call(|_| None);
        self.world.nodes.lock().unwrap().clear();
        self.world.clusters.lock().unwrap().clear();
    }
}

impl World {
    fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().unwrap().clone()
    }

    fn found(&self, config: &Config, addresses: Vec<Ipv4Addr>) -> usize {
        let mut clusters = self.clusters.lock().unwrap();
        clusters.push(Arc::new(Cluster::start(config, addresses, self.kubernetes)));
        clusters.len() - 1
    }

    fn cluster(&self, index: usize) -> Arc<Cluster> {
        self.clusters.lock().unwrap()[index].clone()
    }
}

impl Machine {
    fn minor(&self) -> u32 {
        self.version.split('.').nth(1).unwrap().parse().unwrap()
    }

    fn has_poison(&self) -> bool {
        self.dies_of
            .zip(self.now.active.as_ref())
            .is_some_and(|(poison, config)| config.text.contains(poison))
    }

    /// What Talos's controllers do by themselves.
    fn reconcile(&mut self) {
        if let Some((_, before)) = self.now.trial.take_if(|(end, _)| *end <= Instant::now()) {
            self.activate(before);
        }
        if self.now.stage == "running" && !self.now.must_reboot && self.unmet().is_empty() {
            self.fallback = None;
        }
    }

    fn activate(&mut self, config: Config) {
        self.now.config_updates += u32::from(self.now.active.replace(config).is_some());
    }

    /// The name and reason of each condition that keeps it from being ready.
    fn unmet(&self) -> Vec<(&'static str, String)> {
        let now = &self.now;
        let name = now.active.as_ref().map_or("", Config::node_name);
        let awaits_etcd = !["", "Running", "Finished"].contains(&now.etcd_state);
        let node_trouble = if now.is_registered {
            "not ready".into()
        } else {
            format!("{name:?} status is not available yet")
        };
        let conditions = [
            (!self.has_time, "time", "time is not in sync".into()),
            (awaits_etcd, "services", "etcd not healthy".into()),
            (now.stage != "running" && !awaits_etcd, "services", "kubelet not healthy".into()),
            (
                self.has_poison(),
                "staticPods",
                format!("kube-system/kube-apiserver-{name} not ready"),
            ),
            (!now.has_cni, "nodeReady", format!("node {node_trouble}")),
        ];
        let unmet = conditions.into_iter().filter(|(is_unmet, ..)| *is_unmet);
        unmet.map(|(_, name, reason)| (name, reason)).collect()
    }

    pub fn is_in_service(&self) -> bool {
        self.now.is_registered && !self.now.must_reboot
    }

    /// A static address replaces the lease.
    pub fn address(&self) -> Ipv4Addr {
        let address = self
            .now
            .active
            .as_ref()
            .and_then(|config| config.interface(&self.links)["addresses"][0].as_str());
        address.map_or(self.lease, |address| address.split('/').next().unwrap().parse().unwrap())
    }
}

impl Node {
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }

    pub fn lease(&self) -> Ipv4Addr {
        self.machine().lease
    }

    pub fn mac(&self) -> String {
        self.machine().links[0].1.clone()
    }

    pub fn switch_on(self: &Arc<Self>) {
        *self.power.lock().unwrap() = Some(self.world.runtime.spawn(self.clone().live()));
    }

    /// Returns once it is in maintenance mode, if that is where it is going.
    pub fn power_on(self: &Arc<Self>) {
        self.switch_on();
        while self.machine().saved.is_none() && self.machine().now.stage.is_empty() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn power_off(&self) {
        if let Some(life) = self.power.lock().unwrap().take() {
            life.abort();
            self.world.runtime.block_on(life).ok();
        }
        self.end_boot(true);
    }

    /// Kubernetes notices only if it stays away.
    fn end_boot(&self, stays_away: bool) {
        let ended = std::mem::take(&mut self.machine().now);
        if let Some(config) = ended.active.filter(|_| stays_away) {
            self.world
                .clusters
                .lock()
                .unwrap()
                .iter()
                .for_each(|cluster| cluster.lose_sight_of(config.node_name()));
        }
        self.world.check_quorum();
    }

    /// Edits its config as `talosctl edit machineconfig` would.
    #[track_caller]
    pub fn rewrite_config(&self, from: &str, to: &str) {
        let mut machine = self.machine();
        let text = &machine.saved.as_ref().unwrap().text;
        assert!(text.contains(from), "{from} is not in {text}");
        machine.saved = Some(Config::parse(text.replace(from, to), machine.minor()).unwrap());
        machine.now.active = machine.saved.clone();
    }

    /// As `talosctl patch machineconfig --mode try` would.
    pub fn try_config(&self, from: &str, to: &str, timeout: Duration) {
        let mut machine = self.machine();
        let text = machine.now.active.as_ref().unwrap().text.replace(from, to);
        let config = Config::parse(text, machine.minor()).unwrap();
        machine.begin_trial(config, timeout);
    }

    /// Empties its disk, as putting in a new one would.
    pub fn wipe(self: &Arc<Self>) {
        self.power_off();
        let mut machine = self.machine();
        (machine.saved, machine.etcd, machine.system_disk) = (None, None, None);
        drop(machine);
        self.power_on();
    }
}
