//! Image pulls, upgrades, resets and restarts.

use super::calls::{CallResult, FAILED_PRECONDITION, NOT_FOUND, UNIMPLEMENTED, UNKNOWN, refuse};
use super::wire::{Reader, message};
use super::{Config, Machine, Node};

pub const PULL: &str = "/machine.ImageService/Pull";
pub const RUN_INSTALLER: &str = "/machine.LifecycleService/Upgrade";
/// The namespace of containerd that holds the kubelet's and the installer's images.
const SYSTEM: u64 = 1;

impl Machine {
    fn pull(&mut self, namespace: u64, image: String) -> CallResult {
        if !self.can_pull {
            return refuse(NOT_FOUND, format!("error pulling image: {image}: not found"));
        }
        self.pulled.push((namespace, image));
        Ok(vec![message()])
    }

    /// Writes the system that the next boot starts.
    fn run_installer(&mut self, image: &str) {
        let (name, version) = image.rsplit_once(':').unwrap();
        self.grub_args = self.saved.as_ref().map(Config::kernel_args).unwrap();
        self.upgrade = (!self.ignores_installer)
            .then(|| (version.into(), name.rsplit('/').next().unwrap().into()));
    }

    fn reset(&mut self, request: &Reader) {
        assert!(
            request.number(2) == 1 && request.number(5) == 1,
            "that would switch it off, or wipe every disk"
        );
        self.wiped = request.each(3).map(|partition| partition.text(1)).collect();
        self.system_disk.take_if(|_| self.wiped.is_empty());
        if self.wiped.is_empty() || self.wiped.contains(&"STATE".into()) {
            self.saved = None;
        } else {
            self.boot.stage = "resetting";
        }
        (self.etcd, self.uploaded_snapshot) = (None, None);
        self.pulled.clear();
    }
}

impl Node {
    /// Returns None for any other call.
    pub(super) fn day_two(&self, method: &str, request: &Reader) -> Option<CallResult> {
        let own = self.machine().etcd.filter(|_| method == "Upgrade");
        let members = own.map(|index| self.lan_state.cluster(index).members().len());
        let mut machine = self.machine();
        let namespace = || request.each(1).next().map_or(0, |containerd| containerd.number(2));
        Some(match method {
            "Reset" => {
                if !machine.fails_reset {
                    machine.reset(request);
                }
                machine.boot.must_reboot = true;
                Ok(vec![message()])
            }
            "ServiceRestart" if request.text(1) == "kubelet" => {
                machine.boot.must_restart_kubelet = true;
                Ok(vec![message()])
            }
            "ImagePull" => machine.pull(request.number(1), request.text(2)),
            PULL | RUN_INSTALLER if machine.minor() < 13 => {
                refuse(UNIMPLEMENTED, "unknown service")
            }
            PULL => machine.pull(namespace(), request.text(3)),
            RUN_INSTALLER => {
                let image = request.each(2).next().unwrap().text(1);
                if !machine.pulled.contains(&(SYSTEM, image.clone())) || namespace() != SYSTEM {
                    return Some(refuse(NOT_FOUND, "installer image not found in the store"));
                }
                let (output, code) = machine
                    .installer_failure
                    .map_or(("installation complete", 0u32), |why| (why, 1));
                if code == 0 {
                    machine.run_installer(&image);
                }
                Ok([message().bytes(1, output), message().number(2, code)]
                    .map(|progress| message().bytes(1, progress))
                    .into())
            }
            "Upgrade" if machine.boot.must_reboot => {
                refuse(FAILED_PRECONDITION, "another installation/upgrade is already in progress")
            }
            "Upgrade" if !machine.can_pull => refuse(UNKNOWN, "error validating installer image"),
            "Upgrade" if members == Some(2) && request.number(2) == 0 => refuse(
                UNKNOWN,
                "error validating etcd for upgrade: etcd member count(2) is insufficient to maintain quorum if upgrade commences",
            ),
            "Upgrade" => {
                let image = request.text(1);
                assert_eq!(
                    request.number(2) == 1,
                    machine.minor() == 7 || image.contains(":v1.7."),
                    "`preserve` would lose its data, or skip the etcd check"
                );
                machine.run_installer(&image);
                (machine.is_drained_by_talos, machine.boot.must_reboot) =
                    (machine.upgrade.is_some(), true);
                Ok(vec![message()])
            }
            _ => return None,
        })
    }
}
