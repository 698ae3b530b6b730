use serde_json::{Value, json};

use super::routes::{Answer, Parameters, bad_parameter, failure};
use super::{State, Vm};
use crate::lab::server::Response;

const BUSY: &str = "can't lock file '/var/lock/qemu-server/lock.conf' - got timeout";
const DISKS: [&str; 3] = ["scsi0", "efidisk0", "tpmstate0"];

impl State {
    /// An option with no privilege of its own is root's.
    fn check_options(&self, options: &Parameters) -> Result<(), Response> {
        for name in options.keys() {
            let needed: &[&str] = match name.trim_end_matches(char::is_numeric) {
                "cores" | "cpu" => &["VM.Config.CPU"],
                "memory" | "balloon" => &["VM.Config.Memory"],
                "machine" | "scsihw" | "serial" => &["VM.Config.HWType"],
                "agent" | "bios" | "description" | "name" | "ostype" | "tags" => {
                    &["VM.Config.Options"]
                }
                "net" => &["VM.Config.Network", "SDN.Use"],
                "boot" => &["VM.Config.Disk"],
                "scsi" | "efidisk" | "tpmstate" => &["VM.Config.Disk", "Datastore.AllocateSpace"],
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
        mut options: Parameters,
    ) -> Answer {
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
        let vm = self.vms.get(&vmid).filter(|vm| vm.host == host).ok_or_else(missing)?;
        if method == "GET" {
            self.require("VM.Audit")?;
            options.extend(vm.config.clone());
            options.insert("digest".into(), "0123abcd".into());
            options.extend(self.is_from_the_future.then(|| ("bios".into(), "quantum".into())));
            return Ok(json!(options));
        }
        if let Some(lock) = vm.config.get("lock") {
            return Err(failure(&format!("VM is locked ({lock})")));
        }
        if self.is_busy(vmid) {
            return Err(failure(BUSY));
        }
        match (method, path) {
            ("DELETE", []) => self.destroy_vm(host, vmid),
            ("PUT", ["config"]) => {
                self.check_options(&options)?;
                self.vms.get_mut(&vmid).unwrap().config.extend(options);
                Ok(Value::Null)
            }
            ("POST", ["config"]) => self.add_disks(host, vmid, options),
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
            _ => Err(super::refusal(501, "Method not implemented")),
        }
    }

    fn list_vms(&self, host: &str) -> Value {
        let visible =
            self.vms.iter().filter(|(_, vm)| vm.host == host && self.require("VM.Audit").is_ok());
        let status = if self.is_from_the_future { "dreaming" } else { "stopped" };
        let show = |(vmid, vm): (&u64, &Vm)| {
            let mut shown = json!({"vmid": vmid, "status": status});
            let known = ["name", "tags", "lock"]
                .into_iter()
                .filter_map(|key| Some((key, vm.config.get(key)?)));
            known.for_each(|(key, value)| shown[key] = value.as_str().into());
            shown
        };
        visible.map(show).collect()
    }

    fn create_vm(&mut self, host: &str, mut options: Parameters) -> Answer {
        let vmid: u64 = options.remove("vmid").unwrap().parse().unwrap();
        self.require("VM.Allocate")?;
        self.check_options(&options)?;
        if self.vms.contains_key(&vmid) {
            return Err(failure(&format!("unable to create VM {vmid} - VM {vmid} already exists")));
        }
        // Until the task ends, the config holds nothing but the lock.
        self.vms.insert(
            vmid,
            Vm { host: host.into(), config: [("lock".into(), "create".into())].into() },
        );
        self.start_task(host, "qmcreate", Some(vmid), move |state| {
            state.vms.get_mut(&vmid).unwrap().config = options;
            Ok(())
        })
    }

    fn add_disks(&mut self, host: &str, vmid: u64, mut options: Parameters) -> Answer {
        self.check_options(&options)?;
        let mut volumes = Vec::new();
        for (number, (name, disk)) in
            options.iter_mut().filter(|(name, _)| DISKS.contains(&name.as_str())).enumerate()
        {
            let (storage, rest) = disk.split_once(':').unwrap();
            if !self.storage_named(storage)?.content.contains("images") {
                return Err(bad_parameter("storage", "storage does not support vm images"));
            }
            let source = rest.split(',').find_map(|option| option.strip_prefix("import-from="));
            let found = self
                .volumes
                .iter()
                .find(|volume| Some(&*volume.id) == source && volume.is_on(host));
            if source.is_some() && (found.is_none() || !rest.starts_with("0,")) {
                return Err(bad_parameter(name, "cannot import from that volume"));
            }
            *disk = format!("{storage}:vm-{vmid}-disk-{number}");
            volumes.push((
                disk.clone(),
                found.map(|volume| volume.contents.clone()).unwrap_or_default(),
            ));
        }
        let on = host.to_owned();
        self.start_task(host, "qmconfig", Some(vmid), move |state| {
            for (id, contents) in volumes {
                state.put_volume(&on, id, contents);
            }
            state.vms.get_mut(&vmid).unwrap().config.extend(options);
            Ok(())
        })
    }

    fn destroy_vm(&mut self, host: &str, vmid: u64) -> Answer {
        self.require("VM.Allocate")?;
        self.start_task(host, "qmdestroy", Some(vmid), move |state| {
            let is_own = |id: &str| id.contains(&format!("-{vmid}-disk-"));
            if state.volumes.iter().any(|volume| is_own(&volume.id) && volume.id.contains('/')) {
                return Err("base volume is still in use by linked cloned".into());
            }
            state.volumes.retain(|volume| !is_own(&volume.id));
            state.vms.remove(&vmid);
            Ok(())
        })
    }
}
