//! Switches on the machines that the plan names.

use super::run::Run;
use crate::cluster::desired::NodeList;
use crate::cluster::observe;
use crate::cluster::observed::NodeState;
use crate::cluster::plan::{Action, Plan};
use crate::concurrent;
use crate::error::Result;
use crate::model::NodeName;
use crate::power::{Controller, Switch};
use crate::project::PowerKind;

impl Run<'_> {
    /// `replaced` must have left the cluster already.
    pub async fn switch_on(&self, plan: &Plan, replaced: &[NodeName]) -> Result<()> {
        let is_planned = |name: &&NodeName| {
            plan.steps.iter().any(|step| step.action == Action::Power && step.subject.is_node(name))
        };
        let names =
            Vec::from_iter(self.nodes.iter().map(|node| node.name()).filter(is_planned).cloned());
        if names.is_empty() {
            return Ok(());
        }
        let controllers =
            observe::power_controllers(&NodeList::new(self.loaded.sources.project)?, &names)
                .await?;
        let switches = controllers.iter().map(async |(name, controller)| {
            self.switch_one_on(name, controller, replaced.contains(name))
                .await
                .map_err(|error| error.context(name))
        });
        concurrent::all(switches).await.map(drop).map_err(crate::error::Error::after_changes)
    }

    async fn switch_one_on(
        &self,
        name: &NodeName,
        controller: &Controller,
        is_replaced: bool,
    ) -> Result<()> {
        let Some(node) = self.nodes.iter().find(|node| node.name() == name) else { return Ok(()) };
        if !matches!(self.observer.observe(node.node_ref()).await?.0, NodeState::Unreachable(_)) {
            return Ok(());
        }
        let cycles = is_replaced && controller.kind() != PowerKind::Wol;
        // If its record is lost, its disk may hold Talos. An empty disk falls through to the network.
        let netboots = is_replaced || !self.observer.state.may_be_installed(name)?;
        node.line.show("switching it on");
        controller.switch(if cycles { Switch::Cycle } else { Switch::On }, netboots).await.map(drop)
    }
}
