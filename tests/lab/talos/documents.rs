//! How a node of Talos 1.14 reads the documents that replace parts of the v1alpha1 document. This
//! follows Talos's source, and shares no table with talosimg.

use base64::prelude::*;
use serde_json::{Value, json};

/// The kinds that came with Talos 1.14, and the fields of the v1alpha1 document that each rejects.
const CLASHES: [(&str, &str); 26] = [
    ("DiscoveryIdentityConfig", "/cluster/id /cluster/secret"),
    ("DiscoveryServiceConfig", "/cluster/discovery"),
    ("FilesystemTrimConfig", ""),
    ("KubeAPIServerCAConfig", "/cluster/ca"),
    ("KubeAPIServerConfig", "/cluster/apiServer"),
    ("KubeAdmissionControlConfig", "/cluster/apiServer/admissionControl/0"),
    ("KubeAggregatorCAConfig", "/cluster/aggregatorCA"),
    ("KubeAuditPolicyConfig", "/cluster/apiServer/auditPolicy"),
    ("KubeAuthenticationConfig", ""),
    ("KubeAuthorizerConfig", "/cluster/apiServer/admissionControl/0"),
    ("KubeClusterConfig", "/cluster/clusterName /cluster/controlPlane/endpoint"),
    ("KubeControllerManagerConfig", "/cluster/controllerManager"),
    ("KubeCoreDNSConfig", "/cluster/coreDNS"),
    (
        "KubeEtcdEncryptionConfig",
        "/cluster/secretboxEncryptionSecret /cluster/aescbcEncryptionSecret",
    ),
    ("KubeFlannelCNIConfig", "/cluster/network"),
    ("KubeInlineManifestConfig", ""),
    ("KubeNetworkConfig", "/cluster/network"),
    (
        "KubeNodeConfig",
        "/machine/nodeLabels /machine/nodeTaints /machine/nodeAnnotations /machine/kubelet/nodeIP \
         /machine/kubelet/registerWithFQDN /cluster/allowSchedulingOnControlPlanes",
    ),
    ("KubePrismConfig", "/machine/features/kubePrism"),
    ("KubeProxyConfig", "/cluster/proxy"),
    ("KubeSchedulerConfig", "/cluster/scheduler"),
    ("KubeServiceAccountConfig", "/cluster/serviceAccount"),
    ("KubeTalosAPIAccessConfig", "/machine/features/kubernetesTalosAPIAccess"),
    ("KubeletConfig", "/machine/kubelet"),
    ("SecurityProfileConfig", ""),
    ("UnattendedInstallConfig", "/machine/install"),
];

pub fn came_with_1_14(document: &Value) -> bool {
    CLASHES.iter().any(|(kind, _)| document["kind"] == *kind)
}

pub fn check_clashes(main: &Value, documents: &[Value]) -> Result<(), String> {
    let present =
        CLASHES.iter().filter(|(kind, _)| documents.iter().any(|own| own["kind"] == *kind));
    let mut fields = present
        .flat_map(|(kind, fields)| fields.split_whitespace().map(move |field| (kind, field)));
    match fields.find(|(_, field)| main.pointer(field).is_some_and(|value| !value.is_null())) {
        Some((kind, field)) => {
            Err(format!("{kind}: {} is already set in v1alpha1 config", field.replace('/', ".")))
        }
        None => Ok(()),
    }
}

/// The settings that the stand-in acts on, each at its place in a v1alpha1 document.
pub fn settings(main: &Value, documents: &[Value]) -> Value {
    let mut all = main.clone();
    let encoded = |pem: &Value| BASE64_STANDARD.encode(pem.as_str().unwrap_or_default());
    let pair = |own: &Value| json!({"crt": encoded(&own["issuingCA"]["cert"]), "key": encoded(&own["issuingCA"]["key"])});
    for own in documents {
        let (path, value) = match own["kind"].as_str().unwrap_or_default() {
            "KubeAPIServerCAConfig" => ("cluster.ca", pair(own)),
            "KubeAPIServerConfig" => {
                all["cluster"]["apiServer"]["image"] = own["image"].clone();
                ("cluster.apiServer.certSANs", own["certExtraSANs"].clone())
            }
            "KubeControllerManagerConfig" => {
                ("cluster.controllerManager.image", own["image"].clone())
            }
            "KubeCoreDNSConfig" => ("cluster.coreDNS.disabled", (own["enabled"] == false).into()),
            "KubeProxyConfig" => (
                "cluster.proxy",
                json!({"image": own["image"], "disabled": own["enabled"] == false}),
            ),
            "KubeSchedulerConfig" => ("cluster.scheduler.image", own["image"].clone()),
            "KubeAggregatorCAConfig" => ("cluster.aggregatorCA", pair(own)),
            "KubeAuditPolicyConfig" => {
                ("cluster.apiServer.auditPolicy", own["configuration"].clone())
            }
            "KubeClusterConfig" => ("cluster.controlPlane.endpoint", own["endpoint"].clone()),
            "KubeNetworkConfig" => {
                let has_flannel =
                    documents.iter().any(|other| other["kind"] == "KubeFlannelCNIConfig");
                let cni = json!({"name": if has_flannel { "flannel" } else { "none" }});
                ("cluster.network", json!({"serviceSubnets": own["serviceSubnets"], "cni": cni}))
            }
            "KubeNodeConfig" => {
                all["machine"]["kubelet"]["registerWithFQDN"] = own["registerWithFQDN"].clone();
                ("machine.nodeLabels", own["labels"].clone())
            }
            "KubeServiceAccountConfig" => {
                ("cluster.serviceAccount.key", encoded(&own["issuer"]["privateKey"]).into())
            }
            "KubeletConfig" => {
                all["machine"]["kubelet"]["extraArgs"] = own["extraArgs"].clone();
                all["machine"]["kubelet"]["extraConfig"] = own["config"].clone();
                ("machine.kubelet.image", own["image"].clone())
            }
            "UnattendedInstallConfig" => ("machine.install", install(own)),
            _ => continue,
        };
        *path.split('.').fold(&mut all, |outer, key| &mut outer[key]) = value;
    }
    all
}

/// Reads only the expressions that name a path or a serial.
fn install(document: &Value) -> Value {
    let expression = document["provisioning"]["diskSelector"]["match"].as_str().unwrap();
    let (image, quoted) = (&document["installer"]["image"], expression.split('"').nth(1));
    match expression {
        _ if expression.contains("disk.serial") => {
            json!({"image": image, "diskSelector": {"serial": quoted}})
        }
        _ if expression.contains("/dev/") => json!({"image": image, "disk": quoted}),
        _ => json!({"image": image, "diskSelector": {}}),
    }
}
