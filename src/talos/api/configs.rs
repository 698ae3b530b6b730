//! Reads the config that a node runs, and the config that it has saved to disk.

use prost::Message;

use super::messages::MachineConfigSpec;
use super::{ApiError, Connection};
use crate::secret::Secret;

const CONFIGS: (&str, &str) = ("config", "MachineConfigs.config.talos.dev");
/// Where Talos 1.9 and older keep the saved config. Later ones leave that partition unmounted.
const SAVED_FILE: &str = "/system/state/config.yaml";

pub struct Configs {
    /// The running config, with the exact text that was applied.
    pub active: Secret,
    pub saved: Saved,
}

pub enum Saved {
    Text(Secret),
    /// The node does not show its saved config, but it still runs the config that it booted with.
    Same,
    /// The node does not show its saved config, and `try` mode has replaced the config that it
    /// booted with.
    Other,
}

impl Connection {
    pub async fn configs(&self, talos: &str) -> Result<Configs, ApiError> {
        let mut all = self.specs(CONFIGS, "").await?.unwrap_or_default();
        let mut take = |id: &str| {
            let found = all.extract_if(.., |(metadata, _)| metadata.id == id).next();
            found
                .map(|(metadata, spec)| {
                    let config = MachineConfigSpec::decode(spec.proto.as_slice());
                    Ok((metadata, Secret::new(config.map_err(ApiError::malformed)?.text)))
                })
                .transpose()
        };
        let (active, persistent): (Result<_, ApiError>, _) = (take("v1alpha1"), take("persistent"));
        let (metadata, active) =
            active?.ok_or(ApiError::NoAnswer("it has not loaded its config".into()))?;
        let has_file = ["v1.7.", "v1.8.", "v1.9."].iter().any(|minor| talos.starts_with(minor));
        let saved = match persistent? {
            Some((_, text)) => Saved::Text(text),
            None if has_file => match self.read(SAVED_FILE).await {
                Ok(bytes) => Saved::Text(Secret::new(String::from_utf8_lossy(&bytes))),
                // The file may not exist yet, because the node writes it only during its first
                // boot.
                Err(ApiError::Refused(..)) => Saved::Same,
                Err(error) => return Err(error),
            },
            // Nothing was saved since the boot, so each update either applied a config in `try`
            // mode or rolled one back. Versions start at 1, so an even version means that such a
            // config is active.
            None if metadata.version.parse().is_ok_and(|count: u64| count.is_multiple_of(2)) => {
                Saved::Other
            }
            None => Saved::Same,
        };
        Ok(Configs { active, saved })
    }
}
