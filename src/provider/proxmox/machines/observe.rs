//! Finding a cluster's VMs. Each host is asked, since `/cluster/resources` lags.

use std::time::Duration;

use serde_json::Value;

use super::vm::Vm;
use super::{OwnVm, Vms, mark};
use crate::concurrent;
use crate::deadline::Deadline;
use crate::error::{Error, Kind, Problems, Result};
use crate::model::NodeName;
use crate::provider::Owner;
use crate::provider::proxmox::api::{self, Api};
use crate::provider::proxmox::cluster::Cluster;
use crate::provider::proxmox::privileges;
use crate::provider::proxmox::properties::split_tags;

/// Ours are made without disks, in a moment. Someone else's restore can take hours.
const CREATION: Duration = Duration::from_secs(20);

const HOST_UNSEEN: &str = "bring that host back, since it may hold VMs of this cluster; if it is \
                           dead, take it out of the Proxmox cluster with `pvecm delnode`";

impl Cluster {
    /// `names` are the nodes', whose VMs are looked at even if they have lost their tags.
    pub async fn vms(&self, owner: &Owner, names: &[NodeName]) -> Result<Vms> {
        self.check_version().await?;
        // Without the first, a listing would leave VMs out and not say so.
        let needs = [("/vms".into(), &["VM.Audit"][..]), ("/".into(), &["Sys.Audit"])];
        privileges::check(&self.api, &needs[..if self.spec.region.is_some() { 1 } else { 2 }])
            .await?;
        let (hosts, region) = tokio::try_join!(self.hosts(), self.region())?;
        let listings = concurrent::join(hosts.iter().map(async |host| {
            host.storages.as_ref().map_err(Clone::clone)?;
            list(&self.api, &host.name).await
        }));
        let (mut doubts, mut candidates, tags) =
            (Problems::default(), Vec::new(), mark::tags(owner));
        for (host, listing) in hosts.iter().zip(listings.await) {
            let listing =
                listing.map_err(|error| error.context(&host.name).replace_hint(HOST_UNSEEN));
            for listed in doubts.keep(listing).unwrap_or_default() {
                let is_tagged = listed["tags"].as_str().is_some_and(|all| {
                    split_tags(all).any(|tag| tags.iter().any(|own| own == tag))
                });
                let Some(vmid) = api::number(&listed["vmid"]) else { continue };
                if is_being_made(&listed) {
                    let error = Error::failed(format!(
                        "VM {vmid} on {} is still being made or restored",
                        host.name
                    ));
                    doubts.add(error.hint("wait for that to end"));
                } else if is_tagged || names.iter().any(|name| listed["name"] == name.as_ref()) {
                    candidates.push((
                        Vm { api: &self.api, host: &host.name, vmid },
                        listed["status"] == "running",
                    ));
                }
            }
        }
        let looks = concurrent::try_join(candidates.iter().map(async |(vm, is_running)| {
            let running = if *is_running { vm.settings(true).await? } else { None };
            Ok::<_, Error>((vm.settings(false).await?, running))
        }));
        let (mut ours, mut strangers, mut name_conflicts) = (Vec::<OwnVm>::new(), Vec::new(), 0);
        let mut sharing_secrets = Vec::new();
        for ((vm, _), (next, running)) in candidates.iter().zip(looks.await?) {
            let Some(next) = next else {
                doubts.add(
                    Error::failed(format!("VM {} has just left {}", vm.vmid, vm.host))
                        .hint("run it again"),
                );
                continue;
            };
            match vm.mark_in(&next) {
                Some(mark) if mark.is_of(owner) => {
                    if let Some(twin) = ours
                        .iter()
                        .find(|twin| twin.mark.node == mark.node && twin.mark.vmid != mark.vmid)
                    {
                        let message = format!(
                            "VMs {} and {} are both {}",
                            twin.mark.vmid, mark.vmid, mark.node
                        );
                        return Err(Error::input(message).hint("destroy one of them"));
                    }
                    ours.push(OwnVm { host: vm.host.into(), mark, next, running });
                }
                other => {
                    if let Some(mark) = other.as_ref().filter(|mark| mark.id == owner.id) {
                        sharing_secrets.push((mark.cluster.clone(), mark.machine_on(vm.host)));
                    }
                    name_conflicts +=
                        usize::from(other.is_some_and(|mark| mark.cluster == owner.name.as_ref()));
                    strangers.push((next.get("name").cloned().unwrap_or_default(), vm.vmid));
                }
            }
        }
        ours.sort_by(|one, other| one.mark.node.cmp(&other.mark.node));
        let doubt = doubts.finish().err();
        if let Some(stop) = doubt.clone().filter(|doubt| doubt.kind == Kind::Interrupted) {
            return Err(stop);
        }
        Ok(Vms {
            cluster: self.clone(),
            owner: owner.clone(),
            hosts,
            ours,
            strangers,
            name_conflicts,
            sharing_secrets,
            doubt,
            region,
        })
    }

    async fn region(&self) -> Result<Option<String>> {
        if self.spec.region.is_some() {
            return Ok(None);
        }
        let entries: Vec<Value> = self.api.read("/cluster/status", Value::Null).await?;
        // A host that is in no cluster lists only itself.
        let cluster = entries.iter().find(|entry| entry["type"] == "cluster").or(entries.first());
        Ok(cluster.and_then(|entry| entry["name"].as_str()).map(String::from))
    }
}

/// Until then its config holds only the lock, so it may be ours.
fn is_being_made(listed: &Value) -> bool {
    listed["lock"] == "create" && listed["tags"].is_null()
}

async fn list(api: &Api, host: &str) -> Result<Vec<Value>> {
    let mut made = Deadline::after(CREATION, "");
    loop {
        let listed: Vec<Value> = api.read(&format!("/nodes/{host}/qemu"), Value::Null).await?;
        if !listed.iter().any(is_being_made) || made.pause().await.is_err() {
            return Ok(listed);
        }
    }
}
