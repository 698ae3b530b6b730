//! A node's `power` keys.

use super::{NodeEntry, NodeList};
use crate::error::{Error, Problems};
use crate::power;
use crate::project::{PowerKind, PowerSpec};

impl NodeEntry<'_> {
    pub fn power(&self) -> Option<PowerSpec> {
        match (self.node.power.clone(), &self.pool.power) {
            (Some(own), Some(pool)) => Some(own.over(pool)),
            (own, pool) => own.or(pool.clone()),
        }
    }
}

impl NodeList<'_> {
    pub fn check_power(&self, problems: &mut Problems) {
        let mut bmcs = Vec::new();
        for (entry, spec) in self.entries.iter().filter_map(|entry| Some((entry, entry.power()?))) {
            let bmc = (spec.address.as_ref().map(|own| own.to_lowercase()), spec.system.clone());
            let checked = match power::check(&spec, &entry.node.mac.0) {
                _ if entry.has_managed_machine() => Err(Error::input("has `power`, and its target switches its machine").hint("remove it")),
                Ok(PowerKind::Redfish | PowerKind::Ipmi) => match bmcs.iter().find(|(other, _)| *other == bmc) {
                    Some((_, other)) => Err(Error::input(format!("its BMC is also that of {other}"))
                        .hint("give each node its own `address`, or its own `system` on a shared Redfish BMC")),
                    None => {
bmcs.push((bmc, &entry.name));
Ok(())
}
                },
                other => other.map(drop),
            };
            let place = || self.locate(&[&entry.path()[..], &["power"]].concat());
            problems.keep(checked.map_err(|error| error.context(&entry.name).at(place())));
        }
    }
}
