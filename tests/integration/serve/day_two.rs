//! Upgrading, pruning and replacing bare metal that boots from the network.

use std::ops::Deref;
use std::sync::Arc;

use super::{is_isolated, sandbox};
use crate::fault_injection::{EachStep, Fixture};
use crate::lab::pxe::try_netboot;
use crate::lab::talos::{Kubernetes, Lan, Node};
use crate::sandbox::Sandbox;
use crate::up::{PRUNE, SECRETS, UP, UPGRADE, replace};

struct BareMetalFixture {
    sandbox: Sandbox,
    lan: Lan,
    /// All of these nodes are control planes.
    nodes: Vec<Arc<Node>>,
}

impl Deref for BareMetalFixture {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Fixture for BareMetalFixture {
    fn lan(&self) -> &Lan {
        &self.lan
    }
}

impl BareMetalFixture {
    /// A running cluster. Its machines start in maintenance mode and skip the network boot, so that
    /// several fixtures can be set up at once without competing for the boot server's ports.
    fn running() -> Self {
        let (sandbox, lan) = (sandbox(), Lan::new(Kubernetes::StandIn));
        let nodes = Vec::from_iter((0..3).map(|_| lan.machine()));
        let fixture = Self { sandbox, lan, nodes };
        let project = format!(
            "version: 1\ntalos: v1.12.6\ntargets: {{lan: {{type: pxe}}}}\n\
             serve: {{interface: lo, ipxeDir: ipxe}}\ncluster:\n  name: lab\n  \
             endpoint: {{vip: {}}}\n  network: {{nodes: 127.0.0.0/8}}\n  pools:\n    cp:\n      \
             role: controlplane\n      installDisk: /dev/sda\n      nodes:\n{}",
            crate::lab::server::own_loopback_address(),
            String::from_iter((0..3).map(|at| fixture.line(at)))
        );
        fixture.write("talosimg.yaml", project);
        fixture.write("secrets.yaml", SECRETS);
        fixture.nodes.iter().for_each(|node| node.power_on());
        fixture.run(UP).succeeds();
        for node in &fixture.nodes {
            node.machine().firmware = Some(Arc::new(|node| {
                let has_talos = node.machine().system_disk.is_some();
                has_talos || try_netboot("lo", &node.mac()).is_some()
            }));
        }
        fixture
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
fn upgrade_and_prune_converge_after_a_fault_at_each_step() {
    if !is_isolated() {
        return;
    }
    let with_pending_upgrade = || {
        Some(BareMetalFixture::running())
            .inspect(|fixture| fixture.edit_project("v1.12.6", "v1.12.10"))
            .unwrap()
    };
    EachStep { command: UPGRADE, methods: &["EtcdSnapshot", "Upgrade"], threads: 4 }
        .inject_faults(with_pending_upgrade, |fixture| fixture.assert_runs_on(3, "v1.12.10"));

    let with_nodes_to_prune = || {
        Some(BareMetalFixture::running())
            .inspect(|fixture| fixture.edit_project(&fixture.line(2), ""))
            .unwrap()
    };
    EachStep { command: PRUNE, methods: &["EtcdLeaveCluster", "Reset"], threads: 3 }.inject_faults(
        with_nodes_to_prune,
        |fixture| {
            fixture.assert_runs_on(2, "v1.12.6");
            assert_eq!(fixture.nodes[2].machine().system_disk, None);
        },
    );
}

#[test]
fn replace_converges_after_a_fault_at_each_step() {
    if !is_isolated() {
        return;
    }
    let methods = &["EtcdLeaveCluster", "Reset", "ApplyConfiguration"];
    // Use one thread, because only one `up` at a time can bind the DHCP port.
    EachStep { command: &replace("cp-1"), methods, threads: 1 }
        .inject_faults(BareMetalFixture::running, |fixture| fixture.assert_runs_on(3, "v1.12.6"));
}
