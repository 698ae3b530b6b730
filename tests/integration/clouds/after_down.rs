//! Nothing in the lock or in `.talosimg/` outlives what `down` deleted.

use super::World;
use crate::lab::hetzner::refusal;
use crate::lab::server::Fault;
use crate::sandbox::text;

#[test]
fn render_does_not_use_a_released_address_even_if_down_failed_later() {
    for endpoint in ["{floatingIp: {}}", "{loadBalancer: {public: true}}"] {
        let world = World::on_hetzner(&format!("endpoint: {endpoint}\n{}", super::hetzner::ONE));
        world.up();
        let lock: serde_json::Value = yaml_serde::from_str(&world.text("talosimg.lock")).unwrap();
        let address = text(&lock["cluster"]["assigned"]["hcloud/endpoint"]);
        world.cloud.inject("DELETE /v1/networks", 1, Fault::Answer(refusal(403, "forbidden")));
        world.run("down --yes").exits(1);

        world.run("render").succeeds().says("lack the endpoint's public address");
        let files = world.shell(&format!("grep -rlF {address} out talosimg.lock .talosimg"));
        assert_eq!(files.stdout, "");
    }
}

#[test]
fn only_what_is_still_true_stays() {
    let world = World::on_proxmox(super::proxmox::ONE);
    world.up();
    let lock = world.text("talosimg.lock");
    // As if a pool had once used this target too.
    world.edit("targets:\n", "targets:\n  old: {type: proxmox, ca: ca.pem}\n");
    world.edit("role: controlplane,", "role: controlplane, target: pve,");
    world.write("talosimg.lock", lock.replace("- pve\n", "- old\n        - pve\n"));
    world.run("down --yes").succeeds();
    assert_eq!(world.text("talosimg.lock"), lock);
    assert!(!world.path(".talosimg/kubeconfig").exists());
    assert!(!world.path(".talosimg/talosconfig").exists());
    world.run("up --yes --locked --timeout 60s").succeeds();
}

#[test]
fn a_locked_run_that_needs_a_new_public_address_is_refused_beforehand() {
    let world =
        World::on_hetzner(&format!("endpoint: {{floatingIp: {{}}}}\n{}", super::hetzner::ONE));
    world.up();
    world.run("down --yes").succeeds();
    world.writes();
    world.run("up --yes --locked").exits(2).says("no public address for the endpoint");
    assert_eq!(world.writes(), [""; 0]);
}
