//! Add-ons, with the real helm and kube-apiserver.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::proxmox::ONE;
use super::{CLUSTER_TOKEN, UP, World};
use crate::lab::proxmox::{self as pve, Proxmox};
use crate::lab::talos::Kubernetes;
use crate::sandbox::{Sandbox, installed, wait_until};

impl<C> World<C> {
    /// Puts our chart beside the project, as `chart`.
    pub fn copy_chart(&self) {
        self.shell(concat!("cp -r ", env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/chart ."))
            .succeeds();
    }

    /// What our chart was given as that release.
    #[track_caller]
    pub fn values(&self, namespace: &str, release: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!(
            "-n {namespace} get configmap {release}-values -o jsonpath={{.data.values}}"
        )))
        .unwrap()
    }

    #[track_caller]
    pub fn secret(&self, namespace: &str, name: &str, key: &str) -> String {
        self.kubectl(&format!(
            "-n {namespace} get secret {name} -o 'jsonpath={{.data.{key}}}' | base64 -d"
        ))
    }
}

fn world_with(addons: &str) -> Option<World<Proxmox>> {
    let world = installed(&["helm", "etcd", "kube-apiserver", "kubectl"])
        .then(|| World::on_proxmox_with(Kubernetes::Real, ONE))?;
    world.edit("  pools:", &format!("  addons: {addons}\n  pools:"));
    Some(world)
}

#[test]
fn a_release_is_upgraded_only_when_its_inputs_change() {
    let Some(world) = world_with(
        "{cilium: {chart: chart, values: cilium.yaml}, echo: {chart: ./chart, namespace: demo, values: {a: 1}}}",
    ) else {
        return;
    };
    world.copy_chart();
    world.write("cilium.yaml", "operator: {rollOutPods: true}\nk8sServicePort: 7446\n");
    assert_eq!(world.run(&format!("{UP} --json")).succeeds().json()["nodes"][0]["ready"], true);
    let cluster = world.guest("cp-1").machine().saved.clone().unwrap().main["cluster"].clone();
    assert_eq!(
        (&cluster["network"]["cni"]["name"], &cluster["proxy"]["disabled"]),
        (&json!("none"), &json!(true))
    );
    let values = world.values("kube-system", "cilium");
    assert_eq!(
        [&values["k8sServiceHost"], &values["k8sServicePort"], &values["kubeProxyReplacement"]],
        [&json!("localhost"), &json!(7446), &json!(true)]
    );
    assert_eq!(values["operator"], json!({"replicas": 1, "rollOutPods": true}));
    let helm = |arguments: &str| {
        world
            .shell(&format!("helm --kubeconfig .talosimg/kubeconfig {arguments}"))
            .succeeds()
            .stdout
    };
    let revisions = || {
        let listed: Vec<Value> = serde_json::from_str(&helm("list -A -o json")).unwrap();
        crate::sandbox::columns(&listed, "name revision status")
    };
    world.assert_settled();
    assert_eq!(revisions(), ["cilium 1 deployed", "echo 1 deployed"]);

    world.edit(", values: {a: 1}", "");
    assert_eq!(world.steps(), ["install echo"]);
    world.up();
    assert_eq!(world.values("demo", "echo"), json!({}));
    // As Flux would, after it has adopted the release.
    helm("upgrade -n demo echo ./chart --set flux=true");
    world.assert_settled();

    // As a killed helm leaves it.
    world.kubectl("-n kube-system label secret sh.helm.release.v1.cilium.v1 status=pending-install --overwrite");
    helm("install -n default theirs ./chart");
    world.edit("echo: {", "theirs: {chart: chart, namespace: default}, echo: {");
    world.write("chart/values.yaml", "new: true");
    world.up().says("theirs: a Helm release of that name is someone else's");
    assert_eq!(revisions(), ["cilium 1 deployed", "echo 3 deployed", "theirs 1 deployed"]);

    world.write("chart/templates/bad.yaml", "{{ fail \"no good\" }}");
    world.run(UP).exits(1).says("cilium: helm failed").says("no good");
}

