//! `etcd restore`: gives a cluster that has lost its quorum the data of a snapshot. It remakes the
//! lost machines, restores etcd, and then does what `up` does.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::stages::{self, Planned};
use super::status::{self, NodeStatus};
use super::up::{self, Confirmed, UpOptions};
use crate::cluster::apply::{self, Confirm, Consent, Drains, Run};
use crate::cluster::load::{FactoryAccess, Loaded};
use crate::cluster::observe::{self, Observer};
use crate::cluster::observed::NodeState;
use crate::cluster::plan::{self, Hold, Plan, PlanOptions};
use crate::cluster::snapshot::SnapshotFile;
use crate::cluster::state::{self, RestoreStage, Restoring};
use crate::error::{self, Error, Result};
use crate::image::Fetcher;
use crate::model::{Name, NodeName};
use crate::project::Project;
use crate::talos::bootstrap::Record;
use crate::{concurrent, process, progress};

pub struct RestoreOptions {
    pub file: PathBuf,
    pub may_lack_checksum: bool,
    /// Whether to save the data that the control planes have now.
    pub saves: bool,
    pub reboots_workers: bool,
    /// The nodes whose machines are given up if they do not answer.
    pub replace: Vec<NodeName>,
    pub dead_hosts: Vec<Name>,
    pub drains: Drains,
    pub timeout: Duration,
}

#[derive(Serialize)]
pub struct RestoreReport {
    #[serde(flatten)]
    pub plan: Plan,
    pub nodes: Vec<NodeStatus>,
    /// The data that the control planes had before.
    pub saved: Vec<PathBuf>,
}

/// The inner result is that of the steps after etcd is back.
pub async fn restore(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    options: &RestoreOptions,
    approve: impl AsyncFn(&Plan) -> Result<()>,
) -> Result<(RestoreReport, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let loaded = Loaded::read(project, fetcher, FactoryAccess::Post).await?;
    stages::require_secrets(&loaded.secrets_file)?;
    let (file, authority, may_lack_checksum) = (
        options.file.clone(),
        loaded.sources.secrets.kubernetes_authority(),
        options.may_lack_checksum,
    );
    let open = process::blocking(move || SnapshotFile::open(&file, &authority, may_lack_checksum));
    let snapshot = progress::while_doing("checking the snapshot", open).await?;

    let plan_options = progress::while_doing(
        "looking at etcd",
        Box::pin(plan_options(&loaded, &snapshot, options)),
    )
    .await?;
    let first = stages::plan_up(&loaded, &plan_options).await?;
    let extent = (options.saves, options.reboots_workers);
    let plan =
        plan::restore(first.up.plan.clone(), &first.desired, &first.observed, &snapshot, extent)?;
    approve(&plan).await?;

    let consent = Consent::new(plan.clone(), approve);
    let mut restore = Restore { loaded: &loaded, options, consent: &consent, saved: Vec::new() };
    let work = Box::pin(restore.apply(&snapshot, &first, plan_options));
    let (nodes, outcome) =
        up::while_serving(&loaded, &first, work).await.map_err(Error::after_changes)?;
    let outcome = outcome.map_err(|error| {
        let rest = Error::failed("etcd is restored, and not all nodes have followed");
        error.and(rest.hint(
            "mend or replace them, which `talosimg up` can do now, and run this command again",
        ))
    });
    Ok((RestoreReport { plan, nodes, saved: restore.saved }, outcome))
}

/// Refuses a cluster that has a quorum, unless a stopped restore of this snapshot has given it that.
async fn plan_options(
    loaded: &Loaded<'_>,
    snapshot: &SnapshotFile,
    options: &RestoreOptions,
) -> Result<PlanOptions> {
    let (_, desired, node_list) = stages::desire(loaded, &options.dead_hosts).await?;
    let (_, replaced) = error::both(
        plan::check_snapshot(&desired, snapshot),
        error::all(options.replace.iter().map(|name| desired.named(name))),
    )?;
    let observer = Observer::of(node_list.project, &desired)?;
    let observations = concurrent::join(
        desired.control_planes().map(|node| observer.observe_at_address(&node.node_ref)),
    )
    .await;
    let mut plan_options =
        PlanOptions { dead_hosts: options.dead_hosts.clone(), ..PlanOptions::default() };
    if observer.has_quorum(&observations).await {
        let is_ours =
            |own: Restoring| own.sha256 == snapshot.sha256 && own.stage != RestoreStage::Wiping;
        let mut running = observations.iter().filter_map(|(state, _)| state.running());
        let has_label = running.any(|own| own.config.has_restore_label());
        let is_unfinished = observer.state.restoring()?.map_or(has_label, is_ours);
        return is_unfinished.then_some(plan_options).ok_or_else(plan::quorum_refusal);
    }
    // Control planes that have left the project may still run the cluster.
    if observer.kubernetes.ready().await.is_ok() {
        return Err(plan::quorum_refusal());
    }
    for node in observe::recorded_orphans(&node_list, &observer.state)? {
        if observer
            .observe_for_removal(&node)
            .await
            .0
            .running()
            .is_some_and(|own| own.service("etcd").is_some())
        {
            return Err(Error::input(format!(
                "{node} has left the project, and still has the old data of etcd"
            ))
            .hint("list it again until the restore is done"));
        }
    }
    for node in replaced {
        // A node that answers is wiped instead. It may be the one that a stopped run has made.
        if matches!(observer.observe(&node.node_ref).await?.0, NodeState::Unreachable(_)) {
            plan_options.replace.push(node.name().clone());
        }
    }
    let hold = if snapshot.name.is_some() { Hold::RunningWorkers } else { Hold::AllNodes };
    Ok(PlanOptions { restore: Some(hold), ..plan_options })
}

