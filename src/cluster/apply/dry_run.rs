//! The checks that come before a node's first config.

use super::run::{NodeRun, Run};
use crate::cluster::desired::DesiredCluster;
use crate::cluster::load::Loaded;
use crate::cluster::observe::{Connections, Observer};
use crate::cluster::observed::{NodeState, ObservedNodes};
use crate::cluster::plan;
use crate::error::{Error, Result, by_node};
use crate::talos::api::{ApiError, Applied, Connection};
use crate::talos::diff;
use crate::{concurrent, progress};

impl Run<'_> {
    /// Checks every node in maintenance mode, before any node is changed.
    pub async fn dry_run_all(
        &self,
        observed: &ObservedNodes,
        connections: &Connections,
    ) -> Result<()> {
        let waiting = self
            .nodes
            .iter()
            .zip(&observed.states)
            .filter(|(_, state)| matches!(state, NodeState::Maintenance(_)));
        let checks =
            waiting.filter_map(|(node, _)| Some(self.dry_run(node, connections.get(node.name())?)));
        concurrent::all(checks)
            .await
            .map(drop)
            .map_err(|error| by_node::join(error, &self.desired.nodes))
    }

    /// A node that stops answering is no error here. It has not passed, so it is checked again
    /// before it gets its config.
    pub(super) async fn dry_run(&self, node: &NodeRun<'_>, connection: &Connection) -> Result<()> {
        let desired = node.desired;
        match connection.dry_run_first(&desired.config.text()).await {
            Err(error) if error.is_transient() => return Ok(()),
            Err(error) => return Err(self.refusal(node, &error).into_input()),
            Ok(applied) => self.report_warnings(node, &applied),
        }
        // In Talos 1.12 only the ISO enrols the Secure Boot keys. Firmware that has no keys boots
        // any image without a complaint.
        if desired.image.variant.secureboot {
            let is_off = || format!("{desired}: its image is for Secure Boot, which is off");
            match connection.has_secure_boot().await {
                Err(error) if error.is_transient() => return Ok(()),
                Ok(Some(false)) if desired.machine.is_some() => {
                    return Err(Error::failed(is_off()).hint(
                        "boot it once from the ISO of `talosimg build --secureboot --format iso`, \
                         which enrols the keys",
                    ));
                }
                Ok(Some(false)) => progress::warn_once(is_off()),
                _ => {}
            }
        }
        if desired.has_own_installer() {
            node.line.show("checking its installer");
            self.loaded.check_installer(&desired.image).await?;
        }
        node.passed_dry_run.set(true);
        Ok(())
    }

    /// A configured node gives its warnings only when a config is applied, and none in a dry run.
    pub(super) fn report_warnings(&self, node: &NodeRun, applied: &Applied) {
        // Talos warns that a UKI ignores extra kernel arguments. The UKI has those of the schematic
        // built in, and our own checks have warned about any that a patch adds.
        let is_relevant = |warning: &&String| !warning.starts_with("extra kernel arguments");
        for warning in applied.warnings.iter().filter(is_relevant) {
            progress::warn_once(format!("Talos says: {}", self.redact(node, warning)));
        }
    }

    pub(super) fn refusal(&self, node: &NodeRun, error: &ApiError) -> Error {
        let why = self.redact(node, &error.to_string());
        Error::failed(format!("{}: it refuses the config: {why}", node.desired))
    }

    pub(super) fn redact(&self, node: &NodeRun, text: &str) -> String {
        diff::redact(text, &node.desired.config, &self.desired.encrypted)
    }
}

/// Checks the installer and the config of each node that is yet to be configured. `up` calls this
/// before it removes a node, so that it gives up no node for a successor that cannot be installed.
pub async fn check_successors(
    loaded: &Loaded<'_>,
    desired: &DesiredCluster,
    observer: &Observer,
    observed: &ObservedNodes,
) -> Result<()> {
    let unconfigured =
        desired.nodes.iter().zip(&observed.states).filter(|(_, state)| state.running().is_none());
    let checks = unconfigured.map(async |(node, _)| {
        if node.has_own_installer() {
            loaded.check_installer(&node.image).await?;
        }
        let (NodeState::Maintenance(_), Some(connection)) =
            observer.observe(&node.node_ref).await?
        else {
            return Ok(());
        };
        match connection.dry_run_first(&node.config.text()).await {
            Err(error) if !error.is_transient() => {
                Err(plan::refusal(desired, node, &error).context(node))
            }
            _ => Ok(()),
        }
    });
    concurrent::all(checks).await.map(drop)
}
