//! Generates, reads and checks a cluster's secrets, in talosctl's own file format. The serde
//! aliases are the names that Talos's Terraform provider gives the same values.

use aws_lc_rs::hmac;
use base64::prelude::*;
use serde::Deserialize;
use serde_json::json;

use super::pki::{self, CertAndKey, KeyKind};
use crate::error::{Error, Problems, Result};
use crate::model::Digest;
use crate::progress;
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
    #[serde(alias = "bootstrap_token")]
    pub bootstraptoken: Secret,
    #[serde(alias = "secretbox_encryption_secret")]
    pub secretboxencryptionsecret: Option<Secret>,
    /// Only clusters from before Talos 1.3 have this key. They need it to read their old Secrets.
    #[serde(alias = "aescbc_encryption_secret")]
    pub aescbcencryptionsecret: Option<Secret>,
}

#[derive(Deserialize)]
pub(super) struct Trustd {
    pub token: Secret,
}

#[derive(Deserialize)]
pub(super) struct Certs {
    pub etcd: CertAndKey,
    pub k8s: CertAndKey,
    #[serde(alias = "k8s_aggregator")]
    pub k8saggregator: CertAndKey,
    #[serde(alias = "k8s_serviceaccount")]
    pub k8sserviceaccount: Key,
    pub os: CertAndKey,
}

#[derive(Deserialize)]
pub(super) struct Key {
    pub key: Secret,
}

const RESTORE: &str = "restore the file from your backup; the secrets cannot be generated again";
const TOKEN_FORM: &str = "6 and 16 lower-case letters or digits, joined by a dot";
/// Where Terraform's outputs and attributes hold the secrets.
const WRAPPERS: [&[&str]; 3] = [&["machine_secrets", "value"], &["machine_secrets"], &["value"]];

