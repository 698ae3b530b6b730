//! Every node's finished config, always from the base plus the patches.

use std::cell::RefCell;
use std::rc::Rc;

use super::credentials::Credentials;
use super::desired::{Desired, Lookup};
use super::image::Image;
use super::layout::{Boot, Layout, Seat};
use super::lint::{Finding, lint};
use super::patches::Patches;
use crate::error::{self, Error, Problems, Result};
use crate::image::{Findings, Supply};
use crate::netboot::StaticNetwork;
use crate::progress;
use crate::project::{LockedCluster, Project};
use crate::secret::Secret;
use crate::talos::config::{Cluster, Link, MachineConfig, Node};
use crate::talos::patch::Patch;

pub struct Blueprint {
    pub cluster: Cluster,
    pub nodes: Vec<Wanted>,
    pub credentials: Credentials,
    /// The values of encrypted patches, which nothing may show.
    pub encrypted: Vec<Secret>,
    pub findings: RefCell<Findings>,
}

pub struct Wanted {
    pub seat: Seat,
    pub image: Rc<Image>,
    pub config: MachineConfig,
    /// Its `ip`, as the boot server hands it out.
    pub network: Option<StaticNetwork>,
    /// Whether `up` runs the boot server for it.
    pub is_served: bool,
    /// Whether the project chose the install disk, which on a cloud platform it need not.
    pub names_install_disk: bool,
}

impl Wanted {
    /// False if a patch names another.
    pub fn has_own_installer(&self) -> bool {
        let named = self.config.get(&["machine", "install", "image"]);
        named.and_then(|name| name.as_str()) == Some(&self.image.installer)
    }
}

impl Blueprint {
    /// It writes nothing.
    pub async fn draw(project: &Project, supply: &Supply, lookup: Lookup) -> Result<Self> {
        let layout = Layout::new(project)?;
        let (mut reader, mut patches) = (Patches::default(), Vec::new());
        for member in &layout.members {
            let mut levels = Vec::new();
            for depth in [0, 2, 4] {
                levels.push(reader.at(project, &member.path()[..depth]).await);
            }
            patches.push(error::all(levels).map(|levels| levels.concat()));
        }
        let desired = Desired::resolve(project, &layout, supply, lookup).await;
        let (Desired { cluster, nodes, mut findings }, patches) =
            error::both(desired, error::all(patches))?;
        let credentials = Credentials::open(project, layout.spec, supply.pins.cluster()).await?;
        let secrets = &credentials.secrets;
        let nodes = nodes.into_iter().zip(&patches).zip(&layout.members).map(
            |(((node, image), patches), member)| {
                Ok(Wanted {
                    seat: member.seat(),
                    image,
                    config: patched(MachineConfig::new(&cluster, &node, secrets), &node, patches)?,
                    network: static_network(&cluster, &node),
                    is_served: member.boot == Boot::Network
                        || member.boot == Boot::Seed && project.file.serve.is_some(),
                    names_install_disk: member.install_disk().is_some(),
                })
            },
        );
        let nodes = error::all(nodes)?;
        findings.cluster(LockedCluster {
            id: secrets.cluster_id(),
            contract: cluster.contract,
            kubernetes: cluster.kubernetes.clone(),
        });
        supply.pins.check_frozen(&findings, &[])?;
        Ok(Self {
            cluster,
            nodes,
            credentials,
            encrypted: reader.encrypted,
            findings: findings.into(),
        })
    }

    /// Comes before a config is handed out, so that none exists whose secrets could be lost.
    pub async fn save(&self, supply: &Supply) -> Result<()> {
        self.credentials.save().await?;
        supply.pins.save(&self.findings.borrow(), true)
    }

    pub fn seats(&self) -> Vec<Seat> {
        self.nodes.iter().map(|node| node.seat.clone()).collect()
    }
}

fn static_network(cluster: &Cluster, node: &Node) -> Option<StaticNetwork> {
    Some(StaticNetwork {
        address: ipnet::IpNet::new(node.ip?, cluster.node_subnet?.0.prefix_len()).ok()?,
        gateway: cluster.gateway,
        dns: cluster.dns.clone(),
        link: if let Link::Named(name) = &node.link { Some(name.clone()) } else { None },
    })
}

/// Blames each finding on the patch that brought it about.
fn patched(mut config: MachineConfig, node: &Node, patches: &[Rc<Patch>]) -> Result<MachineConfig> {
    let mut blamed: Vec<(Finding, &Patch)> = Vec::new();
    for patch in patches {
        patch.apply(&mut config)?;
        let cause = |finding: &Finding| {
            blamed
                .iter()
                .find(|(earlier, _)| earlier == finding)
                .map_or(&**patch, |(_, cause)| *cause)
        };
        blamed = lint(&config, node)
            .into_iter()
            .map(|finding| (finding.clone(), cause(&finding)))
            .collect();
    }
    let mut problems = Problems::default();
    for (Finding { is_fatal, message, hint }, patch) in blamed {
        let error = Error::input(message).at(patch.location()).hint(hint);
        if is_fatal { problems.add(error) } else { progress::warn_once(error.to_string()) }
    }
    problems.finish().map(|()| config)
}
