//! Reaches the nodes' power controllers.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use crate::cluster::desired::{NodeEntry, NodeList};
use crate::cluster::observed::Power;
use crate::cluster::state::State;
use crate::error::{self, Error, Kind, Result};
use crate::model::NodeName;
use crate::netboot::Endpoint;
use crate::power::{Controller, Surroundings};
use crate::project::{PowerKind, PowerSpec};
use crate::secret::Secret;
use crate::yaml::Document;
use crate::{concurrent, sops};

const PASSWORD_VARIABLE: &str = "TALOSIMG_BMC_PASSWORD";

/// The controllers of those of the named nodes that have `power`. It contacts none of them.
pub async fn power_controllers(
    node_list: &NodeList<'_>,
    names: &[NodeName],
) -> Result<Vec<(NodeName, Controller)>> {
    let (project, mut files, mut opened) = (node_list.project, BTreeMap::new(), Vec::new());
    let lan = Endpoint::new(&project.serve()).ok();
    let broadcast = lan.map_or(Ipv4Addr::BROADCAST, |own| own.subnet.broadcast());
    for entry in node_list.entries.iter().filter(|entry| names.contains(&entry.name)) {
        let Some(spec) = entry.power() else { continue };
        let path = spec.password_file.as_ref().map(|file| project.dir().join(file));
        if let Some(path) = path.as_ref().filter(|path| !files.contains_key(*path)) {
            files.insert(path.clone(), Document::parse_secret(path, sops::read(path).await?)?);
        }
        let controller =
            password(entry, &spec, path.as_ref().and_then(|path| files.get_key_value(path)))
                .and_then(|password| {
                    Controller::new(
                        &spec,
                        Surroundings {
                            dir: project.dir(),
                            password,
                            macs: &entry.node.mac.0,
                            broadcast,
                        },
                    )
                });
        opened.push(
            controller
                .map(|own| (entry.name.clone(), own))
                .map_err(|error| error.context(&entry.name)),
        );
    }
    error::all(opened).map_err(|error| error::by_node::join(error, names))
}

fn password(
    entry: &NodeEntry,
    spec: &PowerSpec,
    file: Option<(&PathBuf, &Document)>,
) -> Result<Option<Secret>> {
    if spec.kind == Some(PowerKind::Wol) {
        return Ok(None);
    }
    let Some((path, document)) = file else {
        let variable = spec.password_env.as_deref().unwrap_or(PASSWORD_VARIABLE);
        return Secret::from_env(variable).map(Some).ok_or_else(|| {
            Error::input(format!("the BMC's password is missing, because {variable} is not set"))
                .hint("set it, or give `power` a `passwordFile`")
        });
    };
    let texts = document.as_text();
    let key = [entry.name.as_ref(), "password"].into_iter().find(|key| texts.get(key).is_some());
    // A block of YAML text ends with a line break, which no BMC's password has.
    let found = key.and_then(|key| texts[key].as_str()).map(|text| text.trim_end_matches('\n'));
    found.map(|text| Some(Secret::new(text))).ok_or_else(|| {
        Error::input(format!("{} has no password for this node", path.display()))
            .hint("write it as text under the node's name, or under `password` for all nodes")
    })
}

/// A BMC that does not answer only leaves its own node's state unknown. A mistake in the settings
/// is an error.
pub async fn states(
    node_list: &NodeList<'_>,
    names: &[NodeName],
    records: &State,
) -> Result<Vec<Power>> {
    let controllers = power_controllers(node_list, names).await?;
    let read = controllers.iter().map(async |(node, controller)| match controller.state().await {
        Err(error) if error.kind != Kind::Failed => Err(error.context(node)),
        state => Ok(Power {
            node: node.clone(),
            kind: controller.kind(),
            state,
            may_be_installed: records.may_be_installed(node)?,
        }),
    });
    concurrent::all(read).await
}