fn is_token(token: &Secret) -> bool {
    let is_part = |part: &str, length| {
        part.len() == length && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    token.expose().split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}

/// Checks that a key is base64 of one of these lengths. Line breaks are allowed, because Go's
/// decoder skips them.
fn check_key(key: &Secret, lengths: &[usize]) -> Result<()> {
    let found = match BASE64_STANDARD.decode(key.expose().replace('\n', "")) {
        Ok(bytes) if lengths.contains(&bytes.len()) => return Ok(()),
        Ok(bytes) => format!("holds {} bytes", bytes.len()),
        Err(_) => "is not valid base64".into(),
    };
    Err(Error::input(format!("it {found}, and should be the base64 of a 32-byte key")))
}

fn require(is_met: bool, message: impl std::fmt::Display) -> Result<()> {
    if is_met { Ok(()) } else { Err(Error::input(message)) }
}

/// Generates a token of six and sixteen lower-case letters or digits, joined by a dot.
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
        let authority =
            |name, kind| CertAndKey::new_authority(name, kind).map(|pair| pair.exposed());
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

    /// Values that unlock nothing, for checking configs that are never given to a node.
    pub fn placeholder() -> Self {
        let (text, key) = ("placeholder", || Secret::new("placeholder"));
        let pair = || CertAndKey { crt: String::new(), key: Secret::new("") };
        Self {
            cluster: Cluster { id: text.into(), secret: key() },
            secrets: Tokens {
                bootstraptoken: key(),
                secretboxencryptionsecret: Some(key()),
                aescbcencryptionsecret: None,
            },
            trustdinfo: Trustd { token: key() },
            certs: Certs {
                etcd: pair(),
                k8s: pair(),
                k8saggregator: pair(),
                k8sserviceaccount: Key { key: key() },
                os: pair(),
            },
        }
    }

    pub fn parse(document: &Document) -> Result<Self> {
        if let Some(place) = document.locate_key(&["machine"]) {
            return Err(Error::input("this is a machine config, and not a secrets file")
                .at(Some(place))
                .hint("convert it with `talosctl gen secrets --from-controlplane-config FILE`"));
        }
        let mut wrapped = WRAPPERS.iter().filter_map(|path| document.child(path));
        let wrapped = wrapped.find(|inner| inner.locate(&["certs"]).is_some());
        let document = wrapped.as_ref().unwrap_or(document);
        let mut secrets: Self = document.decode().map_err(|error| error.replace_hint(RESTORE))?;
        let Tokens { secretboxencryptionsecret, aescbcencryptionsecret, .. } = &mut secrets.secrets;
        for key in [secretboxencryptionsecret, aescbcencryptionsecret] {
            key.take_if(|key| key.expose().is_empty());
        }
        secrets.check(document).map(|()| secrets)
    }

    /// Checks every value now. A node would accept a damaged value, and fail only after it is
    /// installed.
    fn check(&self, document: &Document) -> Result<()> {
        let Certs { etcd, k8s, k8saggregator, k8sserviceaccount, os } = &self.certs;
        let Tokens { bootstraptoken, secretboxencryptionsecret, aescbcencryptionsecret } =
            &self.secrets;
        let (secretbox, aescbc) = (secretboxencryptionsecret, aescbcencryptionsecret);
        let (aes_lengths, trustd) = ([16, 24, 32], &self.trustdinfo.token);
        let checks = [
            ("cluster", "id", require(!self.cluster.id.is_empty(), "it is empty")),
            ("cluster", "secret", check_key(&self.cluster.secret, &aes_lengths)),
            (
                "secrets",
                "bootstraptoken",
                require(is_token(bootstraptoken), format!("it is not {TOKEN_FORM}")),
            ),
            (
                "secrets",
                "secretboxencryptionsecret",
                match secretbox {
                    Some(key) => check_key(key, &[32]),
                    None => require(aescbc.is_some(), "it is missing"),
                },
            ),
            (
                "secrets",
                "aescbcencryptionsecret",
                aescbc.as_ref().map_or(Ok(()), |key| check_key(key, &aes_lengths)),
            ),
            ("trustdinfo", "token", require(!trustd.expose().is_empty(), "it is empty")),
            ("certs", "etcd", etcd.check()),
            ("certs", "k8s", k8s.check()),
            ("certs", "k8saggregator", k8saggregator.check()),
            ("certs", "k8sserviceaccount", pki::load_key(&k8sserviceaccount.key).map(drop)),
            ("certs", "os", os.check()),
        ];
        let locate_error = |error: Error, section: &str, name: &str| {
            let mut keys = document.entries(&[section]).into_iter().map(|(key, _)| key.text());
            let name = keys.find(|key| key.replace('_', "") == name).unwrap_or(name.into());
            let place = document.locate_key(&[section, &name]).or(document.locate_key(&[section]));
            error.context(format_args!("{section}.{name}")).at(place)
        };
        let mut problems = Problems::default();
        for (section, name, check) in checks {
            problems.keep(check.map_err(|error| locate_error(error, section, name).hint(RESTORE)));
        }
        // Talos only compares this token, so a cluster works with a token of any form. An unusual
        // form gets only a warning.
        if problems.is_empty() && !is_token(trustd) {
            let warning = Error::input(format!("it is not {TOKEN_FORM}, as talosctl makes it"))
                .hint("if it was cut short, restore the file from your backup");
            progress::warn_once(locate_error(warning, "trustdinfo", "token"));
        }
        problems.finish()
    }

    /// The id that tells this cluster from another with the same name, in labels and in the lock.
    pub fn cluster_id(&self) -> String {
        Digest::of(&self.cluster.id).short(16)
    }

    /// Derives a secret for one purpose. It reveals nothing about the cluster's secrets or about
    /// those for other purposes.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.cluster.secret.expose().as_bytes());
        let tag = hmac::sign(&key, format!("talosimg {purpose}").as_bytes());
        std::array::from_fn(|at| tag.as_ref()[at])
    }
}
