//! Checks, before the first change, that Proxmox has what the VMs need and that the token has the
//! privileges.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::agent;
use super::desired::DesiredVm;
use super::settings::{SYSTEM_DISK, parse_properties};
use super::{VmInventory, create};
use crate::error::{Error, Problems, Result};
use crate::provider::proxmox::machine_keys::{BootMode, VmSpec};
use crate::provider::proxmox::privileges::{self, VM_PRIVILEGES};
use crate::provider::{DesiredTarget, Machine, ResourceAction};
use crate::suggest;

/// The privileges that the token needs on each ACL path.
type Requirements = BTreeMap<String, BTreeSet<&'static str>>;

fn names(listed: &[Value], key: &str) -> Vec<String> {
    listed.iter().filter_map(|item| item[key].as_str().map(String::from)).collect()
}

impl VmInventory {
    pub(super) async fn check_changes(&self, target: &DesiredTarget<VmSpec>) -> Result<()> {
        let (mut problems, mut requirements, mut cache) =
            (Problems::default(), Requirements::new(), BTreeMap::new());
        for machine in &target.machines {
            let desired = DesiredVm::new(&self.owner, target, machine)?;
            if self
                .change_for(&desired)
                .is_some_and(|change| change.action != ResourceAction::Blocked)
            {
                problems.keep(self.check_machine(&desired, &mut requirements, &mut cache).await);
            }
        }
        let requirements: Vec<(String, Vec<&str>)> =
            requirements.into_iter().map(|(path, all)| (path, Vec::from_iter(all))).collect();
        let requirements: Vec<(String, &[&str])> =
            requirements.iter().map(|(path, all)| (path.clone(), &all[..])).collect();
        problems.keep(privileges::check(&self.cluster.api, &requirements).await);
        problems.finish()
    }

    /// Reads a list from the API. `cache` ensures that each path is read only once.
    async fn cached_listing(
        &self,
        path: String,
        query: Value,
        cache: &mut BTreeMap<String, Vec<Value>>,
    ) -> Result<Vec<Value>> {
        if !cache.contains_key(&path) {
            cache.insert(path.clone(), self.cluster.api.read(&path, query).await?);
        }
        Ok(cache.get(&path).cloned().unwrap_or_default())
    }

