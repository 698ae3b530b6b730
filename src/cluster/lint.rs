//! What patches are known to get wrong. Each is judged on the finished config, since a later patch
//! may put it right.

use std::collections::HashSet;

use crate::project::Role;
use crate::talos::config::{MachineConfig, Node};
use crate::yaml::Value;

#[derive(Clone, PartialEq)]
pub struct Finding {
    pub is_fatal: bool,
    pub message: &'static str,
    pub hint: &'static str,
}

/// Whether the cluster may have what some settings need.
pub struct Companions {
    pub controller: bool,
    pub approver: bool,
}

pub fn lint(config: &MachineConfig, node: &Node, companions: &Companions) -> Vec<Finding> {
    let flag = |name| {
        config.get(&["machine", "kubelet", "extraArgs", name]).map(Value::text).unwrap_or_default()
    };
    let manifests = [
        &["cluster", "extraManifests"][..],
        &["cluster", "inlineManifests"],
        &["cluster", "externalCloudProvider", "manifests"],
    ];
    let has_manifests =
        manifests.iter().any(|path| config.get(path).is_some_and(|list| !list.items().is_empty()));
    // Manifests are a control plane's, so a worker's config does not show them.
    let stands_alone = node.role == Role::ControlPlane && !has_manifests;
    let is_on = |path: &[&str]| config.get(path) == Some(&Value::Bool(true));
    let hostname_document = config.document("HostnameConfig");
    let has_old_hostname = config.get(&["machine", "network", "hostname"]).is_some()
        || is_on(&["machine", "features", "stableHostname"]);
    let is_automatic = hostname_document.is_some_and(|document| {
        document.get("hostname").is_some()
            && document.get("auto").is_some_and(|auto| auto.text() != "off")
    });
    let has_kernel_args = matches!(config.get(&["machine", "install", "extraKernelArgs"]), Some(Value::List(args)) if !args.is_empty());
    let checks = [
        (
            hostname_document.is_some() && has_old_hostname || is_automatic,
            true,
            "the patch sets the host name in a way that clashes with the HostnameConfig document",
            "remove that: talosimg names each node after its key, in the form that its Talos needs",
        ),
        (
            has_kernel_args,
            !config.makes_grub_command_line(),
            "`install.extraKernelArgs` has no effect on a node that boots a UKI",
            "put the arguments in the image's `kernelArgs`",
        ),
        (
            config.get(&["machine", "install", "image"]).and_then(Value::as_str)
                != Some(&node.installer),
            false,
            "the patch names another installer, which may drop the node's extensions or change \
             its platform",
            "remove `install.image`, and change the pool's image instead",
        ),
        (
            config.get(&["machine", "type"]).and_then(Value::as_str) == Some("init"),
            true,
            "a node of type `init` founds a cluster by itself, even if there is one already",
            "remove `machine.type`; the pool's `role` sets it",
        ),
        (
            stands_alone
                && !companions.controller
                && (flag("cloud-provider") == "external"
                    || is_on(&["cluster", "externalCloudProvider", "enabled"])),
            true,
            "with an external cloud provider and no controller, no pod would ever be scheduled",
            "add the add-on talos-ccm, proxmox-ccm or hcloud-ccm, which also makes this setting",
        ),
        (
            stands_alone && !companions.approver && flag("rotate-server-certificates") == "true",
            true,
            "with no approver for their certificates, the kubelets would never get healthy",
            "add the add-on metrics-server or talos-ccm, which also makes this setting",
        ),
        (
            repeats_an_exemption(config),
            true,
            "a namespace is exempted from PodSecurity twice, which stops the API server",
            "lists append, and kube-system is there already",
        ),
    ];
    checks
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, is_fatal, message, hint)| Finding { is_fatal, message, hint })
        .collect()
}

/// The controller manager gives each node a part of the pods' subnet.
pub fn runs_out_of_pod_ranges(config: &MachineConfig, nodes: usize) -> bool {
    let argument = |name: &str| {
        config.get(&["cluster", "controllerManager", "extraArgs", name]).map(Value::text)
    };
    let each = argument("node-cidr-mask-size").or_else(|| argument("node-cidr-mask-size-ipv4"));
    let each: u8 = each.and_then(|text| text.parse().ok()).unwrap_or(24);
    let subnets =
        config.get(&["cluster", "network", "podSubnets"]).into_iter().flat_map(Value::items);
    let mut subnets = subnets.filter_map(|subnet| subnet.text().parse::<ipnet::Ipv4Net>().ok());
    argument("allocate-node-cidrs").as_deref() != Some("false")
        && subnets
            .any(|subnet| subnet.subnets(each).map_or(0, |all| all.take(nodes).count()) < nodes)
}

fn repeats_an_exemption(config: &MachineConfig) -> bool {
    let Some(Value::List(plugins)) = config.get(&["cluster", "apiServer", "admissionControl"])
    else {
        return false;
    };
    plugins.iter().any(|plugin| {
        let namespaces = plugin.at(&["configuration", "exemptions", "namespaces"]);
        let mut seen = HashSet::new();
        matches!(namespaces, Some(Value::List(names)) if !names.iter().all(|name| seen.insert(name.text())))
    })
}
