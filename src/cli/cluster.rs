//! The commands `plan`, `up`, `upgrade`, `status` and `down`.

use std::num::NonZero;
use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::flags::{ClusterNetworkFlags, GlobalFlags, NetworkFlags};
use super::output::{confirm, confirm_word};
use super::plans::{format_steps, format_warnings, node_table, print_for_approval};
use crate::cluster::{self, DownOptions, Plan, PlanOptions, UpOptions, UpgradeOptions};
use crate::error::{Error, Result};
use crate::model::{Name, NodeName};
use crate::{interrupt, progress};

/// Show what `up` would do, and change nothing
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg plan --check")]
pub struct PlanCommand {
    /// Exit with code 3 if there is anything to change
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    plan_flags: PlanFlags,
    #[command(flatten)]
    network: ClusterNetworkFlags,
}

/// Create the project's cluster, or update it to match the project
///
/// `up` configures the nodes, bootstraps etcd once, and waits until the nodes are Ready. It then
/// writes .talosimg/kubeconfig and .talosimg/talosconfig. You can safely stop it and run it again.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg up --merge")]
pub struct UpCommand {
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Also add the cluster to your own kubeconfig and talosconfig
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    plan_flags: PlanFlags,
    /// The time limit of each wait for a node, such as 90s or 1h
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    network: ClusterNetworkFlags,
}

#[derive(Args)]
struct PlanFlags {
    /// Also remove the nodes that are no longer in the project
    #[arg(long)]
    prune: bool,
    /// Remove this node from the cluster, and create it again
    #[arg(long, value_name = "NODE")]
    replace: Option<NodeName>,
    /// Bootstrap a new, empty cluster if every control plane has lost its etcd data
    #[arg(long)]
    recreate: bool,
}

impl From<PlanFlags> for PlanOptions {
    fn from(PlanFlags { prune, replace, recreate }: PlanFlags) -> Self {
        Self { recreate, prune, replace }
    }
}

/// Upgrade the nodes in place to the project's Talos version and schematic
///
/// `upgrade` checks the cluster and saves a snapshot of etcd. It then upgrades the control planes
/// one at a time, followed by the workers. It stops at the first failure. Run it again to continue
/// from there.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg upgrade --pool workers --parallel 3")]
pub struct UpgradeCommand {
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Upgrade only this pool's nodes; repeatable
    #[arg(long, value_name = "POOL")]
    pool: Vec<Name>,
    /// Upgrade only this node; repeatable
    #[arg(long, value_name = "NODE")]
    node: Vec<NodeName>,
    /// How many workers to upgrade at once
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZero<usize>,
    /// Let Talos drain each node. Talos continues after five minutes, even if a pod disruption
    /// budget forbids it
    #[arg(long)]
    override_budgets: bool,
    /// The time limit of each wait for a node, such as 90s or 1h
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    network: NetworkFlags,
}

impl UpgradeCommand {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let Self { yes, pool: pools, node: nodes, parallel, override_budgets, timeout, network } =
            self;
        let project = global.cluster_project()?;
        let fetcher = global.fetcher(Some(&project), &network)?;
        let options = UpgradeOptions {
            pools,
            nodes,
            parallel: parallel.get(),
            overrides_budgets: override_budgets,
            timeout,
        };
        let upgrade = cluster::upgrade(&project, &fetcher, &options, async |plan| {
            approve(global, plan, yes).await
        });
        let (upgraded, outcome) = interrupt::command(upgrade).await?;
        global.print(&upgraded, || node_table(&upgraded.nodes))?;
        outcome
    }
}

async fn approve(global: &GlobalFlags, plan: &Plan, yes: bool) -> Result<()> {
    if print_for_approval(global, plan, yes) { confirm("Go ahead?").await } else { Ok(()) }
}

/// Destroy the machines that `up` created, and the resources that they share
///
/// The secrets and the published images are kept, so `up` can create the cluster again.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg down --reset")]
pub struct DownCommand {
    /// Do not ask for the cluster's name as confirmation
    #[arg(short, long)]
    yes: bool,
    /// Also wipe the nodes whose machines `up` did not create, such as bare-metal ones
    #[arg(long)]
    reset: bool,
    /// With --reset, continue even if an installed node does not answer. That node keeps its data
    #[arg(long, requires = "reset")]
    skip_unreachable: bool,
    /// With --reset, how long to wait for each node to return to maintenance mode
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    timeout: Duration,
}

impl DownCommand {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        let options = DownOptions {
            resets: self.reset,
            skips_unreachable: self.skip_unreachable,
            timeout: self.timeout,
        };
        let approve = async |name: &str, plan: &Plan| {
            let must_ask = print_for_approval(global, plan, self.yes);
            if must_ask {
                confirm_word("To destroy all this, type the cluster's name:", &[name]).await
            } else {
                Ok(())
            }
        };
        let (report, outcome) =
            interrupt::command(cluster::down(&project, &options, approve)).await?;
        let leftovers = || {
            report
                .leftovers
                .iter()
                .map(|resource| format!("not deleted, but may belong to the cluster: {resource}\n"))
                .collect()
        };
        global.print(&report, leftovers)?;
        outcome
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = [('s', 1), ('m', 60), ('h', 3600)].into_iter().find_map(|(unit, seconds)| {
        Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds)
    });
    seconds.map(Duration::from_secs).ok_or("expected a time such as 90s, 20m or 1h")
}

impl PlanCommand {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        let fetcher = global.fetcher(Some(&project), &self.network.into())?;
        let options = self.plan_flags.into();
        let preview = cluster::preview(&project, &fetcher, &options);
        let (plan, completeness) = interrupt::command(preview).await?;
        global.print(&plan, || format_steps(&plan) + &format_warnings(&plan))?;
        completeness?;
        match self.check {
            true if !(plan.steps.is_empty() && plan.pending.is_empty()) => Err(Error::differs()),
            true if plan.lacks_pending => {
                Err(Error::failed("the plan is not complete, because the Nodes cannot be listed")
                    .hint("check that the Kubernetes API answers from here, on port 6443"))
            }
            _ => Ok(()),
        }
    }
}

impl UpCommand {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let Self { yes, merge, plan_flags, timeout, network } = self;
        let project = global.cluster_project()?;
        let fetcher = global.fetcher(Some(&project), &network.into())?;
        let options = UpOptions { merge, plan: plan_flags.into(), timeout };
        let up = cluster::up(&project, &fetcher, &options, async |plan| {
            approve(global, plan, yes).await
        });
        let (report, outcome) = up.await?;
        global.print(&report, || {
            let (kubeconfig, talosconfig) = (&report.kubeconfig, &report.talosconfig);
            format!(
                "{}\nkubeconfig   {kubeconfig}\ntalosconfig  {talosconfig}\n",
                node_table(&report.nodes)
            )
        })?;
        outcome
    }
}

pub async fn status(global: &GlobalFlags) -> Result<()> {
    let project = global.cluster_project()?;
    let status = progress::while_doing("looking at the cluster", cluster::status(&project));
    let nodes = interrupt::command(status).await?;
    global.print(&json!({"nodes": nodes}), || node_table(&nodes))
}
