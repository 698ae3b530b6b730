//! Two clusters with the same secrets, which Talos's discovery has joined into one etcd.
//!
//! Destroying the control planes of one would cost the other its quorum, so they leave etcd first.

use crate::cluster::desired::nodes::{NodeList, NodeRef};
use crate::cluster::observe::Observer;
use crate::cluster::observe::etcd::Membership;
use crate::error::{Error, Result};

/// The members of our etcd that are none of `ours`, if another cluster has our secrets.
pub async fn other_members(
    node_list: &NodeList<'_>,
    observer: &Observer,
    ours: &[NodeRef],
) -> Result<Vec<String>> {
    if node_list.known.sharing_secrets.is_empty()
        && node_list.project.clusters_sharing_secrets(&node_list.known.cluster_id)?.is_empty()
    {
        return Ok(Vec::new());
    }
    let members = Membership::see(observer, ours).await.members.into_iter();
    let is_other = |name: &String| {
        !name.is_empty() && ours.iter().all(|node_ref| node_ref.short_name() != name)
    };
    Ok(members.map(|member| member.hostname).filter(is_other).collect())
}

/// Takes all of `ours` out of etcd. Dead members go first, so that each step keeps a quorum.
pub async fn leave(observer: &Observer, ours: &[NodeRef]) -> Result<()> {
    let membership = Membership::see(observer, ours).await;
    let failed = |error| {
        Error::from(error)
            .context("cannot leave the etcd that another cluster uses too")
            .hint("run it again")
    };
    let Some((_, first)) = membership.healthy.first() else {
        return Err(
            Error::failed("no control plane is healthy enough to leave etcd").hint("run it again")
        );
    };
    let is_dead = |node_ref: &&NodeRef| {
        membership.healthy.iter().all(|(name, _)| name != node_ref.short_name())
    };
    for member in ours.iter().filter(is_dead).filter_map(|node_ref| membership.member(node_ref)) {
        first.connection.remove_etcd_member(member.id).await.map_err(failed)?;
    }
    for (_, machine) in &membership.healthy {
        machine.connection.leave_etcd().await.map_err(failed)?;
    }
    Ok(())
}
