//! `power`: reads and switches the power of the nodes' machines. It needs no secrets and no Factory.

use serde::Serialize;

use crate::cluster::desired::NodeList;
use crate::cluster::observe;
use crate::cluster::plan::{Action, Plan};
use crate::error::{self, Error, Problems, Result};
use crate::model::NodeName;
use crate::power::{Controller, PowerState, Switch};
use crate::project::{PowerKind, Project};
use crate::{concurrent, suggest};

#[derive(Serialize)]
pub struct NodePower {
    pub name: NodeName,
    #[serde(rename = "type")]
    pub kind: PowerKind,
    pub power: PowerState,
    /// Why the state could not be read, or the machine not be switched.
    pub error: Option<String>,
}

type Controllers = Vec<(NodeName, Controller)>;

/// Without names, it takes every node that has `power`.
async fn controllers(project: &Project, names: &[NodeName]) -> Result<Controllers> {
    let (node_list, mut problems) = (NodeList::new(project)?, Problems::default());
    node_list.check_power(&mut problems);
    let all = || node_list.entries.iter();
    for name in names {
        match all().find(|entry| entry.name == *name) {
            None => problems.add(
                Error::input(format!("the project has no node `{name}`"))
                    .hint(suggest::choice(name.as_ref(), all().map(|entry| &entry.name))),
            ),
            Some(entry) if entry.power().is_none() => problems.add(node_list.refuse(
                &entry.path(),
                format!("{name} has no `power`"),
                "give it or its pool `power: {type: redfish, address: HOST, username: USER}`",
            )),
            Some(_) => {}
        }
    }
    problems.finish()?;
    let names = if names.is_empty() {
        all().map(|entry| entry.name.clone()).collect()
    } else {
        names.to_vec()
    };
    let controllers = observe::power_controllers(&node_list, &names).await?;
    match controllers.is_empty() {
        true => Err(Error::input("no node has `power`").hint("add it to a node or a pool")),
        false => Ok(controllers),
    }
}

/// The inner result is that of single nodes.
fn report(
    controllers: &Controllers,
    states: Vec<Result<PowerState>>,
) -> (Vec<NodePower>, Result<()>) {
    let mut problems = Problems::default();
    let rows = controllers.iter().zip(states).map(|((name, controller), state)| {
        let error = state.as_ref().err().map(Error::to_string);
        let power = problems
            .keep(state.map_err(|error| error.context(name)))
            .unwrap_or(PowerState::Unknown);
        NodePower { name: name.clone(), kind: controller.kind(), power, error }
    });
    (rows.collect(), problems.finish())
}

pub async fn power_status(
    project: &Project,
    names: &[NodeName],
) -> Result<(Vec<NodePower>, Result<()>)> {
    let controllers = controllers(project, names).await?;
    let states =
        concurrent::join(controllers.iter().map(|(_, controller)| controller.state())).await;
    Ok(report(&controllers, states))
}

/// No machine is switched until every BMC has answered. `approve` is asked if one would be stopped.
pub async fn switch_power(
    project: &Project,
    names: &[NodeName],
    switch: Switch,
    netboots: bool,
    approve: impl AsyncFn(&Plan) -> Result<()>,
) -> Result<(Vec<NodePower>, Result<()>)> {
    let controllers = controllers(project, names).await?;
    error::all(
        controllers
            .iter()
            .map(|(name, own)| own.check_can(switch).map_err(|error| error.context(name))),
    )?;
    let states = concurrent::all(
        controllers
            .iter()
            .map(async |(name, own)| own.state().await.map_err(|error| error.context(name))),
    );
    let (states, mut plan) = (states.await?, Plan::default());
    for ((name, _), _) in
        controllers.iter().zip(&states).filter(|(_, state)| **state != PowerState::Off)
    {
        match switch {
            Switch::On => {}
            Switch::Off => {
                plan.step(Action::Power, name, "cut its power, with no drain and no shutdown")
            }
            Switch::Cycle => {
                plan.step(Action::Power, name, "reset it, with no drain and no shutdown")
            }
        }
    }
    if !plan.steps.is_empty() {
        approve(&plan).await?;
    }
    let switches = controllers.iter().zip(states).map(async |((_, controller), state)| {
        match (switch, state) {
            // Nobody was asked about this machine, so it is not stopped if it has started since.
            (Switch::Off, PowerState::Off) => Ok(state),
            (Switch::Cycle, PowerState::Off) => controller.switch(Switch::On, netboots).await,
            _ => controller.switch(switch, netboots).await,
        }
    });
    let (rows, outcome) = report(&controllers, concurrent::join(switches).await);
    Ok((rows, outcome.map_err(Error::after_changes)))
}
