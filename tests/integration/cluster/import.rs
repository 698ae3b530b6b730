//! The command `import`.

use serde_json::json;

use super::of_kind;
use crate::sandbox::{Sandbox, installed};

const TALCONFIG: &str = "clusterName: home
talosVersion: ${TALOS}
kubernetesVersion: v1.35.2
endpoint: https://192.0.2.10:6443
clusterPodNets: [10.42.0.0/16]
cniConfig: {name: none}
patches:
  - '@./ntp.yaml'
  - bare.yaml
  - |-
    machine:
      nodeAnnotations:
        token: ${TOKEN}
        kept: $${HOME}
        templated: '{{ .MachineConfig.MachineInstall.InstallImage }}'
controlPlane:
  nodeLabels: {tier: control}
nodes:
  - hostname: cp-1
    controlPlane: true
    ipAddress: 192.0.2.11
    installDisk: /dev/sda
    nameservers: [192.0.2.2]
    networkInterfaces:
      - {interface: eth0, addresses: [192.0.2.11/24], vip: {ip: 192.0.2.10}}
  - hostname: web-1
    ipAddress: 192.0.2.21
    installDiskSelector: {serial: abc}
    wormhole: true
    schematic: {overlay: {image: siderolabs/sbc-raspberrypi, name: rpi_generic}}
";

fn talhelper_project() -> Option<Sandbox> {
    let mut sandbox = Sandbox::with_talosctl().filter(|_| installed(&["sops", "age-keygen"]))?;
    sandbox.write("talconfig.yaml", TALCONFIG);
    sandbox.write("talenv.yaml", "TALOS: v1.12.6\nNTP: ntp.example\n");
    sandbox.write("talenv.sops.yaml", "TOKEN: hunter2\n");
    sandbox.write("ntp.yaml", "machine:\n  time:\n    servers:\n      - ${NTP}\n");
    sandbox.write("bare.yaml", "machine: {sysctls: {vm.swappiness: '1'}}");
    let script = "rm talosimg.yaml; mv secrets.yaml talsecret.sops.yaml; age-keygen -o key
        for name in *.sops.yaml; do sops -e -i --age $(age-keygen -y key) $name; done";
    sandbox.shell(script).succeeds();
    sandbox.set_env("SOPS_AGE_KEY_FILE", sandbox.path("key").display());
    Some(sandbox)
}

#[test]
fn a_talhelper_project_renders_and_what_is_left_out_is_listed() {
    let Some(sandbox) = talhelper_project() else { return };
    let before = sandbox.files();
    sandbox
        .run("import talconfig.yaml")
        .succeeds()
        .says("talconfig.yaml:15:")
        .says("talconfig.yaml:29:5: `wormhole`");
    for (path, contents) in sandbox.files() {
        let text = String::from_utf8_lossy(&contents);
        assert!(
            !text.contains("hunter2") && !text.contains("LS0tLS1CRUdJTi"),
            "{}",
            path.display()
        );
        assert!(before.get(&path).is_none_or(|old| *old == contents), "{}", path.display());
    }

    let [cp, web] = sandbox.rendered();
    sandbox
        .shell("for node in out/*.yaml; do talosctl validate -m metal -c $node; done")
        .succeeds();
    for (config, pointer, expected) in [
        (&cp, "machine/nodeAnnotations", json!({"token": "hunter2", "kept": "${HOME}"})),
        (&cp, "machine/nodeLabels/tier", json!("control")),
        (&cp, "machine/time/servers", json!(["ntp.example"])),
        (&cp, "cluster/network/cni/name", json!("none")),
        (&web, "cluster/network/podSubnets", json!(["10.42.0.0/16"])),
        (&web, "machine/sysctls/vm.swappiness", json!("1")),
        (&web, "machine/install/diskSelector/serial", json!("abc")),
    ] {
        assert_eq!(config.pointer(&format!("/0/{pointer}")), Some(&expected), "{pointer}");
    }
    assert_eq!(of_kind(&cp, "Layer2VIPConfig")["link"], "eth0");
    assert_eq!(of_kind(&cp, "ResolverConfig")["nameservers"], json!([{"address": "192.0.2.2"}]));
}

