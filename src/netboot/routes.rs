//! Finds the content for a requested name. `paths` lists the names. No part of a name is ever used
//! as a file path.

use std::str::FromStr;
use std::time::Instant;

use super::content::Content;
use super::images::BootFiles;
use super::loaders::Firmware;
use super::paths::{ENTRY_SCRIPT, UKI, machine_folder, node_folder};
use super::{Event, EventKind, Machine, Service, Token, nocloud, script};
use crate::model::{Arch, Mac, MachineUuid};
use crate::project::DhcpMode;

const CONFIG_WITHHELD: &str = "asks for a config that is not served, and will keep asking for three \
                               hours; to serve it, use --serve-configs, and also --rearm once it \
                               is installed";

pub struct Resource {
    pub content: Content,
    pub media_type: &'static str,
    /// The event to record once the content's last byte is sent.
    pub delivery: Option<Event>,
}

impl Resource {
    fn text(text: impl Into<String>) -> Self {
        Self { content: text.into().into(), media_type: "text/plain", delivery: None }
    }

    /// UEFI recognises an executable by its media type, or else by its name.
    fn binary(content: Content, name: &str) -> Self {
        let media_type =
            if name.ends_with(".efi") { "application/efi" } else { "application/octet-stream" };
        Self { content, media_type, delivery: None }
    }

    fn with_event(self, event: Event) -> Self {
        Self { delivery: Some(event), ..self }
    }
}

/// Splits a name into its path and the value of one parameter of its query.
fn with_parameter<'a, T: FromStr>(name: &'a str, key: &str) -> (&'a str, Option<T>) {
    let (path, query) = name.split_once('?').unwrap_or((name, ""));
    let pair = url::form_urlencoded::parse(query.as_bytes()).find(|(own, _)| own == key);
    (path, pair.and_then(|(_, value)| value.parse().ok()))
}

impl Service {
    /// Finds a resource that holds no secret. TFTP serves only these, because the sender of a TFTP
    /// request can be forged.
    pub(super) fn public_resource(&self, name: &str) -> Option<Resource> {
        let (name, uuid) = with_parameter(name, "uuid");
        let is_router_set = self.endpoint.dhcp == DhcpMode::Off;
        let entry = || Resource::text(script::entry(&self.endpoint.url("boot")));
        match name.splitn(5, '/').collect::<Vec<_>>()[..] {
            [ENTRY_SCRIPT] => Some(entry()),
            // iPXE on UEFI runs autoexec.ipxe by itself, so the router needs no rule for iPXE.
            ["autoexec.ipxe"] | ["ipxe", "amd64" | "arm64", "autoexec.ipxe"] if is_router_set => {
                Some(entry())
            }
            ["ipxe", arch, file] if is_router_set => self.loader(arch.parse().ok()?, file),
            ["boot", mac, arch, file] => {
                self.boot_file(mac.parse().ok()?, uuid, arch.parse().ok()?, file)
            }
            _ => None,
        }
    }

    pub(super) fn resource(&self, name: &str) -> Option<Resource> {
        let (path, mac) = with_parameter(name, "mac");
        match path.splitn(4, '/').collect::<Vec<_>>()[..] {
            ["n", token, file] => self.node_file(token, file, mac),
            _ => self.public_resource(name),
        }
    }

    fn refuse(&self, event: Event) -> Option<Resource> {
        self.tracker.record(event, Instant::now());
        None
    }

    fn loader(&self, arch: Arch, file: &str) -> Option<Resource> {
        let firmware = Firmware::of(arch).find(|firmware| firmware.loader_name() == file)?;
        Some(Resource::binary(Content::Memory(self.config.loaders.get(firmware)?), file))
    }

