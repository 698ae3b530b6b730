//! Servers in several locations, and what they share.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::{CLUSTER_TOKEN, UP, World};
use crate::lab::hetzner::Hetzner;
use crate::lab::rescue;
use crate::lab::server::{Fault, Response, Server};
use crate::lab::talos::Kubernetes;
use crate::sandbox::{Run, api_description, columns, installed, text};

pub const ONE: &str =
    "pools:\n  cp: {role: controlplane, machine: {type: cax11}, count: {fsn1: 1}}";
pub const SPREAD: &str = "endpoint: {loadBalancer: {}}\npools:\n  \
    cp: {role: controlplane, machine: {type: cax11}, count: {fsn1: 1, nbg1: 1, hel1: 1}}\n  \
    web: {machine: {type: cx23}, count: {fsn1: 1, hel1: 1}}";

impl World<Hetzner> {
    fn api_server(&self) -> String {
        self.text(".talosimg/kubeconfig")
            .split("https://")
            .nth(1)
            .unwrap()
            .split(':')
            .next()
            .unwrap()
            .into()
    }

    fn config(&self, name: &str) -> Value {
        self.guest(name).machine().saved.clone().unwrap().main
    }

    fn sole(&self, collection: &str) -> Value {
        let [item] = &self.cloud.state().all(collection)[..] else {
            panic!("not one of {collection}")
        };
        item.clone()
    }
}

#[test]
fn up_makes_a_cluster_across_locations_and_down_takes_it_away() {
    let world = World::on_hetzner(SPREAD);
    insta::assert_snapshot!(world.masked("plan -q"));
    assert_eq!(
        world.run("plan --json").json()["monthly"],
        json!({"net": 25.24, "currency": "EUR"})
    );
    assert_eq!(world.writes(), [""; 0]);
    world.up();
    let servers = [
        "lab-cp-fsn1-1 10.0.1.129",
        "lab-cp-hel1-1 10.0.1.130",
        "lab-cp-nbg1-1 10.0.1.131",
        "lab-web-fsn1-1 10.0.1.132",
        "lab-web-hel1-1 10.0.1.133",
    ];
    assert_eq!((world.servers(), world.lan.bootstraps()), (servers.map(String::from).into(), 1));
    let (balancer, config) = (world.sole("load_balancers"), world.config("lab-cp-hel1-1"));
    assert_eq!(
        (&balancer["public_net"]["enabled"], &balancer["private_net"][0]["ip"]),
        (&json!(false), &json!("10.0.1.128"))
    );
    assert_eq!(config["cluster"]["controlPlane"]["endpoint"], "https://10.0.1.128:6443");
    assert_eq!(
        config["machine"]["network"]["interfaces"],
        json!([{"interface": "eth1", "dhcp": true}])
    );
    assert_eq!(
        [
            &config["machine"]["kubelet"]["nodeIP"]["validSubnets"][0],
            &config["cluster"]["etcd"]["advertisedSubnets"][0]
        ],
        ["10.0.1.0/24"; 2]
    );
    assert_eq!(world.api_server(), world.guest("lab-cp-fsn1-1").lease().to_string());
    assert_eq!(world.run("status").succeeds().stdout.matches("running").count(), 5);
    world.assert_settled();
    if installed(&["talosctl"]) {
        world.shell("$0 render && for node in out/lab-*.yaml; do talosctl validate --strict -m cloud -c $node; done").succeeds();
    }
    if world.has_python_module("hcloud") {
        let seen = Run::from(world.peer("hetzner_cluster.py").output().unwrap()).succeeds().stdout;
        let id = text(&balancer["labels"]["talosimg/cluster"]);
        insta::assert_snapshot!("as_the_official_client_sees_it", seen.replace(id, "ID"));
    }

    // Neither another location's count, nor an image, nor a patch touches a server.
    world.edit("cx23}, count: {fsn1: 1", "cx23}, labels: {tier: web}, count: {fsn1: 2");
    world.up();
    assert_eq!(world.writes().len(), 3, "it is created, attached and started");
    world.edit("arm64]}", "arm64], extensions: [zfs]}");
    world.up();
    assert_eq!(
        (world.writes().len(), &world.servers()[4..]),
        (0, &["lab-web-fsn1-2 10.0.1.134".into(), servers[4].into()][..])
    );

    let mut state = world.cloud.state();
    state
        .create_shared("volumes", &json!({"name": "pvc-1", "labels": {"managed-by": "csi-driver"}}))
        .unwrap();
    state.create_shared("load_balancers", &json!({"name": "a1b2", "load_balancer_type": "lb11", "labels": {"hcloud-ccm/service-uid": "7"}})).unwrap();
    state.add_server("theirs", 1);
    drop(state);
    let left = world.run("down --yes --json").succeeds().json()["leftovers"].to_string();
    assert!(left.contains("volume pvc-1") && left.contains("load balancer a1b2"), "{left}");
    assert_eq!(
        (world.servers(), world.shared(), world.cloud.snapshots().len()),
        (vec!["theirs -".into()], 2, 2)
    );
    if let Some(spec) =
        api_description("hcloud-openapi").filter(|_| world.has_python_module("jsonschema"))
    {
        assert!(
            world.check_exchanges("hetzner_spec.py", &spec, &world.cloud).contains("add_service")
        );
    }
}

