//! Checks of the documents that contract v1.14 is made of. Most of these mistakes pass Talos's own
//! validation, and then break the cluster.

use super::subnets::MAX_SERVICE_BITS;
use super::{Finding, Subject, refusal, warning, when};
use crate::talos::config::subnets::{self, PODS, PodRange, SERVICES};
use crate::talos::config::{CONTROL_PLANE_ROLE, Field, kind_of};
use crate::talos::fit::disk;
use crate::talos::patch;
use crate::talos::schema::RULES;
use crate::yaml::Value;

const API_SERVER: &str = "KubeAPIServerConfig";
const AUTHENTICATION: &str = "KubeAuthenticationConfig";
const AUTHORIZER: &str = "KubeAuthorizerConfig";

/// The start of each API server flag that a document replaces, with that document and its key.
const REPLACED_FLAGS: [(&str, &str, &str); 6] = [
    ("anonymous-auth", AUTHENTICATION, "configuration.anonymous"),
    ("authentication-config", AUTHENTICATION, "configuration"),
    ("authorization-config", AUTHORIZER, "type"),
    ("authorization-mode", AUTHORIZER, "type"),
    ("authorization-webhook-", AUTHORIZER, "webhook"),
    ("oidc-", AUTHENTICATION, "configuration.jwt"),
];

fn of_document(document: &Value) -> Field {
    Field::of(document, &["kind"])
}

pub fn control_plane_only(subject: &Subject) -> Vec<Finding> {
    let finding = |document: &Value| {
        let message = format!("a worker rejects a {}", kind_of(document));
        refusal(message, "move the patch to the control planes' pool").about(of_document(document))
    };
    let documents = subject.config.documents().iter().filter(|_| !subject.is_control_plane());
    documents.filter(|own| RULES.control_plane_only.contains(kind_of(own))).map(finding).collect()
}

pub fn incomplete_api_server(subject: &Subject) -> Vec<Finding> {
    let config = subject.config;
    // Beside the older section, this document is a clash that another check reports.
    let has_old_section = config.main().at(&["cluster", "apiServer"]).is_some();
    if config.document(API_SERVER).is_none() || !subject.is_control_plane() || has_old_section {
        return Vec::new();
    }
    let authorizers =
        || config.documents_of(AUTHORIZER).filter_map(|own| own.get("type")?.as_str());
    let lacks_authentication = when(config.document(AUTHENTICATION).is_none(), || {
        refusal(
            format!("the API server exits without a {AUTHENTICATION}"),
            "keep that document; a patch replaces its whole `configuration`",
        )
        .about(Field::document(AUTHENTICATION, None))
    });
    let lacking = [("Node", "node"), ("RBAC", "rbac")]
        .into_iter()
        .filter(|(kind, _)| authorizers().all(|own| own != *kind));
    let lacks_authorizers = lacking.map(|(kind, name)| {
        refusal(
            format!(
                "Kubernetes's own components are locked out without a {AUTHORIZER} of type {kind}"
            ),
            "keep that document; to change the order, delete it and add it again",
        )
        .about(Field::document(AUTHORIZER, Some(name)))
    });
    lacks_authentication.into_iter().chain(lacks_authorizers).collect()
}

pub fn ignored_authentication(subject: &Subject) -> Vec<Finding> {
    let config = subject.config;
    let ignored = config.document(AUTHENTICATION).filter(|_| config.document(API_SERVER).is_none());
    let place = ignored.and_then(|own| patch::locate(subject.context.patches, &of_document(own)));
    when(place.is_some() && subject.is_control_plane(), || {
        let hint = match config.has_documents_shape() {
            true => {
                "remove `cluster.apiServer`, or use the API server's `authentication-config` flag"
            }
            false => {
                "set `cluster.contract: v1.14`, or use the API server's `authentication-config` flag"
            }
        };
        refusal(
            format!("Talos ignores a {AUTHENTICATION} unless the config has a {API_SERVER}"),
            hint,
        )
        .or_location(place)
    })
}

pub fn replaced_flags(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let flags = config.document(API_SERVER).and_then(|document| document.get("extraArgs"));
    let finding = |(flag, _): &(Value, Value)| {
        let flag = flag.as_str()?;
        let (_, kind, key) = REPLACED_FLAGS.iter().find(|(start, ..)| flag.starts_with(start))?;
        let message = format!("Talos rejects the flag `{flag}` in a {API_SERVER}");
        let hint = format!("move the setting to `{key}` of a {kind}");
        Some(refusal(message, hint).at(&["cluster", "apiServer", "extraArgs", flag]))
    };
    flags.map_or(&[][..], Value::entries).iter().filter_map(finding).collect()
}

pub fn ignored_automatic_hostname(subject: &Subject) -> Vec<Finding> {
    let named =
        subject.config.document("HostnameConfig").filter(|own| own.get("hostname").is_some());
    let field = named.map(|own| Field::of(own, &["auto"]).with_value("stable"));
    let place = field.and_then(|field| patch::locate(subject.context.patches, &field));
    when(place.is_some() && subject.config.has_documents_shape(), || {
        warning(
            "`auto: stable` has no effect, because talosimg names each node after its key in the project",
            "remove it from the patch",
        )
        .or_location(place)
    })
}

