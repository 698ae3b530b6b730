//! Where Hetzner's API and metadata service do something that a client has to allow for.

use serde_json::json;

use super::hetzner::ONE;
use super::{UP, World};
use crate::sandbox::{EMPTY_ID, installed, text};
use crate::strikes::for_each_case;

#[test]
fn a_talos_that_cannot_do_without_user_data_gets_some_with_no_secret() {
    let cases = [
        ("v1.7.0", true),
        ("v1.10.7", true),
        ("v1.10.8", false),
        ("v1.11.0", true),
        ("v1.11.1", false),
    ];
    for_each_case(&cases, cases.len(), |&(talos, needs_some)| {
        let world = World::on_hetzner(ONE);
        world.factory.state().versions.push(talos);
        world.cloud.state().add_snapshot(talos, EMPTY_ID, "arm64");
        world.edit("v1.12.6", talos);
        world.up();
        world.assert_settled();
        let user_data = world.cloud.state().servers[0].order["user_data"].clone();
        assert_eq!(user_data.is_string(), needs_some);
        if needs_some && installed(&["talosctl"]) {
            world.write("user-data", text(&user_data));
            world.shell("talosctl validate --strict -m cloud -c user-data").succeeds();
        }
    });
}

#[test]
fn down_unassigns_the_floating_ip_to_delete_it() {
    let world = World::on_hetzner(&format!("endpoint: {{floatingIp: {{}}}}\n{ONE}"));
    world.up();
    let mut state = world.cloud.state();
    let holder = state.add_server("theirs", 1).id;
    let (_, floating) = state.shared.iter_mut().find(|(kind, _)| *kind == "floating_ips").unwrap();
    floating["server"] = json!(holder);
    drop(state);
    world.run("down --yes").succeeds();
    assert_eq!((world.shared(), world.servers()), (0, vec!["theirs -".into()]));
    if let Some(spec) = crate::sandbox::api_description("hcloud-openapi") {
        let checked = world.check_exchanges("hetzner_spec.py", &spec, &world.cloud);
        assert!(checked.contains("unassign"));
    }
}

#[test]
fn a_retired_balancer_type_is_neither_ordered_nor_chosen() {
    let world = World::on_hetzner(&format!("endpoint: {{loadBalancer: {{type: lb11}}}}\n{ONE}"));
    world.cloud.state().retired_balancer_types.push("lb11");
    world.run(UP).exits(2).says("Hetzner has retired the load balancer type `lb11`").says("lb21");
    assert_eq!(world.writes(), [""; 0]);

    world.edit("{type: lb11}", "{}");
    world.up();
    assert_eq!(world.cloud.state().all("load_balancers")[0]["load_balancer_type"]["name"], "lb21");

    // A balancer that exists outlives its type.
    world.cloud.state().retired_balancer_types.push("lb21");
    world.edit("loadBalancer: {}", "loadBalancer: {type: lb21}");
    world.assert_settled();
}

#[test]
fn a_name_that_the_cloud_controller_would_not_find_is_refused() {
    if !crate::sandbox::installed(&["helm"]) {
        return;
    }
    let world = World::on_hetzner(
        "addons: {hcloud-ccm: {}}\npools:\n  \
         cp: {role: controlplane, machine: {type: cax11}, nodes: {cp.example: {location: fsn1}}}",
    );
    world.run("plan").exits(2).says("registers in Kubernetes as cp").says("registerWithFQDN");
    world.edit("  pools:", "  patches: [{machine: {kubelet: {registerWithFQDN: true}}}]\n  pools:");
    world.run("plan").succeeds();
}

#[test]
fn a_shared_resource_is_not_taken_for_the_node_of_its_name() {
    let world = World::on_hetzner(
        "pools:\n  cp: {role: controlplane, machine: {type: cax11}, nodes: {lab: {location: fsn1}}}\n  \
         a: {machine: {type: cax11}, nodes: {lab-web-1: {location: fsn1}}}",
    );
    world.up();
    world.edit("    a: {", "    web: {machine: {type: cax11}, count: {fsn1: 1}}\n    a: {");
    assert_eq!(world.steps(), ["create lab-web-1", "create lab-web-fsn1-1"]);
    world.up();

    let mut state = world.cloud.state();
    state.shared.retain(|(kind, _)| *kind != "firewalls");
    state.servers.iter_mut().for_each(|server| server.firewalls.clear());
    drop(state);
    world.up();
    world.assert_settled();
    assert_eq!((world.servers().len(), world.lan.bootstraps()), (3, 1));
}
