//! The routes for PCI devices and their resource mappings. Each host has the same graphics card.

use serde_json::{Value, json};

use super::State;
use super::guest::property;
use super::routes::{ApiResult, Parameters, failure};

impl State {
    pub fn map_gpu(&mut self, name: &str, host: &str) {
        self.mappings.insert(name.into(), format!("id=8086:4680,node={host},path=0000:00:02.0"));
    }

    pub(super) fn is_mapped(&self, name: &str, host: &str) -> bool {
        self.mappings.get(name).is_some_and(|map| property(map, "node") == Some(host))
    }

    pub(super) fn pci_devices(&self) -> ApiResult {
        self.require("Sys.Audit")?;
        Ok(json!([{
            "id": "0000:00:02.0", "class": "0x030000", "vendor": "0x8086", "device": "0x4680",
            "subsystem_vendor": "0x1043", "subsystem_device": "0x8694", "iommugroup": 0,
        }]))
    }

    pub(super) fn pci_mappings(
        &mut self,
        method: &str,
        path: &[&str],
        mut parameters: Parameters,
    ) -> ApiResult {
        if method == "GET" {
            let show = |(id, map)| json!({"id": id, "description": "", "map": [map]});
            return Ok(self.mappings.iter().map(show).collect());
        }
        self.require("Mapping.Modify")?;
        let id = path.first().map_or_else(|| parameters["id"].clone(), |id| (*id).into());
        match (method, self.mappings.contains_key(&id)) {
            ("POST", true) => return Err(failure(&format!("pci ID '{id}' already defined"))),
            ("PUT", false) => return Err(failure(&format!("pci ID '{id}' does not exist"))),
            ("DELETE", _) => self.mappings.remove(&id),
            _ => self.mappings.insert(id, parameters.remove("map").unwrap()),
        };
        Ok(Value::Null)
    }
}
