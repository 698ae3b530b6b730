//! With the real talosctl, etcd, kube-apiserver and kubectl.

use super::Site;
use crate::lab::talos::Kubernetes;
use crate::sandbox::{installed, wait_until};

impl Site {
    #[track_caller]
    fn output(&self, script: &str) -> String {
        self.shell(script).succeeds().stdout
    }
}

/// So the stand-in and the product cannot share a wrong field number.
#[test]
fn talosctl_drives_the_stand_in_and_up_takes_over() {
    if !installed(&["talosctl"]) {
        return;
    }
    for version in ["v1.12.6", "v1.13.9"] {
        let site = Site::booted_with(1, 0, |_, machine| machine.version = version.into());
        site.run("build --format pxe").succeeds();
        site.run("render").succeeds();
        let node = &site.nodes[0];
        let talosctl = |arguments: &str| {
            format!("talosctl --talosconfig out/talosconfig -n {} {arguments}", node.lease())
        };
        let shows = |arguments: &str, expected: &str| {
            let output = site.output(&talosctl(arguments));
            assert!(output.contains(expected), "{arguments}: {output}");
        };
        shows("get machinestatuses --insecure -o yaml", "stage: maintenance");
        shows("get linkstatuses --insecure -o yaml", &node.mac());
        assert_eq!(site.shell(&talosctl("version --insecure")).code == 0, version == "v1.13.9");
        site.output(&talosctl("apply-config --insecure --dry-run -f out/cp-1.yaml"));
        assert!(node.machine().now.active.is_none());
        site.output(&talosctl("apply-config --insecure -f out/cp-1.yaml"));
        wait_until("etcd waits", || node.machine().now.etcd_state == "Preparing");
        shows("services", "Running pre state");
        site.output(&talosctl("bootstrap"));
        wait_until("it is in service", || node.machine().is_in_service());
        shows("version", "Tag:         v1.12.6\n\tSHA:         \n");
        shows("etcd members", "cp-1");
        shows("list /var/lib/etcd", "member");
        shows("read /proc/sys/kernel/random/boot_id", "boot-2");
        shows("get machineconfigs v1alpha1 -o yaml", "clusterName: lab");
        site.shell(&talosctl("bootstrap")).exits(1).says("AlreadyExists");
        site.shell(&talosctl("apply-config --dry-run -f out/cp-1.yaml"))
            .succeeds()
            .says("Config diff");

        site.changes();
        site.up().succeeds();
        site.assert_untouched();
        shows("--talosconfig .talosimg/talosconfig services", "etcd");

        // It is no database, which talosctl notices only after the checksum.
        site.shell(&talosctl("etcd snapshot etcd.db")).says("invalid database");
        assert_eq!(site.read("etcd.db").len(), 81_952);
        site.output(&talosctl(
            "upgrade --wait=false --image example.invalid/installer/abc:v1.12.10",
        ));
        wait_until("it is upgraded", || node.machine().version == "v1.12.10");
        wait_until("it is in service", || node.machine().is_in_service());
        site.output(&talosctl("reset --wait=false --graceful=false --reboot --wipe-mode system-disk --system-labels-to-wipe STATE"));
        wait_until("it waits for a config", || node.machine().now.stage == "maintenance");
        assert_eq!(node.machine().system_disk, Some("sda"));
    }
}

#[test]
fn kubectl_works_on_a_real_api_server_with_our_secrets() {
    if !installed(&["etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let site = Site::with(Kubernetes::Real, 3, 1);
    site.edit_project(
        "    web:\n",
        "    web:\n      labels: {tier: web}\n      taints: ['gpu=true:NoSchedule']\n",
    );
    site.nodes.iter().for_each(|node| node.power_on());
    site.run("up --yes --timeout 3m").succeeds().never_says("warning");
    let kubectl = |arguments: &str| site.kubectl(arguments);
    assert_eq!(kubectl("get nodes --no-headers").matches(" Ready ").count(), 4);
    assert_eq!(kubectl("get nodes -l tier=web -o jsonpath={..taints[0].key}"), "gpu");
    assert!(kubectl("auth whoami").contains("system:masters"));
    assert!(kubectl("create serviceaccount probe").contains("created"));
    assert!(kubectl("create token probe").starts_with("eyJhbGciOiJSUzI1NiI"));
    kubectl("create secret generic probe --from-literal=a=b");
    assert_eq!(kubectl("get secret probe -o jsonpath={.data.a}"), "Yg==");
}

#[test]
fn merge_keeps_other_contexts_and_a_namesake() {
    if !installed(&["kubectl", "talosctl"]) {
        return;
    }
    let site = Site::running(1, 0);
    site.output(
        "kubectl --kubeconfig dotfile config set-cluster lab --server https://127.0.0.1:1
         kubectl --kubeconfig dotfile config set-credentials me --token 0123
         kubectl --kubeconfig dotfile config set-context work --cluster lab --user me
         mkdir .kube .talos; ln -s ../dotfile .kube/config; echo '[' > .talos/config",
    );
    site.run("up --merge").exits(2).says(".talos/config");
    site.output("rm .talos/config; talosctl config add work");
    for _ in 0..2 {
        site.run("up --merge").succeeds();
    }
    assert!(site.path(".kube/config").is_symlink());
    let view =
        |path: &str| site.output(&format!("kubectl config view --raw -o jsonpath='{{{path}}}'"));
    let id = site.cluster_id();
    assert_eq!(view(".contexts[*].name"), format!("admin@lab-{id} work"));
    assert_eq!(
        view(".clusters[*].cluster.server"),
        format!("https://127.0.0.1:1 https://{}:6443", site.vip)
    );
    assert_eq!(view("..token"), "0123");
    assert_eq!(site.output("kubectl get --raw /readyz"), "ok");
    assert_eq!(site.output("talosctl config contexts").lines().count(), 3);
    assert!(
        site.output(&format!("talosctl -n {} services", site.nodes[0].lease())).contains("etcd")
    );
}
