//! The server's configuration: which machines it serves, and what each one gets.

use std::borrow::Cow;

use std::sync::Arc;

use super::{BootImage, Event, EventKind, Loaders, MachineId, StaticNetwork, Token};
use crate::model::{Mac, MachineIds, MachineUuid, NodeName};
use crate::secret::Secret;

type InstalledTest = dyn Fn(&NodeName, &MachineIds) -> bool + Send + Sync;

pub struct BootConfig {
    pub machines: Vec<Machine>,
    /// The image for machines that are not listed.
    pub anyone: Option<Arc<BootImage>>,
    pub loaders: Loaders,
    /// Whether a node is installed. It is called for each request, because other processes change
    /// the answer.
    pub is_installed: Box<InstalledTest>,
    /// Whether to withhold a node's config because the node may be installed. It is called for each
    /// request too.
    pub withholds_config: Box<dyn Fn(&NodeName) -> bool + Send + Sync>,
    /// Whether the server is told when a node answers on its Talos API.
    pub hears_of_arrivals: bool,
}

#[derive(Clone, Default)]
pub struct Machine {
    pub machine_id: MachineId,
    pub ids: MachineIds,
    /// None for a machine that boots from its own disk.
    pub image: Option<Arc<BootImage>>,
    pub network: Option<StaticNetwork>,
    pub token: Option<Token>,
    pub config: Option<Secret>,
}

impl BootConfig {
    /// A listed MAC comes first, because some boards share one UUID.
    pub(super) fn listed(&self, mac: Option<Mac>, uuid: Option<MachineUuid>) -> Option<&Machine> {
        let by_mac = self
            .machines
            .iter()
            .find(|machine| mac.is_some_and(|mac| machine.ids.macs.contains(&mac)));
        by_mac.or_else(|| {
            self.machines
                .iter()
                .find(|machine| machine.ids.has_only_uuid() && machine.ids.uuid == uuid)
        })
    }

    pub(super) fn find(&self, mac: Mac, uuid: Option<MachineUuid>) -> Option<Cow<'_, Machine>> {
        let unlisted = || Machine {
            machine_id: MachineId { node: None, mac: Some(mac) },
            image: self.anyone.clone(),
            ..Machine::default()
        };
        let listed = self.listed(Some(mac), uuid);
        listed.map(Cow::Borrowed).or_else(|| self.anyone.is_some().then(|| Cow::Owned(unlisted())))
    }

    pub(super) fn by_token(&self, text: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.token.as_ref().is_some_and(|own| own.is(text)))
    }

    pub fn is_installed(&self, machine: &Machine) -> bool {
        machine.machine_id.node.as_ref().is_some_and(|node| (self.is_installed)(node, &machine.ids))
    }

    /// The machine's config, if it may be served now.
    pub(super) fn config_of<'a>(&self, machine: &'a Machine) -> Option<&'a Secret> {
        let (config, node) = machine.config.as_ref().zip(machine.machine_id.node.as_ref())?;
        (!self.is_installed(machine) && !(self.withholds_config)(node)).then_some(config)
    }

    pub(super) fn unknown_event(&self, mac: Mac) -> Event {
        let detail = if self.machines.iter().any(|machine| machine.machine_id.node.is_some()) {
            let name = format!("node-{}", &mac.joined_by("")[6..]);
            format!(
                "not in the project; to boot it, add to a pool's nodes:  {name}: {{mac: \
                 \"{mac}\"}}"
            )
        } else {
            format!("not listed; to boot it, add:  --mac {mac}")
        };
        Event::new(EventKind::Unknown, MachineId { node: None, mac: Some(mac) }, detail)
    }
}

impl Machine {
    pub(super) fn event(&self, kind: EventKind, detail: impl ToString) -> Event {
        Event { uuid: self.ids.uuid, ..Event::new(kind, self.machine_id.clone(), detail) }
    }

    pub(super) fn skipped_event(&self) -> Event {
        let why = format!(
            "installed, so it is left to boot from its disk; `talosimg serve --rearm {}` undoes \
             that",
            self.machine_id
        );
        self.event(EventKind::Skipped, why)
    }
}
