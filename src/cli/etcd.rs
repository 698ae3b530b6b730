//! The `etcd` commands.

use std::num::NonZero;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Subcommand};

use super::cluster::{WaitFlags, approve};
use super::flags::{ClusterNetworkFlags, GlobalFlags};
use super::output::cell;
use super::plans::{node_table, yes_or_no};
use super::table::{MaxWidth, table};
use crate::cluster::{self, MemberStatus, RestoreOptions};
use crate::error::Result;
use crate::model::{Name, NodeName};
use crate::{interrupt, progress};

#[derive(Subcommand)]
pub enum Command {
    /// Show etcd's members, sizes and alarms
    ///
    /// The exit code is 1 if etcd has no quorum, or has an alarm.
    #[command(after_help = "Example:\n  talosimg etcd status --json")]
    Status,
    /// Save a verified snapshot of etcd, and print its path
    ///
    /// A snapshot is as secret as the cluster's keys, so only you can read the file.
    #[command(after_help = "Example:\n  talosimg etcd snapshot --out /srv/backups/ --keep 14")]
    Snapshot {
        /// The file to write, or a folder that exists or ends in / [default: .talosimg/snapshots/]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Afterwards, delete all but the newest N of this cluster's snapshots in that folder
        #[arg(long, value_name = "N")]
        keep: Option<NonZero<usize>>,
    },
    Restore(RestoreCommand),
}

/// Restore a cluster that has lost etcd's quorum from a snapshot
///
/// `restore` makes lost machines again, saves and wipes the data of the other control planes, and
/// starts etcd from the snapshot. It then restarts every kubelet, and reboots the workers in turn.
/// You can safely stop it and run it again.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg etcd restore backups/etcd.snapshot --replace cp-2")]
pub struct RestoreCommand {
    /// The snapshot
    file: PathBuf,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Give up this node's machine if it does not answer, and set the node up again; repeatable
    #[arg(long, value_name = "NODE")]
    replace: Vec<NodeName>,
    /// Give up the VMs on this Proxmox host, and create their nodes again elsewhere; repeatable
    #[arg(long, value_name = "HOST")]
    dead_host: Vec<Name>,
    /// Accept a plain copy of etcd's database file, which has no checksum
    #[arg(long)]
    skip_hash_check: bool,
    /// Wipe the control planes without saving their data first
    #[arg(long)]
    skip_save: bool,
    /// Do not reboot the workers. Pods that watch the Kubernetes API may then miss changes
    #[arg(long)]
    skip_reboots: bool,
    #[command(flatten)]
    waits: WaitFlags,
    #[command(flatten)]
    network: ClusterNetworkFlags,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        match self {
            Self::Status => {
                let status = progress::while_doing(
                    "looking at etcd",
                    Box::pin(cluster::etcd_status(&project)),
                );
                let (report, outcome) = interrupt::command(status).await?;
                global.print(&report, || member_table(&report.members))?;
                outcome
            }
            Self::Snapshot { out, keep } => {
                let saved = interrupt::command(Box::pin(cluster::etcd_snapshot(
                    &project,
                    out.as_deref(),
                    keep,
                )))
                .await?;
                saved
                    .deleted
                    .iter()
                    .for_each(|path| progress::note(format_args!("deleted {}", path.display())));
                global.print(&saved, || format!("{}\n", saved.path.display()))
            }
            Self::Restore(command) => {
                let fetcher = global.fetcher(Some(&project), &command.network.into())?;
                let options = RestoreOptions {
                    file: command.file,
                    may_lack_checksum: command.skip_hash_check,
                    saves: !command.skip_save,
                    reboots_workers: !command.skip_reboots,
                    replace: command.replace,
                    dead_hosts: command.dead_host,
                    drains: command.waits.drains(),
                    timeout: command.waits.timeout,
                };
                let restore = cluster::restore(&project, &fetcher, &options, async |plan| {
                    approve(global, plan, command.yes).await
                });
                let (report, outcome) = interrupt::command(Box::pin(restore)).await?;
                global.print(&report, || node_table(&report.nodes))?;
                outcome
            }
        }
    }
}

fn member_table(members: &[MemberStatus]) -> String {
    let header = ["MEMBER", "ID", "ROLE", "HEALTHY", "VERSION", "SIZE", "IN USE", "ALARMS"];
    let size = |bytes: Option<u64>| cell(&bytes.map(|bytes| ByteSize(bytes).to_string()));
    let rows = members.iter().map(|member| {
        let alarms = member
            .alarms
            .as_ref()
            .map(|all| if all.is_empty() { "none".into() } else { all.join(",") });
        [
            member.name.clone(),
            cell(&member.id),
            cell(&member.role),
            yes_or_no(Some(member.healthy)),
            cell(&member.version),
            size(member.size),
            size(member.size_in_use),
            cell(&alarms),
        ]
    });
    let details = members
        .iter()
        .filter_map(|member| Some(format!("{}: {}\n", member.name, member.detail.as_ref()?)));
    table(header, rows, MaxWidth::of_stdout()) + &details.collect::<String>()
}
