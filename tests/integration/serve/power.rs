//! `up` on machines that it switches on itself.

use std::sync::Arc;

use super::{is_isolated, sandbox};
use crate::lab::redfish::{Bmc, PASSWORD};
use crate::lab::server::{Fault, Response, own_loopback_address};
use crate::lab::talos::{Kubernetes, Lan, Node};
use crate::sandbox::{Sandbox, columns};
use crate::up::{SECRETS, UP, replace};

/// A control plane and a worker, each off and with a BMC.
struct Rack {
    sandbox: Sandbox,
    lan: Lan,
    machines: [(Arc<Node>, Bmc); 2],
}

impl Rack {
    fn new() -> Self {
        let (mut sandbox, lan) = (sandbox(), Lan::new(Kubernetes::StandIn));
        let machines = [lan.machine(), lan.machine()].map(|node| (node.clone(), Bmc::of(&node)));
        let [first, second] = machines.each_ref().map(|(node, bmc)| {
            format!(
                "{{mac: '{}', ip: {}, power: {{{}}}}}",
                node.mac(),
                own_loopback_address(),
                bmc.keys()
            )
        });
        let pool = "installDisk: /dev/sda, power: {type: redfish, username: admin}";
        sandbox.set_env("TALOSIMG_BMC_PASSWORD", PASSWORD);
        sandbox.write("secrets.yaml", SECRETS);
        sandbox.write(
            "talosimg.yaml",
            format!(
                "version: 1\ntalos: v1.12.6\ntargets: {{lan: {{type: pxe}}}}\nserve: {{interface: lo, ipxeDir: ipxe}}\n\
                 cluster:\n  name: lab\n  network: {{nodes: 127.0.0.0/8}}\n  pools:\n    \
                 cp: {{role: controlplane, {pool}, nodes: {{cp-1: {first}}}}}\n    web: {{{pool}, nodes: {{web-1: {second}}}}}\n"
            ),
        );
        Self { sandbox, lan, machines }
    }

    fn steps(&self, flags: &str) -> Vec<String> {
        let plan = self.sandbox.run(&format!("plan --json {flags}")).succeeds().json();
        columns(plan["steps"].as_array().unwrap(), "action name")
    }

    fn take_resets(&self) -> [Vec<String>; 2] {
        self.machines.each_ref().map(|(_, bmc)| std::mem::take(&mut bmc.state().resets))
    }
}

#[test]
fn up_takes_a_rack_from_off_to_a_cluster_and_leaves_installed_nodes_alone() {
    if !is_isolated() {
        return;
    }
    let rack = Rack::new();
    assert_eq!(
        rack.steps(""),
        ["power cp-1", "power web-1", "boot cp-1", "boot web-1", "bootstrap lab"]
    );
    assert_eq!(rack.take_resets(), [[""; 0]; 2]);
    rack.sandbox.run(UP).succeeds().never_says("power the machines on");
    assert_eq!(
        (rack.take_resets(), rack.lan.bootstraps()),
        ([["On Pxe".to_owned()].into(), ["On Pxe".to_owned()].into()], 1)
    );

    rack.sandbox.run("power off -y web-1").succeeds();
    rack.take_resets();
    rack.sandbox.run("plan").exits(1).never_says("switch it on");
    rack.sandbox.run("up --yes --timeout 3s").exits(1);
    assert_eq!(rack.take_resets(), [[""; 0]; 2]);
}

#[test]
fn a_machine_that_is_on_and_silent_is_cycled_only_by_replace() {
    if !is_isolated() {
        return;
    }
    let rack = Rack::new();
    rack.sandbox.run(UP).succeeds();
    rack.take_resets();
    // The worker hangs with a blank disk, and the record of its installation is lost.
    let (worker, bmc) = &rack.machines[1];
    worker.power_off();
    let mut machine = worker.machine();
    (machine.saved, machine.system_disk) = (None, None);
    drop(machine);
    std::fs::remove_dir_all(rack.sandbox.path(".talosimg")).unwrap();
    rack.sandbox.run("up --yes --timeout 3s").exits(1).says("talosimg power cycle --netboot web-1");
    assert_eq!(rack.take_resets(), [[""; 0]; 2]);

    bmc.inject("GET", 5, Fault::Reply(Response::new(503, "")));
    rack.sandbox.run(&replace("web-1")).exits(1).says("web-1: cannot reach its BMC");
    assert!(rack.lan.cluster().registered().contains(&"web-1".into()));

    rack.sandbox.run(&replace("web-1")).succeeds();
    assert_eq!(rack.take_resets(), [vec![], vec!["ForceRestart Pxe".to_owned()]]);
    assert!(worker.machine().is_in_service());
}
