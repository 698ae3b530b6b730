//! The command `power`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::flags::GlobalFlags;
use super::output::{cell, confirm};
use super::plans::print_for_approval;
use super::table::{MaxWidth, table};
use crate::cluster::{self, Plan};
use crate::error::Result;
use crate::interrupt;
use crate::model::NodeName;
use crate::power::Switch;

#[derive(Subcommand)]
pub enum Command {
    /// Show whether each machine is on
    #[command(after_help = "Example:\n  talosimg power status")]
    Status {
        /// The nodes to ask about [default: all that have `power`]
        #[arg(value_name = "NODE")]
        nodes: Vec<NodeName>,
    },
    /// Switch machines on
    #[command(after_help = "Example:\n  talosimg power on --netboot worker-1")]
    On {
        #[command(flatten)]
        nodes: Nodes,
        /// Boot from the network this once
        #[arg(long)]
        netboot: bool,
    },
    /// Cut the power of machines, with no drain and no shutdown
    #[command(after_help = "Example:\n  talosimg power off worker-1 worker-2")]
    Off(Nodes),
    /// Reset machines that are on, and switch on those that are off
    #[command(after_help = "Example:\n  talosimg power cycle --netboot worker-1")]
    Cycle {
        #[command(flatten)]
        nodes: Nodes,
        /// Boot from the network this once
        #[arg(long)]
        netboot: bool,
    },
}

#[derive(Args)]
pub struct Nodes {
    /// The nodes whose machines to switch
    #[arg(value_name = "NODE", required = true)]
    names: Vec<NodeName>,
    /// Do not ask before stopping a machine that is on
    #[arg(short, long)]
    yes: bool,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        let switch = async |Nodes { names, yes }, switch, netboots| {
            let approve = async |plan: &Plan| match print_for_approval(global, plan, yes) {
                true => confirm("Go ahead?").await,
                false => Ok(()),
            };
            cluster::switch_power(&project, &names, switch, netboots, approve).await
        };
        let work = async {
            match self {
                Self::Status { nodes } => cluster::power_status(&project, &nodes).await,
                Self::On { nodes, netboot } => switch(nodes, Switch::On, netboot).await,
                Self::Off(nodes) => switch(nodes, Switch::Off, false).await,
                Self::Cycle { nodes, netboot } => switch(nodes, Switch::Cycle, netboot).await,
            }
        };
        let (nodes, outcome) = interrupt::command(work).await?;
        global.print(&json!({"nodes": nodes}), || {
            let rows = nodes
                .iter()
                .map(|node| [node.name.to_string(), cell(&node.kind), node.power.to_string()]);
            table(["NODE", "TYPE", "POWER"], rows, MaxWidth::of_stdout())
        })?;
        outcome
    }
}
