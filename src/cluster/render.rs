//! `render`: each node's machine config as a file.

use std::path::Path;

use serde::Serialize;

use super::blueprint::{Blueprint, Wanted};
use super::desired::Lookup;
use super::layout::Seat;
use crate::error::{self, Error, Result};
use crate::files::{self, Access};
use crate::image::Supply;
use crate::model::{Address, NodeName};
use crate::project::{Project, Role};
use crate::yaml;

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
    let blueprint = Blueprint::draw(project, supply, Lookup::Recall).await?;
    let control_planes = blueprint.seats().into_iter().filter(Seat::is_control_plane);
    let endpoints: Vec<Address> = control_planes.filter_map(|seat| seat.address).collect();
    let admin = blueprint.credentials.secrets.talos_admin()?;
    let talosconfig = yaml::emit(&admin.talosconfig(blueprint.cluster.name.as_ref(), &endpoints));

    blueprint.save(supply).await?;
    let write = |name: &str, text: &str| {
        let path = out.join(name);
        files::update(&path, text.as_bytes(), Access::OwnerOnly)?;
        Ok::<_, Error>(path.display().to_string())
    };
    let written = blueprint.nodes.into_iter().map(|Wanted { seat, image, config, .. }| {
        let path = write(&format!("{}.yaml", seat.name), config.text().expose())?;
        let Seat { name, role, address, .. } = seat;
        Ok(RenderedNode { name, role, address, installer: image.installer.clone(), path })
    });
    Ok(Rendered { nodes: error::all(written)?, talosconfig: write("talosconfig", &talosconfig)? })
}
