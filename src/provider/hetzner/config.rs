//! Finds the API token where the hcloud CLI looks for it: in the environment, or in its config
//! file.

use std::path::PathBuf;

use serde::Deserialize;

use super::keys::HetznerSpec;
use crate::error::{Error, Result};
use crate::provider::common::token::for_cluster;
use crate::secret::{Secret, env};
use crate::{suggest, yaml};

#[derive(Deserialize)]
struct CliConfig {
    active_context: Option<String>,
    #[serde(default)]
    contexts: Vec<Context>,
}

#[derive(Deserialize)]
struct Context {
    name: String,
    token: Secret,
}

/// Returns talosimg's own token for this target.
pub fn token(spec: &HetznerSpec) -> Result<Secret> {
    let variable = spec.token_env.as_deref().unwrap_or("HCLOUD_TOKEN");
    let missing = || {
        Error::input("there is no Hetzner token")
            .hint(format!("set {variable} to a read and write API token"))
    };
    // A target with `tokenEnv` or `context` must not fall back on the default token, because that
    // one may belong to another Hetzner project.
    match (Secret::from_env(variable), &spec.token_env, &spec.context) {
        (_, Some(_), Some(_)) => {
            return Err(Error::input("a target cannot have both `tokenEnv` and `context`"));
        }
        (Some(token), _, None) => return Ok(token),
        (None, Some(_), _) => return Err(missing()),
        _ => {}
    }
    let default_path =
        || Some(std::env::home_dir()?.join(".config/hcloud/cli.toml")).filter(|path| path.exists());
    let path = env("HCLOUD_CONFIG").map(PathBuf::from).or_else(default_path).ok_or_else(missing)?;
    // Drop the parser's error, because it quotes the faulty line, which may hold a token.
    let config: CliConfig = toml::from_str(&yaml::read_text(&path)?)
        .map_err(|_| Error::input(format!("{} is not a valid hcloud config", path.display())))?;
    let context_name =
        (spec.context.clone().or_else(|| env("HCLOUD_CONTEXT")).or(config.active_context))
            .filter(|name| !name.is_empty())
            .ok_or_else(missing)?;
    let context = config.contexts.iter().find(|context| context.name == context_name);
    context.map(|context| context.token.clone()).ok_or_else(|| {
        Error::input(format!("{} has no context `{context_name}`", path.display())).hint(
            suggest::choice(&context_name, config.contexts.iter().map(|context| &context.name)),
        )
    })
}

/// Returns the token for `consumer`, which runs inside the cluster. `variable` is the value of the
/// consumer's `tokenEnv` key.
pub fn cluster_token(spec: &HetznerSpec, variable: Option<&str>, consumer: &str) -> Result<Secret> {
    for_cluster(variable.unwrap_or("TALOSIMG_HCLOUD_CLUSTER_TOKEN"), token(spec).ok(), consumer)
}
