//! Changes that need a reboot, one node at a time.

use super::{Member, Run};
use crate::cluster::plan::Standing;
use crate::error::{Error, Result};
use crate::talos::bootstrap::Verdict;

impl Run<'_> {
    pub(super) async fn roll_out_reboots(
        &self,
        others_are_healthy: bool,
        expects_ready: bool,
    ) -> Result<()> {
        let mut queue = Vec::new();
        for member in self.members.iter().filter(|member| member.progress.awaits_reboot.get()) {
            let is_control_plane = member.wanted.seat.is_control_plane();
            let has_etcd = is_control_plane && self.etcd_of(member).await.is_ok();
            queue.push(((!is_control_plane, has_etcd), member));
        }
        // A broken control plane goes first: the change may be its cure, and the others wait for it.
        queue.sort_by_key(|(rank, _)| *rank);
        let queue: Vec<&Member> = queue.into_iter().map(|(_, member)| member).collect();
        for (at, member) in queue.iter().enumerate() {
            if !others_are_healthy {
                return Err(held_back(&queue));
            }
            if let Err(error) = self.reboot(member, expects_ready).await {
                let rest = &queue[at + 1..];
                return Err(if rest.is_empty() { error } else { error.and(held_back(rest)) });
            }
        }
        Ok(())
    }

    async fn reboot(&self, member: &Member<'_>, expects_ready: bool) -> Result<()> {
        for other in
            self.control_planes().filter(|other| !std::ptr::eq(other.wanted, member.wanted))
        {
            let mut watch = self.watch(other);
            while let Err(obstacle) = self.etcd_of(other).await {
                watch.pause(obstacle).await?;
            }
        }
        // It is this node's turn, so nothing is left for its reboot to wait for.
        self.converge(member, &Standing { verdict: Verdict::Exists, is_live: false }).await?;
        self.await_health(member, expects_ready).await
    }
}

fn held_back(members: &[&Member]) -> Error {
    let names: Vec<&str> = members.iter().map(|member| member.wanted.seat.name.as_ref()).collect();
    Error::failed(format!(
        "not changed, since that takes a reboot and the cluster is not healthy: {}",
        names.join(", ")
    ))
    .hint("mend the other nodes or take them out of the project, then run it again")
}
