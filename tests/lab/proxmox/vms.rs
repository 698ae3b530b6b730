//! The routes for VMs.

use serde_json::{Value, json};

use super::guest::property;
use super::routes::{ApiResult, Parameters, bad_parameter, failure};
use super::{State, Vm};
use crate::lab::disk::sha256;
use crate::lab::server::Response;

const BUSY: &str = "can't lock file '/var/lock/qemu-server/lock.conf' - got timeout";
const DISKS: [&str; 5] = ["scsi", "virtio", "efidisk", "tpmstate", "ide"];
/// A change to one of these options takes effect at once on a running VM. A change to any other
/// option stays pending.
const HOT_PLUGGABLE: [&str; 6] = ["description", "name", "onboot", "protection", "tags", "virtio"];
const IMAGE_MIB: u64 = 4247;

/// An option's name without its index, such as `scsi` for `scsi0`.
fn without_index(key: &str) -> &str {
    key.trim_end_matches(char::is_numeric)
}

fn mebibytes(size: &str) -> u64 {
    let (number, unit) = size.split_at(size.len() - 1);
    number.parse::<u64>().unwrap() << if unit == "G" { 10 } else { 0 }
}

/// The value in the form in which Proxmox stores and returns it.
fn normalised(key: &str, value: &str) -> String {
    let mut parts: Vec<String> =
        value.split(if key == "tags" { ';' } else { ',' }).map(String::from).collect();
    match without_index(key) {
        "tags" | "smbios" | "ipconfig" => parts.sort(),
        "net" => {
            parts[0] = parts[0]
                .split_once('=')
                .map_or(parts[0].clone(), |(model, mac)| format!("{model}={}", mac.to_uppercase()))
        }
        _ => {}
    }
    parts.join(if key == "tags" { ";" } else { "," })
}

impl Vm {
    fn digest(&self) -> String {
        sha256(format!("{:?} {:?}", self.config, self.pending))[..40].into()
    }

    fn change(&mut self, mut options: Parameters) -> Result<(), String> {
        if options.remove("digest").is_some_and(|digest| digest != self.digest()) {
            return Err("checksum mismatch (file change by other user?)".into());
        }
        for key in options.remove("delete").iter().flat_map(|keys| keys.split(',')) {
            self.config.remove(key);
        }
        for (key, value) in options {
            let is_pending = self.is_running && !HOT_PLUGGABLE.contains(&without_index(&key));
            let value = normalised(&key, &value);
            if is_pending { &mut self.pending } else { &mut self.config }.insert(key, value);
        }
        Ok(())
    }
}

impl State {
    /// Checks the token's privileges for each option. Only root may set an option that has no
    /// privilege of its own.
    fn check_options(&self, host: &str, options: &Parameters) -> Result<(), Response> {
        for (name, value) in options {
            let needed: &[&str] = match without_index(name) {
                "digest" | "delete" => &[],
                "cores" | "cpu" | "sockets" => &["VM.Config.CPU"],
                "memory" | "balloon" => &["VM.Config.Memory"],
                "smbios" if value.len() > 512 => {
                    return Err(bad_parameter(name, "value may only be 512 characters long"));
                }
                "machine" | "scsihw" | "serial" | "smbios" | "rng" => &["VM.Config.HWType"],
                "agent" | "bios" | "description" | "name" | "onboot" | "ostype" | "tags" => {
                    &["VM.Config.Options"]
                }
                "net" if !self.bridges.contains(&property(value, "bridge").unwrap()) => {
                    return Err(failure("bridge does not exist"));
                }
                "net" => &["VM.Config.Network", "SDN.Use"],
                "ipconfig" | "nameserver" => &["VM.Config.Network"],
                "hostpci"
                    if property(value, "mapping")
                        .is_some_and(|name| self.is_mapped(name, host)) =>
                {
                    &["VM.Config.HWType", "Mapping.Use"]
                }
                "boot" => &["VM.Config.Disk"],
                "ide" => &["VM.Config.CDROM", "VM.Config.Cloudinit"],
                "scsi" | "virtio" | "efidisk" | "tpmstate" => {
                    &["VM.Config.Disk", "Datastore.AllocateSpace"]
                }
                _ => return Err(failure(&format!("only root can set '{name}' config"))),
            };
            needed.iter().try_for_each(|privilege| self.require(privilege))?;
        }
        Ok(())
    }

