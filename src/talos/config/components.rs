//! The images and flags of Kubernetes's components in a config.

use super::MachineConfig;
use crate::model::{Component, KubernetesVersion};
use crate::yaml::Value;

/// The path of one of the component's settings.
fn setting(component: Component, key: &str) -> [&str; 3] {
    match component {
        Component::ApiServer => ["cluster", "apiServer", key],
        Component::ControllerManager => ["cluster", "controllerManager", key],
        Component::Scheduler => ["cluster", "scheduler", key],
        Component::Proxy => ["cluster", "proxy", key],
        Component::Kubelet => ["machine", "kubelet", key],
    }
}

impl MachineConfig {
    /// None if the config leaves the image to Talos, or is a worker's and has no such component.
    pub fn image_of(&self, component: Component) -> Option<&str> {
        let is_own = component == Component::Kubelet || self.is_control_plane();
        self.get(&setting(component, "image")).filter(|_| is_own)?.as_str()
    }

    pub fn version_of(&self, component: Component) -> Option<KubernetesVersion> {
        KubernetesVersion::of_image(self.image_of(component)?)
    }

    pub fn set_image(&mut self, component: Component, image: &str) {
        self.set(&setting(component, "image"), Some(image.into()));
    }

    /// The component's image at another version. It keeps the repository, and a suffix that names a
    /// build of the kubelet.
    pub fn image_at(&self, component: Component, version: &KubernetesVersion) -> Option<String> {
        let (repository, tag) = self.image_of(component)?.split('@').next()?.rsplit_once(':')?;
        let build = ["-fat", "-slim"].into_iter().find(|suffix| tag.ends_with(suffix));
        Some(format!("{repository}:{version}{}", build.unwrap_or_default()))
    }

    /// The components that have another version in `other`.
    pub fn components_unlike(&self, other: &Self) -> impl Iterator<Item = Component> + use<> {
        let differs = |own: &Component| {
            self.version_of(*own).zip(other.version_of(*own)).is_some_and(|(from, to)| from != to)
        };
        Vec::from_iter(Component::ALL.into_iter().filter(differs)).into_iter()
    }

    /// This config, with the versions of Kubernetes that `running` has.
    pub fn with_versions_of(&self, running: &Self) -> Self {
        let mut config = self.clone();
        for component in self.components_unlike(running) {
            config.set_image(component, running.image_of(component).unwrap_or_default());
        }
        config
    }

    /// Whether the control plane runs this component's static pod.
    pub fn runs_pod_of(&self, component: Component) -> bool {
        let [_, name, key] = setting(component, "disabled");
        component.is_static_pod() && !self.is_on(&["machine", "controlPlane", name, key])
    }

    /// The component's extra flags, each with its value.
    pub fn flags_of(&self, component: Component) -> Vec<(String, String)> {
        let flags = self.get(&setting(component, "extraArgs")).map_or(&[][..], Value::entries);
        let joined =
            |value: &Value| Vec::from_iter(value.leaves().into_iter().map(Value::text)).join(",");
        flags.iter().map(|(name, value)| (name.text(), joined(value))).collect()
    }

    /// The feature gates that the component's flag or its config file names.
    pub fn feature_gates_of(&self, component: Component) -> Vec<String> {
        let flags = self.flags_of(component);
        let listed = flags.iter().filter(|(name, _)| name == "feature-gates");
        let of_flag = listed
            .flat_map(|(_, gates)| gates.split(','))
            .filter_map(|gate| gate.split('=').next());
        let in_file = match component {
            Component::Kubelet => self.get(&["machine", "kubelet", "extraConfig", "featureGates"]),
            Component::Proxy => {
                self.document("KubeProxyConfig").and_then(|own| own.at(&["config", "featureGates"]))
            }
            _ => None,
        };
        let of_file = in_file.map_or(&[][..], Value::entries).iter().map(|(gate, _)| gate.text());
        of_flag.map(|gate| gate.trim().into()).chain(of_file).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::Secret;

    #[test]
    fn another_version_keeps_the_repository_and_the_build_in_either_shape() {
        for text in [
            "machine: {kubelet: {image: 'mirror:5000/kubelet:v1.34.1-fat@sha256:00'}}",
            "machine: {}\n---\napiVersion: v1alpha1\nkind: KubeletConfig\nimage: mirror:5000/kubelet:v1.34.1-fat@sha256:00",
        ] {
            let mut config = MachineConfig::parse(&Secret::new(text)).unwrap();
            let image = config.image_at(Component::Kubelet, &"1.35.2".parse().unwrap()).unwrap();
            assert_eq!(image, "mirror:5000/kubelet:v1.35.2-fat");
            config.set_image(Component::Kubelet, &image);
            assert_eq!(config.version_of(Component::Kubelet).unwrap().to_string(), "v1.35.2");
            assert_eq!(config.text().expose().matches("image:").count(), 1);
        }
    }
}
