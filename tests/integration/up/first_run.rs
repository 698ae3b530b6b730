//! The first `up`, which takes nodes from maintenance mode to a cluster, and the output that the
//! user sees meanwhile.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::ExistingFixture;
use crate::lab::server::own_loopback_address;
use crate::lab::talos::{Fault, Kubernetes};
use crate::sandbox::{names_in, wait_until};

#[test]
fn plan_up_and_status_print_the_expected_output() {
    let fixture = ExistingFixture::booted(3, 1);
    let before = fixture.masked_transcript("plan --check")
        + &fixture.masked_transcript("status")
        + &fixture.masked_transcript("up");
    assert!(
        fixture.lan.take_calls().iter().all(|call| call.method.starts_with("/cosi")),
        "a config left this machine"
    );
    assert!(!fixture.path("talosimg.lock").exists());

    fixture.up().succeeds().says("cp-1: bootstrapping").says("web-1: ready").never_says("warning");
    let calls = fixture.lan.take_calls();
    let last_dry_run = calls.iter().rposition(|call| call.method == "DryRun").unwrap();
    assert!(calls[..last_dry_run].iter().all(|call| !call.changes_something()));
    assert_eq!(calls.iter().filter(|call| call.method == "DryRun").count(), 4);
    assert_eq!(calls.iter().filter(|call| call.changes_something()).count(), 5);
    for name in ["kubeconfig", "talosconfig"] {
        let path = format!(".talosimg/{name}");
        assert_eq!(fixture.path(&path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fixture.text(&path).contains(&fixture.vip.to_string()), name == "kubeconfig");
    }
    assert_eq!(names_in(&fixture.path(".talosimg/installed")).len(), 4);

    fixture.factory.take_log();
    insta::assert_snapshot!(
        before + &fixture.masked_transcript("plan --check") + &fixture.masked_transcript("up")
    );
    fixture.assert_no_changes();
    assert!(fixture.factory.take_log().iter().all(|request| request.method == "GET"));
}

#[test]
fn every_talos_and_both_maintenance_styles_come_up() {
    for version in ["v1.7.7", "v1.9.5", "v1.13.9", "v1.14.0"] {
        let fixture =
            ExistingFixture::booted_with(1, 1, |_, machine| machine.version = version.into());
        fixture.factory.state().versions.push(version);
        fixture.edit_project("v1.12.6", version);
        fixture.add_to_cluster(if version == "v1.14.0" { "kubernetes: v1.35.2" } else { "" });
        fixture.up().succeeds();
        assert_eq!(fixture.status("talos state"), vec![format!("{version} running"); 2]);
    }
}

#[test]
fn a_fresh_project_makes_its_secrets_and_needs_no_endpoint() {
    let fixture = ExistingFixture::booted(1, 0);
    std::fs::remove_file(fixture.path("secrets.yaml")).unwrap();
    fixture.edit_project(&format!("  endpoint: {{vip: {}}}\n", fixture.vip), "");
    fixture.run("plan").succeeds();
    assert_eq!(names_in(&fixture.path("")), ["talosimg.yaml"]);
    let outcome = fixture.run("up --yes --json").succeeds().says("back it up").json();
    assert_eq!(outcome["nodes"][0]["ready"], true);
    assert_eq!(outcome["steps"][1]["action"], "bootstrap");
    assert!(
        fixture
            .text(outcome["kubeconfig"].as_str().unwrap())
            .contains(&format!("https://{}:6443", fixture.nodes[0].lease()))
    );
}

#[test]
fn a_static_address_takes_over_from_the_lease() {
    let fixture = ExistingFixture::booted(1, 0);
    let (node, ip) = (&fixture.nodes[0], own_loopback_address());
    fixture.add_to_cluster("network: {nodes: 127.0.0.0/8}");
    fixture.edit_project("address: ", &format!("ip: {ip}, maintenanceAddress: "));
    fixture.up().succeeds();
    assert_eq!(fixture.status("address"), [ip.to_string()]);

    // While the node is off, a foreign machine gets its old lease.
    node.power_off();
    let foreign = fixture.lan.machine();
    foreign.machine().lease = node.lease();
    foreign.power_on();
    fixture.take_changes();
    fixture.up_with_short_timeout().exits(1).says("another machine waits there");
    fixture.assert_no_changes();
}

#[test]
fn with_no_cni_it_succeeds_and_says_why_nodes_are_not_ready() {
    let fixture = ExistingFixture::booted(1, 1);
    fixture.add_to_cluster("network: {cni: none}");
    fixture.up().succeeds().says("stay NotReady until you install a network plug-in");
    assert_eq!(
        fixture.status("etcd detail"),
        ["healthy cni plugin not initialized", "- cni plugin not initialized"]
    );
}

#[test]
fn a_late_worker_joins_and_an_absent_one_blocks_no_other_node() {
    let fixture = ExistingFixture::with(Kubernetes::StandIn, 1, 2);
    let up = fixture.start("up --yes --timeout 5s");
    fixture.nodes[0].power_on();
    wait_until("the bootstrap", || fixture.lan.bootstraps() == 1);
    fixture.nodes[1].power_on();
    let absent = fixture.nodes[2].lease();
    up.finish()
        .exits(1)
        .says("web-1: ready")
        .says(&format!("web-2 ({absent}): gave up after 5 seconds of waiting for its Talos API; last seen: cannot connect"))
        .says("most likely it is off");
    assert!(fixture.path(".talosimg/kubeconfig").exists());
    fixture.run("plan").exits(1).says("web-2").says("the plan is not complete");
}

#[test]
fn a_time_out_names_the_node_the_wait_and_the_likely_cause() {
    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| machine.can_pull = false);
    fixture
        .up_with_short_timeout()
        .exits(1)
        .says("cp-1 (")
        .says("waiting for the install")
        .says("cannot pull the installer");

    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| machine.is_time_synced = false);
    fixture
        .up_with_short_timeout()
        .exits(1)
        .says("etcd is Waiting: Waiting for time sync")
        .says("time server");
    fixture.nodes[0].machine().is_time_synced = true;
    fixture.up().succeeds();

    // The node's clock is ahead, so even its certificate in maintenance mode is not valid yet. `up`
    // must still apply the config.
    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| {
        machine.clock_skew = time::Duration::days(400)
    });
    fixture
        .up_with_short_timeout()
        .exits(1)
        .says("not valid yet")
        .says("its clock or this machine's is wrong");
    assert_eq!(fixture.take_changes(), ["ApplyConfiguration 0"]);
}

#[test]
fn lost_replies_and_transient_errors_are_retried() {
    for fault in [
        Fault::LoseReply,
        Fault::Refuse(14, "connection closed"),
        Fault::Refuse(9, "bootstrap is not available yet"),
    ] {
        let fixture = ExistingFixture::booted(3, 1);
        let mut seen = std::collections::HashSet::new();
        fixture.lan.before_each_call(move |call| {
            let is_first = seen.insert((call.node, call.method.clone()));
            (is_first && (call.changes_something() || call.method == "DryRun")).then_some(fault)
        });
        fixture.up().succeeds();
        assert_eq!(fixture.lan.bootstraps(), 1);
    }
}

#[test]
fn two_runs_exclude_each_other_and_a_signal_ends_one() {
    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| machine.can_pull = false);
    let first = fixture.start("up --yes");
    wait_until("the install", || fixture.nodes[0].machine().boot.stage == "installing");
    fixture.up().exits(2).says("another talosimg is changing this cluster");
    assert_eq!(fixture.status("state"), ["installing"]);
    first.signal(Signal::TERM);
    first.finish().exits(143);
}
