//! The tests of two clusters in one folder that are not part of `suite`. They cover the clusters'
//! local files, and clusters that share their secrets. Only talosimg 0.1.0 let clusters share
//! secrets, so those tests cover only the two clouds on which it made clusters.

use super::CloudFixture;
use super::hetzner::NAME_LABEL;
use super::suite::{
    ClusterAdapter, OWN_SECRETS, add_project, assert_commands_on_test_leave_lab_alone,
};
use crate::lab::hetzner::Hetzner;
use crate::lab::proxmox::Proxmox;
use crate::up::UP;

/// Changes the cluster name to `name` in the marks of every resource that `cluster` made.
type Relabel<C> = fn(cloud: &C, cluster: &str, name: &str);

fn relabel_vms(cloud: &Proxmox, cluster: &str, name: &str) {
    let mut state = cloud.state();
    for vm in state.vms.values_mut().filter(|vm| vm.config["name"].starts_with(cluster)) {
        let words = vm.config["description"].split(' ').map(|word| {
            if word.starts_with("cluster=") { format!("cluster={name}") } else { word.into() }
        });
        vm.config.insert("description".into(), Vec::from_iter(words).join(" "));
    }
}

fn relabel_servers(cloud: &Hetzner, cluster: &str, name: &str) {
    let mut state = cloud.state();
    for server in state.servers.iter_mut().filter(|it| it.name.starts_with(cluster)) {
        server.labels.insert(NAME_LABEL.into(), name.into());
    }
    for (_, item) in &mut state.shared {
        if item["name"].as_str().unwrap().starts_with(cluster) {
            item["labels"][NAME_LABEL] = name.into();
        }
    }
}

/// Brings `lab` and `test` up with the same secrets, as talosimg 0.1.0 did. That release treated
/// every resource with the secrets' id as its own, whatever cluster name the resource carried.
fn share_secrets<C: ClusterAdapter>(fixture: &CloudFixture<C>, relabel: Relabel<C>) {
    fixture.up();
    add_project(fixture, "name: test");
    relabel(&fixture.cloud, "lab", "test");
    fixture.shell("mv talosimg.lock hidden").succeeds();
    fixture.run(&format!("{UP} -f test.yaml")).succeeds();
    fixture.shell("mv hidden talosimg.lock").succeeds();
    relabel(&fixture.cloud, "lab", "lab");
}

#[test]
fn on_proxmox_with_shared_secrets() {
    let fixture = CloudFixture::on_proxmox(Proxmox::TWO_NODES.keys);
    share_secrets(&fixture, relabel_vms);
    assert_commands_on_test_leave_lab_alone(&fixture);
}

#[test]
fn on_hetzner_with_shared_secrets() {
    let fixture = CloudFixture::on_hetzner(Hetzner::TWO_NODES.keys);
    share_secrets(&fixture, relabel_servers);
    assert_commands_on_test_leave_lab_alone(&fixture);
}

#[test]
fn a_network_that_the_other_cluster_uses_stays_until_that_is_gone() {
    let fixture = CloudFixture::on_hetzner(Hetzner::TWO_NODES.keys);
    share_secrets(&fixture, relabel_servers);
    let before = fixture.cloud.resources_of("test");
    assert!(fixture.run("down --yes").succeeds().stdout.contains("cluster test uses too"));
    assert_eq!(fixture.cloud.resources_of("test"), before);
    assert_eq!(fixture.run("plan --json -f test.yaml").json()["steps"], serde_json::json!([]));
    fixture.run("down --yes -f test.yaml").succeeds();
    fixture.run("down --yes").succeeds();
    assert_eq!((fixture.cloud.machines().len(), fixture.cloud.other_resource_count()), (0, 0));
}

#[test]
fn a_second_cluster_keeps_its_files_apart_and_out_of_git() {
    let fixture = CloudFixture::on_proxmox(Proxmox::TWO_NODES.keys);
    fixture.write(".gitignore", "/out/\n/secrets.yaml");
    add_project(&fixture, OWN_SECRETS);
    fixture.run("render").succeeds();
    let first = fixture.text("out/talosconfig");
    let second = fixture.run("render --json -f test.yaml").succeeds().json();
    assert_eq!(second["talosconfig"], "out/test/talosconfig");
    assert_eq!(fixture.text("out/talosconfig"), first);
    assert_eq!(fixture.text(".gitignore"), "/out/\n/secrets.yaml\n/test-secrets.yaml\n");
}

#[test]
fn a_broken_lock_beside_it_does_not_stop_a_cluster() {
    let fixture = CloudFixture::on_proxmox(Proxmox::TWO_NODES.keys);
    add_project(&fixture, OWN_SECRETS);
    fixture.write("test.lock", "<<<<<<< HEAD\nversion: 1: 2\n");
    fixture.up();
    fixture.run("plan --check").succeeds();
}

#[test]
fn a_change_to_a_firewall_that_both_are_behind_is_warned_of() {
    let fixture = CloudFixture::on_hetzner(Hetzner::TWO_NODES.keys);
    share_secrets(&fixture, relabel_servers);
    for (file, warning) in
        [("talosimg.yaml", "cluster test are behind"), ("test.yaml", "also behind")]
    {
        fixture.write(file, fixture.text(file).replace("203.0.113.7", "203.0.113.8"));
        assert!(fixture.run(&format!("plan -f {file}")).succeeds().stdout.contains(warning));
    }
}
