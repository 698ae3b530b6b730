//! Describes the types of a config, as far as they affect a merge. Talos merges typed Go structs,
//! so the result of a patch depends on them.
//!
//! A path here is the document's kind and then the keys, joined by dots. It has no list indices.

use crate::talos::config::MAIN;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A struct with fixed fields. An empty value in a patch leaves the field unchanged.
    Struct,
    /// A map with any keys, whose values are strings.
    StringMap,
    /// Any YAML.
    FreeForm,
}

const STRING_MAPS: [&str; 7] =
    ["env", "extraArgs", "nodeAnnotations", "nodeLabels", "nodeTaints", "sysctls", "sysfs"];
const FREE_FORM: [&str; 10] = [
    "admissionControl.configuration",
    "apiServer.auditPolicy",
    "authorizationConfig.webhook",
    "kubelet.credentialProviderConfig",
    "kubelet.extraConfig",
    "machine.baseRuntimeSpecOverrides",
    "machine.pods",
    "resources.limits",
    "resources.requests",
    "scheduler.config",
];
const REPLACED: [&str; 9] = [
    "NetworkRuleConfig.ingress",
    "NetworkRuleConfig.portSelector.ports",
    "v1alpha1.cluster.aggregatorCA",
    "v1alpha1.cluster.apiServer.auditPolicy",
    "v1alpha1.cluster.ca",
    "v1alpha1.cluster.etcd.ca",
    "v1alpha1.cluster.network.podSubnets",
    "v1alpha1.cluster.network.serviceSubnets",
    "v1alpha1.machine.ca",
];

impl Shape {
    /// The shape of the value at `path`, whose parent has this shape.
    pub fn inside(self, path: &str) -> Self {
        let ends = |endings: &[&str]| {
            endings
                .iter()
                .any(|ending| path.strip_suffix(ending).is_some_and(|rest| rest.ends_with('.')))
        };
        match self {
            Self::Struct if path.starts_with(MAIN) && ends(&STRING_MAPS) => Self::StringMap,
            Self::Struct if path.starts_with(MAIN) && ends(&FREE_FORM) => Self::FreeForm,
            shape => shape,
        }
    }
}

pub fn is_replaced(path: &str) -> bool {
    REPLACED.contains(&path)
}

/// The fields that identify an item of the list at `path`. An item is matched by the first of them
/// that it has. An item with no match is appended.
pub fn item_keys(path: &str) -> &'static [&'static str] {
    match path {
        "v1alpha1.machine.network.interfaces" => &["interface", "deviceSelector"],
        "v1alpha1.machine.network.interfaces.vlans" => &["vlanId"],
        "v1alpha1.cluster.apiServer.admissionControl" => &["name"],
        "ExtensionServiceConfig.configFiles" => &["mountPath"],
        _ => &[],
    }
}

/// The valid keys of the outer levels, where a mistake in indentation shows up. Talos checks the
/// deeper levels itself.
pub fn known_keys(path: &str) -> Option<&'static str> {
    Some(match path {
        "v1alpha1" => "version debug persist machine cluster",
        "v1alpha1.machine" => {
            "type token ca acceptedCAs certSANs controlPlane kubelet pods network disks install \
             files env time sysctls sysfs registries systemDiskEncryption features udev logging \
             kernel seccompProfiles baseRuntimeSpecOverrides nodeLabels nodeAnnotations nodeTaints"
        }
        "v1alpha1.cluster" => {
            "id secret controlPlane clusterName network token aescbcEncryptionSecret \
             secretboxEncryptionSecret ca acceptedCAs aggregatorCA serviceAccount apiServer \
             controllerManager proxy scheduler discovery etcd coreDNS externalCloudProvider \
             extraManifests extraManifestHeaders inlineManifests adminKubeconfig \
             allowSchedulingOnMasters allowSchedulingOnControlPlanes"
        }
        _ => return None,
    })
}

/// The path as the user would write it, without the `v1alpha1.` prefix.
pub fn shown(path: &str) -> &str {
    path.strip_prefix("v1alpha1.").unwrap_or(path)
}
