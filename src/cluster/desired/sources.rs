//! The input of the desire stage, and the step from it to a [`DesiredCluster`].

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use ipnet::IpNet;

use super::addons::{self, Addons};
use super::cluster::{DesiredCluster, DesiredNode, MachineRequest};
use super::image::Image;
use super::nodes::{Allocations, ImageKey, NodeEntry, NodeList};
use super::settings;
use super::variables::Variables;
use super::versions::Versions;
use crate::error::{self, Error, Result, by_node};
use crate::model::Host;
use crate::netboot::StaticNetwork;
use crate::progress;
use crate::project::{Cni, EndpointSpec, LockedCluster, Project, Role};
use crate::provider::{Boot, Network, PublicAddress};
use crate::secret::Secret;
use crate::sops::Decryption;
use crate::talos::config::{Cluster, Link, MachineConfig, Node};
use crate::talos::lint::{NodeContext, ProjectContext};
use crate::talos::patch::{self, Patch};
use crate::talos::{Secrets, generate};

/// Everything that comes from the project's files and from the Factory. It is plain data.
pub struct Sources<'a> {
    pub project: &'a Project,
    pub secrets: Rc<Secrets>,
    pub addons: Addons<'a>,
    pub images: BTreeMap<ImageKey, Rc<Image>>,
    pub versions: Versions,
    pub variables: Variables,
    /// If it is off, there are no real secrets or tokens either.
    pub decryption: Decryption,
    /// Each manifest's name and contents.
    pub manifests: Vec<(String, Secret)>,
    /// Each node's patches, in the order of the node list.
    pub patches: Vec<NodePatches>,
    /// The values in encrypted patches, which no output may show.
    pub encrypted: Vec<Secret>,
}

#[derive(Clone, Default)]
pub struct NodePatches {
    /// In the order in which they apply.
    pub applied: Vec<Rc<Patch>>,
    /// Those that are encrypted, in a run that decrypts nothing.
    pub unread: Vec<Rc<Patch>>,
}

impl NodePatches {
    pub fn all(&self) -> Vec<Rc<Patch>> {
        [&self.applied[..], &self.unread].concat()
    }
}

