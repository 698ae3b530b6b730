//! The keys that the project file leaves to providers: those of a target, and those of `machine`.
//!
//! These types accept anything. The provider decodes the keys from the project's document, and puts
//! its own schema in the place of theirs.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize, JsonSchema)]
pub struct TargetSection(#[schemars(with = "serde_json::Value")] IgnoredAny);

#[derive(Default, Deserialize, JsonSchema)]
pub struct MachineSection(#[schemars(with = "serde_json::Value")] IgnoredAny);