struct Restore<'a> {
    loaded: &'a Loaded<'a>,
    options: &'a RestoreOptions,
    consent: &'a dyn Confirm,
    saved: Vec<PathBuf>,
}

impl Restore<'_> {
    fn up_options(&self, plan: PlanOptions) -> UpOptions {
        UpOptions { merge: false, plan, timeout: self.options.timeout, drains: self.options.drains }
    }

    async fn apply(
        &mut self,
        snapshot: &SnapshotFile,
        first: &Planned,
        options: PlanOptions,
    ) -> Result<(Vec<NodeStatus>, Result<()>)> {
        let (loaded, state) = (self.loaded, &first.observer.state);
        let later = self.up_options(PlanOptions {
            dead_hosts: options.dead_hosts.clone(),
            ..PlanOptions::default()
        });
        let mut record = new_record(snapshot, first);
        loaded.save(&first.desired).await?;
        // Both records come before the first change, so that `up` never founds an empty cluster.
        state.record_bootstrap(&Record::Done)?;
        state.record_restore(&record)?;
        if first.desired.is_for_restore {
            Box::pin(self.restore_etcd(snapshot, first, options, &mut record)).await?;
        }
        record.stage = RestoreStage::Restored;
        state.record_restore(&record)?;

        // The machines may have new addresses by now.
        let (targets, desired, node_list) = stages::desire(loaded, &later.plan.dead_hosts).await?;
        let observer = Observer::of(node_list.project, &desired)?;
        let run = Run::new(loaded, &desired, &observer, &targets, later.timeout, later.drains);
        let kubelets = Box::pin(run.follow_restore(&mut record)).await?;
        let rest = async {
            kubelets?;
            let planned = stages::plan_up(loaded, &later.plan).await?;
            self.consent.confirm(&planned.up.plan).await?;
            let confirmed = Confirmed {
                loaded,
                options: &later,
                first: &planned,
                consent: self.consent,
                is_replaced_gone: &Cell::default(),
            };
            Box::pin(confirmed.apply()).await?.1?;
            if self.options.reboots_workers {
                run.reboot(
                    &run.unrebooted(&record).await,
                    run.expects_ready(&planned.observed.nodes.states).await,
                )
                .await?;
            }
            state.end_restore()
        };
        let outcome = Box::pin(rest).await.map_err(Error::after_changes);
        Ok((status::report(&observer, &desired.node_refs()).await?, outcome))
    }

    async fn restore_etcd(
        &mut self,
        snapshot: &SnapshotFile,
        first: &Planned,
        options: PlanOptions,
        record: &mut Restoring,
    ) -> Result<()> {
        let options = self.up_options(options);
        let confirmed = Confirmed {
            loaded: self.loaded,
            options: &options,
            first,
            consent: self.consent,
            is_replaced_gone: &Cell::default(),
        };
        apply::check_successors(
            self.loaded,
            &first.desired,
            &first.observer,
            &first.observed.nodes,
        )
        .await?;
        let planned = Box::pin(confirmed.create_machines()).await?;
        let run = confirmed.run_for(&planned)?;
        run.switch_on(&first.up.plan, &options.plan.replace).await?;
        run.restore_etcd(
            snapshot,
            &planned.up.phase,
            record,
            self.options.saves.then_some(&mut self.saved),
        )
        .await
    }
}

/// It keeps what a stopped run has recorded, as far as that still holds.
fn new_record(snapshot: &SnapshotFile, Planned { desired, observed, .. }: &Planned) -> Restoring {
    let earlier = observed.nodes.restoring.clone();
    let mut record = Restoring {
        file: snapshot.path.clone(),
        sha256: snapshot.sha256,
        stage: RestoreStage::Wiping,
        remade: earlier.as_ref().map(|own| own.remade.clone()).unwrap_or_default(),
        has_deleted_nodes: false,
        boots: Default::default(),
    };
    match earlier.filter(|own| own.sha256 == snapshot.sha256) {
        Some(own) if !desired.is_for_restore => return own,
        // A quorum that appears from now on is that of the earlier attempt.
        Some(own) if own.stage != RestoreStage::Wiping => record.stage = RestoreStage::Recovering,
        _ => {}
    }
    let is_blank = |name, state: &NodeState| {
        matches!(state, NodeState::Maintenance(_))
            || observed.nodes.absent.contains(name)
            || observed.nodes.unbooted.contains(name)
    };
    let nodes = desired
        .nodes
        .iter()
        .zip(&observed.nodes.states)
        .filter(|(node, state)| is_blank(node.name(), state));
    record.remade.extend(nodes.map(|(node, _)| node.name().clone()));
    record
}