    fn boot_file(
        &self,
        mac: Mac,
        uuid: Option<MachineUuid>,
        arch: Arch,
        file: &str,
    ) -> Option<Resource> {
        let with_facts =
            |event: Event| Event { uuid: event.uuid.or(uuid), arch: Some(arch), ..event };
        let Some(machine) = self.machine(mac, uuid) else {
            return self.refuse(with_facts(self.config.unknown_event(mac)));
        };
        if file == ENTRY_SCRIPT {
            let script = self.script(&machine, mac, arch, None)?;
            return Some(Resource { delivery: script.delivery.map(with_facts), ..script });
        }
        if self.config.is_installed(&machine) {
            return None;
        }
        let BootFiles { linux, uki, .. } = machine.image.as_ref()?.files(arch).ok()?;
        let last = |content: &Content, is_uki| {
            Resource::binary(content.clone(), file).with_event(self.booting(&machine, is_uki))
        };
        match file {
            "kernel" => linux.as_ref().map(|linux| Resource::binary(linux.kernel.clone(), file)),
            "initramfs.xz" => linux.as_ref().map(|linux| last(&linux.initramfs, false)),
            UKI => uki.as_ref().map(|uki| last(uki, true)),
            _ => {
                let loaded = machine.event(EventKind::Loader, "fetched the loader, iPXE");
                self.loader(arch, file).map(|loader| loader.with_event(loaded))
            }
        }
    }

    fn booting(&self, machine: &Machine, is_uki: bool) -> Event {
        let hears_its_dhcp = self.endpoint.dhcp != DhcpMode::Off && machine.network.is_none();
        let is_dialled = self.config.hears_of_arrivals && machine.machine_id.node.is_some();
        let what = if is_uki { "the UKI" } else { "the kernel and initramfs" };
        let event = machine.event(EventKind::Kernel, format_args!("fetched {what}"));
        Event { expects_more: hears_its_dhcp || is_dialled, ..event }
    }

    fn script(
        &self,
        machine: &Machine,
        mac: Mac,
        arch: Arch,
        token: Option<&Token>,
    ) -> Option<Resource> {
        if self.config.is_installed(machine) {
            return Some(Resource::text(script::INSTALLED).with_event(machine.skipped_event()));
        }
        let files = match machine.image.as_ref()?.files(arch) {
            Ok(files) => files,
            Err(why) => return self.refuse(machine.event(EventKind::Refused, why)),
        };
        let mut arguments = files.arguments.clone();
        machine.network.iter().for_each(|network| arguments.add_address(network, mac));
        if let Some(token) = token.filter(|_| self.config.config_of(machine).is_some()) {
            arguments
                .set_config(&self.endpoint.url(&format!("{}/config.yaml", node_folder(token))));
        }
        let folder = self.endpoint.url(&machine_folder(mac, arch));
        let text = script::boot(&folder, files.linux.is_none(), &arguments);
        Some(
            Resource::text(text).with_event(machine.event(EventKind::Script, "fetched its script")),
        )
    }

    /// Finds one of a node's own files. A wrong token gets an empty seed and not a 404, because
    /// Talos retries a missing seed file for minutes.
    fn node_file(&self, token: &str, file: &str, mac: Option<Mac>) -> Option<Resource> {
        let nobody = Machine::default();
        let machine = self.config.by_token(token).unwrap_or(&nobody);
        let is_installed = self.config.is_installed(machine);
        let config = self.config.config_of(machine).map(|config| {
            let fetched = machine.event(EventKind::Config, "fetched its machine config");
            Resource::text(config.expose()).with_event(fetched)
        });
        let empty = |event| Resource { delivery: event, ..Resource::text("") };
        match file {
            "meta-data" => Some(Resource::text(nocloud::meta_data(machine))),
            "network-config" => Some(Resource::text(nocloud::network_config(machine))),
            "user-data" if machine.token.is_none() => Some(empty(Some(machine.event(
                EventKind::Refused,
                "asked for a nocloud seed that belongs to no node; set its SMBIOS serial again",
            )))),
            "user-data" => config.or_else(|| {
                let seeded = machine.event(EventKind::Seeded, "fetched its seed, with no config");
                Some(empty((!is_installed).then_some(seeded)))
            }),
            "config.yaml" if config.is_none() && machine.token.is_some() => {
                self.refuse(machine.event(EventKind::Refused, CONFIG_WITHHELD))
            }
            "config.yaml" => config,
            _ => {
                let arch = file.strip_prefix("boot-")?.strip_suffix(".ipxe")?.parse().ok()?;
                self.script(machine, mac.or(machine.machine_id.mac)?, arch, machine.token.as_ref())
            }
        }
    }
}