/// `tests/fixtures/locations.yaml`, from no snapshot on.
#[test]
fn the_snapshot_is_published_and_the_add_ons_get_hetzners_network() {
    if !installed(&["helm", "etcd", "kube-apiserver", "kubectl", "sshd"]) {
        return;
    }
    let mut world = World::on_hetzner_with(Kubernetes::Real, ONE);
    world.sandbox.use_our_chart_for_all();
    world.cloud.state().images.retain(|image| image.description != "v1.12.6");
    world.write("talosimg.yaml", include_str!("../../fixtures/locations.yaml"));
    world.edit(
        "allowFrom:",
        &format!("rescue: {{port: {}, disk: {}}}, allowFrom:", rescue::PORT, rescue::DISK),
    );
    world.edit("hcloud-ccm: {}", "hcloud-ccm: {}, hcloud-csi: {}");
    let steps = world.steps();
    assert!(steps[0].starts_with("publish talos-v1.12.6-arm64"), "{steps:?}");
    world.run("up --yes --timeout 3m").succeeds();
    assert_eq!((world.servers().len(), world.cloud.snapshots().len()), (6, 1));
    let cilium = world.values("kube-system", "cilium");
    assert_eq!(
        [&cilium["routingMode"], &cilium["ipv4NativeRoutingCIDR"], &cilium["MTU"]],
        [&json!("native"), &json!("10.0.0.0/16"), &json!(1450)]
    );
    assert_eq!(
        world.values("kube-system", "hcloud-ccm")["networking"],
        json!({"enabled": true, "clusterCIDR": "10.0.16.0/20"})
    );
    let ccm = world.values("kube-system", "hcloud-ccm");
    assert_eq!(ccm["env"]["HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP"]["value"], "true");
    assert!(text(&ccm["podAnnotations"]["talosimg/secret"]).starts_with("sha256-"));
    assert_eq!(
        ["token", "network"].map(|key| world.secret("kube-system", "hcloud", key)),
        [CLUSTER_TOKEN, "prod"]
    );
    assert_eq!(world.secret("kube-system", "hcloud-csi", "token"), CLUSTER_TOKEN);
    assert!(!world.config("prod-cp-fsn1-1").to_string().contains("lab-cluster-secret"));
    world.assert_settled();
}

