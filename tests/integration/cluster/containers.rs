//! The command `containers`.

use crate::sandbox::{EMPTY_ID, Sandbox, installed};

fn containers(sandbox: &Sandbox) -> Vec<String> {
    sandbox.run("containers").succeeds().stdout.lines().map(String::from).collect()
}

#[test]
fn a_default_cluster_pulls_what_talosctl_lists() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    std::fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    let theirs = sandbox.shell("talosctl image k8s-bundle").succeeds().stdout;
    let installer = format!("{}/metal-installer/{EMPTY_ID}:v1.12.6", sandbox.factory.address());
    let mut expected = Vec::from_iter(
        theirs.lines().filter(|image| !image.contains("installer")).chain([&*installer]),
    );
    expected.sort();
    assert_eq!(containers(&sandbox), expected);
    assert!(!sandbox.path("secrets.yaml").exists());
}

#[test]
fn addons_manifests_and_patches_add_their_images_and_take_others_away() {
    if !installed(&["helm"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let pod = |image| {
        format!("apiVersion: v1\nkind: Pod\nspec:\n  initContainers: [{{image: '{image}'}}]\n")
    };
    sandbox.write("chart/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\n");
    sandbox.write("chart/templates/pod.yaml", pod("example.com/agent:{{ .Values.tag }}"));
    sandbox.write("pod.yaml", pod("example.com/inline:1"));
    sandbox.factory.add_current_versions();
    sandbox.write_cluster_of_1_14(
        "  manifests: [pod.yaml]\n  addons: {cilium: {chart: chart, values: {tag: v7}}}\n",
    );
    sandbox.edit_project(
        "role: controlplane,",
        "role: controlplane, patches: [{cluster: {etcd: {image: 'example.com/etcd:v3.7.1'}}}],",
    );
    sandbox.run("containers").succeeds().says("those of Talos v1.14.0-rc.1");
    let names = containers(&sandbox).into_iter().skip(1);
    assert_eq!(
        Vec::from_iter(names.map(|image| image.replace("registry.k8s.io/", ""))),
        [
            "example.com/agent:v7",
            "example.com/etcd:v3.7.1",
            "example.com/inline:1",
            "ghcr.io/siderolabs/kubelet:v1.36.3",
            "coredns/coredns:v1.14.6",
            "kube-apiserver:v1.36.3",
            "kube-controller-manager:v1.36.3",
            "kube-scheduler:v1.36.3",
            "pause:3.10.2",
        ]
    );
}
