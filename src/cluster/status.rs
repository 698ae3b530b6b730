//! `status`: each node as it is now. It needs no Factory and no patch, so that it works when they do not.

use futures_util::future::try_join_all;
use serde::Serialize;

use super::credentials::Credentials;
use super::fleet::Fleet;
use super::kubernetes::NodeReport;
use super::layout::{Known, Layout, Seat};
use super::observe::{ON_TRIAL, Observer, Sight};
use crate::error::Result;
use crate::model::{Address, NodeName, SchematicId};
use crate::project::{Project, Role};
use crate::talos::bootstrap::Etcd;

#[derive(Serialize)]
pub struct NodeStatus {
    pub name: NodeName,
    pub role: Role,
    pub address: Option<Address>,
    pub state: String,
    pub talos: Option<String>,
    pub kubernetes: Option<String>,
    pub schematic: Option<SchematicId>,
    pub etcd: Option<&'static str>,
    /// None if the Kubernetes API cannot tell.
    pub ready: Option<bool>,
    /// Why it is unreachable or not ready.
    pub detail: Option<String>,
}

pub async fn status(project: &Project) -> Result<Vec<NodeStatus>> {
    let layout = Layout::new(project)?;
    let lock = project.lock_file().read()?;
    let credentials = Credentials::open(project, lock.cluster.as_ref()).await?;
    let mut known = Known::new(credentials.secrets.cluster_id(), lock.cluster.as_ref());
    // Only the cloud knows a public address, and one that the lock has lost.
    if layout.members.iter().any(|member| {
        member.is_on_hetzner()
            || member.is_provided()
                && member.node.ip != member.ip
                && !known.addresses.contains_key(&member.name)
    }) {
        Fleet::observe(project, &credentials, &mut known).await?;
    }
    let layout = Layout::knowing(project, known)?;
    report(&Observer::new(project, &credentials.secrets, layout.front()?)?, &layout.seats()).await
}

pub(super) async fn report(observer: &Observer, seats: &[Seat]) -> Result<Vec<NodeStatus>> {
    let look = || try_join_all(seats.iter().map(|seat| observer.look(seat)));
    let mut sights = look().await?;
    if observer.recall_leases(seats, &sights).await? {
        sights = look().await?;
    }
    let may_have_api = sights.iter().any(|sight| !matches!(sight, Sight::Maintenance(_)));
    let registered = if may_have_api { observer.kubernetes.nodes().await.ok() } else { None };
    let names: Vec<NodeName> = seats.iter().map(|seat| seat.name.clone()).collect();
    let rows = seats.iter().zip(&sights).map(|(seat, sight)| {
        let node = registered.as_ref().map(|all| NodeReport::find(all, &seat.name, &names));
        row(observer, seat, sight, node)
    });
    Ok(rows.collect())
}

/// `node` is None if the Kubernetes API does not answer, and holds None if it has no such Node.
fn row(
    observer: &Observer,
    seat: &Seat,
    sight: &Sight,
    node: Option<Option<&NodeReport>>,
) -> NodeStatus {
    let (machine, running) = (sight.machine(), sight.running());
    let trouble = node.flatten().and_then(|node| node.trouble.clone().or(node.taint_trouble()));
    let (state, detail) = match sight {
        Sight::Unknown(silence) => ("unreachable".into(), Some(silence.error.clone())),
        Sight::Foreign => ("foreign".into(), Some("it is configured with other secrets".into())),
        Sight::Maintenance(_) => ("maintenance".into(), None),
        Sight::Busy(stage) => (stage.to_string(), None),
        Sight::Configured(_, running) => {
            let trial = running.is_on_trial.then(|| ON_TRIAL.into());
            (running.status.stage.to_string(), trial.or(trouble).or(running.status.unmet(true)))
        }
    };
    let etcd = running.and_then(|running| {
        Some(match running.service("etcd")? {
            etcd if etcd.is_healthy => "healthy",
            _ if running.etcd == Etcd::HasData => "unhealthy",
            _ => "waiting",
        })
    });
    NodeStatus {
        name: seat.name.clone(),
        role: seat.role,
        address: machine
            .map(|machine| machine.connection.address.clone())
            .or_else(|| observer.address_of(seat)),
        state,
        talos: machine.and_then(|machine| machine.version.clone()),
        schematic: machine.and_then(|machine| machine.schematic),
        etcd,
        ready: node.map(|node| node.is_some_and(|node| node.trouble.is_none())),
        kubernetes: node.flatten().map(|node| node.kubelet.clone()),
        detail,
    }
}