#[test]
fn each_endpoint_gives_a_kubeconfig_that_works_from_here() {
    let with = |endpoint: &str| {
        let world = World::on_hetzner(&format!("endpoint: {endpoint}\n{ONE}"));
        let said = world.run("render").succeeds().stderr;
        let is_public = endpoint.contains("public") || endpoint.contains("floatingIp");
        assert_eq!(said.contains("lack the endpoint's public address"), is_public);
        world.up().never_says("does not answer from here").never_says("lab-cluster-secret");
        world.assert_settled();
        world.run("render").succeeds().never_says("warning");
        world
    };
    let world = with("{loadBalancer: {public: true, type: lb21, location: hel1}}");
    assert_eq!(world.api_server(), text(&world.sole("load_balancers")["public_net"]["ipv4"]["ip"]));
    world.edit("lb21", "lb11");
    world.run(UP).exits(2).says("the load balancer's type and location cannot change");

    let world = with("{floatingIp: {}}");
    let (floating, links) = (
        world.sole("floating_ips")["ip"].clone(),
        world.config("lab-cp-fsn1-1")["machine"]["network"]["interfaces"].clone(),
    );
    assert_eq!(
        [&links[0]["vip"]["ip"], &links[1]["vip"]["ip"], &links[1]["vip"]["hcloud"]["apiToken"]],
        [&floating, &json!("10.0.1.128"), &json!(CLUSTER_TOKEN)]
    );
    assert_eq!(world.api_server(), text(&floating));
    world
        .shell("TALOSIMG_HCLOUD_CLUSTER_TOKEN=rotated-token $0 plan")
        .succeeds()
        .never_says("rotated-token")
        .never_says("lab-cluster-secret");
    world
        .shell("TALOSIMG_HCLOUD_CLUSTER_TOKEN= $0 plan")
        .exits(2)
        .says("an API token in the control planes' configs");
    if installed(&["talosctl"]) {
        world.shell("talosctl validate --strict -m cloud -c out/lab-cp-fsn1-1.yaml").succeeds();
    }
    world.run("down --yes").succeeds();
    assert_eq!(world.shared(), 0);

    let world = with("{aliasIp: {ip: 10.0.1.200}}");
    assert_eq!(
        world.config("lab-cp-fsn1-1")["cluster"]["controlPlane"]["endpoint"],
        "https://10.0.1.200:6443"
    );
    assert!(!world.path("lacked").exists());
}

#[test]
fn the_firewall_is_updated_before_any_node_is_dialled() {
    let mut world = World::on_hetzner(ONE);
    world.up();
    let rules = |world: &World<Hetzner>| -> Vec<String> {
        let firewall = world.sole("firewalls");
        firewall["rules"]
            .as_array()
            .unwrap()
            .iter()
            .map(|rule| {
                format!("{} {} {}", rule["protocol"], rule["port"], rule["source_ips"])
                    .replace('"', "")
            })
            .collect()
    };
    assert_eq!(rules(&world), ["tcp 50000 [203.0.113.7/32]", "tcp 6443 [203.0.113.7/32]"]);

    let service = Server::start(|_| Response::new(200, "198.51.100.4\n"));
    world.sandbox.set_env("TALOSIMG_ADDRESS_URL", service.url());
    world.edit("[203.0.113.7]", "current, rules: [{port: 443, from: [0.0.0.0/0, '::/0']}, {protocol: icmp, from: 192.0.2.0/24}]");
    world.edit("count:", "labels: {a: b}, count:");
    world.cloud.state().servers[0].firewalls.clear();
    world.lan.take_calls();
    let (lan, early) = (world.lan.clone(), Arc::new(Mutex::new(None)));
    let seen = early.clone();
    world.cloud.inject(
        "apply_to_resources",
        1,
        Fault::Before(Arc::new(move |_| *seen.lock().unwrap() = Some(lan.take_calls().len()))),
    );
    assert_eq!(world.steps()[0], "change lab");
    world.up().says("update  lab-cp-fsn1-1");
    assert_eq!(*early.lock().unwrap(), Some(0));
    assert_eq!(
        rules(&world),
        [
            "tcp 50000 [198.51.100.4/32]",
            "tcp 6443 [198.51.100.4/32]",
            "tcp 443 [0.0.0.0/0,::/0]",
            "icmp null [192.0.2.0/24]"
        ]
    );
    world.assert_settled();
}

