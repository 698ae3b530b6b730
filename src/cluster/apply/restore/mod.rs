//! Restores etcd from a snapshot: saves what the control planes have, wipes them, and starts etcd on
//! one of them.
//!
//! Until etcd has a quorum again, a rerun starts over. That is safe, because the snapshot is all that
//! the restored etcd has.

mod aftermath;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::run::{NodeRun, Run};
use super::snapshot::{self, Source};
use super::wait::WaitingFor;
use crate::cluster::observe::Observation;
use crate::cluster::observed::NodeState;
use crate::cluster::plan::{self, ClusterPhase};
use crate::cluster::snapshot::{FOLDER, Purpose, SnapshotFile};
use crate::cluster::state::{RestoreStage, Restoring};
use crate::error::{Error, IoContext, Result};
use crate::talos::api::{Connection, Wipe};
use crate::talos::bootstrap::Etcd;
use crate::{concurrent, progress};

/// How long a booting control plane gets to show whether it has data.
const BOOT_GRACE: Duration = Duration::from_secs(120);
/// A second call would stop an etcd that is busy with the first, so it waits this long.
const LOST_CALL_TIMEOUT: Duration = Duration::from_secs(60);
const ETCD_TROUBLE: &str = "it cannot reach a time server, or pull etcd's image";

