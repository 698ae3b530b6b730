//! Turns a scenario into what the observe stage would have returned.

use std::rc::Rc;

use serde_json::json;

use super::file::{self, DryRun, List, Scenario, State};
use crate::cluster::desired::{DesiredCluster, DesiredNode, NodeRef, Release};
use crate::cluster::observed::{
    Membership, MissingImage, NodeInfo, NodeState, Observed, ObservedNodes, Removal, Replaced,
    Revision, Running,
};
use crate::error::{Error, Result};
use crate::kubernetes::{Cordon, NodeReport};
use crate::model::NodeName;
use crate::provider::{ResourceAction, ResourceChange, TargetPlan};
use crate::talos::api::{ApiError, Applied, Disk, EtcdMember, Hardware, Link, Service, Stage};
use crate::talos::bootstrap::{Etcd, Record};
use crate::talos::config::MachineConfig;
use crate::talos::patch::{self, Patch};
use crate::yaml::Document;

pub fn build(scenario: &Scenario, document: &Document, desired: &DesiredCluster) -> Observed {
    let cluster = &scenario.observed;
    assert!(
        cluster.nodes.keys().all(|name| desired.node(name).is_some()),
        "a node is not in the project"
    );
    let described =
        |node: &DesiredNode| cluster.nodes.get(node.name()).unwrap_or(&cluster.other_nodes);
    let state_of = |node: &DesiredNode| {
        let patch = match cluster.nodes.contains_key(node.name()) {
            true => document.child(&["observed", "nodes", node.name().as_ref(), "configDiffers"]),
            false => document.child(&["observed", "otherNodes", "configDiffers"]),
        };
        node_state(node, described(node), patch)
    };
    let mut states: Vec<NodeState> = desired.nodes.iter().map(state_of).collect();
    let orphans: Vec<Removal> = (cluster.orphans.iter())
        .map(|(name, orphan)| NodeRef::unlisted(name.clone(), orphan.role, orphan.address.clone()))
        .map(|node_ref| Removal { node_ref, machine: None })
        .collect();
    let etcd = membership(cluster, desired, &states, &orphans);

    let (mut absent, mut replaced) = (cluster.creates.clone(), Vec::new());
    for (node, state) in desired.nodes.iter().zip(&mut states) {
        if scenario.replace.as_ref() == Some(node.name()) {
            let state = std::mem::replace(state, NodeState::unreachable("it is replaced"));
            replaced.push(Replaced {
                is_lost: false,
                removal: Removal { node_ref: node.node_ref.clone(), machine: None },
                state,
            });
            absent.push(node.name().clone());
        }
    }
    let unbooted =
        desired.nodes.iter().filter(|node| node.is_served && described(node).unreachable.is_some());
    let nodes = ObservedNodes {
        states,
        absent,
        unbooted: unbooted.map(|node| node.name().clone()).collect(),
        record: cluster.bootstrap.as_deref().map(|record| match record {
            "done" => Record::Done,
            node => Record::Pending { node: node.parse().unwrap() },
        }),
        restoring: None,
        endpoint_answers: cluster.endpoint_answers,
        etcd_members: (!etcd.healthy.is_empty()).then(|| etcd.members.clone()),
    };
    let images = cluster
        .missing_images
        .iter()
        .map(|name| MissingImage { name: name.clone(), place: "a target".into() });
    let registered = desired.nodes.iter().map(|node| registered(node, described(node)));
    let releases = desired
        .releases
        .iter()
        .map(|release| revision(release, cluster.releases.get(release.name()).copied()));
    Observed {
        targets: target_plan(cluster),
        missing_images: read(cluster, List::Images, images),
        registered: read(cluster, List::Nodes, registered),
        releases: read(cluster, List::Releases, releases),
        configured: Vec::new(),
        power: Vec::new(),
        stale: Vec::new(),
        left_releases: Ok(Vec::new()),
        runs_cilium: Ok(false),
        manifests: Ok(Default::default()),
        upgrade: Ok(Default::default()),
        nodes: nodes.without(&orphans),
        secrets_are_own: match cluster.secrets_are_shared {
            true => Err(Error::input("another project uses the secrets")),
            false => Ok(()),
        },
        orphans,
        replaced,
        etcd,
    }
}

fn read<T>(cluster: &file::Cluster, list: List, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    match cluster.unreadable.contains(&list) {
        true => Err(Error::failed("the list cannot be read")),
        false => Ok(items.collect()),
    }
}

fn target_plan(cluster: &file::Cluster) -> TargetPlan {
    let firewall = cluster.firewall_differs.then(|| ResourceChange {
        precondition: Some("the firewall is updated"),
        ..ResourceChange::for_shared(ResourceAction::Change, "firewall", "its rules")
    });
    let create =
        |node: &NodeName| ResourceChange::for_machine(ResourceAction::Create, node, "a machine");
    TargetPlan {
        changes: firewall.into_iter().chain(cluster.creates.iter().map(create)).collect(),
        notes: Vec::new(),
    }
}

fn node_state(desired: &DesiredNode, node: &file::Node, patch: Option<Document>) -> NodeState {
    match (&node.unreachable, node.state) {
        (Some(error), _) => NodeState::unreachable(error),
        (_, State::Foreign) => NodeState::Foreign,
        (_, State::Rebooting) => NodeState::Busy(Stage::Rebooting),
        (_, State::Maintenance) => NodeState::Maintenance(info(desired, node).into()),
        (_, State::Running | State::Trial) => {
            NodeState::Configured(info(desired, node).into(), running(desired, node, patch).into())
        }
    }
}

