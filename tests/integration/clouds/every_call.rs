//! `up` and `down` fail, or are killed, at each call to the cloud in turn. The rerun converges,
//! and nothing is doubled or left.

use std::sync::Arc;
use std::time::Duration;

use super::World;
use crate::lab::{hetzner, proxmox};
use crate::strikes::{Calls, EveryCall};
use crate::up::UP;

pub fn on_proxmox() -> World<proxmox::Proxmox> {
    let world = World::on_proxmox(super::proxmox::ONE);
    world.cloud.state().hosts.retain(|(name, _)| *name == "pve2");
    let file = format!("local:import/talosimg-v1.12.6-amd64-{}-0.qcow2", crate::sandbox::EMPTY_ID);
    world.cloud.state().put_volume("pve2", file, Arc::default());
    world
}

pub fn of_proxmox(command: &str, calls: Calls) -> EveryCall<'_> {
    let error = proxmox::refusal(500, "cluster not ready - no quorum?");
    EveryCall { command, calls, error, outlasts_error: false, threads: 6 }
}

pub fn of_hetzner(command: &str, calls: Calls) -> EveryCall<'_> {
    let error = hetzner::refusal(403, "forbidden");
    EveryCall { command, calls, error, outlasts_error: false, threads: 16 }
}

#[test]
fn up_on_proxmox() {
    of_proxmox(UP, Calls::All).strike(on_proxmox, World::api, |world| {
        assert_eq!((world.vms(), world.lan.bootstraps()), (vec!["cp-1 pve2".into()], 1));
        assert_eq!(
            world.cloud.state().volumes.len(),
            4,
            "the image, and the system, EFI and cloud-init disks"
        );
    });
}

#[test]
fn down_on_proxmox() {
    let running = || Some(on_proxmox()).inspect(|world| drop(world.up())).unwrap();
    of_proxmox("down --yes", Calls::All).strike(running, World::api, |world| {
        assert_eq!((world.vms().len(), world.cloud.state().volumes.len()), (0, 1));
        assert!(!world.path(".talosimg/bootstrap.json").exists());
    });
}

fn on_hetzner() -> World<hetzner::Hetzner> {
    let world =
        World::on_hetzner(&format!("endpoint: {{loadBalancer: {{}}}}\n{}", super::hetzner::ONE));
    let mut state = world.cloud.state();
    (state.page_size, state.action_time) = (50, Duration::from_millis(200));
    drop(state);
    world
}

#[test]
fn up_on_hetzner() {
    of_hetzner(UP, Calls::All).strike(on_hetzner, World::api, |world| {
        assert_eq!(
            (world.servers(), world.shared(), world.lan.bootstraps()),
            (vec!["lab-cp-fsn1-1 10.0.1.129".into()], 5, 1)
        );
        assert_eq!(world.steps(), [""; 0]);
    });
}

#[test]
fn down_on_hetzner() {
    let running = || Some(on_hetzner()).inspect(|world| drop(world.up())).unwrap();
    of_hetzner("down --yes", Calls::All).strike(running, World::api, |world| {
        assert_eq!(
            (world.servers().len(), world.shared(), world.cloud.snapshots().len()),
            (0, 0, 2)
        );
    });
}
