//! Every node's finished config, always from the base plus the patches.

use std::cell::RefCell;
use std::rc::Rc;

use ipnet::IpNet;

use super::addons::Addons;
use super::configs::{self, Recipe, Sources};
use super::credentials::Credentials;
use super::desired::{Desired, Lookup};
use super::image::Image;
use super::layout::{Boot, Known, Layout, Seat};
use super::observe::Machine;
use super::patches::Patches;
use crate::error::{self, Result};
use crate::image::{Findings, Supply};
use crate::model::{Host, Name, NodeName};
use crate::netboot::{StaticNetwork, Token};
use crate::progress;
use crate::project::{LockedCluster, MachineSpec, Project};
use crate::provider::{Found, Network};
use crate::secret::Secret;
use crate::talos::config::{Cluster, Link, MachineConfig};
use crate::talos::patch::Patch;

/// All that comes from files and the Factory. What the clouds assign completes it.
pub struct Draft<'a> {
    pub project: &'a Project,
    pub credentials: Rc<Credentials>,
    pub addons: Addons<'a>,
    desired: Desired,
    /// In the order of the layout's members.
    patches: Vec<Vec<Rc<Patch>>>,
    encrypted: Vec<Secret>,
    findings: Rc<RefCell<Findings>>,
}

pub struct Blueprint {
    pub cluster: Cluster,
    /// Where users reach the Kubernetes API, if that is not at a control plane.
    pub front: Option<Host>,
    pub network: Network,
    pub nodes: Vec<Wanted>,
    /// Our machines that have left the project, each with its target.
    pub departed: Vec<(Name, Found)>,
    pub credentials: Rc<Credentials>,
    /// The values of encrypted patches, which nothing may show.
    pub encrypted: Vec<Secret>,
    pub findings: Rc<RefCell<Findings>>,
    /// Whether an add-on is the network plug-in.
    pub brings_cni: bool,
}

pub struct Wanted {
    pub seat: Seat,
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
    pub provision: Option<Provision>,
}

pub struct Provision {
    pub target: Name,
    pub place: Name,
    pub spec: MachineSpec,
    pub has_own_id: bool,
    pub address: Option<IpNet>,
}

impl Wanted {
    /// False if a patch names another.
    pub fn has_own_installer(&self) -> bool {
        let named = self.config.get(&["machine", "install", "image"]);
        named.and_then(|name| name.as_str()) == Some(&self.image.installer)
    }

    /// How what the machine runs differs from its image, unless a patch has replaced that.
    pub fn difference(&self, machine: &Machine) -> Option<String> {
        self.image.difference(machine).filter(|_| self.has_own_installer())
    }
}

impl<'a> Draft<'a> {
    /// It writes nothing.
    pub async fn new(project: &'a Project, supply: &Supply, lookup: Lookup) -> Result<Self> {
        let layout = Layout::new(project)?;
        let (addons, mut reader, mut patches) =
            (Addons::read(&layout), Patches::default(), Vec::new());
        for member in &layout.members {
            let mut levels =
                vec![addons.as_ref().map_or(Ok(Vec::new()), |addons| addons.patches(member))];
            for depth in [0, 2, 4] {
                levels.push(reader.at(project, &member.path()[..depth]).await);
            }
            patches.push(error::all(levels).map(|levels| levels.concat()));
        }
        let mut findings = Findings::default();
        let desired = Desired::resolve(project, &layout, supply, lookup, &mut findings).await;
        let subnets = match patches.iter().flatten().any(|own| configs::patches_subnets(own)) {
            true => Ok(()),
            false => layout.check_subnets(),
        };
        let ((((), desired), addons), patches) =
            error::both(error::both(error::both(subnets, desired), addons), error::all(patches))?;
        let credentials = Credentials::open(project, supply.pins.cluster()).await?.into();
        Ok(Self {
            project,
            credentials,
            addons,
            desired,
            patches,
            encrypted: reader.encrypted,
            findings: Rc::new(findings.into()),
        })
    }

    /// Before any cloud is asked.
    pub fn known(&self, supply: &Supply) -> Known {
        Known::new(self.credentials.secrets.cluster_id(), supply.pins.cluster())
    }

