//! Upgrades Kubernetes: one component after another, and each on one node after another.
//!
//! Each step changes one image in the config that the node runs, so no other edit comes along. It
//! then polls for the outcome, because a restarting API server ends every watch.

use super::health::API_TROUBLE;
use super::run::Run;
use super::upgrade::UpgradePolicy;
use super::wait::{StatusLine, Wait, WaitingFor};
use crate::cluster::observed::NodeState;
use crate::cluster::plan::{KubernetesUpgrade, NodeUpgrade};
use crate::concurrent;
use crate::error::Result;
use crate::model::{Component, KubernetesVersion};
use crate::talos::api::{ApiError, Connection, ImageUser};
use crate::talos::config::MachineConfig;
use crate::talos::diff;

const START_TROUBLE: &str = "it does not start with its flags or feature gates; mend them or \
     `kubernetes:`, and run `talosimg up`";

impl Run<'_> {
    /// Pulls the new images everywhere first. That also finds a version that does not exist.
    pub async fn pull_kubernetes(&self, upgrade: &KubernetesUpgrade) -> Result<()> {
        let pulls = upgrade.nodes.iter().map(async |node| {
            let line = StatusLine::new(&node.node_ref.name);
            for &component in node.due.keys().filter(|own| **own != Component::Proxy) {
                let image = node.target.image_of(component).unwrap_or_default();
                let user = if component.is_static_pod() {
                    ImageUser::Kubernetes
                } else {
                    ImageUser::Talos
                };
                line.show(&format!("pulling {image}"));
                let mut wait = Wait::new(&line, &node.node_ref, self.timeout);
                while let Err(waiting) = self.pull(node, image, user).await? {
                    wait.pause(waiting).await?;
                }
            }
            Ok(())
        });
        concurrent::all(pulls).await.map(drop)
    }

    async fn pull(
        &self,
        node: &NodeUpgrade,
        image: &str,
        user: ImageUser,
    ) -> Result<Result<(), WaitingFor>> {
        let connection = match self.reach(node).await {
            Ok((connection, _)) => connection,
            Err(waiting) => return Ok(Err(waiting)),
        };
        match connection.pull(image, user, node.talos.minor()).await {
            Ok(()) | Err(ApiError::Refused(tonic::Code::Unimplemented, _)) => Ok(Ok(())),
            Err(error) => WaitingFor::after(error, "an image", format_args!("{} cannot pull {image}", node.node_ref.name))
                .map_err(|error| error.hint("nothing was upgraded; check that this version exists, and that the node reaches its registry")),
        }
    }

    pub async fn upgrade_kubernetes(
        &self,
        upgrade: &KubernetesUpgrade,
        policy: UpgradePolicy,
    ) -> Result<()> {
        for component in Component::ALL {
            // A stopped run may have changed a static pod without seeing it start. That comes first.
            let takes_part = |node: &&NodeUpgrade| {
                node.due.contains_key(&component)
                    || node.target.version_of(component).is_some()
                        && component.is_static_pod()
                        && upgrade.moves(component)
            };
            let mut nodes = Vec::from_iter(upgrade.nodes.iter().filter(takes_part));
            nodes.sort_by_key(|node| {
                node.live.version_of(component) != node.target.version_of(component)
            });
            let (control_planes, workers): (Vec<_>, Vec<_>) =
                nodes.into_iter().partition(|node| node.node_ref.is_control_plane());
            for batch in control_planes.chunks(1).chain(workers.chunks(policy.workers_at_once)) {
                concurrent::all(
                    batch
                        .iter()
                        .map(|node| self.upgrade_component(node, component, policy.expects_ready)),
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn upgrade_component(
        &self,
        node: &NodeUpgrade,
        component: Component,
        expects_ready: bool,
    ) -> Result<()> {
        let (name, state) = (&node.node_ref.name, &self.observer.state);
        let (line, listed) = (
            StatusLine::new(name),
            self.nodes.iter().find(|own| node.unlisted.is_none() && own.name() == name),
        );
        // With this record, a rerun waits for the node, and does not take it for broken.
        listed.iter().try_for_each(|_| state.record_upgrade(name, b""))?;
        let steps = async {
            let mut wait = Wait::new(&line, &node.node_ref, self.timeout);
            while let Err(waiting) =
                self.advance_component(node, component, expects_ready, &line).await?
            {
                wait.pause(waiting).await?;
            }
            if let Some(listed) = listed.filter(|_| component != Component::Proxy) {
                self.await_health(listed, expects_ready).await?;
            }
            line.rest(&format!(
                "{component} has {}",
                node.target.version_of(component).map(|own| own.to_string()).unwrap_or_default()
            ));
            Ok(())
        };
        let outcome = steps.await;
        listed.iter().try_for_each(|_| state.end_upgrade(name))?;
        outcome
    }

    async fn reach(&self, node: &NodeUpgrade) -> Result<(Connection, MachineConfig), WaitingFor> {
        if let Some(report) = &node.unlisted {
            let relay = self.relay().await.ok_or_else(WaitingFor::not_running)?;
            let read = self.observer.read_unlisted(&relay, report).await;
            return read.map_err(|why| {
                WaitingFor::new("its Talos API", why, "it has been removed; run it again")
            });
        }
        match self.observer.observe_for_removal(&node.node_ref).await {
            (NodeState::Configured(_, running), _) if running.is_on_trial => {
                Err(WaitingFor::on_trial())
            }
            (NodeState::Configured(_, running), Some(connection)) => {
                Ok((connection, running.config))
            }
            _ => Err(WaitingFor::not_running()),
        }
    }

    /// Gives the component its image if the config lacks it, and otherwise looks for the outcome.
    async fn advance_component(
        &self,
        node: &NodeUpgrade,
        component: Component,
        expects_ready: bool,
        line: &StatusLine,
    ) -> Result<Result<(), WaitingFor>> {
        let (connection, mut config) = match self.reach(node).await {
            Ok(reached) => reached,
            // An autoscaler may remove its node at any time.
            Err(_)
                if node.unlisted.is_some()
                    && matches!(
                        self.observer.kubernetes.node(&node.kubernetes_name).await,
                        Ok(None)
                    ) =>
            {
                return Ok(Ok(()));
            }
            Err(waiting) => return Ok(Err(waiting)),
        };
        if config.components_unlike(&node.target).all(|own| own != component) {
            let trouble = self.component_trouble(node, component, &config, expects_ready).await;
            return Ok(match trouble {
                Ok(trouble) => trouble.map_or(Ok(()), |last| {
                    Err(WaitingFor::new("the new version to run", last, START_TROUBLE))
                }),
                Err(error) => Err(WaitingFor::new("the Kubernetes API", error, API_TROUBLE)),
            });
        }
        line.show(&format!("upgrading {component}"));
        config.set_image(component, node.target.image_of(component).unwrap_or_default());
        match connection.apply_without_reboot(&config.text()).await {
            Ok(_) => Ok(Err(WaitingFor::new(
                "the new version to run",
                "it has accepted the config",
                START_TROUBLE,
            ))),
            Err(error) => {
                let hidden = match error {
                    ApiError::Refused(code, text) => ApiError::Refused(
                        code,
                        diff::redact(&text, &config, &self.desired.encrypted),
                    ),
                    other => other,
                };
                WaitingFor::after(
                    hidden,
                    "it to take its config",
                    format_args!("{} refuses the new {component}", node.node_ref),
                )
            }
        }
    }

    /// Why the component does not run the version that `config` gives it yet.
    async fn component_trouble(
        &self,
        node: &NodeUpgrade,
        component: Component,
        config: &MachineConfig,
        expects_ready: bool,
    ) -> Result<Option<String>> {
        let (kubernetes, name, version) =
            (&self.observer.kubernetes, &node.kubernetes_name, config.version_of(component));
        if component == Component::Kubelet {
            return Ok(match kubernetes.node(name).await? {
                Some(own) if KubernetesVersion::of_tag(&own.kubelet) != version => {
                    Some(format!("its kubelet reports {}", own.kubelet))
                }
                Some(own) => own.trouble.filter(|_| expects_ready),
                None => Some("Kubernetes has no such Node".into()),
            });
        }
        let Some(image) = config.image_of(component).filter(|_| config.runs_pod_of(component))
        else {
            return Ok(None);
        };
        let trouble = kubernetes.static_pod_trouble(component, name, image).await?;
        // The pod may have been reported through another control plane, so its own server is asked too.
        let address = self
            .observer
            .address_of(&node.node_ref)
            .filter(|own| !own.is_forwarded() && node.unlisted.is_none());
        match address.filter(|_| trouble.is_none() && component == Component::ApiServer) {
            Some(address) => Ok((kubernetes.version_at(&address.host).await? != version)
                .then(|| "its API server reports another version".into())),
            None => Ok(trouble),
        }
    }
}
