//! Finds a Talos cluster's VMs. It asks each host, because `/cluster/resources` lags behind.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::settings::satisfies;
use super::vm::Vm;
use super::{ObservedVm, VmInventory, mark};
use crate::concurrent;
use crate::deadline::Deadline;
use crate::error::{Error, Kind, Problems, Result};
use crate::model::NodeName;
use crate::provider::Owner;
use crate::provider::proxmox::api::{self, Api};
use crate::provider::proxmox::cluster::ProxmoxCluster;
use crate::provider::proxmox::machine_keys::BootMode;
use crate::provider::proxmox::privileges;
use crate::provider::proxmox::properties::split_tags;

/// How long to wait for a VM that is being created. Ours take only a moment, because they are
/// created without disks. Someone else's restore can take hours.
const CREATION_WAIT: Duration = Duration::from_secs(20);

const UNREACHABLE_HOST_HINT: &str = "bring that host back, since it may hold VMs of this cluster";

impl ProxmoxCluster {
    /// `names` are the names of the project's nodes. A VM with such a name is inspected even if it
    /// has lost its tags.
    pub async fn inventory(&self, owner: &Owner, names: &[NodeName]) -> Result<VmInventory> {
        let release = self.check_version().await?;
        // Without VM.Audit, Proxmox silently leaves VMs out of a listing. Sys.Audit is needed only
        // to read the cluster's name for the region.
        let requirements = [("/vms".into(), &["VM.Audit"][..]), ("/".into(), &["Sys.Audit"])];
        privileges::check(
            &self.api,
            &requirements[..if self.spec.region.is_some() { 1 } else { 2 }],
        )
        .await?;
        let (hosts, region) = tokio::try_join!(self.hosts(), self.region())?;
        let online = || hosts.iter().filter(|host| host.is_online);
        let listings = concurrent::join(online().map(async |host| {
            host.storages.as_ref().map_err(Clone::clone)?;
            list(&self.api, &host.name).await
        }));
        let (mut listing_errors, mut candidates, tags) =
            (Problems::default(), Vec::new(), mark::tags(owner));
        let is_tagged = |listed: &Value| {
            listed["tags"]
                .as_str()
                .is_some_and(|all| split_tags(all).any(|tag| tags.iter().any(|own| own == tag)))
        };
        // This list is made from the shared configs, so it also has the VMs of hosts that are down.
        let everywhere: Vec<Value> = match online().count() < hosts.len() {
            true => self.api.read("/cluster/resources", json!({"type": "vm"})).await?,
            false => Vec::new(),
        };
        let is_ours = |listed: &&Value| {
            listed["tags"]
                .as_str()
                .is_some_and(|all| tags.iter().all(|own| split_tags(all).any(|tag| own == tag)))
        };
        let unseen = everywhere.iter().filter(is_ours).filter_map(|listed| {
            let host =
                listed["node"].as_str().filter(|name| online().all(|host| host.name != *name))?;
            Some((host.to_owned(), api::number(&listed["vmid"])?))
        });
        let unseen = Vec::from_iter(unseen);
        for (host, listing) in online().zip(listings.await) {
            let listing = listing
                .map_err(|error| error.context(&host.name).replace_hint(UNREACHABLE_HOST_HINT));
            for listed in listing_errors.keep(listing).unwrap_or_default() {
                let Some(vmid) = api::number(&listed["vmid"]) else { continue };
                if is_being_created(&listed) {
                    let error = Error::failed(format!(
                        "VM {vmid} on {} is still being made or restored",
                        host.name
                    ));
                    listing_errors.add(error.hint("wait for that to end"));
                } else if is_tagged(&listed)
                    || names.iter().any(|name| listed["name"] == name.as_ref())
                {
                    candidates.push((
                        Vm { api: &self.api, host: &host.name, vmid },
                        listed["status"] == "running",
                    ));
                }
            }
        }
        let reads = concurrent::try_join(candidates.iter().map(async |(vm, is_running)| {
            let running = if *is_running { vm.settings(true).await? } else { None };
            let on_dhcp = running
                .as_ref()
                .filter(|own| own.get("agent").is_some_and(|on| satisfies(on, "1")));
            let reported = match on_dhcp.and_then(|own| vm.mark_in(own)) {
                Some(mark)
                    if mark.belongs_to(owner)
                        && mark.ip.is_none()
                        && mark.boot != BootMode::Pxe =>
                {
                    vm.reported_address(owner.mac(&mark.node, 0)).await
                }
                _ => None,
            };
            Ok::<_, Error>((vm.settings(false).await?, running, reported))
        }));
        let (mut owned, mut foreign_vms, mut name_conflicts) =
            (Vec::<ObservedVm>::new(), Vec::new(), 0);
        let mut sharing_secrets = Vec::new();
        for ((vm, _), (configured, running, reported)) in candidates.iter().zip(reads.await?) {
            let Some(configured) = configured else {
                listing_errors.add(
                    Error::failed(format!("VM {} has just left {}", vm.vmid, vm.host))
                        .hint("run it again"),
                );
                continue;
            };
            match vm.mark_in(&configured) {
                Some(mark) if mark.belongs_to(owner) => {
                    owned.push(ObservedVm {
                        host: vm.host.into(),
                        mark,
                        configured,
                        running,
                        reported,
                    });
                }
                other => {
                    if let Some(mark) = other.as_ref().filter(|mark| mark.id == owner.id) {
                        sharing_secrets.push((mark.cluster.clone(), mark.machine_on(vm.host)));
                    }
                    name_conflicts +=
                        usize::from(other.is_some_and(|mark| mark.cluster == owner.name.as_ref()));
                    foreign_vms
                        .push((configured.get("name").cloned().unwrap_or_default(), vm.vmid));
                }
            }
        }
        let given_up = BTreeSet::from_iter(owned.iter().flat_map(|vm| vm.mark.replaces.clone()));
        let stale = owned.extract_if(.., |vm| given_up.contains(&vm.mark.vmid)).collect();
        owned.sort_by(|one, other| one.mark.node.cmp(&other.mark.node));
        let mut marks =
            owned.iter().zip(owned.iter().skip(1)).map(|(one, next)| (&one.mark, &next.mark));
        if let Some((one, other)) =
            marks.find(|(one, other)| one.node == other.node && one.vmid != other.vmid)
        {
            let message =
                format!("VMs {} and {} are both marked as node {}", one.vmid, other.vmid, one.node);
            return Err(Error::input(message).hint("destroy one of them"));
        }
        let listing_error = listing_errors.finish().err();
        if let Some(interruption) =
            listing_error.clone().filter(|listing_error| listing_error.kind == Kind::Interrupted)
        {
            return Err(interruption);
        }
        Ok(VmInventory {
            cluster: self.clone(),
            release,
            owner: owner.clone(),
            hosts,
            owned,
            stale,
            unseen,
            given_up,
            dead_hosts: Vec::new(),
            foreign_vms,
            name_conflicts,
            sharing_secrets,
            listing_error,
            region,
        })
    }

    async fn region(&self) -> Result<Option<String>> {
        if self.spec.region.is_some() {
            return Ok(None);
        }
        let entries: Vec<Value> = self.api.read("/cluster/status", Value::Null).await?;
        // A host that is in no cluster lists only itself, so its own name is used.
        let cluster = entries.iter().find(|entry| entry["type"] == "cluster").or(entries.first());
        Ok(cluster.and_then(|entry| entry["name"].as_str()).map(String::from))
    }
}

/// While a VM is being created, its config holds only the lock. It has no mark yet, so it may be
/// ours.
fn is_being_created(listed: &Value) -> bool {
    listed["lock"] == "create" && listed["tags"].is_null()
}

/// Lists a host's VMs. If one is being created, this waits a short time for that to end.
async fn list(api: &Api, host: &str) -> Result<Vec<Value>> {
    let mut deadline = Deadline::after(CREATION_WAIT, "");
    loop {
        let listed: Vec<Value> = api.read(&format!("/nodes/{host}/qemu"), Value::Null).await?;
        if !listed.iter().any(is_being_created) || deadline.pause().await.is_err() {
            return Ok(listed);
        }
    }
}
