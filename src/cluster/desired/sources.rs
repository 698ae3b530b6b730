//! The input of the desire stage, and the step from it to a [`DesiredCluster`].

use std::collections::BTreeMap;
use std::rc::Rc;

use ipnet::IpNet;

use super::addons::{self, Addons};
use super::cluster::{DesiredCluster, DesiredNode, MachineRequest};
use super::image::Image;
use super::nodes::{Allocations, Boot, NodeEntry, NodeList};
use super::settings;
use crate::error::{self, Error, Result};
use crate::model::{Host, KubernetesVersion, Minor, Name};
use crate::netboot::StaticNetwork;
use crate::progress;
use crate::project::{Cni, LockedCluster, Project, Role};
use crate::provider::Network;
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
            range: node_list.range().0,
            nodes: cluster.node_subnet.map(|subnet| subnet.0),
            gateway: cluster.gateway,
            dns: cluster.dns.clone(),
            endpoint: node_list.spec.endpoint.clone(),
            shared_address: node_list.shared_address(),
        };

        Ok(DesiredCluster {
            user_endpoint: node_list.front()?,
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
        let fronts = spec
            .endpoint
            .host
            .clone()
            .into_iter()
            .chain(node_list.public_endpoint().map(Host::from));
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
                .chain(fronts.filter(|_| node_list.is_on_hetzner()))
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
            has_private_link: node_list.is_on_hetzner(),
            manifests: self.manifests.clone(),
        })
    }

    fn image(&self, entry: &NodeEntry) -> Result<&Rc<Image>> {
        self.images.get(entry.pool_name).ok_or_else(|| Error::input("a pool has no image"))
    }

    fn node_settings(&self, node_list: &NodeList, entry: &NodeEntry) -> Result<Node> {
        let mut node = settings::node(node_list, entry, self.image(entry)?)?;
        if let Some((_, target)) = entry.target.filter(|_| entry.is_on_hetzner()) {
            node.link = Link::Dhcp(settings::hetzner_links(node_list, target, node.role)?);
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
            controller_presets: addons::CONTROLLERS.into(),
            may_have_approver: self.addons.may_have_approver(),
            encrypted: &self.encrypted,
        };
        let configs = generate::configs(cluster, &contexts, &project, &self.secrets)?;
        let nodes = node_list.entries.iter().zip(contexts).zip(configs);
        error::all(nodes.map(|((entry, context), config)| {
            self.desired_node(node_list, cluster, entry, context, config)
        }))
    }

    fn context<'c>(
        &'c self,
        node_list: &NodeList,
        entry: &'c NodeEntry,
        patches: &'c [Rc<Patch>],
    ) -> Result<NodeContext<'c>> {
        let image = self.image(entry)?;
        let secureboot = image.variant.secureboot;
        let missing_tpm = if entry.is_on_hetzner() {
            Some((
                "Hetzner's servers have no TPM and take no `secureboot` image",
                "use a `nodeID`, `kms` or `static` key in place of `tpm`",
            ))
        } else {
            (entry.is_on_proxmox() && !entry.machine.tpm.unwrap_or(secureboot)).then_some((
                "the VM gets no TPM",
                "give the image `secureboot: true` and the `machine` `tpm: true`, or use another kind of key",
            ))
        };
        Ok(NodeContext {
            node: self.node_settings(node_list, entry)?,
            patches,
            path: entry.path(),
            talos: image.release.version.minor(),
            secureboot,
            extensions: image.official_extensions(self.project),
            missing_tpm,
            may_have_controller: self.addons.may_have_controller(entry),
            has_maintenance_address: entry.node.maintenance_address.is_some(),
            boots_with_ip: entry.ip.is_some()
                && (entry.is_on_proxmox() || entry.boot() != Boot::Elsewhere),
        })
    }

    fn desired_node(
        &self,
        node_list: &NodeList,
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
        let provision = entry.target.zip(entry.place).filter(|_| entry.has_managed_machine());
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
            machine: provision.map(|((target, _), place)| MachineRequest {
                target: target.clone(),
                place: place.clone(),
                spec: entry.machine.clone(),
                existing: node_list.allocations.machine(entry).cloned(),
                has_own_id: entry.node.machine.vmid.is_some(),
                address,
            }),
            image,
        })
    }
}