fn info(desired: &DesiredNode, node: &file::Node) -> NodeInfo {
    let mac = node
        .mac
        .or(desired.node_ref.ids.first_mac())
        .map(|mac| mac.to_string())
        .unwrap_or_default();
    let link = Link {
        name: "eth0".into(),
        medium: "ether".into(),
        hardware_addr: mac.clone(),
        permanent_addr: mac,
        ..Link::default()
    };
    let disk = Disk {
        dev_path: node.disk.clone().unwrap_or("/dev/sda".into()),
        transport: "sata".into(),
        ..Disk::default()
    };
    NodeInfo {
        address: desired.node_ref.address.clone().unwrap(),
        hardware: Hardware {
            uuid: node.uuid.clone().unwrap_or(desired.name().to_string()),
            links: vec![link],
            disks: vec![disk],
            platform: node.platform,
            ..Hardware::default()
        },
        version: Some(node.talos.clone().unwrap_or(desired.image.release.version.to_string())),
        schematic: Some(desired.image.release.id),
    }
}

fn running(desired: &DesiredNode, node: &file::Node, patch: Option<Document>) -> Running {
    let mut config = MachineConfig::parse(&desired.config.text()).unwrap();
    let dry_run = patch.map(|patch| {
        patch::apply(
            &[Rc::new(Patch::read(vec![patch]).unwrap())],
            &mut config,
            desired.image.release.version.minor(),
        )
        .unwrap();
        match node.dry_run {
            DryRun::Live => Ok(Applied { reboots: false, warnings: Vec::new() }),
            DryRun::Reboot => Ok(Applied { reboots: true, warnings: Vec::new() }),
            DryRun::Refused => {
                Err(ApiError::Refused(tonic::Code::InvalidArgument, "unknown key".into()))
            }
        }
    });
    let service = |id: &str, state: &str, is_healthy| Service {
        id: id.into(),
        state: state.into(),
        is_healthy,
        last_event: String::new(),
    };
    let (etcd, etcd_service) = match node.etcd {
        _ if !desired.is_control_plane() => (Etcd::Unknown, None),
        file::Etcd::Healthy => (Etcd::HasData, Some(service("etcd", "Running", true))),
        file::Etcd::Unhealthy => (Etcd::HasData, Some(service("etcd", "Running", false))),
        file::Etcd::Empty => (Etcd::Empty, Some(service("etcd", "Preparing", false))),
        file::Etcd::GaveUp => (
            Etcd::Empty,
            Some(Service {
                last_event: "failed in the pre stage".into(),
                ..service("etcd", "Failed", false)
            }),
        ),
    };
    Running {
        status: serde_json::from_value(json!({"stage": "running"})).unwrap(),
        is_on_trial: node.state == State::Trial,
        hostname: config.short_hostname().map(String::from),
        services: etcd_service.into_iter().chain([service("kubelet", "Running", true)]).collect(),
        config,
        etcd,
        dry_run,
    }
}

/// A control plane is a member unless it shows that it has no etcd data.
fn membership(
    cluster: &file::Cluster,
    desired: &DesiredCluster,
    states: &[NodeState],
    orphans: &[Removal],
) -> Membership {
    let (mut etcd, mut hostnames) = (Membership::default(), cluster.other_members.clone());
    let listed = desired.nodes.iter().zip(states).map(|(node, state)| {
        (&node.node_ref, state.etcd(), state.running().is_some_and(Running::has_healthy_etcd))
    });
    let unlisted = orphans.iter().map(|Removal { node_ref, .. }| {
        (node_ref, Etcd::HasData, !cluster.orphans[&node_ref.name].is_dead)
    });
    for (node, data, is_healthy) in
        listed.chain(unlisted).filter(|(node, ..)| node.is_control_plane())
    {
        etcd.control_planes.push(node.clone());
        etcd.healthy.extend(is_healthy.then(|| node.clone()));
        match data {
            Etcd::HasData | Etcd::Unknown => hostnames.push(node.short_name().into()),
            Etcd::Unconfigured => etcd.unconfigured.push(node.name.clone()),
            Etcd::Empty => {}
        }
    }
    let member = |(id, hostname)| EtcdMember { id, hostname, is_learner: false };
    Membership { members: (1..).zip(hostnames).map(member).collect(), ..etcd }
}

fn registered(desired: &DesiredNode, node: &file::Node) -> NodeReport {
    NodeReport {
        name: desired.name().to_string(),
        labels: Default::default(),
        kubelet: String::new(),
        talos: None,
        addresses: Vec::new(),
        trouble: None,
        cordon: node.is_left_cordoned.then_some(Cordon::Ours),
        awaits_controller: false,
    }
}

fn revision(release: &Release, last: Option<file::Revision>) -> Option<Revision> {
    let (status, inputs) = match last {
        None => ("deployed", Some(release.digest.clone())),
        Some(file::Revision::Missing) => return None,
        Some(file::Revision::Outdated) => ("deployed", Some("an older digest".into())),
        Some(file::Revision::Failed) => ("failed", Some(release.digest.clone())),
        Some(file::Revision::Foreign) => ("deployed", None),
    };
    Some(Revision {
        record: None,
        had_encrypted_values: false,
        secret: "a record".into(),
        number: 1,
        status: status.into(),
        inputs,
    })
}