impl Run<'_> {
    /// Returns once etcd runs with the snapshot's data. It adds the files that it saves to `saved`,
    /// and saves none without it.
    pub async fn restore_etcd(
        &self,
        snapshot: &SnapshotFile,
        phase: &ClusterPhase,
        record: &mut Restoring,
        mut saved: Option<&mut Vec<PathBuf>>,
    ) -> Result<()> {
        let (state, first) = (&self.observer.state, plan::recovers_on(self.desired)?.name());
        let was_sent = record.stage == RestoreStage::Recovering;
        let all = Vec::from_iter(self.control_planes());
        let Some(observations) = self.save_unless_quorum(&all, was_sent, &mut saved).await? else {
            return Ok(());
        };
        // From here on a quorum is no longer that of an earlier attempt.
        record.stage = RestoreStage::Wiping;
        state.record_restore(record)?;
        concurrent::all(self.control_planes().map(|node| self.converge(node, phase))).await?;
        // A node shows what its disk holds only once it has a config.
        let blank = all
            .iter()
            .zip(&observations)
            .filter(|(_, (seen, _))| matches!(seen, NodeState::Maintenance(_)));
        let blank = Vec::from_iter(blank.map(|(node, _)| *node));
        if self.save_unless_quorum(&blank, was_sent, &mut saved).await?.is_none() {
            return Ok(());
        }
        let wipes = self.control_planes().zip(&observations).map(|(node, (seen, _))| {
            // A node that has been told to recover may still be busy with that.
            self.wipe_etcd(node, seen.etcd() == Etcd::Unknown || was_sent && node.name() == first)
        });
        concurrent::all(wipes).await?;
        for node in self.control_planes().filter(|node| node.name() == first) {
            self.upload(node, snapshot).await?;
            record.stage = RestoreStage::Recovering;
            state.record_restore(record)?;
            self.recover(node, snapshot).await?;
        }
        Ok(())
    }

    /// Observes the nodes, and saves their data. None if an earlier attempt has restored etcd after all.
    async fn save_unless_quorum(
        &self,
        nodes: &[&NodeRun<'_>],
        was_sent: bool,
        saved: &mut Option<&mut Vec<PathBuf>>,
    ) -> Result<Option<Vec<Observation>>> {
        let observations =
            concurrent::all(nodes.iter().map(|node| self.await_etcd_state(node))).await?;
        match (self.observer.has_quorum(&observations).await, was_sent) {
            (true, true) => return Ok(None),
            (true, false) => {
                return self.observer.state.end_restore().and(Err(plan::quorum_refusal()));
            }
            (false, _) => {}
        }
        if let Some(saved) = saved {
            let saves =
                nodes.iter().zip(&observations).map(|(node, seen)| self.save_etcd(node, seen));
            saved.extend(concurrent::all(saves).await?.into_iter().flatten());
        }
        Ok(Some(observations))
    }

    async fn await_etcd_state(&self, node: &NodeRun<'_>) -> Result<Observation> {
        let mut running_since = None;
        let attempt = async || {
            let observation = self.observer.observe(node.node_ref()).await?;
            Ok(match &observation.0 {
                NodeState::Unreachable(unreachable) => Err(node.waiting_for_api(unreachable)),
                NodeState::Foreign => return Err(plan::foreign(node.desired)),
                NodeState::Busy(_) => Err(WaitingFor::not_running()),
                NodeState::Configured(_, running)
                    if running.may_be_installing()
                        || running.etcd == Etcd::Unknown
                            && running_since.get_or_insert_with(Instant::now).elapsed()
                                < BOOT_GRACE.min(self.timeout / 2) =>
                {
                    Err(WaitingFor::new("etcd", "it has not started", ETCD_TROUBLE))
                }
                NodeState::Configured(..) | NodeState::Maintenance(_) => Ok(observation),
            })
        };
        self.until(node, attempt).await
    }

    /// Saves a snapshot, or else the database file. None if the node has no data.
    async fn save_etcd(
        &self,
        node: &NodeRun<'_>,
        observation: &Observation,
    ) -> Result<Option<PathBuf>> {
        let (NodeState::Configured(info, running), Some(connection)) = observation else {
            return Ok(None);
        };
        if running.etcd != Etcd::HasData
            && (running.etcd == Etcd::Empty
                || matches!(connection.has_etcd_data().await, Ok(false)))
        {
            return Ok(None);
        }
        let name = snapshot::name(
            Purpose::BeforeRestore,
            self.desired.secrets.cluster_id(),
            info,
            running,
        )?;
        let path = |extension| {
            self.observer.state.dir.join(FOLDER).join(format!("{name}-{}.{extension}", node.name()))
        };
        let mut saved = path("snapshot");
        let is_running = running.service("etcd").is_some_and(|etcd| etcd.state == "Running");
        if !is_running || snapshot::save(connection, Source::Snapshot, &saved).await.is_err() {
            saved = path("db");
            snapshot::save(connection, Source::Database, &saved).await.map_err(|error| {
                error.context(node.desired).hint(
                    "nothing was wiped; run it again, or add --skip-save to give that data up",
                )
            })?;
        }
        progress::note(format_args!("saved {}", saved.display()));
        Ok(Some(saved))
    }

    /// Returns once the node waits with an empty etcd. With `is_forced`, it is wiped even if it does so now.
    async fn wipe_etcd(&self, node: &NodeRun<'_>, is_forced: bool) -> Result<()> {
        let refusal = format!("cannot wipe {}", node.desired);
        let (mut wiped_boot, mut was_accepted) = (None::<Vec<u8>>, false);
        let attempt = async || {
            let (NodeState::Configured(_, running), Some(connection)) =
                self.observer.observe_for_removal(node.node_ref()).await
            else {
                return Ok(Err(WaitingFor::not_running()));
            };
            let boot = match connection.boot_id().await {
                Ok(boot) => boot,
                Err(error) => return WaitingFor::after(error, "its boot id", &refusal),
            };
            let has_rebooted = wiped_boot.as_ref().is_some_and(|own| *own != boot);
            let is_settled = has_rebooted || wiped_boot.is_none() && !is_forced;
            match running.etcd {
                Etcd::Empty if is_settled && !running.must_reboot_to_join() => Ok(Ok(())),
                Etcd::HasData if has_rebooted => Err(Error::failed(format!(
                    "{} has rebooted, and still has data of etcd",
                    node.desired
                ))
                .hint("its console tells why; run it again")),
                Etcd::Unknown if is_settled => {
                    Ok(Err(WaitingFor::new("etcd", "it has not started", ETCD_TROUBLE)))
                }
                _ if was_accepted => Ok(Err(WaitingFor::new(
                    "its reset",
                    "it has not rebooted",
                    "a pod or a mount will not stop; look at its console",
                ))),
                _ => {
                    node.line.show("wiping its data");
                    wiped_boot = Some(boot);
                    let sent = connection.reset(Wipe::Var).await;
                    was_accepted = sent.is_ok();
                    sent.map(|()| Err(WaitingFor::not_running()))
                        .or_else(|error| WaitingFor::after(error, "it to take the reset", &refusal))
                }
            }
        };
        self.until(node, attempt).await?;
        node.line.rest("has an empty etcd");
        Ok(())
    }

    /// A connection to the node, while its etcd is empty and waits.
    async fn waiting_control_plane(
        &self,
        node: &NodeRun<'_>,
    ) -> Result<Result<Connection, WaitingFor>> {
        match self.observer.observe_for_removal(node.node_ref()).await {
            (state, _) if state.etcd() == Etcd::HasData => Err(Error::failed(format!(
                "{} has joined an etcd that is not the snapshot's",
                node.desired
            ))
            .hint("an old or a new control plane has started one; see `talosimg etcd status`")),
            (state, Some(connection)) if state.etcd() == Etcd::Empty => Ok(Ok(connection)),
            _ => Ok(Err(WaitingFor::not_running())),
        }
    }

    async fn upload(&self, node: &NodeRun<'_>, snapshot: &SnapshotFile) -> Result<()> {
        let attempt = async || {
            let connection = match self.waiting_control_plane(node).await? {
                Ok(connection) => connection,
                Err(waiting) => return Ok(Err(waiting)),
            };
            node.line.show("receiving the snapshot");
            // An upload cannot fail from this side, so a read error ends it early and is kept here.
            let failure = Arc::new(OnceLock::new());
            let kept = failure.clone();
            let pieces = snapshot
                .pieces()
                .map_while(move |piece| piece.map_err(|cause| kept.set(cause.kind())).ok());
            let sent = connection.upload_etcd_snapshot(pieces).await;
            failure
                .get()
                .map_or(Ok(()), |kind| Err(std::io::Error::from(*kind)))
                .cannot("read", &snapshot.path)?;
            sent.map(Ok).or_else(|error| {
                WaitingFor::after(
                    error,
                    "it to take the snapshot",
                    format_args!("{} refuses the snapshot", node.desired),
                )
            })
        };
        self.until(node, attempt).await
    }

    async fn recover(&self, node: &NodeRun<'_>, snapshot: &SnapshotFile) -> Result<()> {
        let (mut sent_at, mut was_accepted) = (None::<Instant>, false);
        let attempt = async || {
            let (running, connection) =
                match self.observer.observe_for_removal(node.node_ref()).await {
                    (NodeState::Configured(_, running), Some(connection)) => (running, connection),
                    _ => return Ok(Err(WaitingFor::not_running())),
                };
            let Some(etcd) = running.service("etcd") else {
                return Ok(Err(WaitingFor::not_running()));
            };
            let is_due = sent_at.is_none_or(|at| {
                !was_accepted && at.elapsed() >= LOST_CALL_TIMEOUT.min(self.timeout / 20)
            });
            match running.etcd {
                Etcd::HasData if sent_at.is_none() => {
                    return self
                        .waiting_control_plane(node)
                        .await
                        .map(|_| Err(WaitingFor::not_running()));
                }
                _ if etcd.is_healthy => return Ok(Ok(())),
                // Only the service tells that the file is missing or bad.
                _ if etcd.state == "Failed" => {
                    return Err(Error::failed(format!(
                        "{} cannot start etcd from the snapshot: {}",
                        node.desired, etcd.last_event
                    ))
                    .hint("run it again, with this snapshot or an older one"));
                }
                Etcd::Empty if is_due => {
                    node.line.show("restoring etcd");
                    sent_at = Some(Instant::now());
                    if let Err(error) = connection.recover_etcd(snapshot.has_checksum).await {
                        return WaitingFor::after(
                            error,
                            "it to take the restore",
                            format_args!("{} refuses the restore", node.desired),
                        );
                    }
                    was_accepted = true;
                }
                _ => {}
            }
            Ok(Err(WaitingFor::new("etcd to start", etcd, ETCD_TROUBLE)))
        };
        self.until(node, attempt).await?;
        node.line.rest("has restored etcd");
        Ok(())
    }
}
