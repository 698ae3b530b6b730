//! The Talos API calls that a stand-in node handles, and the conditions under which it refuses
//! them.

use std::time::{Duration, Instant};

use super::config::Config;
use super::wire::{Reader, Writer, message};
use super::{Machine, Node, resources};

pub const UNKNOWN: u32 = 2;
const INVALID_ARGUMENT: u32 = 3;
pub const DEADLINE_EXCEEDED: u32 = 4;
pub const NOT_FOUND: u32 = 5;
const ALREADY_EXISTS: u32 = 6;
pub const PERMISSION_DENIED: u32 = 7;
pub const FAILED_PRECONDITION: u32 = 9;
pub const UNIMPLEMENTED: u32 = 12;

const MODE_NO_REBOOT: u64 = 2;
const MODE_STAGED: u64 = 3;
const MODE_TRY: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// A client without a certificate, which only maintenance mode accepts.
    Anyone,
    Admin,
}

pub type CallResult = Result<Vec<Writer>, (u32, String)>;

pub fn refuse<T>(code: u32, text: impl Into<String>) -> Result<T, (u32, String)> {
    Err((code, text.into()))
}

impl Node {
    pub(super) fn call(&self, method: &str, request: &Reader, caller: Caller) -> CallResult {
        let handle = || self.etcd_call(method, request).or_else(|| self.day_two(method, request));
        if let Some(outcome) = (caller == Caller::Admin).then(handle).flatten() {
            return outcome;
        }
        let has_quorum = method == "ServiceList" && self.has_quorum();
        let mut machine = self.machine();
        let reply = match (method, caller) {
            ("ApplyConfiguration" | "DryRun", _) => {
                let reply = machine.apply(request, caller)?;
                let served =
                    machine.etcd.zip(machine.boot.active.clone()).filter(|_| method != "DryRun");
                drop(machine);
                served
                    .into_iter()
                    .for_each(|(index, config)| self.lan_state.cluster(index).reconfigure(&config));
                reply
            }
            ("/cosi.resource.State/Get", _) => return resources::get(&machine, request, caller),
            ("/cosi.resource.State/List", _) => return resources::list(&machine, request, caller),
            ("/storage.StorageService/Disks", _) => machine.old_disks(),
            (_, Caller::Anyone) if machine.minor() <= 12 => {
                return refuse(UNIMPLEMENTED, "API is not implemented in maintenance mode");
            }
            ("Version", _) => {
                let build =
                    message().bytes(1, &machine.version).bytes(5, "linux").bytes(6, "amd64");
                message().bytes(2, build).bytes(3, message().bytes(1, machine.platform))
            }
            ("ServiceList", _) => machine.services(has_quorum),
            (_, Caller::Anyone) => return refuse(PERMISSION_DENIED, "not authorized"),
            ("Bootstrap", _) => machine.bootstrap(request)?,
            ("List", _) => return machine.list(&request.text(1)),
            ("Read", _) if request.text(1) == "/proc/sys/kernel/random/boot_id" => {
                message().bytes(2, format!("boot-{}\n", machine.boots))
            }
            ("Read", _) if request.text(1) == "/system/state/config.yaml" => {
                // From Talos 1.10 the STATE partition is not mounted, so the file cannot be read.
                let saved = machine.saved.as_ref().filter(|_| machine.minor() < 10);
                message().bytes(2, &saved.ok_or((NOT_FOUND, "no such file".into()))?.text)
            }
            ("Reboot", _) => {
                machine.boot.must_reboot = true;
                message()
            }
            _ => return refuse(UNIMPLEMENTED, format!("unknown method {method}")),
        };
        Ok(vec![reply])
    }
}

impl Machine {
    fn apply(&mut self, request: &Reader, caller: Caller) -> Result<Writer, (u32, String)> {
        let (minor, mode, is_dry) = (self.minor(), request.number(4), request.number(5) == 1);
        let is_old_maintenance = caller == Caller::Anyone && minor <= 12;
        // Applying a config in any other mode cancels the rollback of `try` mode. Talos cancels it
        // before it reads the config, and even for a dry run.
        if mode != MODE_TRY {
            self.boot.try_rollback = None;
        }
        if mode == 0 && minor >= 14 && caller == Caller::Admin {
            return refuse(UNIMPLEMENTED, "the REBOOT mode is not supported");
        }
        let has_config = caller == Caller::Anyone && self.boot.active.is_some();
        if minor == 13 && (self.boot.must_reboot || has_config) {
            return refuse(
                FAILED_PRECONDITION,
                "configuration was already applied and node is rebooting",
            );
        }
        if minor >= 14 && has_config {
            return refuse(PERMISSION_DENIED, "not authorized");
        }
        let config =
            Config::parse(request.text(1), minor).or_else(|why| match is_old_maintenance {
                true => refuse(UNKNOWN, format!("failed to parse config: {why}")),
                false => refuse(INVALID_ARGUMENT, why),
            })?;
        config.validate(minor).or_else(|why| refuse(INVALID_ARGUMENT, why))?;
        let active = self.boot.active.as_ref().filter(|_| caller == Caller::Admin);
        let reboots = active
            .is_some_and(|active| mode == 0 || minor < 14 && active.needs_reboot_for(&config));
        let details = format!("Config diff:\n{}", config.text);
        if [MODE_TRY, MODE_NO_REBOOT].contains(&mode) && reboots {
            let refusal = "this config change can't be applied in immediate mode";
            return refuse(INVALID_ARGUMENT, format!("{refusal}\ndiff:\n{}", config.text));
        }
        let applied_mode: u64 = match mode {
            MODE_STAGED | MODE_TRY => mode,
            _ if reboots || is_old_maintenance => 0,
            _ => 2,
        };
        let reply = message().number(3, applied_mode);
        if is_dry {
            return Ok(reply.bytes(4, details));
        }
        let reply = reply.each(2, config.warnings());
        if mode == MODE_TRY {
            let seconds = request.each(6).next().map_or(60, |timeout| timeout.number(1));
            self.begin_try_mode(config, Duration::from_secs(seconds));
            return Ok(reply);
        }
        self.boot.must_reboot |= reboots && mode != MODE_STAGED;
        self.boot.has_saved = true;
        if caller == Caller::Admin {
            self.saved = Some(config.clone());
        }
        if !reboots && mode != MODE_STAGED {
            self.activate(config);
        }
        Ok(reply)
    }

