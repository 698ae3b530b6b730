//! Add-ons, with the real helm and kube-apiserver.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::proxmox::ONE;
use super::{CLUSTER_TOKEN, CloudFixture, UP};
use crate::lab::proxmox::{self as pve, Proxmox};
use crate::lab::talos::Kubernetes;
use crate::sandbox::{Sandbox, installed, wait_until};

impl<C> CloudFixture<C> {
    /// Copies the test chart into the project's folder, as `chart`.
    pub fn copy_chart(&self) {
        self.shell(concat!("cp -r ", env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/chart ."))
            .succeeds();
    }

    /// The values that this release of the test chart was installed with.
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

pub fn fixture_with(addons: &str) -> Option<CloudFixture<Proxmox>> {
    let fixture = installed(&["helm", "etcd", "kube-apiserver", "kubectl"])
        .then(|| CloudFixture::on_proxmox_with(Kubernetes::Real, ONE))?;
    fixture.edit("  pools:", &format!("  addons: {addons}\n  pools:"));
    Some(fixture)
}

#[test]
fn a_release_is_upgraded_only_when_its_inputs_change() {
    let Some(fixture) = fixture_with(
        "{cilium: {chart: chart, values: cilium.yaml}, echo: {chart: ./chart, namespace: demo, values: {a: 1}}}",
    ) else {
        return;
    };
    fixture.copy_chart();
    fixture.write("cilium.yaml", "operator: {rollOutPods: true}\nk8sServicePort: 7446\n");
    assert_eq!(fixture.run(&format!("{UP} --json")).succeeds().json()["nodes"][0]["ready"], true);
    let cluster = fixture.guest("cp-1").machine().saved.clone().unwrap().main["cluster"].clone();
    assert_eq!(
        (&cluster["network"]["cni"]["name"], &cluster["proxy"]["disabled"]),
        (&json!("none"), &json!(true))
    );
    let values = fixture.values("kube-system", "cilium");
    assert_eq!(
        [&values["k8sServiceHost"], &values["k8sServicePort"], &values["kubeProxyReplacement"]],
        [&json!("localhost"), &json!(7446), &json!(true)]
    );
    assert_eq!(values["operator"], json!({"replicas": 1, "rollOutPods": true}));
    let helm = |arguments: &str| {
        fixture
            .shell(&format!("helm --kubeconfig .talosimg/kubeconfig {arguments}"))
            .succeeds()
            .stdout
    };
    let revisions = || {
        let listed: Vec<Value> = serde_json::from_str(&helm("list -A -o json")).unwrap();
        crate::sandbox::columns(&listed, "name revision status")
    };
    fixture.assert_converged();
    assert_eq!(revisions(), ["cilium 1 deployed", "echo 1 deployed"]);

    fixture.edit(", values: {a: 1}", "");
    assert_eq!(fixture.steps(), ["install echo"]);
    fixture.up();
    assert_eq!(fixture.values("demo", "echo"), json!({}));
    // Flux upgrades a release like this after it has adopted it.
    helm("upgrade -n demo echo ./chart --set flux=true");
    fixture.assert_converged();

    // A killed helm leaves its release in this state.
    fixture.kubectl("-n kube-system label secret sh.helm.release.v1.cilium.v1 status=pending-install --overwrite");
    helm("install -n default theirs ./chart");
    fixture.edit("echo: {", "theirs: {chart: chart, namespace: default}, echo: {");
    fixture.write("chart/values.yaml", "new: true");
    fixture.up().says("theirs: a Helm release of that name is someone else's");
    assert_eq!(revisions(), ["cilium 1 deployed", "echo 3 deployed", "theirs 1 deployed"]);

    fixture.write("chart/templates/bad.yaml", "{{ fail \"no good\" }}");
    fixture.run(UP).exits(1).says("cilium: helm failed").says("no good");
}

#[test]
fn presets_bring_their_config_and_get_their_own_token() {
    let Some(mut fixture) = fixture_with(
        "{cilium: {}, proxmox-ccm: {}, proxmox-csi: {}, metrics-server: {}, local-path: {}}",
    ) else {
        return;
    };
    fixture.sandbox.substitute_test_chart();
    let run = fixture.run(&format!("{UP} -v")).succeeds().never_says("lab-cluster-secret");
    run.never_says("lab-pve-secret");
    let config = fixture.guest("cp-1").machine().saved.clone().unwrap();
    let kubelet = &config.main["machine"]["kubelet"];
    assert_eq!(
        kubelet["extraArgs"],
        json!({"cloud-provider": "external", "rotate-server-certificates": "true"})
    );
    assert_eq!(kubelet["extraMounts"][0]["source"], "/var/local-path");
    let stored: Value =
        yaml_serde::from_str(&fixture.secret("csi-proxmox", "proxmox-csi", "config\\.yaml"))
            .unwrap();
    let (id, secret) = CLUSTER_TOKEN.split_once('=').unwrap();
    let url = format!("{}/api2/json", fixture.cloud.url());
    assert_eq!(
        stored,
        json!({"clusters": [{"url": url, "insecure": false, "token_id": id, "token_secret": secret, "region": "homelab"}]})
    );
    assert_eq!(fixture.secret("kube-system", "proxmox-ccm", "ca\\.crt"), fixture.cloud.ca);
    let values = fixture.values("csi-proxmox", "proxmox-csi");
    assert!(
        values["storageClass"][0]["storage"] == "local-lvm"
            && !format!("{values}{}", config.text).contains(secret)
    );
    assert!(
        fixture
            .kubectl("get namespace local-path-storage --show-labels")
            .contains("enforce=privileged")
    );
    assert_eq!(fixture.values("kube-system", "kubelet-csr-approver")["bypassDnsResolution"], true);
    fixture.assert_converged();

    // An air-gapped user installs the approver's chart from a folder.
    fixture.write("approver/Chart.yaml", "");
    let approver = "kubelet-csr-approver: {chart: approver, values: {replicas: 1}}, ";
    fixture.edit("local-path:", &format!("{approver}local-path:"));
    assert_eq!(fixture.steps(), ["install kubelet-csr-approver"]);
    fixture.up();
    let values = fixture.values("kube-system", "kubelet-csr-approver");
    assert_eq!([&values["replicas"], &values["bypassDnsResolution"]], [&json!(1), &json!(true)]);
    assert!(fixture.text("helm.log").ends_with("/approver\n"));
    fixture.edit(approver, "");

    fixture.edit("proxmox-ccm: {}", "proxmox-ccm: {}, talos-ccm: {}");
    assert_eq!(fixture.steps(), ["reboot cp-1", "install talos-ccm", "install proxmox-ccm"]);
    if installed(&["talosctl"]) {
        fixture
            .shell("$0 render && talosctl validate --strict -m cloud -c out/cp-1.yaml")
            .succeeds();
    }
}

#[test]
fn one_storage_class_is_the_default() {
    if !installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let mut fixture = CloudFixture::on_hetzner_with(Kubernetes::Real, super::hetzner::ONE);
    fixture.sandbox.substitute_test_chart();
    let original = fixture.text("talosimg.yaml");
    fixture.write(
        "talosimg.yaml",
        format!("{original}  addons: {{local-path: {{}}, hcloud-csi: {{}}}}\n"),
    );
    let plan = fixture.run("plan --json").succeeds().stdout;
    assert!(plan.find("\"hcloud-csi\"").unwrap() < plan.find("\"local-path\"").unwrap());
    for (hcloud, local, is_local_default) in [
        ("{}", "{}", false),
        ("{}", "{storageClass: {defaultClass: true}}", true),
        ("{storageClasses: [{name: fast}]}", "{}", true),
        ("{storageClasses: [{name: fast, defaultStorageClass: true}]}", "{}", false),
    ] {
        let addons = format!("hcloud-csi: {{values: {hcloud}}}, local-path: {{values: {local}}}");
        fixture.write("talosimg.yaml", format!("{original}  addons: {{{addons}}}\n"));
        fixture.run("up --yes --timeout 3m").succeeds();
        // Without `storageClasses`, the real chart makes one class and marks it as the default.
        let classes = &fixture.values("kube-system", "hcloud-csi")["storageClasses"];
        let is_hcloud_default = classes.is_null() || classes[0]["defaultStorageClass"] == true;
        let local = fixture.values("local-path-storage", "local-path");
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
    let fixture = CloudFixture::on_proxmox(ONE);
    fixture.edit("  pools:", "  addons: {proxmox-ccm: {}}\n  pools:");
    fixture.run("plan").succeeds().never_says("warning");
    fixture.edit("proxmox-ccm: {}", "proxmox-ccm: {}, talos-ccm: {}");
    fixture.run("plan").succeeds().says("proxmox-ccm does nothing when talos-ccm is also");
    let own_ids = "[{platformMetadata: {ProviderID: 'proxmox://homelab/100'}}]";
    fixture
        .edit("talos-ccm: {}", &format!("talos-ccm: {{values: {{transformations: {own_ids}}}}}"));
    fixture.run("plan").succeeds().never_says("warning");
}

/// The CSI driver does not need a Proxmox cluster. It only needs its region to match the Nodes'
/// label.
#[test]
fn on_a_standalone_host_the_csi_driver_and_the_nodes_agree_on_the_region() {
    let Some(mut fixture) = fixture_with("{proxmox-csi: {}}") else { return };
    fixture.sandbox.substitute_test_chart();
    let mut state = fixture.cloud.state();
    (state.hosts, state.is_standalone) = (vec![("pve2", "online")], true);
    drop(state);
    fixture.run("up --yes --timeout 3m").succeeds();
    let driver: Value =
        yaml_serde::from_str(&fixture.secret("csi-proxmox", "proxmox-csi", "config\\.yaml"))
            .unwrap();
    let node = fixture.guest("cp-1").machine().saved.clone().unwrap().main;
    let label = &node["machine"]["nodeLabels"]["topology.kubernetes.io/region"];
    assert_eq!([&driver["clusters"][0]["region"], label], ["pve2"; 2]);
}

#[test]
fn presets_follow_the_pod_subnet_that_a_patch_sets() {
    if !installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let mut fixture = CloudFixture::on_hetzner_with(Kubernetes::Real, super::hetzner::ONE);
    fixture.sandbox.substitute_test_chart();
    fixture.edit(
        "  pools:",
        "  addons: {cilium: {}, hcloud-ccm: {}}\n  \
         patches: [{cluster: {network: {podSubnets: [10.0.128.0/17]}}}]\n  pools:",
    );
    fixture.run("up --yes --timeout 3m").succeeds();
    let controller = fixture.values("kube-system", "hcloud-ccm");
    assert_eq!(controller["networking"]["clusterCIDR"], "10.0.128.0/17");
    assert_eq!(fixture.values("kube-system", "cilium")["routingMode"], Value::Null);
}

#[test]
fn an_add_on_that_could_not_start_or_would_leak_a_token_is_refused() {
    let mut fixture = CloudFixture::on_proxmox(ONE);
    fixture.sandbox.set_env("OWN", pve::TOKEN);
    let original = fixture.text("talosimg.yaml");
    for (keys, why) in [
        ("addons: {cillium: {}}", "did you mean `cilium`?"),
        ("addons: {hcloud-csi: {}}", "for a cloud that no node is on"),
        ("addons: {proxmox-ccm: {tokenEnv: OWN}}", "OWN holds talosimg's own token"),
        ("addons: {proxmox-csi: {tokenEnv: UNSET}}", "proxmox-csi needs a token in UNSET"),
        ("addons: {app: {chart: 'oci://registry.invalid/app'}}", "app needs its `version`"),
        ("addons: {app: {chart: charts/app}}", "there is no chart at charts/app"),
        ("addons: {cilium: {values: [1]}}", "the values of cilium are not a map"),
    ] {
        fixture
            .write("talosimg.yaml", original.replace("  pools:", &format!("  {keys}\n  pools:")));
        fixture.run(UP).exits(2).says(why);
    }
    fixture
        .write("talosimg.yaml", original.replace("  pools:", "  addons: {cilium: {}}\n  pools:"));
    fixture.shell(&format!("PATH=/nowhere $0 {UP}")).exits(2).says("helm is not on the PATH");
    fixture.edit("gateway:", "cni: flannel, gateway:");
    fixture.run(UP).exits(2).says("Cilium and Flannel");
    assert_eq!(fixture.take_writes(), [""; 0]);
}

impl Sandbox {
    /// Puts a `helm` wrapper on the PATH. The wrapper logs its arguments, and makes the real helm
    /// install the test chart in place of any other.
    pub fn substitute_test_chart(&mut self) {
        let real = self.shell("command -v helm").succeeds().stdout;
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/chart");
        let script = format!(
            r#"#!/bin/bash
            echo "$*" >>'{home}/helm.log'
            [[ $1 == upgrade ]] || exec {real} "$@"
            copy=$(mktemp -d -p '{home}') && cp -r '{chart}/.' "$copy"
            for arg in "${{@:1:$#-1}}"; do
              case $arg in
                --version=*) sed -i "s/^version: .*/version: ${{arg#*=}}/" "$copy/Chart.yaml" ;;
                --repo=*) ;;
                *) kept+=("$arg") ;;
              esac
            done
            exec {real} "${{kept[@]}}" "$copy"
            "#,
            home = self.path("").display(),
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
    let Some(fixture) = fixture_with("{talos-ccm: {chart: chart}}") else { return };
    fixture.copy_chart();
    fixture.up();
    assert!(!fixture.kubectl("get nodes -o json").contains("uninitialized"));

    let taint = "node.cloudprovider.kubernetes.io/uninitialized";
    fixture.kubectl(&format!("taint node cp-1 {taint}=true:NoSchedule"));
    fixture.run("up --yes --timeout 3s").exits(1).says(taint).says("the controller's token");
    let status = fixture.run("status --json").succeeds().json();
    assert!(status["nodes"][0]["detail"].as_str().unwrap().contains(taint));
}

#[test]
fn an_install_outlasts_a_restart_of_the_api_server() {
    let Some(mut fixture) = fixture_with("{}") else { return };
    fixture.up();
    fixture.copy_chart();
    fixture.edit("addons: {}", "addons: {echo: {chart: ./chart}}");
    // This wrapper holds back `helm upgrade` until the test has stopped the API server.
    let helm = fixture.shell("command -v helm").succeeds().stdout;
    let pause = "touch $HOME/began; until [ -e $HOME/down ]; do sleep 0.1; done";
    fixture.write(
        "bin/helm",
        format!(
            "#!/bin/sh\ncase \"$*\" in *upgrade*) {pause}; esac\nexec {} \"$@\"\n",
            helm.trim()
        ),
    );
    fixture.shell("chmod +x bin/helm").succeeds();
    let path = format!("{}:{}", fixture.path("bin").display(), std::env::var("PATH").unwrap());
    fixture.sandbox.set_env("PATH", path);

    let (mut up, node) = (fixture.start(UP), fixture.guest("cp-1"));
    wait_until("Helm has begun", || fixture.path("began").exists());
    node.machine().can_start_api = false;
    wait_until("the API is down", || TcpStream::connect((fixture.ip(10), 6443)).is_err());
    fixture.write("down", "");
    let back = Instant::now() + Duration::from_secs(5);
    wait_until("the restart is over", || up.has_ended() || Instant::now() > back);
    node.machine().can_start_api = true;
    up.finish().succeeds();
    fixture.assert_converged();
}

#[test]
fn with_no_network_plug_in_the_cloud_controller_is_not_waited_for() {
    let Some(fixture) = fixture_with("{talos-ccm: {chart: chart}}") else { return };
    fixture.edit("network: {", "network: {cni: none, ");
    fixture.copy_chart();
    fixture.up().says("until you install a network plug-in");
    assert!(fixture.kubectl("get nodes -o json").contains("uninitialized"));
}