#[test]
fn presets_bring_their_config_and_get_their_own_token() {
    let Some(mut world) = world_with(
        "{cilium: {}, proxmox-ccm: {}, proxmox-csi: {}, metrics-server: {}, local-path: {}}",
    ) else {
        return;
    };
    world.sandbox.use_our_chart_for_all();
    let run = world.run(&format!("{UP} -v")).succeeds().never_says("lab-cluster-secret");
    run.never_says("lab-pve-secret");
    let config = world.guest("cp-1").machine().saved.clone().unwrap();
    let kubelet = &config.main["machine"]["kubelet"];
    assert_eq!(
        kubelet["extraArgs"],
        json!({"cloud-provider": "external", "rotate-server-certificates": "true"})
    );
    assert_eq!(kubelet["extraMounts"][0]["source"], "/var/local-path");
    let stored: Value =
        yaml_serde::from_str(&world.secret("csi-proxmox", "proxmox-csi", "config\\.yaml")).unwrap();
    let (id, secret) = CLUSTER_TOKEN.split_once('=').unwrap();
    let url = format!("{}/api2/json", world.cloud.url());
    assert_eq!(
        stored,
        json!({"clusters": [{"url": url, "insecure": false, "token_id": id, "token_secret": secret, "region": "homelab"}]})
    );
    assert_eq!(world.secret("kube-system", "proxmox-ccm", "ca\\.crt"), world.cloud.ca);
    let values = world.values("csi-proxmox", "proxmox-csi");
    assert!(
        values["storageClass"][0]["storage"] == "local-lvm"
            && !format!("{values}{}", config.text).contains(secret)
    );
    assert!(
        world
            .kubectl("get namespace local-path-storage --show-labels")
            .contains("enforce=privileged")
    );
    assert_eq!(world.values("kube-system", "kubelet-csr-approver")["bypassDnsResolution"], true);
    world.assert_settled();

    // An air gap has the approver's chart in a folder.
    world.write("approver/Chart.yaml", "");
    let approver = "kubelet-csr-approver: {chart: approver, values: {replicas: 1}}, ";
    world.edit("local-path:", &format!("{approver}local-path:"));
    assert_eq!(world.steps(), ["install kubelet-csr-approver"]);
    world.up();
    let values = world.values("kube-system", "kubelet-csr-approver");
    assert_eq!([&values["replicas"], &values["bypassDnsResolution"]], [&json!(1), &json!(true)]);
    assert!(world.text("helm.log").ends_with("/approver\n"));
    world.edit(approver, "");

    world.edit("proxmox-ccm: {}", "proxmox-ccm: {}, talos-ccm: {}");
    assert_eq!(world.steps(), ["reboot cp-1", "install talos-ccm", "install proxmox-ccm"]);
    if installed(&["talosctl"]) {
        world.shell("$0 render && talosctl validate --strict -m cloud -c out/cp-1.yaml").succeeds();
    }
}

#[test]
fn one_storage_class_is_the_default() {
    if !installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let mut world = World::on_hetzner_with(Kubernetes::Real, super::hetzner::ONE);
    world.sandbox.use_our_chart_for_all();
    let original = world.text("talosimg.yaml");
    for (hcloud, local, is_local_default) in [
        ("{}", "{}", false),
        ("{}", "{storageClass: {defaultClass: true}}", true),
        ("{storageClasses: [{name: fast}]}", "{}", true),
        ("{storageClasses: [{name: fast, defaultStorageClass: true}]}", "{}", false),
    ] {
        let addons = format!("hcloud-csi: {{values: {hcloud}}}, local-path: {{values: {local}}}");
        world.write("talosimg.yaml", format!("{original}  addons: {{{addons}}}\n"));
        world.run("up --yes --timeout 3m").succeeds();
        // The chart's own list has one class, which is the default.
        let classes = &world.values("kube-system", "hcloud-csi")["storageClasses"];
        let is_hcloud_default = classes.is_null() || classes[0]["defaultStorageClass"] == true;
        let local = world.values("local-path-storage", "local-path");
        assert_eq!(
            (local["storageClass"]["defaultClass"] == true, is_hcloud_default),
            (is_local_default, !is_local_default),
            "{addons}"
        );
    }
}