    pub(super) fn qemu(
        &mut self,
        method: &str,
        host: &str,
        path: &[&str],
        options: Parameters,
    ) -> ApiResult {
        let [vmid, path @ ..] = path else {
            return if method == "GET" {
                Ok(self.list_vms(host))
            } else {
                self.create_vm(host, options)
            };
        };
        let vmid: u64 = vmid.parse().unwrap();
        let missing = || {
            failure(&format!(
                "Configuration file 'nodes/{host}/qemu-server/{vmid}.conf' does not exist"
            ))
        };
        let is_due = |(_, asked): &mut (bool, std::time::Instant)| asked.elapsed().as_secs() >= 2;
        if let Some((starts, _)) =
            self.vms.get_mut(&vmid).and_then(|vm| vm.ha_request.take_if(is_due))
        {
            if starts { self.start_guest(vmid) } else { self.stop_guest(vmid) }
        }
        let vm = self.vms.get(&vmid).filter(|vm| vm.host == host).ok_or_else(missing)?;
        if path == ["agent", "network-get-interfaces"] {
            self.require("VM.GuestAgent.Audit")?;
            return vm.agent_interfaces();
        }
        if method == "GET" {
            self.require("VM.Audit")?;
            return Ok(if path == ["config"] {
                self.show_config(vm, &options)
            } else {
                self.show_vm(vmid, vm)
            });
        }
        if let Some(lock) = vm.config.get("lock") {
            return Err(failure(&format!("VM is locked ({lock})")));
        }
        if self.is_busy(vmid) {
            return Err(failure(BUSY));
        }
        match (method, path) {
            ("DELETE", []) if vm.is_running => {
                Err(failure(&format!("VM {vmid} is running - destroy failed")))
            }
            ("DELETE", []) if vm.config.contains_key("protection") => {
                Err(failure("can't remove VM - protection mode enabled"))
            }
            ("DELETE", []) => self.destroy_vm(host, vmid),
            ("PUT", ["config"]) => {
                self.check_options(host, &options)?;
                self.vms
                    .get_mut(&vmid)
                    .unwrap()
                    .change(options)
                    .map(|()| Value::Null)
                    .map_err(|why| failure(&why))
            }
            ("POST", ["config"]) => self.add_disks(host, vmid, options),
            ("PUT", ["resize"]) => self.resize(host, vmid, options),
            ("POST", ["status", "start"]) if vm.is_running => {
                Err(failure(&format!("VM {vmid} already running")))
            }
            ("POST", ["status", action @ ("start" | "stop" | "shutdown")]) => {
                self.require("VM.PowerMgmt")?;
                let starts = *action == "start";
                self.start_task(host, &format!("qm{action}"), Some(vmid), move |state| {
                    if let Some(vm) = state.vms.get_mut(&vmid).filter(|vm| vm.is_under_ha) {
                        vm.ha_request.get_or_insert((starts, std::time::Instant::now()));
                    } else if starts {
                        state.start_guest(vmid)
                    } else {
                        state.stop_guest(vmid)
                    }
                    Ok(())
                })
            }
            ("POST", ["template"]) if vm.config.contains_key("template") => {
                Err(failure("you can't convert a template to a template"))
            }
            ("POST", ["template"]) => {
                self.require("VM.Allocate")?;
                self.start_task(host, "qmtemplate", Some(vmid), move |state| {
                    let rename = |text: &mut String| {
                        *text = text.replace(&format!(":vm-{vmid}-"), &format!(":base-{vmid}-"))
                    };
                    state.volumes.iter_mut().for_each(|volume| rename(&mut volume.id));
                    let config = &mut state.vms.get_mut(&vmid).unwrap().config;
                    config.values_mut().for_each(rename);
                    config.insert("template".into(), "1".into());
                    Ok(())
                })
            }
            _ => Err(super::error_response(501, "Method not implemented")),
        }
    }

    fn show_config(&self, vm: &Vm, options: &Parameters) -> Value {
        let mut config = vm.config.clone();
        config.extend(vm.pending.clone().into_iter().filter(|_| !options.contains_key("current")));
        config.insert("digest".into(), vm.digest());
        config.extend(self.has_unknown_fields.then(|| ("bios".into(), "quantum".into())));
        let typed = |(key, value): (String, String)| match value.parse::<u64>() {
            Ok(number)
                if ["cores", "sockets", "onboot", "balloon", "protection"].contains(&&*key) =>
            {
                (key, json!(number))
            }
            _ => (key, json!(value)),
        };
        config.into_iter().map(typed).collect()
    }

    fn show_vm(&self, vmid: u64, vm: &Vm) -> Value {
        let status = match () {
            () if self.has_unknown_fields => "dreaming",
            () if vm.is_running => "running",
            () => "stopped",
        };
        let mut shown = json!({"vmid": vmid, "status": status, "name": format!("VM {vmid}"), "ha": {"managed": u8::from(vm.is_under_ha)}});
        let known =
            ["name", "tags", "lock"].into_iter().filter_map(|key| Some((key, vm.config.get(key)?)));
        known.for_each(|(key, value)| shown[key] = value.as_str().into());
        shown
    }