    pub(super) fn begin_try_mode(&mut self, config: Config, timeout: Duration) {
        self.boot.try_rollback =
            self.boot.active.clone().map(|before| (Instant::now() + timeout, before));
        self.activate(config);
    }

    fn bootstrap(&mut self, request: &Reader) -> Result<Writer, (u32, String)> {
        let is_control_plane = self.boot.active.as_ref().is_some_and(Config::is_control_plane);
        match self.boot.etcd_state {
            _ if !is_control_plane => refuse(
                FAILED_PRECONDITION,
                "bootstrap can only be performed on a control plane node",
            ),
            _ if self.boot.is_installing_unattended => refuse(
                UNKNOWN,
                "bootstrap is not allowed during unattended install (phase: installing)",
            ),
            "" => refuse(FAILED_PRECONDITION, "bootstrap is not available yet"),
            "Waiting" if !self.boot.is_bootstrapped => {
                refuse(FAILED_PRECONDITION, "time is not in sync yet")
            }
            _ if self.etcd.is_some() => refuse(ALREADY_EXISTS, "etcd data directory is not empty"),
            _ if self.boot.is_bootstrapped => Ok(message()),
            _ => {
                // The boot sequence ends here, long before etcd runs.
                self.boot.is_bootstrapped = true;
                self.boot.recovery = (request.number(1) == 1).then(|| request.number(2) == 0);
                (self.boot.stage, self.boot.etcd_state) = ("running", "Finished");
                Ok(message())
            }
        }
    }

    fn services(&self, has_quorum: bool) -> Writer {
        let service = |id: &str, state: &str, event: &str| {
            let time = message().number(1, 1_700_000_000u32);
            let event = message().bytes(1, event).bytes(2, state).bytes(3, &time);
            let health = message()
                .number(1, state != "Running")
                .number(2, state == "Running" && (id != "etcd" || has_quorum))
                .bytes(4, time);
            message()
                .bytes(1, id)
                .bytes(2, state)
                .bytes(3, message().bytes(1, event))
                .bytes(4, health)
        };
        if self.boot.is_installing_unattended {
            let waiting = ["cri", "etcd", "kubelet"]
                .map(|id| service(id, "Waiting", "Waiting for unattended install"));
            return message().each(2, waiting);
        }
        let etcd = match self.boot.etcd_state {
            "" => None,
            "Waiting" => Some(service("etcd", "Waiting", "Waiting for time sync")),
            "Preparing" => Some(service("etcd", "Preparing", "Running pre state")),
            "Finished" => Some(service("etcd", "Finished", "Bootstrap requested")),
            "Failed" => {
                let why = self
                    .boot
                    .etcd_failure
                    .unwrap_or("failed to build initial etcd cluster: timeout");
                Some(service("etcd", "Failed", &format!("Failed to run pre stage: {why}")))
            }
            state if !has_quorum => {
                Some(service("etcd", state, "Health check failed: context deadline exceeded"))
            }
            state => Some(service("etcd", state, "Health check successful")),
        };
        let has_kubelet = etcd.is_some() || self.boot.stage == "running";
        let running =
            ["apid"].into_iter().chain(["cri", "kubelet"].into_iter().filter(|_| has_kubelet));
        message().each(
            2,
            running.map(|id| service(id, "Running", "Health check successful")).chain(etcd),
        )
    }

    /// Lists a folder. etcd's folder looks empty until its storage is mounted, whatever the disk
    /// holds.
    fn list(&self, root: &str) -> CallResult {
        if root != "/var/lib/etcd" || self.boot.etcd_state.is_empty() {
            return refuse(UNKNOWN, format!("stat {root}: no such file or directory"));
        }
        let entry =
            |name: String, relative| message().bytes(2, name).number(6, true).bytes(9, relative);
        let has_data = self.etcd.is_some() && self.boot.etcd_state != "Waiting";
        let child = has_data.then(|| entry(format!("{root}/member"), "member"));
        Ok([entry(root.into(), ".")].into_iter().chain(child).collect())
    }

    fn old_disks(&self) -> Writer {
        let disks = self.disks.iter().map(|disk| {
            message()
                .number(1, disk.gigabytes * 1_000_000_000)
                .bytes(3, format!("/dev/{}", disk.name))
                .bytes(5, disk.serial)
                .number(
                    9,
                    match disk.transport {
                        "nvme" => 3u32,
                        "virtio" => 2,
                        _ => 1,
                    },
                )
                .bytes(10, format!("/pci0000:00/{}1", disk.transport))
                .number(11, self.system_disk == Some(disk.name))
        });
        message().each(2, disks)
    }
}
