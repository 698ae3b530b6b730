//! Classifies what a config change does to a running node.

use super::diff::{Change, SHAPE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// A node must be reset to take the change.
    Immutable,
    /// The change restarts part of a control plane, or may cut the node off from the network.
    Disruptive,
    /// The node accepts the change, and reads it only when it boots.
    AtNextBoot,
    /// The node accepts the change, and only the installer reads it.
    AtNextUpgrade,
    /// The node accepts the change, and nothing acts on it.
    Ignored,
    /// The change is to objects in Kubernetes, which the node creates and never updates.
    Manifests,
    /// The change applies at once and disturbs nothing.
    Live,
}

/// The effect of a change at or below a path, and what the plan says about it.
struct Rule {
    paths: &'static [&'static str],
    effect: Effect,
    note: Note,
}

enum Note {
    None,
    Always(&'static str),
    /// The rule applies only if the node had another value before.
    IfReplaced(&'static str),
    /// Before Talos 1.14 the node reboots for this change, and then no note is needed.
    UnlessRebooted,
}

const INSTALLERS: [&str; 2] = ["machine.install.image", "UnattendedInstallConfig.installer.image"];
const KERNEL_ARGS: &str = "machine.install.extraKernelArgs";
const INLINE_MANIFESTS: [&str; 2] = ["cluster.inlineManifests", "KubeInlineManifestConfig"];
const MANIFESTS: [&str; 9] = [
    "KubeCoreDNSConfig",
    "KubeExternalManifestConfig",
    "KubeFlannelCNIConfig",
    "KubeProxyConfig",
    "cluster.coreDNS.",
    "cluster.externalCloudProvider.manifests",
    "cluster.extraManifest",
    "cluster.network.cni",
    "cluster.proxy.",
];
/// A change in any other document may restart a control plane's pods, or cut the node off.
const HARMLESS_DOCUMENTS: [&str; 9] = [
    "EnvironmentConfig",
    "FilesystemTrimConfig",
    "KubeInlineManifestConfig",
    "KubeNodeConfig.annotations",
    "KubeNodeConfig.labels",
    "KubeNodeConfig.taints",
    "SecurityProfileConfig",
    "SysctlConfig",
    "UnattendedInstallConfig",
];

const REWRITTEN: &str = "UnattendedInstallConfig";

const fn rule(paths: &'static [&'static str], effect: Effect, note: Note) -> Rule {
    Rule { paths, effect, note }
}

/// The plan lists the notes in this order.
const RULES: [Rule; 16] = [
    rule(&["machine.type"], Effect::Immutable, Note::None),
    rule(&["cluster."], Effect::Disruptive, Note::None),
    rule(&["machine.kubelet."], Effect::Disruptive, Note::None),
    rule(&["machine.network."], Effect::Disruptive, Note::None),
    rule(
        &["cluster.etcd."],
        Effect::AtNextBoot,
        Note::Always("etcd takes its new settings at the node's next reboot"),
    ),
    rule(
        &["machine.install.", "UnattendedInstallConfig"],
        Effect::AtNextUpgrade,
        Note::Always("`install` takes effect at the next upgrade"),
    ),
    rule(
        &[
            "machine.kubelet.extraConfig.registerWithTaints",
            "KubeletConfig.config.registerWithTaints",
        ],
        Effect::Ignored,
        Note::Always(
            "a worker's taints apply only when it registers; change them now with `kubectl taint`",
        ),
    ),
    rule(&MANIFESTS, Effect::Manifests, Note::None),
    rule(&["machine.disks"], Effect::AtNextBoot, Note::UnlessRebooted),
    rule(&["machine.env", "EnvironmentConfig"], Effect::AtNextBoot, Note::UnlessRebooted),
    rule(&["machine.files"], Effect::AtNextBoot, Note::UnlessRebooted),
    rule(&INLINE_MANIFESTS, Effect::Manifests, Note::None),
    rule(&["SecurityProfileConfig.workloadIsolation"], Effect::AtNextBoot, Note::UnlessRebooted),
    rule(
        &["KernelModuleConfig"],
        Effect::AtNextBoot,
        Note::IfReplaced(
            "a kernel module that is removed or changed stays as it is until the node's next reboot",
        ),
    ),
    rule(
        &[
            "machine.systemDiskEncryption",
            "VolumeConfig[STATE].encryption",
            "VolumeConfig[EPHEMERAL].encryption",
        ],
        Effect::AtNextBoot,
        Note::UnlessRebooted,
    ),
    rule(
        &[SHAPE],
        Effect::Disruptive,
        Note::Always("it can no longer be rolled back to Talos 1.13, which cannot read this shape"),
    ),
];

impl Rule {
    /// The one of the rule's paths that the change is at or below.
    fn path_of(&self, change: &Change) -> Option<&'static str> {
        let is_manifest = INLINE_MANIFESTS.iter().any(|path| change.path.starts_with(path));
        let applies = match self.note {
            // Talos creates a new manifest without restarting anything, and leaves an edited one to us.
            _ if is_manifest => self.paths == INLINE_MANIFESTS && change.from.is_some(),
            Note::IfReplaced(_) => change.from.is_some(),
            _ => true,
        };
        self.paths.iter().copied().find(|path| applies && change.path.starts_with(path))
    }
}

