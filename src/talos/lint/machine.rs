//! Checks of what Talos does as it installs and boots.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Finding, Subject, refusal, warning, when};
use crate::error::Location;
use crate::model::Minor;
use crate::talos::config::{Field, kind_of};
use crate::yaml::Value;

/// The official extensions whose service waits for an ExtensionServiceConfig. Each service has the
/// name of its extension.
const WAITING_EXTENSIONS: [&str; 9] = [
    "bird2",
    "cloudflared",
    "lldpd",
    "nebula",
    "netbird",
    "newt",
    "nut-client",
    "tailscale",
    "zerotier",
];
const CRI_CUSTOMIZATION: &str = "/etc/cri/conf.d/20-customization.part";
const STATIC_PODS: &str = "/etc/kubernetes/manifests";

pub fn clashing_hostname(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let Some(document) = config.document("HostnameConfig") else { return Vec::new() };
    let (old, stable) =
        (["machine", "network", "hostname"], ["machine", "features", "stableHostname"]);
    let is_automatic = document.get("hostname").is_some()
        && document.get("auto").is_some_and(|auto| auto.text() != "off");
    when(config.get(&old).is_some() || config.is_on(&stable) || is_automatic, || {
        refusal(
            "the patch sets the host name in a way that clashes with the HostnameConfig document",
            "remove that setting; talosimg names each node after its key in the project, in the \
             form that the node's Talos version needs",
        )
        .at(&old)
        .at(&stable)
        .about(Field::of(document, &["auto"]))
        .about(Field::of(document, &["kind"]))
    })
}

pub fn init_type(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let path = ["machine", "type"];
    when(config.get(&path).and_then(Value::as_str) == Some("init"), || {
        refusal(
            "a node of type `init` bootstraps a cluster by itself, even if there is one already",
            "remove `machine.type`; the pool's `role` sets it",
        )
        .at(&path)
    })
}

pub fn kernel_args(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let path = ["machine", "install", "extraKernelArgs"];
    when(!config.items(&path).is_empty() && !config.installs_unattended(), || {
        warning(
            "`install.extraKernelArgs` has no effect on a node that boots a UKI",
            "put the arguments in the image's `kernelArgs`",
        )
        .fatal_if(!config.makes_grub_command_line())
        .at(&path)
    })
}

pub fn other_installer(Subject { config, context, .. }: &Subject) -> Vec<Finding> {
    let path = ["machine", "install", "image"];
    when(!config.installs(&context.node.installer), || {
        warning(
            "the patch names another installer, which may drop the node's extensions or change \
             its platform",
            format!("remove `{}`, and change the pool's image instead", config.spelling(&path)),
        )
        .at(&path)
        .at(&path[..2])
    })
}

pub fn install_extensions(subject: &Subject) -> Vec<Finding> {
    let path = ["machine", "install", "extensions"];
    when(subject.talos() >= Minor(1, 10) && !subject.config.items(&path).is_empty(), || {
        warning(
            "`machine.install.extensions` does nothing from Talos 1.10, so the node comes up \
             without them",
            "list them in the image's `extensions` instead",
        )
        .at(&path)
    })
}

pub fn unconfigured_extensions(subject: &Subject) -> Vec<Finding> {
    let is_configured = |name: &str| {
        let mut documents = subject.config.documents_of("ExtensionServiceConfig");
        documents.any(|document| document.get("name").and_then(Value::as_str) == Some(name))
    };
    let finding = |(name, location): &(&str, Option<Location>)| {
        warning(
            format!(
                "the extension {name} waits for an ExtensionServiceConfig, and Talos reboots \
                 when it has waited 70 minutes for a service"
            ),
            format!(
                "add a patch with `kind: ExtensionServiceConfig` and `name: {name}`, or give \
                 these nodes an image without it"
            ),
        )
        .or_location(location.clone())
    };
    (subject.context.extensions.iter())
        .filter(|(name, _)| WAITING_EXTENSIONS.contains(name) && !is_configured(name))
        .map(finding)
        .collect()
}

fn is_below_var(path: &str) -> bool {
    path.trim_start_matches('/').split('/').next() == Some("var")
}

/// Warns about overwriting or appending to a file below /var, which is empty on a fresh node. It is
/// only a warning, because a node that has run for a while may have the file.
pub fn missing_files(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let mut earlier = HashSet::new();
    let finding = |file: &Value| {
        let [path, op] =
            ["path", "op"].map(|key| file.get(key).map(Value::text).unwrap_or_default());
        let is_first = earlier.insert(PathBuf::from(&path));
        (is_first && is_below_var(&path) && matches!(op.as_str(), "overwrite" | "append")).then(|| {
            warning(
                format!("`op: {op}` needs the file {path}, which a fresh node lacks, so each of its boots fails"),
                "use `op: create`, which also replaces a file that exists",
            )
            .about(Field::main(&["machine", "files", "path"]).with_value(path))
            .at(&["machine", "files"])
        })
    };
    config.items(&["machine", "files"]).iter().filter_map(finding).collect()
}

pub fn unwritable_files(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let finding = |file: &Value| {
        let [path, op] =
            ["path", "op"].map(|key| file.get(key).map(Value::text).unwrap_or_default());
        let may_be_created = is_below_var(&path)
            || path == CRI_CUSTOMIZATION
            || Path::new(&path).parent() == Some(Path::new(STATIC_PODS));
        let choose = "set `op` to `create`, `overwrite` or `append`";
        let (fault, hint) = match op.as_str() {
            "overwrite" | "append" => return None,
            "create" if may_be_created => return None,
            "create" => (
                "is created outside /var",
                "move it below /var, or use `op: overwrite` for a file that Talos has already",
            ),
            "" => ("has no `op`", choose),
            _ => ("has an unknown `op`", choose),
        };
        let message = format!("the file {path} {fault}, which fails every boot of the node");
        let files = ["machine", "files"];
        Some(
            refusal(message, hint)
                .about(Field::main(&["machine", "files", "path"]).with_value(path))
                .at(&files),
        )
    };
    config.items(&["machine", "files"]).iter().filter_map(finding).collect()
}

pub fn tpm_key_without_tpm(Subject { config, context, .. }: &Subject) -> Vec<Finding> {
    let (lack, hint) = match context.missing_tpm {
        Some(missing) => missing,
        None if context.secureboot => return Vec::new(),
        None => (
            "the image is not for Secure Boot, which that key needs",
            "give the image `secureboot: true`, or use another kind of key",
        ),
    };
    let old = ["state", "ephemeral"].map(|name| {
        let path = ["machine", "systemDiskEncryption", name, "keys"];
        (name.to_uppercase(), config.items(&path), Field::main(&[&path[..], &["tpm"]].concat()))
    });
    let volumes =
        config.documents().iter().filter(|document| kind_of(document).ends_with("VolumeConfig"));
    let new = volumes.filter_map(|volume| {
        let keys = volume.at(&["encryption", "keys"])?.items();
        Some((volume.get("name")?.text(), keys, Field::of(volume, &["encryption", "keys", "tpm"])))
    });
    old.into_iter()
        .chain(new)
        .filter(|(_, keys, _)| !keys.is_empty() && keys.iter().all(|key| key.get("tpm").is_some()))
        .map(|(name, _, field)| {
            let message = format!("Talos cannot encrypt {name}: its only key is `tpm`, and {lack}");
            warning(message, hint).about(field)
        })
        .collect()
}
