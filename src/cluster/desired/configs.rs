//! From each node's base config and patches to its finished, checked config.

use std::rc::Rc;

use ipnet::IpNet;

use super::addons::Addons;
use super::image::Image;
use super::lint;
use super::nodes::{NodeEntry, NodeList};
use crate::error::{Error, Problems, Result, by_node};
use crate::model::Subnet;
use crate::project::Role;
use crate::secret::Secret;
use crate::talos::Secrets;
use crate::talos::config::links::{self, Choice, Links};
use crate::talos::config::{Cluster, Link, MachineConfig, Node, subnets};
use crate::talos::patch::{self, Field, Patch};

/// talosctl's defaults for an IPv6 cluster.
const IPV6_PODS: &str = "fc00:db8:10::/56";
const IPV6_SERVICES: &str = "fc00:db8:20::/112";

/// What one node's config is made from.
pub struct ConfigInputs<'a> {
    pub entry: &'a NodeEntry<'a>,
    pub node: Node,
    pub image: Rc<Image>,
    pub patches: &'a [Rc<Patch>],
}

/// What all of a cluster's configs are made from.
pub struct ConfigContext<'a> {
    pub node_list: &'a NodeList<'a>,
    pub addons: &'a Addons<'a>,
    pub secrets: &'a Secrets,
    /// The values of encrypted patches, which nothing may show.
    pub encrypted: &'a [Secret],
}

/// Whether any of the patches sets the pod or service subnets.
pub fn patches_subnets(patches: &[Rc<Patch>]) -> bool {
    let sets = |path: &[&str; 3]| patch::locate(patches, &Field::main(path)).is_some();
    [subnets::PODS, subnets::SERVICES].iter().any(sets)
}

/// A config for each recipe. It leaves in `cluster` the subnets that the patches have settled on.
pub fn finish(
    sources: &ConfigContext,
    cluster: &mut Cluster,
    recipes: &[ConfigInputs],
) -> Result<Vec<MachineConfig>> {
    let is_control_plane = |recipe: &ConfigInputs| recipe.node.role == Role::ControlPlane;
    if recipes
        .iter()
        .find(|recipe| is_control_plane(recipe))
        .is_some_and(|first| first.needs_ipv6_defaults(sources, cluster))
    {
        cluster.pods = vec![IPV6_PODS.parse().map_err(Error::input)?];
        cluster.services = vec![IPV6_SERVICES.parse().map_err(Error::input)?];
    }
    let (mut problems, mut finished) = (Problems::default(), Vec::new());
    for recipe in recipes {
        let config = recipe.config(cluster, sources.secrets);
        let config = problems.keep(config.map_err(|error| error.context(&recipe.node.name)));
        finished.extend(config.map(|config| (recipe, config)));
    }
    if let Some((_, control_plane)) = finished.iter().find(|(recipe, _)| is_control_plane(recipe)) {
        let listed = |path| subnets::listed(control_plane, path).into_iter().map(Subnet).collect();
        (cluster.pods, cluster.services) = (listed(&subnets::PODS), listed(&subnets::SERVICES));
        problems.keep(lint::check(sources, cluster, &finished, control_plane));
    }
    let names = recipes.iter().map(|recipe| &recipe.node.name);
    problems.finish().map_err(|error| by_node::join(error, names))?;
    Ok(finished.into_iter().map(|(_, config)| config).collect())
}

impl ConfigInputs<'_> {
    fn config(&self, cluster: &Cluster, secrets: &Secrets) -> Result<MachineConfig> {
        let mut config = self.patched(&self.node, cluster, secrets)?;
        if let Some(master) = self.master(cluster, &Links::of(&config)) {
            let node = Node { link: Link::Named(master), ..self.node.clone() };
            // A patch may need the port's own entry. The checks then say what to change.
            config = self.patched(&node, cluster, secrets).unwrap_or(config);
        }
        config.join_name_servers();
        config.fit_node_mask();
        Ok(config)
    }

    fn patched(&self, node: &Node, cluster: &Cluster, secrets: &Secrets) -> Result<MachineConfig> {
        let mut config = MachineConfig::new(cluster, node, secrets);
        patch::apply(self.patches, &mut config).map(|()| config)
    }

    /// Whether nobody chose the IPv4 subnets, and the API server would exit with them.
    fn needs_ipv6_defaults(&self, sources: &ConfigContext, cluster: &Cluster) -> bool {
        let network = &sources.node_list.spec.network;
        let nodes: Option<IpNet> = cluster.node_subnet.map(|subnet| subnet.0);
        nodes.is_some_and(|nodes| nodes.addr().is_ipv6())
            && network.pods.0.is_empty()
            && network.services.0.is_empty()
            && !patches_subnets(self.patches)
            && self
                .patched(&self.node, cluster, sources.secrets)
                .is_ok_and(|config| subnets::foreign_api_subnet(&config) == nodes)
    }

    /// The entry in which talosimg has put the node's `ip` or the VIP.
    pub fn own_link<'l, 'c>(
        &self,
        cluster: &Cluster,
        all: &'l Links<'c>,
    ) -> Option<&'l links::Link<'c>> {
        let vip = cluster.vip.filter(|_| self.node.role == Role::ControlPlane);
        all.iter().filter(|link| link.document.is_none()).find(|link| {
            let is_ours = match &self.node.link {
                Link::Named(name) => link.choice.name() == Some(name),
                Link::Mac(mac) => link.choice.mac() == Some(mac.to_string()),
                Link::Physical => link.choice.is_any_physical(),
                Link::Hcloud => false,
            };
            let has_vip = vip.is_some() && link.vip.as_deref().and_then(links::ip_of) == vip;
            is_ours && (has_vip || link.ips().any(|ip| Some(ip) == self.node.ip))
        })
    }

    /// The bond or bridge that has taken the node's link, and so must get its addresses.
    fn master(&self, cluster: &Cluster, all: &Links) -> Option<String> {
        let own_link = self.own_link(cluster, all)?;
        let (own, entry) = (&own_link.choice, self.entry);
        let is_free = |master: &&links::Link| !all.is_addressed(&master.choice);
        let interface = entry.node.interface.as_deref().or(entry.pool.interface.as_deref());
        let mut vlans =
            all.masters().filter_map(|master| all.vlan_for_vip(own_link, &master.choice));
        if vlans.any(|vlan| vlan.choice != *own && vlan.choice.name() == interface) {
            return interface.map(String::from);
        }
        // With a `mac` too, `interface` counts only if it names a bond or bridge that needs the address.
        let named = all.masters().filter(is_free).find(|master| {
            master.choice != *own && interface.is_some() && master.choice.name() == interface
        });
        let is_only_link = entry.is_on_proxmox() && entry.machine.nics().len() == 1;
        let master = match named.or_else(|| all.master_of(own).filter(|_| !own.is_any_physical())) {
            Some(master) => all.topmost(master),
            // Ports that are chosen by name may be other links than the one that the node uses.
            None if all.is_wholly_port(own) || is_only_link => {
                let master = all.topmost(all.master_of(&Choice::any_physical())?);
                let is_sole = all.masters().all(|other| all.topmost(other).choice == master.choice);
                Some(master).filter(|master| is_sole && is_free(master))?
            }
            None => return None,
        };
        // A VIP whose subnet is on a VLAN stays where it is, and the checks name the VLAN.
        let fits = named.is_some() || all.vlan_for_vip(own_link, &master.choice).is_none();
        master.choice.name().filter(|_| fits).map(String::from)
    }
}