#[test]
fn talhelpers_variables_keep_their_meaning_or_are_listed() {
    let Some(mut sandbox) = talhelper_project() else { return };
    let config = TALCONFIG
        .replace("addresses: [192.0.2.11/24]", "dhcp: '${DHCP}'")
        .replace("192.0.2.21", "192.0.2.21, 192.0.2.22");
    sandbox.write("talconfig.yaml", config);
    sandbox.write(
        "talenv.yaml",
        "TALOS: v1.12.6\nDHCP: true\nEMPTY: ''\nPODS: '250'\nBUILT: a-${OUTSIDE}\n",
    );
    let patch = "machine:\n  env:\n    A: ${EMPTY:-a}\n    B: ${OUTSIDE:-b}\n    C: ${UNSET:-c}\n  kubelet:\n    extraConfig:\n      maxPods: ${PODS}\n";
    sandbox.write("ntp.yaml", patch);
    sandbox.set_env("OUTSIDE", "hunter3");
    sandbox
        .run("import .")
        .succeeds()
        .says("and not 192.0.2.22")
        .says("ntp.yaml:8:16: this value now has the type");
    assert!(!sandbox.text("talosimg.yaml").contains("hunter3"));
    let [cp, _] = sandbox.rendered();
    assert_eq!(cp[0]["machine"]["env"], json!({"A": "a", "B": "hunter3", "C": "c"}));
    assert_eq!(of_kind(&cp, "DHCPv4Config")["name"], "eth0");
}

#[test]
fn a_file_in_the_way_stops_the_import_before_it_writes() {
    let Some(sandbox) = talhelper_project() else { return };
    for name in ["imported/schematic.yaml", "talosimg.yaml"] {
        sandbox.write(name, "mine");
        let before = sandbox.files();
        sandbox.run("import .").exits(2).says(name).says("overwrites nothing");
        assert_eq!(sandbox.files(), before);
    }
    sandbox.run("import . --out new").succeeds();
    sandbox.run("render --file new/talosimg.yaml").succeeds();
}

#[test]
fn a_topf_project_keeps_its_folders_and_simple_templates() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    std::fs::remove_file(sandbox.path("talosimg.yaml")).unwrap();
    sandbox.write(
        "topf.yaml",
        "clusterName: home\nclusterEndpoint: https://192.0.2.10:6443\ntalosVersion: 1.12.6\nkubernetesVersion: 1.35.2\n\
         data: {region: north}\nnodes:\n  - {host: cp-1, ip: 192.0.2.11, role: control-plane}\n  \
         - {host: web-1, ip: 192.0.2.21, role: worker, data: {rack: r2}}\n",
    );
    sandbox.write("all/10-disk.yaml", "machine: {install: {disk: /dev/vda}}");
    sandbox.write(
        "all/20-region.yaml.tpl",
        "machine:\n  nodeLabels:\n    place: {{ .Data.region }}-{{ .Node.Host }}\n",
    );
    sandbox.write("worker/loop.yaml.tpl", "{{ range .Data.list }}\nmachine: {}\n{{ end }}\n");
    sandbox.write(
        "node/web-1/rack.yaml.tpl",
        "machine:\n  nodeLabels:\n    rack: {{ .Node.Data.rack }}\n",
    );
    sandbox.run("import topf.yaml").succeeds().says("worker/loop.yaml.tpl:1:1");
    let [cp, web] = sandbox.rendered().map(|config| config[0]["machine"].clone());
    assert_eq!(
        [&cp["install"]["disk"], &cp["nodeLabels"]["place"], &web["nodeLabels"]["rack"]],
        ["/dev/vda", "north-cp-1", "r2"]
    );
}
