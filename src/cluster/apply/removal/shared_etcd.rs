//! Two clusters with the same secrets, which Talos's discovery has joined into one etcd.
//!
//! Destroying the control planes of one would cost the other its quorum, so they leave etcd first.

use crate::cluster::desired::nodes::NodeRef;
use crate::cluster::observe::Observer;
use crate::error::{Error, Result};
use crate::talos::api::Connection;

/// Takes all of `ours` out of etcd. Dead members go first, so that each step keeps a quorum.
pub async fn leave(observer: &Observer, ours: &[NodeRef]) -> Result<()> {
    let (membership, connections) = observer.membership(ours).await;
    let healthy: Vec<&Connection> =
        membership.healthy.iter().filter_map(|node| connections.get(&node.name)).collect();
    let failed = |error| {
        Error::from(error)
            .context("cannot leave the etcd that another cluster uses too")
            .hint("run it again")
    };
    let Some(first) = healthy.first() else {
        return Err(
            Error::failed("no control plane is healthy enough to leave etcd").hint("run it again")
        );
    };
    let is_dead = |node_ref: &&NodeRef| membership.healthy_as(node_ref.short_name()).is_none();
    for member in ours.iter().filter(is_dead).filter_map(|node_ref| membership.member(node_ref)) {
        first.remove_etcd_member(member.id).await.map_err(failed)?;
    }
    for connection in healthy {
        connection.leave_etcd().await.map_err(failed)?;
    }
    Ok(())
}
