//! Saves etcd's data from a control plane.

use std::path::{Path, PathBuf};

use super::Run;
use crate::cluster::observe::Connections;
use crate::cluster::observed::{NodeInfo, NodeState, Running};
use crate::cluster::snapshot::{self, Checksum, Purpose, SnapshotName};
use crate::error::{Error, Result};
use crate::files::{Access, StagingDir};
use crate::model::Component;
use crate::progress::{self, Task};
use crate::talos::api::Connection;

/// How many of the snapshots that `upgrade` takes are kept.
const AUTOMATIC_SNAPSHOTS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Snapshot,
    /// The database file, for an etcd that cannot give a snapshot.
    Database,
}

/// The name for a snapshot that is taken from this control plane now.
pub fn name(
    purpose: Purpose,
    cluster_id: String,
    info: &NodeInfo,
    running: &Running,
) -> Result<SnapshotName> {
    let kubernetes = [Component::ApiServer, Component::Kubelet]
        .into_iter()
        .find_map(|own| running.config.version_of(own));
    let (talos, kubernetes) = info.talos().zip(kubernetes).ok_or_else(|| {
        Error::failed(
            "the control plane does not tell its versions, which go into the snapshot's name",
        )
        .hint("give the images in its config tags such as v1.35.2")
    })?;
    Ok(SnapshotName::now(purpose, cluster_id, talos, kubernetes))
}

/// The file gets its name only once it is complete. Returns its size.
pub async fn save(connection: &Connection, source: Source, path: &Path) -> Result<u64> {
    let (stage, task) = (StagingDir::beside(path)?, Task::new("etcd"));
    let file = stage.create("snapshot", Access::OwnerOnly)?;
    task.transfer("saving a snapshot", None);
    let (mut checksum, mut size, mut written) = (Checksum::default(), 0, Ok(()));
    let mut take = |bytes: &[u8]| {
        if written.is_ok() {
            written = file.write_at(size, bytes);
        }
        size += bytes.len() as u64;
        task.reach(size);
        checksum.update(bytes);
    };
    let received = match source {
        Source::Snapshot => connection.etcd_snapshot(&mut take).await,
        Source::Database => connection.etcd_database(&mut take).await,
    };
    received.map_err(|error| Error::from(error).context("cannot save a snapshot of etcd"))?;
    written?;
    if source == Source::Snapshot && !checksum.matches() {
        return Err(
            Error::failed("the snapshot of etcd does not match its checksum").hint("run it again")
        );
    }
    file.commit(path).map(|()| size)
}

impl Run<'_> {
    pub async fn snapshot_before_upgrade(
        &self,
        states: &[NodeState],
        connections: &Connections,
    ) -> Result<PathBuf> {
        let control_planes =
            self.nodes.iter().zip(states).filter(|(node, _)| node.is_control_plane());
        let sources = control_planes.filter_map(|(node, state)| {
            Some((state.info()?, state.running()?, connections.get(node.name())?))
        });
        // After a stopped upgrade, the name has the versions that the data may already have.
        let newest = sources.max_by_key(|(info, running, _)| {
            (running.config.version_of(Component::ApiServer), info.talos())
        });
        let (info, running, connection) =
            newest.ok_or_else(|| Error::failed("no control plane answers"))?;
        let name = name(Purpose::BeforeUpgrade, self.desired.secrets.cluster_id(), info, running)?;
        let folder = self.observer.state.dir.join(snapshot::FOLDER);
        let path = folder.join(name.file_name());
        save(connection, Source::Snapshot, &path).await?;
        progress::note(format_args!("saved {}", path.display()));
        snapshot::delete_old(&folder, &name, AUTOMATIC_SNAPSHOTS).map(|_| path)
    }
}
