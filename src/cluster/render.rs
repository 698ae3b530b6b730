//! `render`: each node's machine config as a file.

use std::path::PathBuf;

use serde::Serialize;

use super::blueprint::{Blueprint, Wanted};
use super::desired::Lookup;
use super::layout::Seat;
use super::serve;
use crate::error::{self, Error, Result};
use crate::files::{self, Access};
use crate::image::Supply;
use crate::model::{Address, Name, NodeName};
use crate::progress;
use crate::project::{Project, Role};
use crate::yaml::{self, Document};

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

/// `out` beside the project file, unless another cluster of that folder has its files there.
fn default_out(project: &Project, name: &Name) -> Result<PathBuf> {
    let out = project.dir().join("out");
    let talosconfig = Document::read(&out.join("talosconfig")).ok();
    let context = talosconfig.and_then(|document| document.value(&["context"]));
    let is_there = |other: &Name| context.as_ref().is_some_and(|it| it.text() == other.as_ref());
    let Some((other, _)) = project.other_clusters()?.into_iter().find(|(other, _)| is_there(other))
    else {
        return Ok(out);
    };
    let own = out.join(name.as_ref());
    progress::warn(format_args!(
        "{} holds the files of cluster {other}, so these go to {}; choose a folder with --out",
        out.display(),
        own.display()
    ));
    Ok(own)
}

/// A parallel run may save its new secrets first, and then the configs are made again from those.
async fn draw_and_save(project: &Project, supply: &Supply) -> Result<Blueprint> {
    loop {
        let blueprint = Blueprint::draw(project, supply, Lookup::Recall).await?;
        blueprint.credentials.refuse_shared_if_unlocked(project)?;
        match blueprint.save(supply).await {
            Err(_) if blueprint.credentials.is_outdated() => continue,
            saved => saved?,
        }
        serve::begin_records(project, &blueprint, supply)?;
        return Ok(blueprint);
    }
}

pub async fn render(project: &Project, supply: &Supply, out: Option<PathBuf>) -> Result<Rendered> {
    let blueprint = draw_and_save(project, supply).await?;
    let out = out.map_or_else(|| default_out(project, &blueprint.cluster.name), Ok)?;
    let control_planes = blueprint.seats().into_iter().filter(Seat::is_control_plane);
    let endpoints: Vec<Address> = control_planes.filter_map(|seat| seat.address).collect();
    let admin = blueprint.credentials.secrets.talos_admin()?;
    let talosconfig = yaml::emit(&admin.talosconfig(blueprint.cluster.name.as_ref(), &endpoints));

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
