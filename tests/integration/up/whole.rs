//! From maintenance mode to a cluster, and what the user sees on the way.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::Site;
use crate::lab::server::own_loopback_address;
use crate::lab::talos::{Fault, Kubernetes};
use crate::sandbox::{names_in, wait_until};

#[test]
fn plan_up_and_status_tell_the_story() {
    let site = Site::booted(3, 1);
    let before = site.masked("plan --check") + &site.masked("status") + &site.masked("up");
    assert!(
        site.lan.take_calls().iter().all(|call| call.method.starts_with("/cosi")),
        "a config left this machine"
    );
    assert!(!site.path("talosimg.lock").exists());

    site.up().succeeds().says("cp-1: bootstrapping").says("web-1: ready").never_says("warning");
    let calls = site.lan.take_calls();
    let last_dry_run = calls.iter().rposition(|call| call.method == "DryRun").unwrap();
    assert!(calls[..last_dry_run].iter().all(|call| !call.changes_something()));
    assert_eq!(calls.iter().filter(|call| call.method == "DryRun").count(), 4);
    assert_eq!(calls.iter().filter(|call| call.changes_something()).count(), 5);
    for name in ["kubeconfig", "talosconfig"] {
        let path = format!(".talosimg/{name}");
        assert_eq!(site.path(&path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(site.text(&path).contains(&site.vip.to_string()), name == "kubeconfig");
    }
    assert_eq!(names_in(&site.path(".talosimg/installed")).len(), 4);

    site.factory.take_log();
    insta::assert_snapshot!(before + &site.masked("plan --check") + &site.masked("up"));
    site.assert_untouched();
    assert!(site.factory.take_log().iter().all(|request| request.method == "GET"));
}

#[test]
fn every_talos_and_both_maintenance_styles_come_up() {
    for version in ["v1.7.7", "v1.9.5", "v1.13.9", "v1.14.0"] {
        let site = Site::booted_with(1, 1, |_, machine| machine.version = version.into());
        site.factory.state().versions.push(version);
        site.edit_project("v1.12.6", version);
        site.add_to_cluster(if version == "v1.14.0" { "kubernetes: v1.35.2" } else { "" });
        site.up().succeeds();
        assert_eq!(site.status("talos state"), vec![format!("{version} running"); 2]);
    }
}

#[test]
fn a_fresh_project_makes_its_secrets_and_needs_no_endpoint() {
    let site = Site::booted(1, 0);
    std::fs::remove_file(site.path("secrets.yaml")).unwrap();
    site.edit_project(&format!("  endpoint: {{vip: {}}}\n", site.vip), "");
    site.run("plan").succeeds();
    assert_eq!(names_in(&site.path("")), ["talosimg.yaml"]);
    let outcome = site.run("up --yes --json").succeeds().says("back it up").json();
    assert_eq!(outcome["nodes"][0]["ready"], true);
    assert_eq!(outcome["steps"][1]["action"], "bootstrap");
    assert!(
        site.text(outcome["kubeconfig"].as_str().unwrap())
            .contains(&format!("https://{}:6443", site.nodes[0].lease()))
    );
}

#[test]
fn a_static_address_takes_over_from_the_lease() {
    let site = Site::booted(1, 0);
    let (node, ip) = (&site.nodes[0], own_loopback_address());
    site.add_to_cluster("network: {nodes: 127.0.0.0/8}");
    site.edit_project("address: ", &format!("ip: {ip}, maintenanceAddress: "));
    site.up().succeeds();
    assert_eq!(site.status("address"), [ip.to_string()]);

    // The lease goes to a stranger while the node is off.
    node.power_off();
    let stranger = site.lan.machine();
    stranger.machine().lease = node.lease();
    stranger.power_on();
    site.changes();
    site.up_briefly().exits(1).says("another machine waits there");
    site.assert_untouched();
}

#[test]
fn with_no_cni_it_succeeds_and_says_why_nodes_are_not_ready() {
    let site = Site::booted(1, 1);
    site.add_to_cluster("network: {cni: none}");
    site.up().succeeds().says("stay NotReady until you install a network plug-in");
    assert_eq!(
        site.status("etcd detail"),
        ["healthy cni plugin not initialized", "- cni plugin not initialized"]
    );
}

#[test]
fn a_late_worker_joins_and_an_absent_one_holds_nobody_back() {
    let site = Site::with(Kubernetes::StandIn, 1, 2);
    let up = site.start("up --yes --timeout 5s");
    site.nodes[0].power_on();
    wait_until("the bootstrap", || site.lan.bootstraps() == 1);
    site.nodes[1].power_on();
    let absent = site.nodes[2].lease();
    up.finish()
        .exits(1)
        .says("web-1: ready")
        .says(&format!("web-2 ({absent}): gave up after 5 seconds of waiting for its Talos API; last seen: cannot connect"))
        .says("most likely it is off");
    assert!(site.path(".talosimg/kubeconfig").exists());
    site.run("plan").exits(1).says("web-2").says("the plan is not complete");
}

#[test]
fn a_time_out_names_the_node_the_wait_and_the_likely_cause() {
    let site = Site::booted_with(1, 0, |_, machine| machine.can_pull = false);
    site.up_briefly()
        .exits(1)
        .says("cp-1 (")
        .says("waiting for the install")
        .says("cannot pull the installer");

    let site = Site::booted_with(1, 0, |_, machine| machine.has_time = false);
    site.up_briefly().exits(1).says("etcd is Waiting: Waiting for time sync").says("time server");
    site.nodes[0].machine().has_time = true;
    site.up().succeeds();

    // Maintenance mode's certificate is from the future too, which must not matter.
    let site = Site::booted_with(1, 0, |_, machine| machine.clock_skew = time::Duration::days(400));
    site.up_briefly().exits(1).says("not valid yet").says("its clock or this machine's is wrong");
    assert_eq!(site.changes(), ["ApplyConfiguration 0"]);
}

#[test]
fn lost_replies_and_passing_refusals_are_ridden_out() {
    for fault in [
        Fault::Lose,
        Fault::Refuse(14, "connection closed"),
        Fault::Refuse(9, "bootstrap is not available yet"),
    ] {
        let site = Site::booted(3, 1);
        let mut seen = std::collections::HashSet::new();
        site.lan.before_each_call(move |call| {
            let is_first = seen.insert((call.node, call.method.clone()));
            (is_first && (call.changes_something() || call.method == "DryRun")).then_some(fault)
        });
        site.up().succeeds();
        assert_eq!(site.lan.bootstraps(), 1);
    }
}

#[test]
fn two_runs_exclude_each_other_and_a_signal_ends_one() {
    let site = Site::booted_with(1, 0, |_, machine| machine.can_pull = false);
    let first = site.start("up --yes");
    wait_until("the install", || site.nodes[0].machine().now.stage == "installing");
    site.up().exits(2).says("another talosimg is changing this cluster");
    assert_eq!(site.status("state"), ["installing"]);
    first.signal(Signal::TERM);
    first.finish().exits(143);
}
