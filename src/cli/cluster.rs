//! `plan`, `up` and `status`.

use std::fmt::Write;
use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::flags::{Global, PinFlags};
use super::output::{cell, confirm, confirm_word, table};
use crate::cluster::{self, NodeStatus, Options, Plan};
use crate::error::{Error, Result};
use crate::{interrupt, progress};

/// Show what `up` would do, and change nothing
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg plan --check")]
pub struct PlanCommand {
    /// Exit with 3 if there is anything to do
    #[arg(long)]
    check: bool,
    /// Plan for `up --recreate`
    #[arg(long)]
    recreate: bool,
    #[command(flatten)]
    pins: PinFlags,
}

/// Make the project's cluster, or bring it in line with the project
///
/// It configures the nodes, bootstraps once, waits until they are Ready, and writes
/// .talosimg/kubeconfig and .talosimg/talosconfig. It is safe to stop and to run again.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg up --merge")]
pub struct UpCommand {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Also add the cluster to your own kubeconfig and talosconfig
    #[arg(long)]
    merge: bool,
    /// Found an empty cluster if every control plane has lost its etcd data
    #[arg(long)]
    recreate: bool,
    /// How long each wait for a node may take, such as 90s or 1h
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    pins: PinFlags,
}

/// Destroy the machines that `up` made, and what they share
///
/// The secrets and published images stay, so `up` can make the cluster again.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg down --reset")]
pub struct DownCommand {
    /// Do not ask for the cluster's name
    #[arg(short, long)]
    yes: bool,
    /// Also wipe the bare-metal and existing nodes
    #[arg(long)]
    reset: bool,
}

impl DownCommand {
    pub async fn run(self, global: &Global) -> Result<()> {
        let project = global.cluster_project()?;
        let approve = async |name: &str, plan: &Plan| {
            let must_ask = show(global, plan, self.yes);
            if must_ask {
                confirm_word("To destroy all this, type the cluster's name:", &[name]).await
            } else {
                Ok(())
            }
        };
        let (teardown, outcome) =
            interrupt::abortable(cluster::down(&project, self.reset, approve)).await??;
        let left = || {
            teardown
                .leftovers
                .iter()
                .map(|what| format!("left, and perhaps the cluster's: {what}\n"))
                .collect()
        };
        global.print(&teardown, left)?;
        outcome
    }
}

/// Returns whether the user must be asked.
fn show(global: &Global, plan: &Plan, yes: bool) -> bool {
    let must_ask = !yes && !plan.steps.is_empty();
    let shown =
        if global.quiet && !must_ask { warnings(plan) } else { steps(plan) + &warnings(plan) };
    shown.lines().for_each(progress::line);
    must_ask
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = [('s', 1), ('m', 60), ('h', 3600)].into_iter().find_map(|(unit, seconds)| {
        Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds)
    });
    seconds.map(Duration::from_secs).ok_or("expected a time such as 90s, 20m or 1h")
}

impl PlanCommand {
    pub async fn run(self, global: &Global) -> Result<()> {
        let project = global.cluster_project()?;
        let supply = global.supply(Some(&project), &self.pins.into())?;
        let preview = cluster::preview(&project, &supply, self.recreate);
        let (plan, unseen) = interrupt::abortable(preview).await??;
        global.print(&plan, || steps(&plan) + &warnings(&plan))?;
        unseen?;
        if self.check && !plan.steps.is_empty() { Err(Error::differs()) } else { Ok(()) }
    }
}

impl UpCommand {
    pub async fn run(self, global: &Global) -> Result<()> {
        let Self { yes, merge, recreate, timeout, pins } = self;
        let project = global.cluster_project()?;
        let supply = global.supply(Some(&project), &pins.into())?;
        let approve = async |plan: &Plan| {
            if show(global, plan, yes) { confirm("Go ahead?").await } else { Ok(()) }
        };
        let options = Options { merge, recreate, timeout };
        let up = cluster::up(&project, &supply, &options, approve);
        let (outcome, nodes_outcome) = interrupt::abortable(up).await??;
        global.print(&outcome, || {
            let (kubeconfig, talosconfig) = (&outcome.kubeconfig, &outcome.talosconfig);
            format!(
                "{}\nkubeconfig   {kubeconfig}\ntalosconfig  {talosconfig}\n",
                tabulate(&outcome.nodes)
            )
        })?;
        nodes_outcome
    }
}

pub async fn status(global: &Global) -> Result<()> {
    let nodes = interrupt::abortable(cluster::status(&global.cluster_project()?)).await??;
    global.print(&json!({"nodes": nodes}), || tabulate(&nodes))
}

fn steps(plan: &Plan) -> String {
    let rows =
        plan.steps.iter().map(|step| [cell(&step.action), step.name.clone(), step.detail.clone()]);
    let mut text = String::new();
    for (at, (line, step)) in table(rows).lines().zip(&plan.steps).enumerate() {
        writeln!(text, "{line}").ok();
        if let Some(same) =
            plan.steps[..at].iter().find(|other| !step.diff.is_empty() && other.diff == step.diff)
        {
            writeln!(text, "    the same as {}", same.name).ok();
            continue;
        }
        for change in &step.diff {
            for (sign, value) in [('-', &change.from), ('+', &change.to)] {
                value
                    .iter()
                    .for_each(|value| text += &format!("    {sign} {}: {value}\n", change.path));
            }
        }
    }
    if let Some(price) = &plan.monthly {
        writeln!(
            text,
            "this adds {:.2} {} a month, before tax, snapshots and traffic",
            price.net, price.currency
        )
        .ok();
    }
    if plan.steps.is_empty() {
        text += "nothing to change\n";
    }
    text
}

/// Nodes that share a note share its line.
fn warnings(plan: &Plan) -> String {
    let mut text = String::new();
    for (at, note) in plan.notes.iter().enumerate() {
        if !plan.notes[..at].iter().any(|earlier| earlier.message == note.message) {
            let sharers = plan.notes.iter().filter(|other| other.message == note.message);
            let names: Vec<&str> = sharers.map(|note| note.name.as_str()).collect();
            writeln!(text, "warning: {}: {}", names.join(", "), note.message).ok();
        }
    }
    text
}

fn tabulate(nodes: &[NodeStatus]) -> String {
    let head =
        ["NODE", "ROLE", "ADDRESS", "STATE", "TALOS", "KUBERNETES", "SCHEMATIC", "ETCD", "READY"];
    let rows = nodes.iter().map(|node| {
        [
            cell(&node.name),
            cell(&node.role),
            cell(&node.address),
            node.state.clone(),
            cell(&node.talos),
            cell(&node.kubernetes),
            cell(&node.schematic.map(|id| id.0.short(8))),
            cell(&node.etcd),
            cell(&node.ready.map(|ready| if ready { "yes" } else { "no" })),
        ]
    });
    let details =
        nodes.iter().filter_map(|node| Some(format!("{}: {}\n", node.name, node.detail.as_ref()?)));
    table([head.map(String::from)].into_iter().chain(rows)) + &details.collect::<String>()
}
