//! Upgrading, pruning and replacing bare metal that boots from the network.

use std::ops::Deref;
use std::sync::Arc;

use super::{is_isolated, sandbox};
use crate::lab::pxe::try_netboot;
use crate::lab::talos::{Kubernetes, Lan, Node};
use crate::sandbox::Sandbox;
use crate::strikes::{EachStep, Scene};
use crate::up::{PRUNE, SECRETS, UP, UPGRADE, replace};

struct Shelf {
    sandbox: Sandbox,
    lan: Lan,
    /// All of them control planes.
    nodes: Vec<Arc<Node>>,
}

impl Deref for Shelf {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Scene for Shelf {
    fn lan(&self) -> &Lan {
        &self.lan
    }
}

impl Shelf {
    /// Its machines have booted already, so that only a later boot needs the server's ports.
    fn running() -> Self {
        let (sandbox, lan) = (sandbox(), Lan::new(Kubernetes::StandIn));
        let nodes = Vec::from_iter((0..3).map(|_| lan.machine()));
        let shelf = Self { sandbox, lan, nodes };
        let project = format!(
            "version: 1\ntalos: v1.12.6\ntargets: {{lan: {{type: pxe}}}}\n\
             serve: {{interface: lo, ipxeDir: ipxe}}\ncluster:\n  name: lab\n  \
             endpoint: {{vip: {}}}\n  network: {{nodes: 127.0.0.0/8}}\n  pools:\n    cp:\n      \
             role: controlplane\n      installDisk: /dev/sda\n      nodes:\n{}",
            crate::lab::server::own_loopback_address(),
            String::from_iter((0..3).map(|at| shelf.line(at)))
        );
        shelf.write("talosimg.yaml", project);
        shelf.write("secrets.yaml", SECRETS);
        shelf.nodes.iter().for_each(|node| node.power_on());
        shelf.run(UP).succeeds();
        for node in &shelf.nodes {
            node.machine().firmware = Some(Arc::new(|node| {
                let has_talos = node.machine().system_disk.is_some();
                has_talos || try_netboot("lo", &node.mac()).is_some()
            }));
        }
        shelf
    }

    fn line(&self, at: usize) -> String {
        let node = &self.nodes[at];
        format!("        cp-{}: {{mac: '{}', ip: {}}}\n", at + 1, node.mac(), node.lease())
    }

    #[track_caller]
    fn assert_runs_on(&self, count: usize, version: &str) {
        for node in &self.nodes[..count] {
            let machine = node.machine();
            assert!(machine.is_in_service() && machine.version == version);
        }
        let cluster = self.lan.cluster();
        assert_eq!((cluster.members().len(), cluster.registered().len()), (count, count));
        assert_eq!((self.lan.bootstraps(), cluster.cordoned()), (1, Vec::new()));
        assert!(!self.lan.has_lost_quorum());
    }
}

#[test]
fn an_upgrade_and_a_prune_are_struck_at_each_step() {
    if !is_isolated() {
        return;
    }
    let due = || {
        Some(Shelf::running()).inspect(|shelf| shelf.edit_project("v1.12.6", "v1.12.10")).unwrap()
    };
    EachStep { command: UPGRADE, methods: &["EtcdSnapshot", "Upgrade"], threads: 4 }
        .strike(due, |shelf| shelf.assert_runs_on(3, "v1.12.10"));

    let shrunk =
        || Some(Shelf::running()).inspect(|shelf| shelf.edit_project(&shelf.line(2), "")).unwrap();
    EachStep { command: PRUNE, methods: &["EtcdLeaveCluster", "Reset"], threads: 3 }.strike(
        shrunk,
        |shelf| {
            shelf.assert_runs_on(2, "v1.12.6");
            assert_eq!(shelf.nodes[2].machine().system_disk, None);
        },
    );
}

#[test]
fn a_replacement_is_struck_at_each_step() {
    if !is_isolated() {
        return;
    }
    let methods = &["EtcdLeaveCluster", "Reset", "ApplyConfiguration"];
    // Only one `up` at a time can have the DHCP port.
    EachStep { command: &replace("cp-1"), methods, threads: 1 }
        .strike(Shelf::running, |shelf| shelf.assert_runs_on(3, "v1.12.6"));
}
