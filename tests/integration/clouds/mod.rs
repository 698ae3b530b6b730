//! Clusters whose machines `up` makes, on the Proxmox and Hetzner stand-ins.

mod addons;
mod after_down;
mod cilium;
mod day_two;
mod every_call;
mod hetzner;
mod hetzner_quirks;
mod proxmox;
mod proxmox_boot;
mod proxmox_faults;
pub mod released;
mod released_addons;
mod side_by_side;
mod signals;

use std::net::Ipv4Addr;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use crate::lab::hetzner::{self as hcloud, Hetzner};
use crate::lab::proxmox::{self as pve, Proxmox, Vm};
use crate::lab::server::{Server, own_subnet};
use crate::lab::talos::{Kubernetes, Lan, Node};
use crate::sandbox::{EMPTY_ID, Run, Sandbox, columns};
use crate::strikes::Scene;
use crate::up::{SECRETS, UP};

pub const CLUSTER_TOKEN: &str = "k8s@pve!cluster=lab-cluster-secret";

/// A project, its cloud, and the LAN on which that cloud's machines boot.
pub struct World<C> {
    pub sandbox: Sandbox,
    pub cloud: C,
    pub lan: Arc<Lan>,
    /// The first three numbers of the nodes' addresses, which a project calls NET.
    net: String,
}

impl<C> Deref for World<C> {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl<C> Scene for World<C> {
    fn lan(&self) -> &Lan {
        &self.lan
    }
}

impl<C: Deref<Target = Server>> World<C> {
    fn api(&self) -> &Server {
        &self.cloud
    }

    fn new(sandbox: Sandbox, cloud: C, lan: Arc<Lan>, project: &str) -> Self {
        let world = Self { sandbox, cloud, lan, net: own_subnet() };
        world.write("secrets.yaml", SECRETS);
        world.write(
            "talosimg.yaml",
            format!("version: 1\ntalos: v1.12.6\n{project}").replace("NET", &world.net),
        );
        world
    }

    pub fn edit(&self, from: &str, to: &str) {
        self.edit_project(&from.replace("NET", &self.net), &to.replace("NET", &self.net));
    }

    fn ip(&self, last: u8) -> Ipv4Addr {
        format!("{}.{last}", self.net).parse().unwrap()
    }

    #[track_caller]
    pub fn up(&self) -> Run {
        self.run(UP).succeeds()
    }

    #[track_caller]
    pub fn steps(&self) -> Vec<String> {
        columns(
            self.run("plan --json").succeeds().json()["steps"].as_array().unwrap(),
            "action name",
        )
    }

    /// The cloud's requests since it was last asked, other than reads.
    pub fn writes(&self) -> Vec<String> {
        self.cloud
            .take_log()
            .iter()
            .filter(|call| call.method != "GET")
            .map(|call| call.line())
            .collect()
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        drop((self.writes(), self.lan.take_calls()));
        self.up().says("nothing to change");
        assert_eq!(self.writes(), [""; 0]);
        assert!(!self.lan.take_calls().iter().any(|call| call.changes_something()));
    }

    fn masked(&self, arguments: &str) -> String {
        self.transcript(arguments).replace(&self.net, "NET")
    }
}

impl World<Proxmox> {
    /// `pools` are lines below `cluster.pools`.
    pub fn on_proxmox(pools: &str) -> Self {
        Self::on_proxmox_with(Kubernetes::StandIn, pools)
    }

    fn on_proxmox_with(kubernetes: Kubernetes, pools: &str) -> Self {
        let mut sandbox = crate::serve::sandbox();
        let cloud = sandbox.with_proxmox();
        sandbox.set_env("TALOSIMG_PROXMOX_CLUSTER_TOKEN", CLUSTER_TOKEN);
        let project = format!(
            "targets:\n  pve: {{type: proxmox, ca: ca.pem, storage: local-lvm}}\ncluster:\n  name: lab\n  \
             endpoint: {{vip: NET.9}}\n  network: {{nodes: NET.0/24, gateway: NET.1}}\n  pools:\n    {}\n",
            pools.replace('\n', "\n    ")
        );
        let world = Self::new(sandbox, cloud, Lan::new(kubernetes).into(), &project);
        world.equip();
        world
    }

    fn equip(&self) {
        let mut state = self.cloud.state();
        state.lan = Some(self.lan.clone());
        state.privileges.extend(pve::CLUSTER_PRIVILEGES.split(' '));
    }

    /// Each as `NAME HOST`, in the order of their names.
    pub fn vms(&self) -> Vec<String> {
        let state = self.cloud.state();
        let mut vms: Vec<_> = state
            .vms
            .values()
            .map(|vm| format!("{} {}", vm.config.get("name").map_or("?", |name| name), vm.host))
            .collect();
        vms.sort();
        vms
    }

    #[track_caller]
    pub fn vm(&self, name: &str) -> (u64, Vm) {
        let is_it = |vm: &Vm| {
            vm.config.get("description").is_some_and(|text| text.contains(&format!("node={name} ")))
        };
        self.cloud
            .state()
            .vms
            .iter()
            .find(|(_, vm)| is_it(vm))
            .map(|(vmid, vm)| (*vmid, vm.clone()))
            .unwrap()
    }

    pub fn guest(&self, name: &str) -> Arc<Node> {
        self.vm(name).1.guest.unwrap()
    }
}

impl World<Hetzner> {
    /// With the empty schematic published. `keys` are lines below `cluster`.
    pub fn on_hetzner(keys: &str) -> Self {
        Self::on_hetzner_with(Kubernetes::StandIn, keys)
    }

    fn on_hetzner_with(kubernetes: Kubernetes, keys: &str) -> Self {
        let (mut sandbox, cloud, lan) =
            (Sandbox::new(), Hetzner::start(), Arc::new(Lan::new(kubernetes)));
        sandbox.set_env("HCLOUD_ENDPOINT", format!("{}/v1", cloud.url()));
        sandbox.set_env("HCLOUD_TOKEN", hcloud::TOKEN);
        sandbox.set_env("TALOSIMG_HCLOUD_CLUSTER_TOKEN", CLUSTER_TOKEN);
        let mut state = cloud.state();
        state.lan = Some(lan.clone());
        state.add_real_types();
        for arch in ["amd64", "arm64"] {
            state.add_snapshot("v1.12.6", EMPTY_ID, arch);
        }
        drop(state);
        let project = format!(
            "images: {{node: {{arch: [amd64, arm64]}}}}\ntargets:\n  hcloud: {{type: hetzner, allowFrom: [203.0.113.7]}}\n\
             cluster:\n  name: lab\n  {}\n",
            keys.replace('\n', "\n  ")
        );
        Self::new(sandbox, cloud, lan, &project)
    }

    /// Each as `NAME ADDRESS`, in the order of their names.
    pub fn servers(&self) -> Vec<String> {
        let state = self.cloud.state();
        let ip = |server: &hcloud::Server| {
            server.attachment.as_ref().map_or(Value::from("-"), |own| own["ip"].clone())
        };
        let mut servers: Vec<_> = state
            .servers
            .iter()
            .map(|server| format!("{} {}", server.name, ip(server).as_str().unwrap()))
            .collect();
        servers.sort();
        servers
    }

    pub fn guest(&self, name: &str) -> Arc<Node> {
        self.cloud
            .state()
            .servers
            .iter()
            .find(|server| server.name == name)
            .unwrap()
            .guest
            .clone()
            .unwrap()
    }

    /// How many things other than servers and snapshots there are.
    fn shared(&self) -> usize {
        let state = self.cloud.state();
        state.shared.len() + state.keys.len()
    }
}
