//! Supports two clusters that have the same secrets and share one network.
//!
//! talosimg 0.1.0 put the servers of the second cluster into the network of the first, behind its
//! firewall and its endpoint. The second cluster "borrows" those resources: it goes on using them,
//! and never changes them. The first cluster, the lender, does not delete them while they are
//! borrowed.

use super::ProjectInventory;
use super::resources::{Firewall, Resource, Server};

impl ProjectInventory {
    /// The servers of other clusters that have our secrets, each with the name of its cluster.
    pub(super) fn servers_sharing_secrets(
        &self,
    ) -> impl Iterator<Item = (&str, &Resource<Server>)> {
        let others = self.servers.iter().filter(|server| !server.belongs_to(&self.owner));
        others.filter_map(|server| Some((server.cluster_with_id(&self.owner.id)?, server)))
    }

    /// Returns the lender's resource among `all`. The lender is the other cluster whose network our
    /// servers are in.
    pub(super) fn borrowed<'a, T>(&self, all: &'a [Resource<T>]) -> Option<&'a Resource<T>> {
        let mut others = self.networks.iter().filter(|network| !network.belongs_to(&self.owner));
        let network =
            others.find(|network| self.ours(&self.servers).any(|server| server.is_in(network)))?;
        let lender = network.cluster_with_id(&self.owner.id)?;
        all.iter().find(|resource| resource.cluster_with_id(&self.owner.id) == Some(lender))
    }

    /// Returns our own resource, or else a borrowed one. Use it only for a kind that a cluster has
    /// at most one of.
    pub(super) fn ours_or_borrowed<'a, T>(
        &self,
        all: &'a [Resource<T>],
    ) -> Option<&'a Resource<T>> {
        self.our_one(all).or_else(|| self.borrowed(all))
    }

    /// The firewall that the cluster uses. A borrowed one counts only while it has the right rules
    /// and covers all our servers. We never change it, so otherwise the cluster gets its own.
    pub(super) fn firewall(&self) -> Option<&Resource<Firewall>> {
        let has_our_rules = |firewall: &&Resource<Firewall>| {
            self.rules.as_ref().is_ok_and(|rules| firewall.details.has_exactly(rules))
        };
        let borrowed = || self.borrowed(&self.firewalls).filter(has_our_rules);
        self.our_one(&self.firewalls).or_else(|| {
            borrowed().filter(|firewall| self.servers_outside(Some(firewall)).is_empty())
        })
    }

    /// A note for the plan, if `allowFrom` or `rules` has changed and both clusters are behind one
    /// firewall.
    pub(super) fn firewall_note(&self) -> Option<String> {
        let rules = self.rules.as_ref().ok()?;
        let differs = |firewall: &&Resource<Firewall>| !firewall.details.has_exactly(rules);
        if let Some(theirs) = self.borrowed(&self.firewalls).filter(differs)
            && self.ours(&self.servers).any(|server| server.is_behind(theirs))
        {
            return Some(format!(
                "its servers are also behind the firewall {} of another cluster, whose rules \
                 still let traffic in; once they have their own, remove them from that one in \
                 Hetzner's console",
                theirs.name
            ));
        }
        let ours = self.our_one(&self.firewalls).filter(differs)?;
        let (other, _) =
            self.servers_sharing_secrets().find(|(_, server)| server.is_behind(ours))?;
        Some(format!(
            "the servers of cluster {other} are behind its firewall too; run `up` on {other} \
             afterwards, which then gets its own"
        ))
    }

    /// The name of another cluster that has servers in our network.
    pub(super) fn borrower(&self) -> Option<&str> {
        let network = self.our_one(&self.networks)?;
        let mut others = self.servers_sharing_secrets();
        others.find(|(_, server)| server.is_in(network)).map(|(cluster, _)| cluster)
    }
}