#[test]
fn more_than_ten_servers_get_more_groups_even_when_requests_run_out() {
    let world = World::on_hetzner(&format!(
        "{ONE}\n  web: {{machine: {{type: cx23}}, count: {{fsn1: 9}}}}"
    ));
    world.edit("allowFrom:", "ipv6: true, allowFrom:");
    world.cloud.state().page_size = 50;
    world.up();
    world.edit("fsn1: 9", "fsn1: 9, nbg1: 2");
    world.cloud.state().allowance = Some((30, Instant::now()));
    world.up().says("rate limit");
    let groups = world.cloud.state().all("placement_groups");
    let sizes = groups.iter().map(|group| group["servers"].as_array().unwrap().len());
    assert_eq!(
        (columns(&groups, "name"), Vec::from_iter(sizes)),
        (["lab-cp-1", "lab-web-1", "lab-web-2"].map(String::from).into(), vec![1, 10, 1])
    );
    assert_eq!(world.cloud.state().servers[0].order["public_net"]["enable_ipv6"], true);
}

#[test]
fn what_cannot_be_had_is_named_before_anything_is_made() {
    let world = World::on_hetzner(ONE);
    let original = world.text("talosimg.yaml");
    world.cloud.state().add_server("taken-cp-fsn1-1", 1);
    for (from, to, why) in [
        (", allowFrom: [203.0.113.7]", "", "the target needs `allowFrom`"),
        ("203.0.113.7", "203.0.113", "`203.0.113` is not an address"),
        (
            "allowFrom:",
            "rules: [{from: 0.0.0.0/0}], allowFrom:",
            "a firewall rule for tcp is not whole",
        ),
        ("cax11", "cax12", "did you mean `cax11`?"),
        ("fsn1", "fsn2", "Hetzner has no location `fsn2`"),
        ("fsn1", "ash", "cax11 is not to be had in ash"),
        ("[amd64, arm64]", "amd64", "cax11 is arm64, and its image is not"),
        (
            "fsn1: 1}}",
            "fsn1: 1}}\n    web: {machine: {type: cx23}, count: {ash: 1}}",
            "ash is in us-east, fsn1 is in eu-central",
        ),
        ("fsn1: 1", "fsn1: 3", "add `endpoint: {loadBalancer: {}}`"),
        ("  pools:", "  endpoint: {vip: 10.0.1.9}\n  pools:", "cannot carry a `vip`"),
        (
            "  pools:",
            "  endpoint: {loadBalancer: {type: lb1}}\n  pools:",
            "no load balancer type `lb1`",
        ),
        ("  pools:", "  network: {nodes: 10.1.0.0/24}\n  pools:", "`nodes` is outside `range`"),
        ("type: cax11", "cores: 2", "needs a server type"),
        ("name: lab", "name: taken", "a server `taken-cp-fsn1-1` that is not this cluster's"),
    ] {
        world.write("talosimg.yaml", original.replace(from, to));
        world.run(UP).exits(2).says(why);
    }
    assert_eq!(world.writes(), [""; 0]);

    world.write("talosimg.yaml", &original);
    world.cloud.state().sold_out.push("cax11");
    world
        .run(UP)
        .exits(1)
        .says("other arm types there: cax21. Other locations with it: nbg1, hel1");
    assert_eq!(world.cloud.state().orders, ["cax11 fsn1"]);
    world.cloud.state().sold_out.clear();
    world.up();
    world.edit("cax11", "cax21");
    world.run(UP).exits(2).says("its type cannot change in place from cax11 to cax21");
}

#[test]
fn what_could_only_fail_after_it_is_billed_is_refused() {
    let world = World::on_hetzner(&format!("network: {{pods: 10.0.16.0/23}}\n{SPREAD}"));
    world.run(UP).exits(2).says("each node takes a /24");
    world.edit("/23", "/20");
    world.edit("loadBalancer: {}", "host: api.example.com");
    world.run(UP).exits(2).says("several control planes need one endpoint");
    world.edit("host: api.example.com", "aliasIp: {}");
    let set_size =
        |size| world.cloud.state().images.iter_mut().for_each(|image| image.disk_size = size);
    set_size(80);
    world.run(UP).exits(2).says("needs a disk of 80 GB, and cax11 has 40");
    assert_eq!(world.writes(), [""; 0]);

    set_size(40);
    world.up();
    world.cloud.state().servers[0].attachment.as_mut().unwrap()["alias_ips"] = json!(["10.0.1.2"]);
    world.edit("aliasIp: {}", "loadBalancer: {}");
    world.run(UP).exits(2).says("the kind of endpoint cannot change");
}
