//! Leaves out of a move's diff what has only changed its place.

use super::SHAPE;
use super::flatten::{Paths, Scalar};
use crate::project::TextOr;
use crate::talos::config::{disk_expression, manifest_name};
use crate::talos::schema::successors::{Form, MovedField};

const ISSUER: &str = "KubeServiceAccountConfig.issuer.issuerURL";
/// These hold the cluster's keys in another encoding. The plan's guards compare them.
const KEYS: [&str; 8] = [
    "cluster.aescbcEncryptionSecret",
    "cluster.aggregatorCA.",
    "cluster.ca.",
    "cluster.secretboxEncryptionSecret",
    "cluster.serviceAccount.",
    "KubeAPIServerCAConfig.",
    "KubeAggregatorCAConfig.",
    "KubeServiceAccountConfig.issuer.privateKey",
];

/// Settings that mean the same in the two shapes, as the older one and the newer one spell them.
/// A term is `PATH=VALUE`, `!START` if no path may start so, or `?START` if one must.
const SAME_MEANING: [(&str, &str); 13] = [
    (
        "cluster.discovery.enabled=true cluster.discovery.registries.kubernetes.disabled=true",
        "DiscoveryServiceConfig[default].endpoint=https://discovery.talos.dev/",
    ),
    (
        "!cluster.apiServer.authorizationConfig",
        "KubeAuthorizerConfig[node].type=Node KubeAuthorizerConfig[rbac].type=RBAC",
    ),
    ("!cluster.coreDNS.disabled", "KubeCoreDNSConfig.enabled=true"),
    ("!cluster.network.cni.name", FLANNEL),
    ("cluster.network.cni.name=flannel", FLANNEL),
    ("cluster.network.cni.name=none", "!KubeFlannelCNIConfig"),
    ("cluster.proxy.disabled=true", "KubeProxyConfig.enabled=false"),
    ("", "KubeNodeConfig.labels.node-role.kubernetes.io/control-plane="),
    (
        "!cluster.allowScheduling",
        "KubeNodeConfig.taints.node-role.kubernetes.io/control-plane=NoSchedule",
    ),
    (
        "cluster.allowSchedulingOnControlPlanes=true",
        "!KubeNodeConfig.taints.node-role.kubernetes.io/control-plane",
    ),
    ("machine.features.kubePrism.enabled=true", "?KubePrismConfig."),
    ("machine.install.grubUseUKICmdline=true", "?UnattendedInstallConfig."),
    ("machine.kubelet.disableManifestsDirectory=true", "?KubeletConfig."),
];
const FLANNEL: &str =
    "KubeFlannelCNIConfig.backendPort=4789 KubeFlannelCNIConfig.backendType=vxlan";

/// Gives each setting of `from` its path in the shape of contract v1.14, unless `to` keeps the old one.
pub fn align(from: &mut Paths, to: &mut Paths, has_same_encryption: bool) {
    to.retain(|path, _| !(has_same_encryption && path.starts_with("KubeEtcdEncryptionConfig.")));
    // The older shape takes the tokens' issuer from the endpoint.
    let issuer =
        from.get("cluster.controlPlane.endpoint").filter(|_| to.contains_key(ISSUER)).cloned();
    from.extend(issuer.map(|issuer| (ISSUER.into(), issuer)));
    for (path, values) in std::mem::take(from) {
        let path = new_path(&path).filter(|_| !to.contains_key(&path)).unwrap_or(path);
        from.insert(path, values);
    }
    reshape_values(from, to);
    let same = SAME_MEANING.iter().filter(|(old, new)| holds(old, from) && holds(new, to));
    let terms = same.flat_map(|(old, new)| old.split(' ').chain(new.split(' ')));
    for (path, _) in Vec::from_iter(terms.filter_map(|term| term.split_once('='))) {
        from.remove(path);
        to.remove(path);
    }
    for (side, shape) in [(from, "v1alpha1"), (to, "v1.14")] {
        side.retain(|path, _| !is_header(path) && !KEYS.iter().any(|key| path.starts_with(key)));
        side.insert(SHAPE.into(), vec![Scalar::new(&shape.into(), None)]);
    }
}

fn holds(terms: &str, paths: &Paths) -> bool {
    terms.split_whitespace().all(|term| match term.split_once('=') {
        Some((path, text)) => {
            paths.get(path).is_some_and(|values| matches!(&values[..], [only] if only.text == text))
        }
        None => paths.keys().any(|path| path.starts_with(&term[1..])) == term.starts_with('?'),
    })
}

/// Respells the settings whose values have another form in the newer shape.
fn reshape_values(from: &mut Paths, to: &Paths) {
    let mut take = |path| if to.contains_key(path) { None } else { from.remove(path) };
    let (servers, disk) = (take("machine.network.nameservers"), take("machine.install.disk"));
    for (at, server) in servers.into_iter().flatten().enumerate() {
        from.insert(format!("ResolverConfig.nameservers[{at}].address"), vec![server]);
    }
    for disk in disk.into_iter().flatten() {
        let expression = disk_expression::of(&TextOr::Text(disk.text)).as_str().into();
        from.insert(
            "UnattendedInstallConfig.provisioning.diskSelector.match".into(),
            vec![Scalar::new(&expression, None)],
        );
    }
}

fn is_header(path: &str) -> bool {
    let own_key = path.rsplit_once('.').filter(|(document, _)| {
        document.starts_with(char::is_uppercase)
            && !document.split('[').next().unwrap_or_default().contains('.')
            && (document.ends_with(']') || !document.contains('['))
    });
    own_key.is_some_and(|(_, key)| matches!(key, "apiVersion" | "kind" | "name"))
}

fn new_path(path: &str) -> Option<String> {
    if let Some(rest) = path.strip_prefix("cluster.apiServer.admissionControl") {
        return Some(format!("KubeAdmissionControlConfig{rest}"));
    }
    if let Some((name, key)) =
        path.strip_prefix("cluster.inlineManifests[").and_then(|it| it.rsplit_once("]."))
    {
        let key = key.replace("contents", "manifest");
        return Some(format!("KubeInlineManifestConfig[{}].{key}", manifest_name(name)));
    }
    MovedField::all().filter(|field| field.form == Form::Same).find_map(|field| {
        let rest = path.strip_prefix(&field.old.to_string())?;
        let dot = if field.new.keys().is_empty() { "" } else { "." };
        (rest.is_empty() || rest.starts_with(['.', '[']))
            .then(|| format!("{}{dot}{}{rest}", field.document.kind, field.new))
    })
}
