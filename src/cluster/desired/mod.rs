//! Every node's finished config, always from the base plus the patches.

pub mod addons;
pub mod image;
pub mod nodes;

use std::cell::RefCell;
use std::rc::Rc;

use ipnet::IpNet;

use self::addons::Addons;
use self::image::Image;
use self::nodes::{Allocations, Boot, NodeEntry, NodeList, NodeRef};
use super::load::images::{FactoryAccess, Resolved};
use super::load::patches::Patches;
use super::load::secrets_file::SecretsFile;
use super::observe::NodeInfo;
use crate::error::{self, Result};
use crate::image::{Fetcher, LockEntries};
use crate::model::{Host, Name, NodeName};
use crate::netboot::{StaticNetwork, Token};
use crate::progress;
use crate::project::{LockedCluster, MachineSpec, Project};
use crate::provider::{Machine, Network};
use crate::secret::Secret;
use crate::talos::config::{Cluster, Link, MachineConfig};
use crate::talos::generate;
use crate::talos::lint::{NodeContext, ProjectContext};
use crate::talos::patch::{self, Patch};

/// All that comes from files and the Factory. What the clouds assign completes it.
pub struct Sources<'a> {
    pub project: &'a Project,
    pub secrets_file: Rc<SecretsFile>,
    pub addons: Addons<'a>,
    resolved: Resolved,
    /// In the order of the layout's members.
    patches: Vec<Vec<Rc<Patch>>>,
    encrypted: Vec<Secret>,
    lock_entries: Rc<RefCell<LockEntries>>,
}

pub struct DesiredCluster {
    pub cluster: Cluster,
    /// Where users reach the Kubernetes API, if that is not at a control plane.
    pub front: Option<Host>,
    pub network: Network,
    pub nodes: Vec<DesiredNode>,
    /// Our machines that have left the project, each with its target.
    pub orphans: Vec<(Name, Machine)>,
    pub secrets_file: Rc<SecretsFile>,
    /// The values of encrypted patches, which nothing may show.
    pub encrypted: Vec<Secret>,
    pub lock_entries: Rc<RefCell<LockEntries>>,
    /// Whether an add-on is the network plug-in.
    pub brings_cni: bool,
}

pub struct DesiredNode {
    pub node_ref: NodeRef,
    pub pool: Name,
    pub image: Rc<Image>,
    pub config: MachineConfig,
    /// Those that made the config, for pointing into them.
    pub patches: Vec<Rc<Patch>>,
    /// Its `ip`, as the boot server hands it out.
    pub network: Option<StaticNetwork>,
    /// Whether `up` runs the boot server for it.
    pub is_served: bool,
    /// Whether its install disk is chosen, which on a cloud platform it need not be.
    pub names_install_disk: bool,
    /// None unless `up` makes its machine.
    pub provision: Option<MachineRequest>,
}

pub struct MachineRequest {
    pub target: Name,
    pub place: Name,
    pub spec: MachineSpec,
    pub has_own_id: bool,
    pub address: Option<IpNet>,
}

impl DesiredNode {
    /// False if a patch names another.
    pub fn has_own_installer(&self) -> bool {
        self.config.installer() == Some(&self.image.installer)
    }

    /// How what the machine runs differs from its image, unless a patch has replaced that.
    pub fn difference(&self, machine: &NodeInfo) -> Option<String> {
        self.image.difference(machine).filter(|_| self.has_own_installer())
    }
}

impl<'a> Sources<'a> {
    /// It writes nothing.
    pub async fn new(
        project: &'a Project,
        fetcher: &Fetcher,
        access: FactoryAccess,
    ) -> Result<Self> {
        let node_list = NodeList::new(project)?;
        let (addons, mut reader, mut patches) =
            (Addons::read(&node_list), Patches::default(), Vec::new());
        for entry in &node_list.entries {
            let mut levels =
                vec![addons.as_ref().map_or(Ok(Vec::new()), |addons| addons.patches(entry))];
            for depth in [0, 2, 4] {
                levels.push(reader.at(project, &entry.path()[..depth]).await);
            }
            patches.push(error::all(levels).map(|levels| levels.concat()));
        }
        let mut lock_entries = LockEntries::default();
        let resolved =
            Resolved::resolve(project, &node_list, fetcher, access, &mut lock_entries).await;
        let subnets = match patches.iter().flatten().any(|own| patch::sets_subnets(own)) {
            true => Ok(()),
            false => node_list.check_subnets(),
        };
        let ((((), resolved), addons), patches) =
            error::both(error::both(error::both(subnets, resolved), addons), error::all(patches))?;
        let secrets_file = SecretsFile::open(project, fetcher.pins.cluster()).await?.into();
        Ok(Self {
            project,
            secrets_file,
            addons,
            resolved,
            patches,
            encrypted: reader.encrypted,
            lock_entries: Rc::new(lock_entries.into()),
        })
    }

