//! Compares the objects that a control plane's manifests hold with those in Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Connections;
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::{ManifestObject, NodeState, ObjectState, ObservedManifests};
use crate::concurrent;
use crate::error::{Error, Result};
use crate::kubernetes::{self, INVENTORY_ANNOTATION, Kubernetes, ObjectId, ObjectPath, Prepared};
use crate::model::Component;
use crate::talos::api::Connection;
use crate::talos::config::{FLANNEL_MANIFEST, MachineConfig};
use crate::talos::diff;

const INVENTORY_NAME: &str = "talos-bootstrap-manifests-inventory";
/// The ConfigMap in which Talos and talosctl list the objects that have come from manifests.
pub const INVENTORY: [&str; 6] =
    ["api", "v1", "namespaces", "kube-system", "configmaps", INVENTORY_NAME];
const REQUESTS_AT_ONCE: usize = 8;

type Manifests = BTreeMap<String, Vec<Value>>;

/// The control planes, as [`manifests`] takes them. `states` are those of all desired nodes.
pub fn manifest_sources<'a>(
    desired: &'a DesiredCluster,
    states: &'a [NodeState],
    connections: &'a Connections,
) -> Vec<(&'a DesiredNode, &'a NodeState, Option<&'a Connection>)> {
    let control_planes =
        desired.nodes.iter().zip(states).filter(|(node, _)| node.is_control_plane());
    control_planes.map(|(node, state)| (node, state, connections.get(node.name()))).collect()
}

/// With `looks_ahead`, the manifests are taken as they will be once the control plane has its desired
/// config, as far as that can be told. `forces` overrides what others have edited or deleted.
pub async fn manifests(
    kubernetes: &Kubernetes,
    desired: &DesiredCluster,
    control_planes: Vec<(&DesiredNode, &NodeState, Option<&Connection>)>,
    looks_ahead: bool,
    forces: bool,
) -> Result<ObservedManifests> {
    let sources = control_planes.into_iter().filter_map(|(node, state, connection)| {
        let running =
            state.running().filter(|running| running.has_healthy_etcd() && !running.is_on_trial)?;
        Some((node, state.info()?, &running.config, connection?))
    });
    // In the middle of an upgrade, the objects keep the old versions.
    let oldest = sources
        .min_by_key(|(_, info, config, _)| (info.talos(), config.version_of(Component::Proxy)));
    let (node, _, config, connection) =
        oldest.ok_or_else(|| Error::failed("no healthy control plane can list them"))?;
    let current = connection.manifests().await.map_err(|error| Error::from(error).context(node))?;
    // Its objects would otherwise look as if they had left.
    if let Some(id) = config.manifests().iter().find(|id| !current.contains_key(*id)) {
        let id = diff::redact(id.split('?').next().unwrap_or_default(), config, &desired.encrypted);
        return Err(Error::failed(format!(
            "{node} has not generated or downloaded the manifest {id}"
        )));
    }
    let wanted =
        if looks_ahead { predict(&current, config, &node.config)? } else { current.clone() };
    let mut observed = compare(kubernetes, &wanted, forces).await?;
    find_unwanted(kubernetes, &current, &mut observed).await?;
    Ok(observed)
}

fn predict(current: &Manifests, old: &MachineConfig, new: &MachineConfig) -> Result<Manifests> {
    let (mut wanted, staying, old_texts) =
        (current.clone(), new.manifests(), old.inline_manifests());
    for id in old.manifests().iter().filter(|id| !staying.contains(id)) {
        wanted.remove(id);
    }
    for (id, text) in
        new.inline_manifests().into_iter().filter(|(id, text)| old_texts.get(id) != Some(text))
    {
        // The parser's error would quote the manifest, which may hold secrets.
        let objects = kubernetes::parse_objects(&id, text)
            .map_err(|_| Error::failed(format!("the manifest {id} is not valid YAML")))?;
        wanted.insert(id, objects);
    }
    Ok(wanted)
}

fn other_manager(live: &Value, manifest: &Value) -> Option<&'static str> {
    let inventory = live["metadata"]["annotations"][INVENTORY_ANNOTATION].as_str();
    let other = inventory.filter(|name| *name != INVENTORY_NAME).map(|_| "another inventory");
    other.or_else(|| kubernetes::manager_of(live, manifest))
}

