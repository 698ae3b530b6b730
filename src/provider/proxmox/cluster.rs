//! Builds the client for a Proxmox cluster. The URL, the token and the certificate to trust come
//! from the target's keys and from the environment.

use std::path::Path;

use super::api::Api;
use super::keys::ProxmoxSpec;
use super::properties;
use crate::error::{Error, Result, both};
use crate::http::header::HeaderValue;
use crate::http::{self, Client, Tls, Trust, Url};
use crate::progress;
use crate::secret::{Secret, env};

#[derive(Clone)]
pub struct ProxmoxCluster {
    pub api: Api,
    pub spec: ProxmoxSpec,
}

impl ProxmoxCluster {
    pub fn new(spec: &ProxmoxSpec, dir: &Path) -> Result<Self> {
        let (((url, token), trust), ()) =
            both(both(both(url(spec), token(spec)), trust(spec, dir)), check_nics(spec))?;
        Ok(Self {
            api: Api::new(Client::for_api(&Tls::trusting(trust))?, url, token),
            spec: spec.clone(),
        })
    }
}

fn url(spec: &ProxmoxSpec) -> Result<Url> {
    let text = spec.url.clone().or_else(|| env("PROXMOX_VE_ENDPOINT")).ok_or_else(|| {
        Error::input("there is no Proxmox URL")
            .hint("set PROXMOX_VE_ENDPOINT or `url:`, like https://pve1:8006")
    })?;
    // A URL that was copied from a browser or from another tool's settings may end in a `#`
    // fragment or in `/api2/json`.
    let bare = text.split('#').next().unwrap_or_default().trim_end_matches('/');
    let url = http::base_url(bare.trim_end_matches("/api2/json"))
        .map_err(|error| error.hint("use an API token instead"))?;
    if url.scheme() != "https" {
        return Err(Error::input("plain HTTP would show the token to the network")
            .hint("start the URL with https://"));
    }
    Ok(url)
}

/// Returns the API's full URL, and whether the check of its certificate is off. The add-ons that
/// run in the cluster need both.
pub fn api_url_and_insecure(spec: &ProxmoxSpec) -> Result<(Url, bool)> {
    Ok((http::join(&url(spec)?, ["api2", "json"]), is_insecure(spec)))
}

pub fn token_variable(spec: &ProxmoxSpec) -> &str {
    spec.token_env.as_deref().unwrap_or("PROXMOX_VE_API_TOKEN")
}

fn is_insecure(spec: &ProxmoxSpec) -> bool {
    let by_variable = env("PROXMOX_VE_INSECURE")
        .is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "t" | "true"));
    spec.ca.is_none() && spec.fingerprint.is_none() && (spec.insecure || by_variable)
}

fn token(spec: &ProxmoxSpec) -> Result<HeaderValue> {
    let variable = token_variable(spec);
    let hint = format!("set {variable} to USER@REALM!NAME=SECRET");
    let token = Secret::from_env(variable)
        .ok_or_else(|| Error::input("there is no Proxmox token").hint(&hint))?;
    let token = token.expose().trim_start_matches("PVEAPIToken=");
    if !token.split_once('=').is_some_and(|(id, _)| id.contains('@') && id.contains('!')) {
        return Err(Error::input(format!("{variable} is not a complete API token")).hint(hint));
    }
    http::secret_header(&Secret::new(format!("PVEAPIToken={token}")), variable)
}

fn trust(spec: &ProxmoxSpec, dir: &Path) -> Result<Trust> {
    match (&spec.ca, spec.fingerprint, spec.insecure) {
        (Some(ca), None, false) => Trust::ca_file(&dir.join(ca))
            .map_err(|error| error.hint("copy /etc/pve/pve-root-ca.pem from any of the hosts")),
        (None, Some(pin), false) => Ok(Trust::Pin(pin)),
        (None, None, _) if is_insecure(spec) => {
            progress::warn_once(
                "Proxmox's certificate is not checked; prefer its CA or fingerprint",
            );
            Ok(Trust::Anyone)
        }
        (None, None, _) => Ok(Trust::System),
        _ => {
            Err(Error::input("`ca`, `fingerprint` and `insecure` exclude each other")
                .hint("keep one"))
        }
    }
}

fn check_nics(spec: &ProxmoxSpec) -> Result<()> {
    let mut vlans = spec.machine.nics.iter().flatten().filter_map(|nic| nic.vlan);
    match vlans.find(|vlan| !properties::is_vlan(*vlan)) {
        Some(vlan) => {
            Err(Error::input(format!("{vlan} is not a VLAN")).hint("choose one from 1 to 4094"))
        }
        None => Ok(()),
    }
}