    /// Before any cloud is asked.
    pub fn known(&self, fetcher: &Fetcher) -> Allocations {
        Allocations::new(self.secrets_file.secrets.cluster_id(), fetcher.pins.cluster())
    }

    pub fn complete(
        &self,
        known: Allocations,
        fetcher: &Fetcher,
    ) -> Result<(DesiredCluster, NodeList<'a>)> {
        let node_list = NodeList::knowing(self.project, known)?;
        node_list.check()?;
        let mut cluster = self.resolved.cluster(&node_list, &self.addons)?;
        let nodes = self.nodes(&node_list, &mut cluster)?;
        let Allocations { cluster_id: id, addresses, outputs, targets, .. } =
            node_list.known.clone();
        let (contract, kubernetes) = (cluster.contract, cluster.kubernetes.clone());
        self.lock_entries.borrow_mut().cluster(LockedCluster {
            id,
            contract,
            kubernetes,
            targets,
            addresses,
            outputs,
        });
        fetcher.pins.check_frozen(&self.lock_entries.borrow(), &[])?;
        let network = Network {
            range: node_list.range().0,
            nodes: cluster.node_subnet.map(|subnet| subnet.0),
            gateway: cluster.gateway,
            dns: cluster.dns.clone(),
            endpoint: node_list.spec.endpoint.clone(),
            shared_address: node_list.shared_address(),
        };
        let desired = DesiredCluster {
            front: node_list.front()?,
            orphans: node_list.orphans(),
            secrets_file: self.secrets_file.clone(),
            encrypted: self.encrypted.clone(),
            lock_entries: self.lock_entries.clone(),
            brings_cni: self.addons.has("cilium"),
            cluster,
            network,
            nodes,
        };
        Ok((desired, node_list))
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
        let configs = generate::configs(cluster, &contexts, &project, &self.secrets_file.secrets)?;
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
        let image = self.resolved.image(entry)?;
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
            node: self.resolved.node(node_list, entry)?,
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
        cluster: &Cluster,
        entry: &NodeEntry,
        NodeContext { node, patches, .. }: NodeContext,
        mut config: MachineConfig,
    ) -> Result<DesiredNode> {
        let image = self.resolved.image(entry)?.clone();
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
            provision: provision.map(|((target, _), place)| MachineRequest {
                target: target.clone(),
                place: place.clone(),
                spec: entry.machine.clone(),
                has_own_id: entry.node.machine.vmid.is_some(),
                address,
            }),
            image,
        })
    }
}

impl DesiredCluster {
    /// With only the lock's word for what the clouds have assigned. It writes nothing.
    pub async fn draw(project: &Project, fetcher: &Fetcher, access: FactoryAccess) -> Result<Self> {
        let sources = Sources::new(project, fetcher, access).await?;
        let (desired, node_list) = sources.complete(sources.known(fetcher), fetcher)?;
        let unknown = [
            (
                node_list.has_public_endpoint() && node_list.public_endpoint().is_none(),
                "the endpoint's public address",
            ),
            (
                node_list.entries.iter().any(|entry| node_list.lacks_region(entry)),
                "the Proxmox cluster's name, for the region label",
            ),
        ];
        for (_, what) in unknown.into_iter().filter(|(is_unknown, _)| *is_unknown) {
            progress::warn(format_args!(
                "the configs lack {what}, which `talosimg up` has yet to learn"
            ));
        }
        Ok(desired)
    }

    /// Comes before a config is handed out, so that none exists whose secrets could be lost.
    pub async fn save(&self, fetcher: &Fetcher) -> Result<()> {
        self.secrets_file.save().await?;
        fetcher.pins.save(&self.lock_entries.borrow(), true)
    }

    pub fn node_refs(&self) -> Vec<NodeRef> {
        self.nodes.iter().map(|node| node.node_ref.clone()).collect()
    }

    pub fn token(&self, node: &NodeName) -> Token {
        Token::new(self.secrets_file.secrets.derive(&format!("url {node}")))
    }
}