impl Sources<'_> {
    pub fn desire(&self, node_list: &NodeList, has_new_secrets: bool) -> Result<DesiredCluster> {
        node_list.check()?;
        let mut cluster = self.cluster_settings(node_list)?;
        let mut encrypted = self.encrypted.clone();
        let patches = self.filled_patches(node_list, &cluster, &mut encrypted)?;
        let nodes = self.nodes(node_list, &mut cluster, &patches, &encrypted)?;
        let Allocations { cluster_id: id, addresses, link_addresses, outputs, targets, .. } =
            node_list.allocations.clone();
        let Versions { contract, moved_from, ref kubernetes } = self.versions;
        let (kubernetes, charts) = (kubernetes.clone(), Some(self.addons.chart_versions()));
        let network = Network {
            range: node_list.spec.network.range,
            nodes: cluster.node_subnet.map(|subnet| subnet.0),
            gateway: cluster.gateway,
            dns: cluster.dns.clone(),
            endpoint: node_list.spec.endpoint.clone(),
            shared_address: node_list.shared_address(),
        };

        Ok(DesiredCluster {
            is_for_restore: false,
            user_endpoint: node_list.user_endpoint()?,
            has_pending_endpoint: node_list.public_endpoint() == PublicAddress::Pending,
            orphan_machines: node_list.orphans(),
            releases: Vec::new(),
            has_cni_addon: self.addons.has("cilium"),
            secrets: self.secrets.clone(),
            has_new_secrets,
            encrypted,
            locked: LockedCluster {
                id,
                charts,
                contract,
                moved_from,
                kubernetes,
                targets,
                addresses,
                link_addresses,
                outputs,
            },
            cluster,
            network,
            nodes,
        })
    }

    fn cluster_settings(&self, node_list: &NodeList) -> Result<Cluster> {
        let (spec, network, has_cilium) =
            (node_list.spec, &node_list.spec.network, self.addons.has("cilium"));
        let public_names = spec
            .endpoint
            .host
            .clone()
            .into_iter()
            .chain(node_list.public_endpoint().ip().map(Host::from));
        let [gateway, second_gateway] = network.by_subnet(&network.gateway);
        let has_workers = node_list.entries.iter().any(|entry| entry.pool.role == Role::Worker);
        Ok(Cluster {
            name: spec.name.clone(),
            contract: self.versions.contract,
            has_moved: self.versions.moved_from.is_some(),
            kubernetes: self.versions.kubernetes.clone(),
            endpoint: node_list.endpoint()?,
            vip: spec.endpoint.vip,
            sans: spec
                .sans
                .iter()
                .cloned()
                .chain(public_names.filter(|_| node_list.private_network().is_some()))
                .collect(),
            node_subnet: node_list.node_subnet(),
            gateway,
            second_subnet: network.second_subnet().map(|subnet| (subnet, second_gateway)),
            dns: network.dns.0.clone(),
            pods: node_list.pods(),
            services: node_list.services(),
            domain: network.domain.as_ref().map_or("cluster.local".into(), ToString::to_string),
            cni: network.cni.unwrap_or(if has_cilium { Cni::None } else { Cni::Flannel }),
            has_kube_proxy: network.kube_proxy.unwrap_or(!has_cilium),
            has_workers,
            schedules_on_control_planes: spec
                .allow_scheduling_on_control_planes
                .unwrap_or(!has_workers),
            has_private_link: node_list.private_network().is_some(),
            manifests: self.manifests.clone(),
        })
    }

    fn image(&self, entry: &NodeEntry) -> Result<&Rc<Image>> {
        self.images.get(&entry.image_key()).ok_or_else(|| Error::input("a pool has no image"))
    }

    /// Each node's patches with their variables filled in. Adds the secret values to `encrypted`.
    fn filled_patches(
        &self,
        node_list: &NodeList,
        cluster: &Cluster,
        encrypted: &mut Vec<Secret>,
    ) -> Result<Vec<NodePatches>> {
        if !self.variables.are_declared() {
            return Ok(self.patches.clone());
        }
        let mut known = HashSet::new();
        encrypted
            .extend(self.variables.secrets().filter(|own| known.insert(own.expose().to_owned())));
        let filled = node_list.entries.iter().zip(&self.patches).map(|(entry, patches)| {
            let built_in = Variables::of_node(cluster, entry, self.image(entry)?);
            let mut filler = self.variables.filler(&built_in, &entry.path());
            let applied = error::all(patches.applied.iter().map(|patch| {
                Ok(patch.filled(&mut filler)?.map_or_else(|| patch.clone(), Rc::new))
            }));
            let is_new = |secret: &Secret| {
                !secret.expose().is_empty() && known.insert(secret.expose().to_owned())
            };
            encrypted.extend(filler.secrets.into_iter().filter(is_new));
            let applied = applied.map_err(|error| error.context(&entry.name))?;
            Ok(NodePatches { applied, unread: patches.unread.clone() })
        });
        error::all(filled).map_err(|error| {
            by_node::join(error, node_list.entries.iter().map(|entry| &entry.name))
        })
    }

    fn node_settings(
        &self,
        node_list: &NodeList,
        entry: &NodeEntry,
        patches: &NodePatches,
    ) -> Result<Node> {
        let mut node = settings::node(node_list, entry, self.image(entry)?, &patches.all())?;
        if let Some(provider) = entry.provider() {
            // An endpoint that Talos moves would need a token.
            let plain_endpoint = EndpointSpec::default();
            let links = provider.dhcp_links(
                if self.decryption == Decryption::On {
                    &node_list.spec.endpoint
                } else {
                    &plain_endpoint
                },
                node_list.target_endpoint().as_ref(),
                node.role,
            );
            let links = links.map_err(|error| error.at(node_list.locate(&["endpoint"])))?;
            node.link = links.map_or(node.link, Link::Dhcp);
        }
        Ok(node)
    }

    fn nodes(
        &self,
        node_list: &NodeList,
        cluster: &mut Cluster,
        patches: &[NodePatches],
        encrypted: &[Secret],
    ) -> Result<Vec<DesiredNode>> {
        let entries = || node_list.entries.iter().zip(patches);
        let contexts =
            error::all(entries().map(|(entry, patches)| self.context(node_list, entry, patches)))?;
        let network = &node_list.spec.network;
        let project = ProjectContext {
            locate: &|path| node_list.locate(path),
            node_count: node_list.entries.len(),
            has_default_subnets: network.pods.0.is_empty() && network.services.0.is_empty(),
            controller_presets: addons::controller_presets(),
            may_have_approver: self.addons.may_have_approver(),
            allows_unknown_keys: node_list.spec.allow_unknown_keys,
            has_unread_values: self.decryption == Decryption::Off,
            encrypted,
        };
        let configs = generate::configs(cluster, &contexts, &project, &self.secrets)?;
        let nodes = node_list.entries.iter().zip(contexts).zip(configs);
        error::all(
            nodes.map(|((entry, context), config)| {
                self.desired_node(cluster, entry, context, config)
            }),
        )
    }

    fn context<'c>(
        &'c self,
        node_list: &NodeList,
        entry: &'c NodeEntry,
        patches: &'c NodePatches,
    ) -> Result<NodeContext<'c>> {
        let image = self.image(entry)?;
        let secureboot = image.variant.secureboot;
        let missing_tpm =
            entry.facts.missing_tpm.filter(|tpm| !(tpm.unless_secureboot && secureboot));
        Ok(NodeContext {
            node: self.node_settings(node_list, entry, patches)?,
            patches: &patches.applied,
            unreadable_patches: &patches.unread,
            path: entry.path(),
            talos: image.release.version.minor(),
            secureboot,
            extensions: image.official_extensions(self.project),
            missing_tpm: missing_tpm.map(|tpm| (tpm.cause, tpm.hint)),
            may_have_controller: self.addons.may_have_controller(entry),
            has_maintenance_address: entry.node.maintenance_address.is_some(),
            boots_with_ip: entry.ip.is_some() && entry.facts.boots_with_ip,
        })
    }

    fn desired_node(
        &self,
        cluster: &Cluster,
        entry: &NodeEntry,
        NodeContext { node, patches, .. }: NodeContext,
        mut config: MachineConfig,
    ) -> Result<DesiredNode> {
        let image = self.image(entry)?.clone();
        let address = entry
            .ip
            .zip(cluster.node_subnet)
            .and_then(|(ip, subnet)| IpNet::new(ip, subnet.0.prefix_len()).ok());
        match image.kernel_args() {
            _ if !config.makes_grub_command_line() => {}
            Some(kernel_args) => config.add_kernel_args(kernel_args),
            None => progress::warn_once(format!(
                "schematic {} is known only by its id, so GRUB will lack any kernel arguments in it",
                image.release.id.0.short(8)
            )),
        }
        let placed = entry.target.as_ref().zip(entry.place).filter(|_| entry.has_managed_machine());
        Ok(DesiredNode {
            after_upgrade: None,
            node_ref: entry.node_ref(),
            pool: entry.pool_name.clone(),
            config,
            patches: patches.to_vec(),
            network: address.map(|address| StaticNetwork {
                address,
                gateway: cluster.gateway,
                dns: cluster.dns.clone(),
                link: if let Link::Named(name) = &node.link { Some(name.clone()) } else { None },
            }),
            is_served: match entry.boot() {
                Boot::Elsewhere => false,
                Boot::Network => true,
                Boot::Seed => entry.has_managed_machine() || self.project.file.serve.is_some(),
            },
            has_power: entry.power().is_some(),
            names_install_disk: entry.install_disk().is_some()
                || patch::sets_install_disk(patches)
                || entry.boot() == Boot::Network,
            machine: placed.map(|(target, place)| MachineRequest {
                target: target.name.clone(),
                place: place.clone(),
                keys: entry.machine.clone(),
                existing: entry.existing.clone(),
                link_addresses: entry.link_addresses.clone(),
                reports_address: entry.facts.address_extension.is_some(),
                address,
            }),
            image,
        })
    }
}