    pub fn complete(&self, known: Known, supply: &Supply) -> Result<(Blueprint, Layout<'a>)> {
        let layout = Layout::knowing(self.project, known)?;
        layout.check()?;
        let mut cluster = self.desired.cluster(&layout, &self.addons)?;
        let nodes = self.nodes(&layout, &mut cluster)?;
        let Known { cluster_id: id, addresses, assigned, targets, .. } = layout.known.clone();
        let (contract, kubernetes) = (cluster.contract, cluster.kubernetes.clone());
        self.findings.borrow_mut().cluster(LockedCluster {
            id,
            contract,
            kubernetes,
            targets,
            addresses,
            assigned,
        });
        supply.pins.check_frozen(&self.findings.borrow(), &[])?;
        let network = Network {
            range: layout.range().0,
            nodes: cluster.node_subnet.map(|subnet| subnet.0),
            gateway: cluster.gateway,
            dns: cluster.dns.clone(),
            endpoint: layout.spec.endpoint.clone(),
            shared_address: layout.shared_address(),
        };
        let blueprint = Blueprint {
            front: layout.front()?,
            departed: layout.departed(),
            credentials: self.credentials.clone(),
            encrypted: self.encrypted.clone(),
            findings: self.findings.clone(),
            brings_cni: self.addons.has("cilium"),
            cluster,
            network,
            nodes,
        };
        Ok((blueprint, layout))
    }

    fn nodes(&self, layout: &Layout, cluster: &mut Cluster) -> Result<Vec<Wanted>> {
        let recipes =
            error::all(layout.members.iter().zip(&self.patches).map(|(member, patches)| {
                let (node, image) = self.desired.node(layout, member)?;
                Ok(Recipe { member, node, image, patches })
            }))?;
        let (addons, secrets) = (&self.addons, &self.credentials.secrets);
        let sources = Sources { layout, addons, secrets, encrypted: &self.encrypted };
        let finished = configs::finish(&sources, cluster, &recipes)?;
        let nodes = recipes.into_iter().zip(finished);
        Ok(nodes.map(|(recipe, config)| self.wanted(cluster, recipe, config)).collect())
    }

    fn wanted(&self, cluster: &Cluster, recipe: Recipe, mut config: MachineConfig) -> Wanted {
        let Recipe { member, node, image, patches } = recipe;
        let address = member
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
        let provision = member.target.zip(member.place).filter(|_| member.is_provided());
        Wanted {
            seat: member.seat(),
            pool: member.pool_name.clone(),
            config,
            patches: patches.to_vec(),
            network: address.map(|address| StaticNetwork {
                address,
                gateway: cluster.gateway,
                dns: cluster.dns.clone(),
                link: if let Link::Named(name) = &node.link { Some(name.clone()) } else { None },
            }),
            is_served: match member.boot() {
                Boot::Elsewhere => false,
                Boot::Network => true,
                Boot::Seed => member.is_provided() || self.project.file.serve.is_some(),
            },
            names_install_disk: member.install_disk().is_some() || member.boot() == Boot::Network,
            provision: provision.map(|((target, _), place)| Provision {
                target: target.clone(),
                place: place.clone(),
                spec: member.machine.clone(),
                has_own_id: member.node.machine.vmid.is_some(),
                address,
            }),
            image,
        }
    }
}

impl Blueprint {
    /// With only the lock's word for what the clouds have assigned. It writes nothing.
    pub async fn draw(project: &Project, supply: &Supply, lookup: Lookup) -> Result<Self> {
        let draft = Draft::new(project, supply, lookup).await?;
        let (blueprint, layout) = draft.complete(draft.known(supply), supply)?;
        let unknown = [
            (
                layout.has_public_endpoint() && layout.public_endpoint().is_none(),
                "the endpoint's public address",
            ),
            (
                layout.members.iter().any(|member| layout.lacks_region(member)),
                "the Proxmox cluster's name, for the region label",
            ),
        ];
        for (_, what) in unknown.into_iter().filter(|(is_unknown, _)| *is_unknown) {
            progress::warn(format_args!(
                "the configs lack {what}, which `talosimg up` has yet to learn"
            ));
        }
        Ok(blueprint)
    }

    /// Comes before a config is handed out, so that none exists whose secrets could be lost.
    pub async fn save(&self, supply: &Supply) -> Result<()> {
        self.credentials.save().await?;
        supply.pins.save(&self.findings.borrow(), true)
    }

    pub fn seats(&self) -> Vec<Seat> {
        self.nodes.iter().map(|node| node.seat.clone()).collect()
    }

    pub fn token(&self, node: &NodeName) -> Token {
        Token::new(self.credentials.secrets.derive(&format!("url {node}")))
    }
}