async fn compare(
    kubernetes: &Kubernetes,
    wanted: &Manifests,
    forces: bool,
) -> Result<ObservedManifests> {
    let api_version = |object: &Value| object["apiVersion"].as_str().unwrap_or_default().to_owned();
    let kinds = kubernetes.kinds(wanted.values().flatten().map(api_version).collect()).await?;
    let listed = kubernetes.object(&INVENTORY).await?.unwrap_or_default();
    let inventory = BTreeSet::from_iter(
        listed["data"].as_object().into_iter().flatten().map(|(key, _)| key.clone()),
    );
    let (mut served, mut unserved) = (BTreeMap::new(), Vec::new());
    for (manifest, object) in
        wanted.iter().flat_map(|(id, objects)| objects.iter().map(move |object| (id, object)))
    {
        match kinds.find(&api_version(object), &ObjectId::of(object)) {
            // Of two with the same name, Talos creates the first.
            Some((id, path)) => drop(served.entry(id).or_insert((path, manifest, object))),
            None => unserved.push(ObjectId::of(object)),
        }
    }
    let objects = served.into_iter().map(async |(id, (path, manifest, object))| {
        let live = kubernetes.object(&path.segments()).await?;
        let manager = live.as_ref().and_then(|live| other_manager(live, object));
        let Prepared { object, editors } =
            kubernetes::prepare(object, &id, INVENTORY_NAME, live.as_ref(), !forces);
        let state = match (&live, manager) {
            (_, Some(tool)) => ObjectState::ManagedBy(tool),
            (None, _) if manifest == FLANNEL_MANIFEST && kubernetes.runs_cilium().await? => {
                ObjectState::ManagedBy("Cilium")
            }
            (None, _) if inventory.contains(&id.key()) => ObjectState::Deleted,
            (None, _) => ObjectState::New,
            (Some(live), _) => match kubernetes.would_change(&path, &object, live).await? {
                Ok(true) => ObjectState::Differs,
                Ok(false) => ObjectState::Same,
                Err(why) => ObjectState::Rejected(why),
            },
        };
        Ok(ManifestObject { id, path, object, live, editors, state })
    });
    let mut objects = concurrent::try_join_bounded(REQUESTS_AT_ONCE, objects).await?;
    objects.sort_by_key(|object| object.id.stage());
    Ok(ObservedManifests { objects, inventory, unserved, ..ObservedManifests::default() })
}

/// Before Talos 1.13 the nodes keep no inventory, so the current manifests count as one too.
async fn find_unwanted(
    kubernetes: &Kubernetes,
    current: &Manifests,
    observed: &mut ObservedManifests,
) -> Result<()> {
    let is_wanted = |id: &ObjectId| {
        // An object may exist under another version of its API than its manifest names.
        let is_alike =
            |own: &ObjectId| (&own.kind, &own.group, &own.name) == (&id.kind, &id.group, &id.name);
        observed.objects.iter().any(|own| own.id == *id) || observed.unserved.iter().any(is_alike)
    };
    let listed = observed.inventory.iter().filter_map(|key| ObjectId::from_key(key));
    let mut candidates =
        BTreeSet::from_iter(listed.chain(current.values().flatten().map(ObjectId::of)));
    candidates.retain(|id| !is_wanted(id));
    let lookups = candidates.iter().map(async |spelled| {
        let Some((id, path)) = kubernetes.find(spelled).await?.filter(|(id, _)| !is_wanted(id))
        else {
            return Ok(None);
        };
        let live = kubernetes.object(&path.segments()).await?;
        let is_ours = |live: &Value| {
            live["metadata"]["deletionTimestamp"].is_null() && other_manager(live, live).is_none()
        };
        Ok(live.filter(is_ours).map(|_| (id, path)))
    });
    let found = concurrent::try_join_bounded(REQUESTS_AT_ONCE, lookups).await?;
    let unwanted: BTreeMap<ObjectId, ObjectPath> = found.into_iter().flatten().collect();
    observed.obsolete =
        candidates.iter().filter(|id| !unwanted.contains_key(id)).map(ObjectId::key).collect();
    observed.unwanted = unwanted.into_iter().collect();
    Ok(())
}
