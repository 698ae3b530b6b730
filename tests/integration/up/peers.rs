//! Tests with the real talosctl, etcd, kube-apiserver and kubectl.

use super::ExistingFixture;
use crate::lab::talos::Kubernetes;
use crate::sandbox::{installed, wait_until};

impl ExistingFixture {
    #[track_caller]
    fn output(&self, script: &str) -> String {
        self.shell(script).succeeds().stdout
    }
}

/// The real talosctl must understand the stand-in. Otherwise the stand-in and talosimg could agree
/// on a wrong protobuf field number.
#[test]
fn talosctl_drives_the_stand_in_and_up_takes_over() {
    if !installed(&["talosctl"]) {
        return;
    }
    for version in ["v1.12.6", "v1.13.9"] {
        let fixture =
            ExistingFixture::booted_with(1, 0, |_, machine| machine.version = version.into());
        fixture.run("build --format pxe").succeeds();
        fixture.run("render").succeeds();
        let node = &fixture.nodes[0];
        let talosctl = |arguments: &str| {
            format!("talosctl --talosconfig out/talosconfig -n {} {arguments}", node.lease())
        };
        let shows = |arguments: &str, expected: &str| {
            let output = fixture.output(&talosctl(arguments));
            assert!(output.contains(expected), "{arguments}: {output}");
        };
        shows("get machinestatuses --insecure -o yaml", "stage: maintenance");
        shows("get linkstatuses --insecure -o yaml", &node.mac());
        assert_eq!(fixture.shell(&talosctl("version --insecure")).code == 0, version == "v1.13.9");
        fixture.output(&talosctl("apply-config --insecure --dry-run -f out/cp-1.yaml"));
        assert!(node.machine().boot.active.is_none());
        fixture.output(&talosctl("apply-config --insecure -f out/cp-1.yaml"));
        wait_until("etcd waits", || node.machine().boot.etcd_state == "Preparing");
        shows("services", "Running pre state");
        fixture.output(&talosctl("bootstrap"));
        wait_until("it is in service", || node.machine().is_in_service());
        shows("version", "Tag:         v1.12.6\n\tSHA:         \n");
        shows("etcd members", "cp-1");
        shows("list /var/lib/etcd", "member");
        shows("read /proc/sys/kernel/random/boot_id", "boot-2");
        shows("get machineconfigs v1alpha1 -o yaml", "clusterName: lab");
        fixture.shell(&talosctl("bootstrap")).exits(1).says("AlreadyExists");
        fixture
            .shell(&talosctl("apply-config --dry-run -f out/cp-1.yaml"))
            .succeeds()
            .says("Config diff");

        fixture.take_changes();
        fixture.up().succeeds();
        fixture.assert_no_changes();
        shows("--talosconfig .talosimg/talosconfig services", "etcd");

        // The stand-in's snapshot is not a real database. talosctl finds that out only after the
        // checksum has passed.
        fixture.shell(&talosctl("etcd snapshot etcd.db")).says("version mismatch");
        assert_eq!(fixture.read("etcd.db"), fixture.lan.cluster().snapshot());
        shows("etcd status", "3.6.8");
        fixture.output(&talosctl(
            "upgrade --wait=false --image example.invalid/installer/abc:v1.12.10",
        ));
        wait_until("it is upgraded", || node.machine().version == "v1.12.10");
        wait_until("it is in service", || node.machine().is_in_service());
        fixture.output(&talosctl("reset --wait=false --graceful=false --reboot --wipe-mode system-disk --system-labels-to-wipe STATE"));
        wait_until("it waits for a config", || node.machine().boot.stage == "maintenance");
        assert_eq!(node.machine().system_disk, Some("sda"));
    }
}

#[test]
fn kubectl_works_on_a_real_api_server_with_our_secrets() {
    if !installed(&["etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let fixture = ExistingFixture::with(Kubernetes::Real, 3, 1);
    fixture.edit_project(
        "    web:\n",
        "    web:\n      labels: {tier: web}\n      taints: ['gpu=true:NoSchedule']\n",
    );
    fixture.nodes.iter().for_each(|node| node.power_on());
    fixture.run("up --yes --timeout 3m").succeeds().never_says("warning");
    let kubectl = |arguments: &str| fixture.kubectl(arguments);
    assert_eq!(kubectl("get nodes --no-headers").matches(" Ready ").count(), 4);
    assert_eq!(kubectl("get nodes -l tier=web -o jsonpath={..taints[0].key}"), "gpu");
    assert!(kubectl("auth whoami").contains("system:masters"));
    assert!(kubectl("create serviceaccount probe").contains("created"));
    assert!(kubectl("create token probe").starts_with("eyJhbGciOiJSUzI1NiI"));
    kubectl("create secret generic probe --from-literal=a=b");
    assert_eq!(kubectl("get secret probe -o jsonpath={.data.a}"), "Yg==");
}

#[test]
fn merge_keeps_other_contexts_and_a_cluster_of_the_same_name() {
    if !installed(&["kubectl", "talosctl"]) {
        return;
    }
    let fixture = ExistingFixture::running(1, 0);
    fixture.output(
        "kubectl --kubeconfig dotfile config set-cluster lab --server https://127.0.0.1:1
         kubectl --kubeconfig dotfile config set-credentials me --token 0123
         kubectl --kubeconfig dotfile config set-context work --cluster lab --user me
         mkdir .kube .talos; ln -s ../dotfile .kube/config; echo '[' > .talos/config",
    );
    fixture.run("up --merge").exits(2).says(".talos/config");
    fixture.output("rm .talos/config; talosctl config add work");
    for _ in 0..2 {
        fixture.run("up --merge").succeeds();
    }
    assert!(fixture.path(".kube/config").is_symlink());
    let view =
        |path: &str| fixture.output(&format!("kubectl config view --raw -o jsonpath='{{{path}}}'"));
    let id = fixture.cluster_id();
    assert_eq!(view(".contexts[*].name"), format!("admin@lab-{id} work"));
    assert_eq!(
        view(".clusters[*].cluster.server"),
        format!("https://127.0.0.1:1 https://{}:6443", fixture.vip)
    );
    assert_eq!(view("..token"), "0123");
    assert_eq!(fixture.output("kubectl get --raw /readyz"), "ok");
    assert_eq!(fixture.output("talosctl config contexts").lines().count(), 3);
    assert!(
        fixture
            .output(&format!("talosctl -n {} services", fixture.nodes[0].lease()))
            .contains("etcd")
    );
}