#[test]
fn plan_warns_that_proxmox_ccm_skips_the_nodes_of_talos_ccm() {
    if !installed(&["helm"]) {
        return;
    }
    let world = World::on_proxmox(ONE);
    world.edit("  pools:", "  addons: {proxmox-ccm: {}}\n  pools:");
    world.run("plan").succeeds().never_says("warning");
    world.edit("proxmox-ccm: {}", "proxmox-ccm: {}, talos-ccm: {}");
    world.run("plan").succeeds().says("proxmox-ccm does nothing beside talos-ccm");
    let own_ids = "[{platformMetadata: {ProviderID: 'proxmox://homelab/100'}}]";
    world.edit("talos-ccm: {}", &format!("talos-ccm: {{values: {{transformations: {own_ids}}}}}"));
    world.run("plan").succeeds().never_says("warning");
}

/// The driver asks nothing of a Proxmox cluster but that its region is the one on the Nodes.
#[test]
fn on_a_lone_host_the_csi_driver_and_the_nodes_agree_on_the_region() {
    let Some(mut world) = world_with("{proxmox-csi: {}}") else { return };
    world.sandbox.use_our_chart_for_all();
    let mut state = world.cloud.state();
    (state.hosts, state.is_standalone) = (vec![("pve2", "online")], true);
    drop(state);
    world.run("up --yes --timeout 3m").succeeds();
    let driver: Value =
        yaml_serde::from_str(&world.secret("csi-proxmox", "proxmox-csi", "config\\.yaml")).unwrap();
    let node = world.guest("cp-1").machine().saved.clone().unwrap().main;
    let label = &node["machine"]["nodeLabels"]["topology.kubernetes.io/region"];
    assert_eq!([&driver["clusters"][0]["region"], label], ["pve2"; 2]);
}

#[test]
fn presets_follow_the_pod_subnet_that_a_patch_sets() {
    if !installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let mut world = World::on_hetzner_with(Kubernetes::Real, super::hetzner::ONE);
    world.sandbox.use_our_chart_for_all();
    world.edit(
        "  pools:",
        "  addons: {cilium: {}, hcloud-ccm: {}}\n  \
         patches: [{cluster: {network: {podSubnets: [10.0.128.0/17]}}}]\n  pools:",
    );
    world.run("up --yes --timeout 3m").succeeds();
    let controller = world.values("kube-system", "hcloud-ccm");
    assert_eq!(controller["networking"]["clusterCIDR"], "10.0.128.0/17");
    assert_eq!(world.values("kube-system", "cilium")["routingMode"], Value::Null);
}

#[test]
fn what_would_stall_or_leak_is_refused() {
    let mut world = World::on_proxmox(ONE);
    world.sandbox.set_env("OWN", pve::TOKEN);
    let original = world.text("talosimg.yaml");
    for (keys, why) in [
        ("addons: {cillium: {}}", "did you mean `cilium`?"),
        ("addons: {hcloud-csi: {}}", "for a cloud that no node is on"),
        ("addons: {proxmox-ccm: {tokenEnv: OWN}}", "OWN holds talosimg's own token"),
        ("addons: {proxmox-csi: {tokenEnv: UNSET}}", "proxmox-csi needs a token in UNSET"),
        ("addons: {app: {chart: 'oci://registry.invalid/app'}}", "app needs its `version`"),
        ("addons: {app: {chart: charts/app}}", "there is no chart at charts/app"),
        ("addons: {cilium: {values: [1]}}", "the values of cilium are not a map"),
    ] {
        world.write("talosimg.yaml", original.replace("  pools:", &format!("  {keys}\n  pools:")));
        world.run(UP).exits(2).says(why);
    }
    world.write("talosimg.yaml", original.replace("  pools:", "  addons: {cilium: {}}\n  pools:"));
    world.shell(&format!("PATH=/nowhere $0 {UP}")).exits(2).says("helm is not on the PATH");
    world.edit("gateway:", "cni: flannel, gateway:");
    world.run(UP).exits(2).says("Cilium and Flannel");
    assert_eq!(world.writes(), [""; 0]);
}

