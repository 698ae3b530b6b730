//! Two clusters, `lab` and `test`, share one folder and one cloud. A command on one cluster must
//! not change the other.

use super::{CloudFixture, ClusterAdapter};
use crate::lab::talos::Call;
use crate::up::{PRUNE, UP, UPGRADE, replace};

pub const OWN_SECRETS: &str = "name: test\n  secrets: test-secrets.yaml";

/// Writes `test.yaml`, a copy of the project with other addresses. `keys` replace its `name`.
pub fn add_project<C: ClusterAdapter>(fixture: &CloudFixture<C>, keys: &str) {
    let net = &fixture.net;
    let text = fixture.text("talosimg.yaml").replace("name: lab", keys);
    let text = text.replace(&format!("{net}.9}}"), &format!("{net}.8}}"));
    let text = text.replace(&format!("{net}.1"), &format!("{net}.2"));
    fixture.write(
        "test.yaml",
        text.replace(&format!("gateway: {net}.2"), &format!("gateway: {net}.1")),
    );
}

pub fn assert_commands_on_test_leave_lab_alone<C: ClusterAdapter>(fixture: &CloudFixture<C>) {
    let before = fixture.cloud.resources_of("lab");
    let status = fixture.run("status --json").succeeds().json();
    let nodes = status["nodes"].as_array().unwrap().iter();
    let guests: Vec<_> =
        nodes.map(|node| fixture.lan.node_at(node["address"].as_str().unwrap())).collect();
    fixture.run("plan --check").succeeds();
    fixture.run("plan --check -f test.yaml").succeeds();
    fixture.run(PRUNE).succeeds().says("nothing to change");
    fixture.lan.take_calls();

    let on_test = |command: &str| fixture.run(&format!("{command} -f test.yaml")).succeeds();
    let edit = |from: &str, to: &str| {
        fixture.write("test.yaml", fixture.text("test.yaml").replace(from, to))
    };
    on_test(PRUNE).says("nothing to change");
    on_test(&replace(&format!("test-web-{}-1", C::PLACES[0])));
    edit("203.0.113.7", "203.0.113.8");
    on_test(UP);
    edit("v1.12.6", "v1.12.10");
    on_test(&format!("{UPGRADE} --pool web"));
    assert!(!fixture.cloud.resources_of("test").is_empty());
    on_test("down --yes --reset");

    assert_eq!(fixture.cloud.resources_of("test"), [""; 0]);
    assert_eq!(fixture.cloud.resources_of("lab"), before);
    assert!(!fixture.lan.has_lost_quorum());
    let is_on_lab = |call: &&Call| guests.iter().any(|node| node.lease() == call.node);
    let calls = fixture.lan.take_calls();
    assert!(!calls.iter().filter(is_on_lab).any(Call::changes_something), "{calls:?}");
    assert!(guests.iter().all(|node| node.machine().is_in_service()));
}

pub fn no_command_changes_a_second_cluster<C: ClusterAdapter>() {
    let fixture = C::fixture(C::TWO_NODES.keys);
    fixture.up();
    add_project(&fixture, OWN_SECRETS);
    fixture.run(&format!("{UP} -f test.yaml")).succeeds();
    assert_commands_on_test_leave_lab_alone(&fixture);
}

pub fn a_new_cluster_may_not_use_the_secrets_of_another<C: ClusterAdapter>() {
    let fixture = CloudFixture::<C>::running(&C::TWO_NODES);
    add_project(&fixture, "name: test");
    fixture.take_writes();
    for command in [UP, "plan", "render", "down --yes"] {
        let run = fixture.run(&format!("{command} -f test.yaml")).exits(2);
        run.says("secrets of cluster lab (talosimg.yaml)").says("secrets: test-secrets.yaml");
    }
    fixture.shell("mkdir far; cp test.yaml secrets.yaml far").succeeds();
    for (name, text) in fixture.cloud.files() {
        fixture.write(&format!("far/{name}"), text);
    }
    fixture.run(&format!("{UP} -f far/test.yaml")).exits(2).says("secrets of cluster lab");
    fixture.run("down --yes -f far/test.yaml").succeeds().says("nothing to change");
    fixture.edit("name: lab", "name: renamed");
    fixture.run(UP).exits(2).says("name cannot change");
    fixture.run("down --yes").exits(2).says("name cannot change");
    assert!(fixture.path(".talosimg/kubeconfig").exists());
    assert_eq!(fixture.take_writes(), [""; 0]);
}