    /// Checks one VM's storages, bridges, PCI mappings, resource pool and VMID. Adds the privileges
    /// that its change needs to `requirements`.
    async fn check_machine(
        &self,
        desired: &DesiredVm<'_>,
        requirements: &mut Requirements,
        cache: &mut BTreeMap<String, Vec<Value>>,
    ) -> Result<()> {
        let (machine, existing) = (desired.machine, self.kept_vm(desired.machine));
        let host = self.host(existing.map_or(machine.place.as_ref(), |vm| &vm.host))?;
        let mut problems = Problems::default();
        let mut require = |path: String, privileges: &[&'static str]| {
            requirements.entry(path).or_default().extend(privileges)
        };
        require("/vms".into(), &VM_PRIVILEGES);
        require("/vms".into(), &["VM.PowerMgmt"]);
        if desired.boot() == BootMode::Disk {
            require("/vms".into(), &["VM.Config.CDROM", "VM.Config.Cloudinit"]);
        }
        let actual = existing.map(|vm| vm.configured.clone()).unwrap_or_default();
        for disk in desired.disks().iter().filter(|disk| !actual.contains_key(&disk.key)) {
            let storage = disk
                .storage
                .map_or_else(|| self.cluster.vm_storage(host), |name| host.storage(name.as_ref()));
            let storage = storage
                .and_then(|storage| storage.require_disk_images())
                .map_err(|error| error.context(&host.name));
            problems
                .keep(storage)
                .into_iter()
                .for_each(|storage| require(storage.acl_path(), &["Datastore.AllocateSpace"]));
        }
        let grown = desired.disk_growth(&actual);
        for (storage, _) in grown.iter().filter_map(|disk| actual.get(&disk.key)?.split_once(':')) {
            require(format!("/storage/{storage}"), &["Datastore.AllocateSpace"]);
        }
        let path = format!("/nodes/{}/network", host.name);
        let bridges =
            names(&self.cached_listing(path, json!({"type": "any_bridge"}), cache).await?, "iface");
        for nic in machine.spec.nics() {
            privileges::bridge_acl_path(&nic)
                .into_iter()
                .for_each(|path| require(path, &["SDN.Use"]));
            if !bridges.iter().any(|bridge| bridge == nic.bridge()) {
                let message = format!(
                    "{} has no bridge `{}`, or the token lacks SDN.Use on it",
                    host.name,
                    nic.bridge()
                );
                problems.add(Error::input(message).hint(suggest::choice(nic.bridge(), &bridges)));
            }
        }
        if machine.reports_address {
            require(
                "/vms".into(),
                &[if self.release.0 < 9 { agent::OLDER_PRIVILEGE } else { agent::PRIVILEGE }],
            );
        }
        for address in machine.spec.pci.iter().flatten().filter_map(|device| device.id.as_ref()) {
            require("/mapping/pci".into(), &["Mapping.Modify", "Mapping.Use"]);
            problems.keep(address.describe(&self.cluster.api, &host.name).await);
        }
        for mapping in
            machine.spec.pci.iter().flatten().filter_map(|device| device.mapping.as_ref())
        {
            require(format!("/mapping/pci/{mapping}"), &["Mapping.Use"]);
            let mut mappings =
                self.cached_listing("/cluster/mapping/pci".into(), Value::Null, cache).await?;
            mappings.retain(|mapping| {
                let entries =
                    mapping["map"].as_array().into_iter().flatten().filter_map(Value::as_str);
                entries.map(parse_properties).any(|entry| entry.get("node") == Some(&&*host.name))
            });
            if !names(&mappings, "id").contains(&mapping.to_string()) {
                let message =
                    format!("{} has no PCI mapping `{mapping}` that the token can see", host.name);
                problems.add(
                    Error::input(message)
                        .hint(suggest::choice(mapping.as_ref(), names(&mappings, "id"))),
                );
            }
        }
        if let Some(pool) = machine.spec.pool.as_ref().filter(|_| existing.is_none()) {
            let pools =
                names(&self.cached_listing("/pools".into(), Value::Null, cache).await?, "poolid");
            if !pools.contains(&pool.to_string()) {
                let message = format!(
                    "there is no resource pool `{pool}`, or the token lacks Pool.Audit on it"
                );
                problems.add(Error::input(message).hint(suggest::choice(pool.as_ref(), pools)));
            }
        }
        if let Some(vmid) =
            machine.spec.vmid.filter(|_| machine.spec.has_own_vmid && existing.is_none())
            && self.vm_of(&machine.name).is_none_or(|old| old.mark.vmid != u64::from(vmid))
            && !self.is_free(vmid.into()).await?
        {
            problems.add(create::vmid_taken_error(vmid).context(&machine.name));
        }
        problems.finish()
    }

    pub(super) async fn check_deletions(&self, machines: &[Machine]) -> Result<()> {
        let mut problems = Problems::default();
        for vm in machines.iter().filter_map(|machine| self.vm_for(machine)) {
            let (name, vmid) = (&vm.mark.node, vm.mark.vmid);
            if vm.configured.get("protection").is_some_and(|flag| flag == "1") {
                problems.add(Error::input(format!("{name} is protected")).hint(format!(
                    "to allow destroying its VM, run: qm set {vmid} --protection 0"
                )));
            }
            let is_claim = |key: &str, value: &str| {
                key != SYSTEM_DISK && value.contains(&format!("vm-{vmid}-pvc-"))
            };
            for (key, _) in vm.configured.iter().filter(|(key, value)| is_claim(key, value)) {
                let message = format!(
                    "{name} owns the Kubernetes volume at {key}, which Proxmox would destroy with \
                     it"
                );
                problems.add(Error::input(message).hint(
                    "give the volume another owner with `qm disk move`, or delete its claim",
                ));
            }
        }
        let requirements = [("/vms".into(), &["VM.Allocate", "VM.PowerMgmt"][..])];
        problems.keep(
            privileges::check(&self.cluster.api, &requirements[..machines.len().min(1)]).await,
        );
        problems.finish()
    }
}