impl Sandbox {
    /// Puts a `helm` on the PATH that logs what it is asked, and has the real one install our chart.
    pub fn use_our_chart_for_all(&mut self) {
        let real = self.shell("command -v helm").succeeds().stdout;
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/chart");
        let script = format!(
            "#!/bin/bash\necho \"$*\" >>'{}'\n[[ $1 == upgrade ]] || exec {real} \"$@\"\n\
             for arg in \"${{@:1:$#-1}}\"; do [[ $arg == --repo=* || $arg == --version=* ]] || kept+=(\"$arg\"); done\n\
             exec {real} \"${{kept[@]}}\" '{chart}'\n",
            self.path("helm.log").display(),
            real = real.trim()
        );
        self.write("bin/helm", script);
        std::fs::set_permissions(self.path("bin/helm"), PermissionsExt::from_mode(0o755)).unwrap();
        self.set_env(
            "PATH",
            format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()),
        );
    }
}

#[test]
fn up_waits_until_the_cloud_controller_has_initialised_the_node() {
    let Some(world) = world_with("{talos-ccm: {chart: chart}}") else { return };
    world.copy_chart();
    world.up();
    assert!(!world.kubectl("get nodes -o json").contains("uninitialized"));

    let taint = "node.cloudprovider.kubernetes.io/uninitialized";
    world.kubectl(&format!("taint node cp-1 {taint}=true:NoSchedule"));
    world.run("up --yes --timeout 3s").exits(1).says(taint).says("the controller's token");
    let status = world.run("status --json").succeeds().json();
    assert!(status["nodes"][0]["detail"].as_str().unwrap().contains(taint));
}

#[test]
fn an_install_outlasts_a_restart_of_the_api_server() {
    let Some(mut world) = world_with("{}") else { return };
    world.up();
    world.copy_chart();
    world.edit("addons: {}", "addons: {echo: {chart: ./chart}}");
    // Helm's first upgrade begins only once the API server is down.
    let helm = world.shell("command -v helm").succeeds().stdout;
    let pause = "touch $HOME/began; until [ -e $HOME/down ]; do sleep 0.1; done";
    world.write(
        "bin/helm",
        format!(
            "#!/bin/sh\ncase \"$*\" in *upgrade*) {pause}; esac\nexec {} \"$@\"\n",
            helm.trim()
        ),
    );
    world.shell("chmod +x bin/helm").succeeds();
    let path = format!("{}:{}", world.path("bin").display(), std::env::var("PATH").unwrap());
    world.sandbox.set_env("PATH", path);

    let (mut up, node) = (world.start(UP), world.guest("cp-1"));
    wait_until("Helm has begun", || world.path("began").exists());
    node.machine().can_start_api = false;
    wait_until("the API is down", || TcpStream::connect((world.ip(10), 6443)).is_err());
    world.write("down", "");
    let back = Instant::now() + Duration::from_secs(5);
    wait_until("the restart is over", || up.has_ended() || Instant::now() > back);
    node.machine().can_start_api = true;
    up.finish().succeeds();
    world.assert_settled();
}

#[test]
fn with_no_network_plug_in_the_cloud_controller_is_not_waited_for() {
    let Some(world) = world_with("{talos-ccm: {chart: chart}}") else { return };
    world.edit("network: {", "network: {cni: none, ");
    world.copy_chart();
    world.up().says("until you install a network plug-in");
    assert!(world.kubectl("get nodes -o json").contains("uninitialized"));
}
