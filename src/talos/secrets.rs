//! A cluster's secrets, in talosctl's own file format.

use aws_lc_rs::hmac;
use base64::prelude::*;
use serde::Deserialize;
use serde_json::json;

use super::pki::{self, KeyKind, Pair};
use crate::error::{self, Error, Result};
use crate::model::Digest;
use crate::secret::{self, Secret};
use crate::yaml::{self, Document};

#[derive(Deserialize)]
pub struct Secrets {
    pub(super) cluster: Cluster,
    pub(super) secrets: Tokens,
    pub(super) trustdinfo: Trustd,
    pub(super) certs: Certs,
}

#[derive(Deserialize)]
pub(super) struct Cluster {
    pub id: String,
    pub secret: Secret,
}

#[derive(Deserialize)]
pub(super) struct Tokens {
    pub bootstraptoken: Secret,
    pub secretboxencryptionsecret: Option<Secret>,
    /// In place of that, in clusters from before Talos 1.3.
    pub aescbcencryptionsecret: Option<Secret>,
}

#[derive(Deserialize)]
pub(super) struct Trustd {
    pub token: Secret,
}

#[derive(Deserialize)]
pub(super) struct Certs {
    pub etcd: Pair,
    pub k8s: Pair,
    pub k8saggregator: Pair,
    pub k8sserviceaccount: Key,
    pub os: Pair,
}

#[derive(Deserialize)]
pub(super) struct Key {
    pub key: Secret,
}

/// Six and sixteen lower-case letters and digits.
fn token() -> Result<String> {
    let number = u128::from_le_bytes(secret::random()?);
    let digits: String = (0..22)
        .filter_map(|place| char::from_digit((number / 36u128.pow(place) % 36) as u32, 36))
        .collect();
    Ok(format!("{}.{}", &digits[..6], &digits[6..]))
}

impl Secrets {
    /// The text of a new secrets file.
    pub fn generate() -> Result<Secret> {
        let authority = |name, kind| Pair::new_authority(name, kind).map(|pair| pair.exposed());
        let bundle = json!({
            "cluster": {
                "id": BASE64_URL_SAFE.encode(secret::random::<32>()?),
                "secret": BASE64_STANDARD.encode(secret::random::<32>()?),
            },
            "secrets": {
                "bootstraptoken": token()?,
                "secretboxencryptionsecret": BASE64_STANDARD.encode(secret::random::<32>()?),
            },
            "trustdinfo": {"token": token()?},
            "certs": {
                "etcd": authority(Some("etcd"), KeyKind::P256)?,
                "k8s": authority(Some("kubernetes"), KeyKind::P256)?,
                "k8saggregator": authority(None, KeyKind::P256)?,
                "k8sserviceaccount": {"key": pki::new_key(KeyKind::Rsa4096)?.expose()},
                "os": authority(Some("talos"), KeyKind::Ed25519)?,
            },
        });
        Ok(Secret::new(yaml::emit(&bundle.into())))
    }

    pub fn parse(document: &Document) -> Result<Self> {
        let restore = "restore the file from your backup; it cannot be made again";
        let secrets: Self = document.decode().map_err(|error| error.replace_hint(restore))?;
        let Certs { etcd, k8s, k8saggregator, k8sserviceaccount, os } = &secrets.certs;
        let checks = [
            ("etcd", etcd.check()),
            ("k8s", k8s.check()),
            ("k8saggregator", k8saggregator.check()),
            ("k8sserviceaccount", pki::load_key(&k8sserviceaccount.key).map(drop)),
            ("os", os.check()),
        ];
        error::all(checks.map(|(name, check)| {
            check.map_err(|error| {
                error
                    .context(format_args!("certs.{name}"))
                    .at(document.locate_key(&["certs", name]))
                    .hint(restore)
            })
        }))?;
        if secrets.secrets.secretboxencryptionsecret.is_some()
            == secrets.secrets.aescbcencryptionsecret.is_some()
        {
            let error = Error::input("`secrets` must hold exactly one encryption secret");
            return Err(error.at(document.locate_key(&["secrets"])).hint(restore));
        }
        Ok(secrets)
    }

    /// What tells this cluster from a namesake, in labels and in the lock.
    pub fn cluster_id(&self) -> String {
        Digest::of(&self.cluster.id).short(16)
    }

    /// A secret for one purpose, which tells nothing of the others.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.cluster.secret.expose().as_bytes());
        let tag = hmac::sign(&key, format!("talosimg {purpose}").as_bytes());
        std::array::from_fn(|at| tag.as_ref()[at])
    }
}