impl Change {
    /// A change can have several effects. It has at least one.
    pub fn effects(&self) -> Vec<Effect> {
        let rules = RULES.iter().filter(|rule| rule.path_of(self).is_some());
        let mut effects: Vec<Effect> = rules.map(|rule| rule.effect).collect();
        let is_harmless = HARMLESS_DOCUMENTS.iter().any(|path| self.path.starts_with(path));
        effects.extend((self.is_in_document() && !is_harmless).then_some(Effect::Disruptive));
        if effects.is_empty() { vec![Effect::Live] } else { effects }
    }

    pub fn has(&self, effect: Effect) -> bool {
        self.effects().contains(&effect)
    }

    pub fn is_to_kernel_args(&self) -> bool {
        self.path == KERNEL_ARGS
    }

    /// Whether the change follows from a new image, so that `upgrade` may make it.
    pub fn comes_with_image(&self) -> bool {
        INSTALLERS.contains(&self.path.as_str()) || self.is_to_kernel_args()
    }

    /// Whether the config's links must be checked against the machine's again.
    pub fn may_affect_links(&self) -> bool {
        self.path.starts_with("machine.network.interfaces") || self.is_in_document()
    }

    /// The path of a change outside the v1alpha1 document starts with its document's kind.
    fn is_in_document(&self) -> bool {
        self.path.starts_with(char::is_uppercase)
    }
}

/// Tells the user which of the changes do not take effect at once.
pub fn notes(changes: &[Change], node_reboots: bool) -> Vec<String> {
    let note = |rule: &Rule| {
        let path = changes.iter().find_map(|change| rule.path_of(change))?;
        match rule.note {
            Note::Always(text) | Note::IfReplaced(text) => Some(text.to_string()),
            Note::UnlessRebooted if !node_reboots => {
                Some(format!("`{path}` takes effect at the node's next reboot"))
            }
            Note::UnlessRebooted | Note::None => None,
        }
    };
    // A move rewrites some settings in another form, which does not change them.
    let is_move = changes.iter().any(|change| change.path == SHAPE);
    let is_rewritten = |rule: &&Rule| is_move && rule.paths.contains(&REWRITTEN);
    RULES.iter().filter(|rule| !is_rewritten(rule)).filter_map(note).collect()
}

#[cfg(test)]
mod tests {
    use super::Effect::*;
    use super::*;

    #[test]
    fn a_change_has_the_effects_of_its_path() {
        for (path, is_new, expected) in [
            ("machine.type", false, &[Immutable][..]),
            ("machine.sysctls.vm.swappiness", false, &[Live]),
            ("machine.env.A", true, &[AtNextBoot]),
            ("machine.install.image", false, &[AtNextUpgrade]),
            ("cluster.etcd.extraArgs.x", true, &[Disruptive, AtNextBoot]),
            ("cluster.proxy.disabled", true, &[Disruptive, Manifests]),
            ("cluster.inlineManifests[a].contents", true, &[Live]),
            ("cluster.inlineManifests[a].contents", false, &[Manifests]),
            ("LinkConfig[eth0].mtu", true, &[Disruptive]),
            ("KubeNodeConfig.labels.a", true, &[Live]),
            ("KubeNodeConfig.nodeIP.validSubnets", true, &[Disruptive]),
            ("KubeInlineManifestConfig[a].manifest", false, &[Manifests]),
            ("UnattendedInstallConfig.installer.image", false, &[AtNextUpgrade]),
            ("SecurityProfileConfig.workloadIsolation", true, &[AtNextBoot]),
            ("KernelModuleConfig[zfs].name", true, &[Disruptive]),
            ("KernelModuleConfig[zfs].name", false, &[AtNextBoot, Disruptive]),
        ] {
            let from = (!is_new).then(|| "old".into());
            let change = Change { path: path.into(), from, to: Some("new".into()) };
            assert_eq!(change.effects(), expected, "{path}");
        }
    }
}
