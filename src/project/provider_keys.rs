//! Placeholders for the keys that providers define: those of a target, and those of `machine`.
//!
//! These types accept any value. The provider decodes the real keys from the project's document. In
//! the JSON Schema, the providers' schemas replace those of these types.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize, JsonSchema)]
pub struct TargetSection(#[schemars(with = "serde_json::Value")] IgnoredAny);

#[derive(Default, Deserialize, JsonSchema)]
pub struct MachineSection(#[schemars(with = "serde_json::Value")] IgnoredAny);