/// Without the setting, Kubernetes lets anonymous requests through on every path.
pub fn unlimited_anonymous_access(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let document =
        config.document(AUTHENTICATION).filter(|_| config.document(API_SERVER).is_some());
    let lacking = document.filter(|own| own.at(&["configuration", "anonymous"]).is_none());
    Vec::from_iter(lacking.map(|own| {
        warning(
            "this replaces the whole `configuration`, so anonymous requests are no longer limited to the health checks",
            "add `anonymous: {enabled: true, conditions: [{path: /livez}, {path: /readyz}, {path: /healthz}]}` to it",
        )
        .about(Field::of(own, &["configuration"]))
    }))
}

pub fn ignored_accepted_authorities(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let path = ["cluster", "acceptedCAs"];
    when(
        config.main().at(&path).is_some() && config.document("KubeAPIServerCAConfig").is_some(),
        || {
            refusal(
                "Talos ignores `cluster.acceptedCAs` beside the KubeAPIServerCAConfig",
                "list the certificates, as PEM, in `acceptedCAs` of that document",
            )
            .at(&path)
        },
    )
}

pub fn old_service_account(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let path = ["cluster", "serviceAccount"];
    let is_alone =
        config.main().at(&path).is_some() && config.document("KubeServiceAccountConfig").is_none();
    let has_no_endpoint = config.main().at(&["cluster", "controlPlane", "endpoint"]).is_none();
    let cluster = config.document("KubeClusterConfig").filter(|_| is_alone && has_no_endpoint);
    Vec::from_iter(cluster.map(|cluster| {
        refusal(
            "`cluster.serviceAccount` takes its issuer from an endpoint that the KubeClusterConfig has replaced",
            "use a KubeServiceAccountConfig, as `cluster.contract: v1.14` does",
        )
        .about(of_document(cluster))
    }))
}

pub fn missing_role_label(subject: &Subject) -> Vec<Finding> {
    let config = subject.config;
    let node = config
        .document("KubeNodeConfig")
        .filter(|_| config.main().at(&["machine", "nodeLabels"]).is_none());
    let lacking = node.filter(|node| {
        subject.is_control_plane() && node.at(&["labels", CONTROL_PLANE_ROLE]).is_none()
    });
    Vec::from_iter(lacking.map(|node| {
        warning(
            format!("without the label `{CONTROL_PLANE_ROLE}`, Kubernetes does not know it as a control plane"),
            "keep that label in the KubeNodeConfig, because Talos no longer adds it",
        )
        .about(Field::of(node, &["labels"]))
        .about(of_document(node))
    }))
}

pub fn deleted_proxy_document(subject: &Subject) -> Vec<Finding> {
    let config = subject.config;
    let is_deleted = config.has_documents_shape()
        && subject.is_control_plane()
        && config.document("KubeProxyConfig").is_none();
    when(is_deleted && !config.is_on(&["cluster", "proxy", "disabled"]), || {
        warning(
            "kube-proxy runs even though its KubeProxyConfig is deleted",
            "to turn it off, set the project's `network.kubeProxy: false` instead",
        )
        .about(Field::document("KubeProxyConfig", None))
    })
}

/// Only a patch can write an expression that does not work.
pub fn unusable_disk_expression(subject: &Subject) -> Vec<Finding> {
    let field = Field::main(&["machine", "install", "diskSelector"]);
    let place = field.successor().and_then(|field| patch::locate(subject.context.patches, &field));
    let is_filled =
        || !subject.project.has_unread_values || !disk::wanted(subject.config).contains("${");
    let failure = place
        .as_ref()
        .filter(|_| is_filled())
        .and_then(|_| disk::check_expression(subject.config).err());
    Vec::from_iter(failure.map(|error| Finding { error, ..refusal("", "") }.or_location(place)))
}

/// Talos checks the subnets of this document on every node, whatever Kubernetes would accept.
pub fn rejected_subnets(subject: &Subject) -> Vec<Finding> {
    let config = subject.config;
    if config.document("KubeNetworkConfig").is_none()
        || config.main().at(&["cluster", "network"]).is_some()
    {
        return Vec::new();
    }
    let (pods, services) = (subnets::listed(config, &PODS), subnets::listed(config, &SERVICES));
    let mut findings = when(config.items(&PODS).len() != config.items(&SERVICES).len(), || {
        refusal(
            "Talos rejects a KubeNetworkConfig with more or fewer pod subnets than service subnets",
            "give each one subnet, or for dual stack one of each family",
        )
        .at(&PODS)
        .at(&SERVICES)
    });
    for subnet in pods {
        let mask = subnets::default_mask(config, &subnet);
        let key =
            if subnets::is_ipv4(&subnet) { subnets::IPV4_MASK_KEY } else { subnets::IPV6_MASK_KEY };
        findings.extend(when(!PodRange::fits_document(subnet, mask), || {
            refusal(
                format!("Talos rejects the pods' range {subnet} with a /{mask} for each node"),
                format!("resize `network.pods`, or patch `{key}` of the KubeNetworkConfig to at most 16 bits more"),
            )
            .at(&PODS)
            .or_location(subject.key(&["network", "pods"]))
        }));
    }
    for subnet in services {
        let widest = subnet.max_prefix_len() - MAX_SERVICE_BITS;
        findings.extend(when(subnet.prefix_len() < widest, || {
            refusal(
                format!(
                    "Talos rejects the service subnet {subnet}, which is wider than a /{widest}"
                ),
                "narrow `network.services`",
            )
            .at(&SERVICES)
            .or_location(subject.key(&["network", "services"]))
        }));
    }
    findings
}