    fn list_vms(&self, host: &str) -> Value {
        let visible =
            self.vms.iter().filter(|(_, vm)| vm.host == host && self.require("VM.Audit").is_ok());
        visible.map(|(vmid, vm)| self.show_vm(*vmid, vm)).collect()
    }

    fn create_vm(&mut self, host: &str, mut options: Parameters) -> ApiResult {
        let vmid: u64 = options.remove("vmid").unwrap().parse().unwrap();
        let pool = options.remove("pool");
        self.require("VM.Allocate")?;
        self.check_options(host, &options)?;
        if pool.as_ref().is_some_and(|pool| !self.pools.contains(&&**pool)) {
            return Err(failure("pool does not exist"));
        }
        if self.vms.contains_key(&vmid) {
            return Err(failure(&format!("unable to create VM {vmid} - VM {vmid} already exists")));
        }
        // Until the task ends, the config holds nothing but the lock.
        self.vms.insert(vmid, Vm { pool, ..Vm::new(host, &[("lock", "create")]) });
        self.start_task(host, "qmcreate", Some(vmid), move |state| {
            let vm = state.vms.get_mut(&vmid).unwrap();
            vm.config.clear();
            vm.change(options)
        })
    }

    fn add_disks(&mut self, host: &str, vmid: u64, mut options: Parameters) -> ApiResult {
        self.check_options(host, &options)?;
        let (mut volumes, mut image) = (Vec::new(), None);
        let made = self
            .volumes
            .iter()
            .filter(|volume| volume.id.contains(&format!(":vm-{vmid}-")))
            .count();
        for ((name, disk), number) in
            options.iter_mut().filter(|(name, _)| DISKS.contains(&without_index(name))).zip(made..)
        {
            let (storage, rest) = disk.split_once(':').unwrap();
            if !self.storage_named(storage)?.content.contains("images") {
                return Err(bad_parameter("storage", "storage does not support vm images"));
            }
            let source = property(rest, "import-from");
            let found = self
                .volumes
                .iter()
                .find(|volume| Some(&*volume.id) == source && volume.is_on(host));
            if source.is_some() && (found.is_none() || !rest.starts_with("0,")) {
                return Err(bad_parameter(name, "cannot import from that volume"));
            }
            image = image.or(source.map(String::from));
            let (id, details) = match rest.split(',').next().unwrap() {
                "cloudinit" => (format!("{storage}:vm-{vmid}-cloudinit"), "media=cdrom".into()),
                "0" => (format!("{storage}:vm-{vmid}-disk-{number}"), format!("size={IMAGE_MIB}M")),
                size => (format!("{storage}:vm-{vmid}-disk-{number}"), format!("size={size}G")),
            };
            *disk = format!("{id},{details}");
            volumes.push((id, found.map(|volume| volume.contents.clone()).unwrap_or_default()));
        }
        let on = host.to_owned();
        self.start_task(host, "qmconfig", Some(vmid), move |state| {
            let vm = state.vms.get_mut(&vmid).unwrap();
            vm.change(options)?;
            image.into_iter().for_each(|image| vm.image = image.rsplit('/').next().unwrap().into());
            for (id, contents) in volumes {
                state.put_volume(&on, id, contents);
            }
            Ok(())
        })
    }

    fn resize(&mut self, host: &str, vmid: u64, options: Parameters) -> ApiResult {
        self.require("VM.Config.Disk")?;
        self.start_task(host, "resize", Some(vmid), move |state| {
            let disk = state
                .vms
                .get_mut(&vmid)
                .unwrap()
                .config
                .get_mut(&options["disk"])
                .ok_or("disk does not exist")?;
            let (old, new) = (property(disk, "size").unwrap(), mebibytes(&options["size"]));
            if new < mebibytes(old) {
                return Err("shrinking disks is not supported".into());
            }
            let shown =
                if new % 1024 == 0 { format!("{}G", new / 1024) } else { format!("{new}M") };
            *disk = disk.replace(&format!("size={old}"), &format!("size={shown}"));
            Ok(())
        })
    }

    /// Deletes the VM and the volumes that its VMID owns. Other attached volumes stay.
    fn destroy_vm(&mut self, host: &str, vmid: u64) -> ApiResult {
        self.require("VM.Allocate")?;
        self.start_task(host, "qmdestroy", Some(vmid), move |state| {
            let is_own = |id: &str| {
                ["vm", "base"].iter().any(|kind| id.contains(&format!("{kind}-{vmid}-")))
            };
            if state.volumes.iter().any(|volume| is_own(&volume.id) && volume.id.contains('/')) {
                return Err("base volume is still in use by linked cloned".into());
            }
            state.volumes.retain(|volume| !is_own(&volume.id));
            state.vms.remove(&vmid);
            Ok(())
        })
    }
}
