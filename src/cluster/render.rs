//! `render`: each node's machine config, always from the base plus the patches.

use std::path::Path;
use std::rc::Rc;

use serde::Serialize;

use super::credentials::Credentials;
use super::desired::Desired;
use super::layout::Layout;
use super::lint::{Finding, lint};
use super::patches::Patches;
use crate::error::{self, Error, Problems, Result};
use crate::files::{self, Access};
use crate::image::Supply;
use crate::model::{Address, NodeName};
use crate::progress;
use crate::project::{LockedCluster, Project, Role};
use crate::talos::config::{MachineConfig, Node};
use crate::talos::patch::Patch;

#[derive(Serialize)]
pub struct Rendered {
    pub nodes: Vec<RenderedNode>,
    pub talosconfig: String,
}

#[derive(Serialize)]
pub struct RenderedNode {
    pub name: NodeName,
    pub role: Role,
    pub address: Option<Address>,
    pub installer: String,
    pub path: String,
}

pub async fn render(project: &Project, supply: &Supply, out: &Path) -> Result<Rendered> {
    let layout = Layout::new(project)?;
    let (mut reader, mut patches) = (Patches::default(), Vec::new());
    for member in &layout.members {
        let mut levels = Vec::new();
        for depth in [0, 2, 4] {
            levels.push(reader.at(project, &member.path()[..depth]).await);
        }
        patches.push(error::all(levels).map(|levels| levels.concat()));
    }
    let (desired, patches) =
        error::both(Desired::resolve(project, &layout, supply).await, error::all(patches))?;
    let Desired { cluster, nodes, mut findings } = desired;
    let mut credentials = Credentials::open(project, layout.spec, supply.pins.cluster()).await?;
    let secrets = &credentials.secrets;
    let configs = nodes
        .iter()
        .zip(&patches)
        .map(|(node, patches)| patched(MachineConfig::new(&cluster, node, secrets), node, patches));
    let configs = error::all(configs)?;
    // The Talos API is never reached through the VIP, which exists only while etcd is healthy.
    let endpoints: Vec<Address> =
        layout.control_planes().filter_map(|member| member.address()).collect();
    let talosconfig = secrets.talosconfig(&cluster.name, &endpoints.iter().collect::<Vec<_>>())?;
    findings.cluster(LockedCluster {
        id: secrets.cluster_id(),
        contract: cluster.contract,
        kubernetes: cluster.kubernetes,
    });
    supply.pins.check_frozen(&findings, &[])?;

    // In this order, so that no config exists whose secrets could be lost or made again.
    credentials.save().await?;
    supply.pins.save(&findings, true)?;
    let write = |name: &str, text: &crate::secret::Secret| {
        let path = out.join(name);
        if !std::fs::read(&path).is_ok_and(|old| old == text.expose().as_bytes()) {
            files::write(&path, text.expose().as_bytes(), Access::OwnerOnly)?;
        }
        Ok::<_, Error>(path.display().to_string())
    };
    let written =
        nodes.into_iter().zip(configs).zip(&layout.members).map(|((node, config), member)| {
            let path = write(&format!("{}.yaml", node.name), &config.text())?;
            Ok(RenderedNode {
                name: node.name,
                role: node.role,
                address: member.address(),
                installer: node.installer,
                path,
            })
        });
    Ok(Rendered { nodes: error::all(written)?, talosconfig: write("talosconfig", &talosconfig)? })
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
