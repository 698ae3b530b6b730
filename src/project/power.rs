//! The keys of `power`. Doc comments here become the JSON Schema's descriptions.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::CertificatePin;

/// How to switch a machine on and off. A node's keys override its pool's.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PowerSpec {
    #[serde(rename = "type")]
    pub kind: Option<PowerKind>,
    /// The BMC's HOST or HOST:PORT. Redfish also takes a URL. For `wol`, the broadcast address;
    /// its default is that of `serve.interface`.
    pub address: Option<String>,
    /// The user on the BMC.
    pub username: Option<String>,
    /// The environment variable that holds the password. Default: TALOSIMG_BMC_PASSWORD.
    pub password_env: Option<String>,
    /// A YAML file, plain or SOPS-encrypted, with the password under the node's name, or else under
    /// `password`.
    pub password_file: Option<PathBuf>,
    /// A PEM file with the CA of a Redfish BMC's certificate, or with that certificate itself.
    pub ca: Option<PathBuf>,
    /// The SHA-256 fingerprint of a Redfish BMC's certificate.
    pub fingerprint: Option<CertificatePin>,
    /// The id of the machine, on a Redfish BMC that manages several.
    pub system: Option<String>,
    /// The firmware mode for a network boot. Default: uefi for IPMI, and the machine's own for
    /// Redfish.
    pub firmware: Option<FirmwareMode>,
    /// IPMI's cipher suite, such as 3 or 17. Default: ipmitool's choice.
    pub cipher_suite: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PowerKind {
    Redfish,
    Ipmi,
    /// Wake-on-LAN, which can only switch a machine on.
    Wol,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FirmwareMode {
    Uefi,
    Bios,
}

impl PowerSpec {
    /// A node of another type than its pool's takes nothing from the pool.
    pub fn over(self, pool: &Self) -> Self {
        if self.kind.zip(pool.kind).is_some_and(|(own, other)| own != other) {
            return self;
        }
        // Each of these pairs says one thing in two ways, so the node's choice replaces both.
        let password =
            if self.password_env.is_some() || self.password_file.is_some() { &self } else { pool };
        let trust = if self.ca.is_some() || self.fingerprint.is_some() { &self } else { pool };
        Self {
            password_env: password.password_env.clone(),
            password_file: password.password_file.clone(),
            ca: trust.ca.clone(),
            fingerprint: trust.fingerprint,
            kind: self.kind.or(pool.kind),
            address: self.address.or(pool.address.clone()),
            username: self.username.or(pool.username.clone()),
            system: self.system.or(pool.system.clone()),
            firmware: self.firmware.or(pool.firmware),
            cipher_suite: self.cipher_suite.or(pool.cipher_suite),
        }
    }
}
