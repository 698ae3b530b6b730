//! The commands `plan`, `up`, `upgrade`, `reboot`, `status` and `down`.

use std::num::NonZero;
use std::time::Duration;

use clap::Args;

use super::flags::{ClusterNetworkFlags, GlobalFlags, NetworkFlags};
use super::output::{confirm, confirm_word};
use super::plans::{addon_table, format_steps, format_warnings, node_table, print_for_approval};
use crate::cluster::{
    self, DownOptions, Drains, Plan, PlanOptions, SyncOptions, UpOptions, UpgradeOptions,
};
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
    #[command(flatten)]
    waits: WaitFlags,
    #[command(flatten)]
    network: ClusterNetworkFlags,
}

#[derive(Args)]
struct PlanFlags {
    /// Also remove the nodes, add-ons and objects of manifests that are no longer in the project
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    sync: SyncFlags,
    /// Remove this node from the cluster, and create it again
    #[arg(long, value_name = "NODE")]
    replace: Option<NodeName>,
    /// Give up the VMs on this Proxmox host, and create their nodes again elsewhere; repeatable
    #[arg(long, value_name = "HOST")]
    dead_host: Vec<Name>,
    /// Bootstrap a new, empty cluster if every control plane has lost its etcd data
    #[arg(long)]
    recreate: bool,
}

impl From<PlanFlags> for PlanOptions {
    fn from(PlanFlags { prune, sync, replace, dead_host, recreate }: PlanFlags) -> Self {
        Self {
            recreate,
            replace: Vec::from_iter(replace),
            dead_hosts: dead_host,
            sync: sync.options(prune),
            restore: None,
        }
    }
}

#[derive(Args)]
struct SyncFlags {
    /// With --prune, also delete this Namespace, CRD, or network or storage add-on, named as in the
    /// plan; repeatable
    #[arg(long, value_name = "NAME", requires = "prune")]
    confirm: Vec<String>,
    /// Make the objects of manifests match them even where someone has edited or deleted them
    #[arg(long)]
    force_conflicts: bool,
}

impl SyncFlags {
    fn options(self, prune: bool) -> SyncOptions {
        SyncOptions { prune, confirmed: self.confirm, forces: self.force_conflicts }
    }
}

#[derive(Args)]
pub struct WaitFlags {
    /// Go on with a drain that a pod disruption budget has blocked for five minutes
    #[arg(long)]
    override_budgets: bool,
    /// The time limit of each wait for a node, such as 90s or 1h
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = duration)]
    pub timeout: Duration,
}

impl WaitFlags {
    pub fn drains(&self) -> Drains {
        if self.override_budgets { Drains::OverridingBudgets } else { Drains::WithinBudgets }
    }
}

/// Upgrade the cluster in place to the project's Talos, schematics and Kubernetes
///
/// `upgrade` checks the cluster and saves a snapshot of etcd. It then upgrades the control planes
/// one at a time, followed by the workers, and syncs the manifests. It stops at the first failure.
/// Run it again to continue from there.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg upgrade --pool workers --parallel 3")]
pub struct UpgradeCommand {
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Upgrade only Talos, and only on this pool's nodes; repeatable
    #[arg(long, value_name = "POOL")]
    pool: Vec<Name>,
    /// Upgrade only Talos, and only on this node; repeatable
    #[arg(long, value_name = "NODE")]
    node: Vec<NodeName>,
    /// How many workers to upgrade at once
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZero<usize>,
    /// Also delete the objects that the plan lists as having left the manifests
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    sync: SyncFlags,
    #[command(flatten)]
    waits: WaitFlags,
    #[command(flatten)]
    network: NetworkFlags,
}

impl UpgradeCommand {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let Self { yes, pool: pools, node: nodes, parallel, prune, sync, waits, network } = self;
        let project = global.cluster_project()?;
        let fetcher = global.fetcher(Some(&project), &network)?;
        let options = UpgradeOptions {
            pools,
            nodes,
            parallel: parallel.get(),
            drains: waits.drains(),
            sync: sync.options(prune),
            timeout: waits.timeout,
        };
        let upgrade = cluster::upgrade(&project, &fetcher, &options, async |plan| {
            approve(global, plan, yes).await
        });
        let (upgraded, outcome) = interrupt::command(upgrade).await?;
        global.print(&upgraded, || node_table(&upgraded.nodes))?;
        outcome
    }
}

/// Drain and reboot nodes, one at a time
///
/// A control plane reboots only while etcd keeps its quorum without it.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg reboot worker-1 worker-2")]
pub struct RebootCommand {
    /// The nodes to reboot
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<NodeName>,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Leave the pods where they are
    #[arg(long, conflicts_with = "override_budgets")]
    skip_drain: bool,
    #[command(flatten)]
    waits: WaitFlags,
}

impl RebootCommand {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        let fetcher = global.fetcher(Some(&project), &NetworkFlags::default())?;
        let drains = if self.skip_drain { Drains::Never } else { self.waits.drains() };
        let reboot = cluster::reboot(
            &project,
            &fetcher,
            &self.nodes,
            (drains, self.waits.timeout),
            async |plan| approve(global, plan, self.yes).await,
        );
        let (report, outcome) = interrupt::command(reboot).await?;
        global.print(&report, || node_table(&report.nodes))?;
        outcome
    }
}

pub async fn approve(global: &GlobalFlags, plan: &Plan, yes: bool) -> Result<()> {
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

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)].into_iter().find_map(
        |(unit, seconds)| Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds),
    );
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
                Err(Error::failed("the plan is not complete, because the Nodes, add-ons or manifests cannot be listed")
                    .hint("see its warnings, and check that the Kubernetes API answers from here, on port 6443"))
            }
            _ => Ok(()),
        }
    }
}

impl UpCommand {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let Self { yes, merge, plan_flags, waits, network } = self;
        let project = global.cluster_project()?;
        let fetcher = global.fetcher(Some(&project), &network.into())?;
        let options = UpOptions {
            merge,
            plan: plan_flags.into(),
            timeout: waits.timeout,
            drains: waits.drains(),
        };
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
    let status = interrupt::command(status).await?;
    global.print(&status, || {
        node_table(&status.nodes) + &addon_table(status.addons.as_deref().unwrap_or_default())
    })
}
