//! The input of the desire stage, and the step from it to a [`DesiredCluster`].

use std::collections::BTreeMap;
use std::rc::Rc;

use ipnet::IpNet;

use super::addons::{self, Addons};
use super::cluster::{DesiredCluster, DesiredNode, MachineRequest};
use super::image::Image;
use super::nodes::{Allocations, NodeEntry, NodeList};
use super::settings;
use crate::error::{self, Error, Result};
use crate::model::{Host, KubernetesVersion, Minor, Name};
use crate::netboot::StaticNetwork;
use crate::progress;
use crate::project::{Cni, LockedCluster, Project, Role};
use crate::provider::{Boot, Network, PublicAddress};
use crate::secret::Secret;
use crate::talos::config::{Cluster, Link, MachineConfig, Node};
use crate::talos::lint::{NodeContext, ProjectContext};
use crate::talos::patch::Patch;
use crate::talos::{Secrets, generate};

/// Everything that comes from the project's files and from the Factory. It is plain data.
pub struct Sources<'a> {
    pub project: &'a Project,
    pub secrets: Rc<Secrets>,
    pub addons: Addons<'a>,
    /// Each pool's image.
    pub images: BTreeMap<Name, Rc<Image>>,
    pub contract: Minor,
    pub kubernetes: KubernetesVersion,
    /// Each manifest's name and contents.
    pub manifests: Vec<(String, Secret)>,
    /// Each node's patches, in the order of the node list.
    pub patches: Vec<Vec<Rc<Patch>>>,
    /// The values in encrypted patches, which no output may show.
    pub encrypted: Vec<Secret>,
}

impl Sources<'_> {
    pub fn desire(&self, node_list: &NodeList, has_new_secrets: bool) -> Result<DesiredCluster> {
        node_list.check()?;
        let mut cluster = self.cluster_settings(node_list)?;
        let nodes = self.nodes(node_list, &mut cluster)?;
        let Allocations { cluster_id: id, addresses, outputs, targets, .. } =
            node_list.allocations.clone();
        let (contract, kubernetes) = (self.contract, self.kubernetes.clone());
        let network = Network {
            range: node_list.spec.network.range,
            nodes: cluster.node_subnet.map(|subnet| subnet.0),
            gateway: cluster.gateway,
            dns: cluster.dns.clone(),
            endpoint: node_list.spec.endpoint.clone(),
            shared_address: node_list.shared_address(),
        };

        Ok(DesiredCluster {
            user_endpoint: node_list.user_endpoint()?,
            has_pending_endpoint: node_list.public_endpoint() == PublicAddress::Pending,
            orphan_machines: node_list.orphans(),
            releases: Vec::new(),
            has_cni_addon: self.addons.has("cilium"),
            secrets: self.secrets.clone(),
            has_new_secrets,
            encrypted: self.encrypted.clone(),
            locked: LockedCluster { id, contract, kubernetes, targets, addresses, outputs },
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
        Ok(Cluster {
            name: spec.name.clone(),
            contract: self.contract,
            kubernetes: self.kubernetes.clone(),
            endpoint: node_list.endpoint()?,
            vip: spec.endpoint.vip,
            sans: spec
                .sans
                .iter()
                .cloned()
                .chain(public_names.filter(|_| node_list.private_network().is_some()))
                .collect(),
            node_subnet: node_list.node_subnet(),
            gateway: network.gateway,
            dns: network.dns.0.clone(),
            pods: node_list.pods(),
            services: node_list.services(),
            domain: network.domain.as_ref().map_or("cluster.local".into(), ToString::to_string),
            cni: network.cni.unwrap_or(if has_cilium { Cni::None } else { Cni::Flannel }),
            has_kube_proxy: network.kube_proxy.unwrap_or(!has_cilium),
            has_workers: node_list.entries.iter().any(|entry| entry.pool.role == Role::Worker),
            has_private_link: node_list.private_network().is_some(),
            manifests: self.manifests.clone(),
        })
    }

    fn image(&self, entry: &NodeEntry) -> Result<&Rc<Image>> {
        self.images.get(entry.pool_name).ok_or_else(|| Error::input("a pool has no image"))
    }

    fn node_settings(&self, node_list: &NodeList, entry: &NodeEntry) -> Result<Node> {
        let mut node = settings::node(node_list, entry, self.image(entry)?)?;
        if let Some(provider) = entry.provider() {
            let links = provider.dhcp_links(
                &node_list.spec.endpoint,
                node_list.target_endpoint().as_ref(),
                node.role,
            );
            let links = links.map_err(|error| error.at(node_list.locate(&["endpoint"])))?;
            node.link = links.map_or(node.link, Link::Dhcp);
        }
        Ok(node)
    }

    fn nodes(&self, node_list: &NodeList, cluster: &mut Cluster) -> Result<Vec<DesiredNode>> {
        let entries = || node_list.entries.iter().zip(&self.patches);
        let contexts =
            error::all(entries().map(|(entry, patches)| self.context(node_list, entry, patches)))?;
        let network = &node_list.spec.network;
        let project = ProjectContext {
            locate: &|path| node_list.locate(path),
            node_count: node_list.entries.len(),
            has_default_subnets: network.pods.0.is_empty() && network.services.0.is_empty(),
            controller_presets: addons::controller_presets(),
            may_have_approver: self.addons.may_have_approver(),
            encrypted: &self.encrypted,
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
        patches: &'c [Rc<Patch>],
    ) -> Result<NodeContext<'c>> {
        let image = self.image(entry)?;
        let secureboot = image.variant.secureboot;
        let missing_tpm =
            entry.facts.missing_tpm.filter(|tpm| !(tpm.unless_secureboot && secureboot));
        Ok(NodeContext {
            node: self.node_settings(node_list, entry)?,
            patches,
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
            names_install_disk: entry.install_disk().is_some() || entry.boot() == Boot::Network,
            machine: placed.map(|(target, place)| MachineRequest {
                target: target.name.clone(),
                place: place.clone(),
                keys: entry.machine.clone(),
                existing: entry.existing.clone(),
                address,
            }),
            image,
        })
    }
}
