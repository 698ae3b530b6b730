//! Classifies what a config change does to a running node.

use super::diff::Change;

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
    /// The change applies at once and disturbs nothing.
    Live,
}

/// The effect of a change at or below a path, and what the plan says about it.
struct Rule {
    path: &'static str,
    effect: Effect,
    note: Note,
}

enum Note {
    None,
    Always(&'static str),
    /// Before Talos 1.14 the node reboots for this change, and then no note is needed.
    UnlessRebooted,
}

const INSTALLER: &str = "machine.install.image";
const KERNEL_ARGS: &str = "machine.install.extraKernelArgs";
const INLINE_MANIFESTS: &str = "cluster.inlineManifests";

const fn rule(path: &'static str, effect: Effect, note: Note) -> Rule {
    Rule { path, effect, note }
}

/// The plan lists the notes in this order.
const RULES: [Rule; 14] = [
    rule("machine.type", Effect::Immutable, Note::None),
    rule("cluster.", Effect::Disruptive, Note::None),
    rule("machine.kubelet.", Effect::Disruptive, Note::None),
    rule("machine.network.", Effect::Disruptive, Note::None),
    rule(
        "cluster.etcd.",
        Effect::AtNextBoot,
        Note::Always("etcd takes its new settings at the node's next reboot"),
    ),
    rule(
        "machine.install.",
        Effect::AtNextUpgrade,
        Note::Always("`install` takes effect at the next upgrade"),
    ),
    rule(
        "machine.kubelet.extraConfig.registerWithTaints",
        Effect::Ignored,
        Note::Always(
            "a worker's taints apply only when it registers; change them now with `kubectl taint`",
        ),
    ),
    rule(
        "cluster.network.cni",
        Effect::Ignored,
        Note::Always("Talos does not remove a network plug-in that it has installed"),
    ),
    rule(
        "cluster.proxy.",
        Effect::Ignored,
        Note::Always("Talos does not update or remove kube-proxy once it has installed it"),
    ),
    rule(
        "cluster.coreDNS.",
        Effect::Ignored,
        Note::Always("Talos does not update or remove CoreDNS once it has installed it"),
    ),
    rule("machine.disks", Effect::AtNextBoot, Note::UnlessRebooted),
    rule("machine.env", Effect::AtNextBoot, Note::UnlessRebooted),
    rule("machine.files", Effect::AtNextBoot, Note::UnlessRebooted),
    rule(
        INLINE_MANIFESTS,
        Effect::Ignored,
        Note::Always(
            "Talos only creates what is in inline manifests; update or delete it with kubectl",
        ),
    ),
];

impl Rule {
    fn applies_to(&self, change: &Change) -> bool {
        match change.path.starts_with(INLINE_MANIFESTS) {
            // Talos creates a new manifest without restarting anything, and ignores an edited one.
            true => self.path == INLINE_MANIFESTS && change.from.is_some(),
            false => change.path.starts_with(self.path),
        }
    }
}

impl Change {
    /// A change can have several effects. It has at least one.
    pub fn effects(&self) -> Vec<Effect> {
        let rules = RULES.iter().filter(|rule| rule.applies_to(self));
        let mut effects: Vec<Effect> = rules.map(|rule| rule.effect).collect();
        // Most documents configure the network, so any of them may cut the node off.
        effects.extend(self.is_in_document().then_some(Effect::Disruptive));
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
        self.path == INSTALLER || self.is_to_kernel_args()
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
    let rules = RULES.iter().filter(|rule| changes.iter().any(|change| rule.applies_to(change)));
    let note = |Rule { path, note, .. }: &Rule| match note {
        Note::Always(text) => Some(text.to_string()),
        Note::UnlessRebooted if !node_reboots => {
            Some(format!("`{path}` takes effect at the node's next reboot"))
        }
        Note::UnlessRebooted | Note::None => None,
    };
    rules.filter_map(note).collect()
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
            ("cluster.proxy.disabled", true, &[Disruptive, Ignored]),
            ("cluster.inlineManifests[a].contents", true, &[Live]),
            ("cluster.inlineManifests[a].contents", false, &[Ignored]),
            ("LinkConfig[eth0].mtu", true, &[Disruptive]),
        ] {
            let from = (!is_new).then(|| "old".into());
            let change = Change { path: path.into(), from, to: Some("new".into()) };
            assert_eq!(change.effects(), expected, "{path}");
        }
    }
}
