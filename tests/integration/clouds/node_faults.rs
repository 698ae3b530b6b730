//! Faults in the Talos calls of `upgrade`, `--prune` and `--replace`, on machines in a cloud.
//!
//! The code that handles these faults is the same for every cloud. So these tests are not part of
//! `suite`, and a new cloud does not repeat them.

use serde_json::json;

use super::suite::{
    ClusterAdapter, assert_pruned, assert_replaced, first_node, with_a_worker_to_prune,
    with_two_nodes,
};
use crate::fault_injection::EachStep;
use crate::lab::hetzner::Hetzner;
use crate::lab::proxmox::Proxmox;
use crate::up::{PRUNE, UPGRADE, replace};

fn converge_after_a_fault_at_each_step<C: ClusterAdapter>() {
    let worker = first_node::<C>("web");
    let with_pending_upgrade = || {
        let fixture = with_two_nodes::<C>();
        fixture.edit("v1.12.6", "v1.12.10");
        fixture
    };
    let command = &format!("{UPGRADE} --parallel 2");
    let faults = EachStep { command, methods: &["EtcdSnapshot", "Upgrade"], threads: 4 };
    faults.inject_faults(with_pending_upgrade, |fixture| {
        assert_eq!(fixture.guest(&worker).machine().version, "v1.12.10");
        assert_eq!(fixture.run("plan --json").json()["pending"], json!([]));
        fixture.assert_has_nodes(2);
    });
    EachStep { command: PRUNE, methods: &["Reset"], threads: 3 }
        .inject_faults(with_a_worker_to_prune::<C>, assert_pruned);
    EachStep { command: &replace(&worker), methods: &["Reset", "ApplyConfiguration"], threads: 3 }
        .inject_faults(with_two_nodes::<C>, assert_replaced);
}

#[test]
fn on_proxmox() {
    converge_after_a_fault_at_each_step::<Proxmox>();
}

#[test]
fn on_hetzner() {
    converge_after_a_fault_at_each_step::<Hetzner>();
}
