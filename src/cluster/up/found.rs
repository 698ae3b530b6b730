//! The one bootstrap.

use futures_util::future::{join_all, try_join_all};

use super::watch::Obstacle;
use super::{Member, Run};
use crate::cluster::observe::Sight;
use crate::cluster::plan::Standing;
use crate::error::{Error, Result};
use crate::talos::bootstrap::{self, Etcd, Evidence, Record, Verdict};

impl Run<'_> {
    /// Returns once the cluster is known to exist. Workers play no part: their API may not start
    /// until it does.
    pub(super) async fn found(&self, standing: &Standing) -> Result<()> {
        if standing.verdict != Verdict::Exists {
            let ready =
                try_join_all(self.control_planes().map(|member| self.converge(member, standing)));
            ready.await?;
            self.bootstrap_if_nowhere().await?;
        }
        self.observer.state.record_bootstrap(&Record::Done)
    }

    async fn bootstrap_if_nowhere(&self) -> Result<()> {
        let members: Vec<&Member> = self.control_planes().collect();
        let mut watches: Vec<_> = members.iter().map(|member| self.watch(member)).collect();
        let mut was_accepted = false;
        loop {
            let looks =
                members.iter().map(|member| self.observer.look_at_home(&member.wanted.seat));
            let sights = join_all(looks).await;
            let record = self.observer.state.bootstrap()?;
            let is_all_empty = sights.iter().all(|sight| sight.etcd() == Etcd::Empty);
            let names = members.iter().map(|member| &member.wanted.seat.name);
            let verdict = bootstrap::decide(&Evidence {
                record: record.as_ref(),
                control_planes: names.zip(sights.iter().map(Sight::etcd)).collect(),
                answers_elsewhere: is_all_empty
                    && !was_accepted
                    && self.answers_elsewhere(&sights).await,
                may_recreate: self.options.intent.recreate,
            })?;
            let at = match &verdict {
                Verdict::Exists => return Ok(()),
                Verdict::Due(node) => {
                    members.iter().position(|member| member.wanted.seat.name == *node)
                }
                Verdict::Unknown | Verdict::Expected(_) => {
                    sights.iter().position(|sight| sight.etcd() != Etcd::Empty)
                }
            };
            let at = at.unwrap_or_default();
            let mut obstacle = etcd_obstacle(members[at], &sights[at]);
            if let (Verdict::Due(node), Some(machine), false) =
                (verdict, sights[at].machine(), was_accepted)
            {
                self.observer.state.record_bootstrap(&Record::Pending { node })?;
                members[at].line.show("bootstrapping");
                match machine.connection.bootstrap().await {
                    Ok(()) => was_accepted = true,
                    Err(fault) if fault.is_passing() => {
                        obstacle =
                            Obstacle::new("the bootstrap", fault, "it cannot reach a time server");
                    }
                    Err(fault) => {
                        return Err(Error::from(fault).context(format_args!(
                            "{}: cannot bootstrap",
                            members[at].wanted.seat
                        )));
                    }
                }
            }
            watches[at].pause(obstacle).await?;
        }
    }

    /// Finds a cluster whose control planes the project no longer lists.
    async fn answers_elsewhere(&self, sights: &[Sight]) -> bool {
        let machines = sights.iter().filter_map(Sight::machine);
        let lists = join_all(machines.map(|machine| machine.connection.etcd_members_anywhere()));
        let (lists, has_api) = tokio::join!(lists, self.observer.kubernetes.answers_elsewhere());
        has_api || lists.into_iter().flatten().any(|members| !members.is_empty())
    }
}

fn etcd_obstacle(member: &Member, sight: &Sight) -> Obstacle {
    let last = match sight {
        Sight::Unknown(silence) => return Obstacle::silent(member, silence),
        Sight::Configured(_, running) => running.service("etcd").map(ToString::to_string),
        _ => None,
    };
    Obstacle::new(
        "etcd to start",
        last.unwrap_or("it has no etcd service".into()),
        "it cannot reach a time server, or pull etcd's image",
    )
}
