//! Who is in etcd, and whether it can spare one of them.

use futures_util::future::join_all;

use super::look;
use crate::cluster::layout::Seat;
use crate::cluster::observe::{Machine, Observer, Sight};
use crate::error::{Error, Result};
use crate::talos::api::EtcdMember;

/// etcd as its healthy members show it.
pub struct Membership {
    pub members: Vec<EtcdMember>,
    /// Each with its name.
    pub healthy: Vec<(String, Box<Machine>)>,
    control_planes: Vec<Seat>,
}

impl Membership {
    pub async fn see(observer: &Observer, control_planes: &[Seat]) -> Self {
        let sights = join_all(control_planes.iter().map(|seat| look(observer, seat))).await;
        let mut membership = Self {
            members: Vec::new(),
            healthy: Vec::new(),
            control_planes: control_planes.into(),
        };
        for (seat, sight) in control_planes.iter().zip(sights) {
            if let Sight::Configured(machine, running) = sight
                && running.service("etcd").is_some_and(|etcd| etcd.is_healthy)
                && let Ok(members) = machine.connection.etcd_members().await
            {
                membership.members = members;
                membership.healthy.push((seat.short_name().into(), machine));
            }
        }
        membership
    }

    /// One that was added and never started has no name, vote or data, and keeps all others out.
    pub fn member(&self, seat: &Seat) -> Option<&EtcdMember> {
        // etcd knows only the first label, which a worker may share with a control plane.
        let is_namesake =
            |other: &Seat| other.short_name() == seat.short_name() && other.name != seat.name;
        if !seat.is_control_plane() && self.control_planes.iter().any(is_namesake) {
            return None;
        }
        let is_unstarted = |member: &&EtcdMember| {
            seat.is_control_plane() && member.is_learner && member.hostname.is_empty()
        };
        let named = self.members.iter().find(|member| member.hostname == seat.short_name());
        named.or_else(|| self.members.iter().find(is_unstarted))
    }

    /// Only from this picture of it.
    pub fn remove(&mut self, seat: &Seat) {
        self.members.retain(|member| member.hostname != seat.short_name());
    }

    /// The removal needs a quorum of those there are, and must leave one of those that stay.
    pub fn check_quorum_without(&self, seat: &Seat) -> Result<()> {
        let voters: Vec<&EtcdMember> =
            self.members.iter().filter(|member| !member.is_learner).collect();
        let staying: Vec<_> =
            voters.iter().filter(|member| member.hostname != seat.short_name()).collect();
        let healthy = staying
            .iter()
            .filter(|member| self.healthy.iter().any(|(name, _)| *name == member.hostname))
            .count();
        if healthy > staying.len() / 2 {
            return Ok(());
        }
        Err(Error::input(format!(
            "without {}, etcd would have {healthy} healthy of {} members, which is no quorum",
            seat.name,
            staying.len()
        ))
        .hint("mend or add another control plane first"))
    }
}
