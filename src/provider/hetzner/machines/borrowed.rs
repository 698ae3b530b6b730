//! Two clusters with the same secrets, on one network.
//!
//! talosimg 0.1.0 put the servers of the second cluster into the network of the first, behind its
//! firewall and its endpoint. The second cluster goes on using those and never changes them. The
//! first cluster does not delete them while they are in use.

use super::Servers;
use super::resources::{Firewall, Resource, Server};

impl Servers {
    /// Each with the name of its cluster, which is not ours.
    pub(super) fn servers_sharing_secrets(
        &self,
    ) -> impl Iterator<Item = (&str, &Resource<Server>)> {
        let others = self.servers.iter().filter(|server| !server.is_of(&self.owner));
        others.filter_map(|server| Some((server.cluster_with_id(&self.owner.id)?, server)))
    }

    /// The resource of the other cluster whose network our servers are in.
    pub(super) fn borrowed<'a, T>(&self, all: &'a [Resource<T>]) -> Option<&'a Resource<T>> {
        let mut others = self.networks.iter().filter(|network| !network.is_of(&self.owner));
        let network =
            others.find(|network| self.ours(&self.servers).any(|server| server.is_in(network)))?;
        let lender = network.cluster_with_id(&self.owner.id)?;
        all.iter().find(|resource| resource.cluster_with_id(&self.owner.id) == Some(lender))
    }

    /// Of a kind that a cluster has one of: our own, or else a borrowed one.
    pub(super) fn in_use<'a, T>(&self, all: &'a [Resource<T>]) -> Option<&'a Resource<T>> {
        self.sole(all).or_else(|| self.borrowed(all))
    }

    /// A borrowed firewall serves only while it needs no change. Then the cluster gets its own.
    pub(super) fn firewall(&self) -> Option<&Resource<Firewall>> {
        let has_our_rules = |firewall: &&Resource<Firewall>| {
            self.rules.as_ref().is_ok_and(|rules| firewall.details.has_exactly(rules))
        };
        let borrowed = || self.borrowed(&self.firewalls).filter(has_our_rules);
        self.sole(&self.firewalls)
            .or_else(|| borrowed().filter(|firewall| self.outside(Some(firewall)).is_empty()))
    }

    /// What a change of `allowFrom` or `rules` means for a firewall that both clusters are behind.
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
        let ours = self.sole(&self.firewalls).filter(differs)?;
        let (other, _) =
            self.servers_sharing_secrets().find(|(_, server)| server.is_behind(ours))?;
        Some(format!(
            "the servers of cluster {other} are behind its firewall too; run `up` on {other} \
             afterwards, which then gets its own"
        ))
    }

    /// Another cluster whose servers are in our network.
    pub(super) fn borrower(&self) -> Option<&str> {
        let network = self.sole(&self.networks)?;
        let mut others = self.servers_sharing_secrets();
        others.find(|(_, server)| server.is_in(network)).map(|(cluster, _)| cluster)
    }
}
