//! Reads a node's state over an open connection.

use crate::cluster::desired::NodeRef;
use crate::cluster::observed::{NodeInfo, NodeState, Running};
use crate::error::Result;
use crate::talos::api::{ApiError, Configs, Connection, Saved, Stage};
use crate::talos::bootstrap::Etcd;
use crate::talos::config::MachineConfig;
use crate::talos::diff;

pub async fn in_maintenance(connection: &Connection) -> Result<NodeState, ApiError> {
    let (hardware, version, schematic) = tokio::try_join!(
        connection.hardware(),
        connection.version_in_maintenance(),
        connection.schematic()
    )?;
    Ok(NodeState::Maintenance(Box::new(NodeInfo {
        address: connection.address.clone(),
        hardware,
        version,
        schematic,
    })))
}

pub async fn configured(connection: &Connection, node: &NodeRef) -> Result<NodeState, ApiError> {
    let status = connection.status().await?;
    if !matches!(status.stage, Stage::Booting | Stage::Running) {
        return Ok(NodeState::Busy(status.stage));
    }
    let configs = async {
        let version = connection.version().await?;
        Ok((connection.configs(&version).await?, version))
    };
    let (hardware, schematic, (Configs { active, saved }, version), hostname, services) = tokio::try_join!(
        connection.hardware(),
        connection.schematic(),
        configs,
        connection.hostname(),
        connection.services()
    )?;
    let parse =
        |text| MachineConfig::parse(text).map_err(|error| ApiError::NoAnswer(error.to_string()));
    let config = parse(&active)?;
    let is_on_trial = match &saved {
        Saved::Text(text) if text.expose() != active.expose() => {
            !diff::changes(&config, &parse(text)?, &[]).is_empty()
        }
        Saved::Text(_) | Saved::Same => false,
        Saved::Other => true,
    };
    let mut running = Running {
        status,
        config,
        is_on_trial,
        hostname,
        services,
        etcd: Etcd::Unknown,
        dry_run: None,
    };
    running.etcd = match running.service("etcd").filter(|_| node.is_control_plane()) {
        Some(etcd) if etcd.state == "Running" => Etcd::HasData,
        Some(etcd) => match connection.has_etcd_data().await {
            Ok(true) => Etcd::HasData,
            // Before etcd is "Preparing", its storage may not be mounted. An empty folder proves
            // nothing then.
            Ok(false) if etcd.state == "Preparing" || etcd.has_given_up() => Etcd::Empty,
            _ => Etcd::Unknown,
        },
        None => Etcd::Unknown,
    };
    let info = NodeInfo {
        address: connection.address.clone(),
        hardware,
        version: Some(version),
        schematic,
    };
    Ok(NodeState::Configured(Box::new(info), Box::new(running)))
}
