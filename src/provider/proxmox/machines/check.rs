//! What the cluster must have and the token may do, before the first change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::desired::Design;
use super::settings::{SYSTEM_DISK, parts};
use super::{Vms, create};
use crate::error::{Error, Problems, Result};
use crate::provider::proxmox::machine_keys::{BootMode, VmSpec};
use crate::provider::proxmox::privileges::{self, VM_PRIVILEGES};
use crate::provider::{DesiredTarget, Machine, ResourceAction};
use crate::suggest;

type Needs = BTreeMap<String, BTreeSet<&'static str>>;

fn names(listed: &[Value], key: &str) -> Vec<String> {
    listed.iter().filter_map(|item| item[key].as_str().map(String::from)).collect()
}

impl Vms {
    pub(super) async fn check_order(&self, order: &DesiredTarget<VmSpec>) -> Result<()> {
        let (mut problems, mut needs, mut asked) =
            (Problems::default(), Needs::new(), BTreeMap::new());
        for machine in &order.machines {
            let design = Design::new(&self.owner, order, machine)?;
            if self.job(&design).is_some_and(|job| job.action != ResourceAction::Blocked) {
                problems.keep(self.check_machine(&design, &mut needs, &mut asked).await);
            }
        }
        let needs: Vec<(String, Vec<&str>)> =
            needs.into_iter().map(|(path, all)| (path, Vec::from_iter(all))).collect();
        let needs: Vec<(String, &[&str])> =
            needs.iter().map(|(path, all)| (path.clone(), &all[..])).collect();
        problems.keep(privileges::check(&self.cluster.api, &needs).await);
        problems.finish()
    }

    /// Each listing is asked for once.
    async fn listing(
        &self,
        path: String,
        query: Value,
        asked: &mut BTreeMap<String, Vec<Value>>,
    ) -> Result<Vec<Value>> {
        if !asked.contains_key(&path) {
            asked.insert(path.clone(), self.cluster.api.read(&path, query).await?);
        }
        Ok(asked.get(&path).cloned().unwrap_or_default())
    }

    async fn check_machine(
        &self,
        design: &Design<'_>,
        needs: &mut Needs,
        asked: &mut BTreeMap<String, Vec<Value>>,
    ) -> Result<()> {
        let (machine, existing) = (design.machine, self.kept(design.machine));
        let host = self.host(existing.map_or(machine.place.as_ref(), |vm| &vm.host))?;
        let mut problems = Problems::default();
        let mut need = |path: String, privileges: &[&'static str]| {
            needs.entry(path).or_default().extend(privileges)
        };
        need("/vms".into(), &VM_PRIVILEGES);
        need("/vms".into(), &["VM.PowerMgmt"]);
        if design.boot() == BootMode::Disk {
            need("/vms".into(), &["VM.Config.CDROM", "VM.Config.Cloudinit"]);
        }
        let found = existing.map(|vm| vm.next.clone()).unwrap_or_default();
        for disk in design.disks().iter().filter(|disk| !found.contains_key(&disk.key)) {
            let storage = disk
                .storage
                .map_or_else(|| self.cluster.vm_storage(host), |name| host.storage(name.as_ref()));
            let storage = storage
                .and_then(|storage| storage.for_disks())
                .map_err(|error| error.context(&host.name));
            problems
                .keep(storage)
                .into_iter()
                .for_each(|storage| need(storage.acl_path(), &["Datastore.AllocateSpace"]));
        }
        let grown = design.growth(&found);
        for (storage, _) in grown.iter().filter_map(|disk| found.get(&disk.key)?.split_once(':')) {
            need(format!("/storage/{storage}"), &["Datastore.AllocateSpace"]);
        }
        let path = format!("/nodes/{}/network", host.name);
        let bridges =
            names(&self.listing(path, json!({"type": "any_bridge"}), asked).await?, "iface");
        for nic in machine.spec.nics() {
            privileges::for_bridge(&nic).into_iter().for_each(|path| need(path, &["SDN.Use"]));
            if !bridges.iter().any(|bridge| bridge == nic.bridge()) {
                let message = format!(
                    "{} has no bridge `{}`, or the token lacks SDN.Use on it",
                    host.name,
                    nic.bridge()
                );
                problems.add(Error::input(message).hint(suggest::choice(nic.bridge(), &bridges)));
            }
        }
        for device in machine.spec.pci.iter().flatten() {
            need(format!("/mapping/pci/{}", device.mapping), &["Mapping.Use"]);
            let mut mappings =
                self.listing("/cluster/mapping/pci".into(), Value::Null, asked).await?;
            mappings.retain(|mapping| {
                let entries =
                    mapping["map"].as_array().into_iter().flatten().filter_map(Value::as_str);
                entries.map(parts).any(|entry| entry.get("node") == Some(&&*host.name))
            });
            if !names(&mappings, "id").contains(&device.mapping.to_string()) {
                let message = format!(
                    "{} has no PCI mapping `{}` that the token can see",
                    host.name, device.mapping
                );
                problems.add(
                    Error::input(message)
                        .hint(suggest::choice(device.mapping.as_ref(), names(&mappings, "id"))),
                );
            }
        }
        if let Some(pool) = machine.spec.pool.as_ref().filter(|_| existing.is_none()) {
            let pools = names(&self.listing("/pools".into(), Value::Null, asked).await?, "poolid");
            if !pools.contains(&pool.to_string()) {
                let message = format!(
                    "there is no resource pool `{pool}`, or the token lacks Pool.Audit on it"
                );
                problems.add(Error::input(message).hint(suggest::choice(pool.as_ref(), pools)));
            }
        }
        if let Some(vmid) =
            machine.spec.vmid.filter(|_| machine.spec.has_own_vmid && existing.is_none())
            && self.own(&machine.name).is_none_or(|old| old.mark.vmid != u64::from(vmid))
            && !self.is_free(vmid.into()).await?
        {
            problems.add(create::taken(vmid).context(&machine.name));
        }
        problems.finish()
    }

    pub(super) async fn check_destruction(&self, machines: &[Machine]) -> Result<()> {
        let mut problems = Problems::default();
        for vm in machines.iter().filter_map(|machine| self.own(&machine.name)) {
            let (name, vmid) = (&vm.mark.node, vm.mark.vmid);
            if vm.next.get("protection").is_some_and(|flag| flag == "1") {
                problems.add(
                    Error::input(format!("{name} is protected"))
                        .hint(format!("to allow it: qm set {vmid} --protection 0")),
                );
            }
            let is_claim = |key: &str, value: &str| {
                key != SYSTEM_DISK && value.contains(&format!("vm-{vmid}-pvc-"))
            };
            for (key, _) in vm.next.iter().filter(|(key, value)| is_claim(key, value)) {
                let message = format!(
                    "{name} owns the Kubernetes volume at {key}, which Proxmox would destroy with \
                     it"
                );
                problems.add(
                    Error::input(message)
                        .hint("give it another owner with `qm disk move`, or delete its claim"),
                );
            }
        }
        let needs = [("/vms".into(), &["VM.Allocate", "VM.PowerMgmt"][..])];
        problems.keep(privileges::check(&self.cluster.api, &needs[..machines.len().min(1)]).await);
        problems.finish()
    }
}
