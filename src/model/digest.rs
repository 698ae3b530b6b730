//! SHA-256 digests, and the identifiers that are made from them.

use std::fmt;
use std::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// A SHA-256 sum.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::from(Sha256::new_with_prefix(bytes))
    }

    pub fn bytes(&self) -> [u8; 32] {
        self.0
    }

    /// Formats the digest's first 16 bytes as a version 4 UUID.
    pub fn as_uuid(&self) -> String {
        let mut bytes: [u8; 16] = std::array::from_fn(|at| self.0[at]);
        // Existing VMs have UUIDs whose variant digit is always 8, so its two free bits stay zero.
        bytes[8] &= 0x0F;
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
    }

    /// The first `digits` hex digits.
    pub fn short(&self, digits: usize) -> String {
        self.to_string().chars().take(digits).collect()
    }
}

impl From<Sha256> for Digest {
    fn from(hasher: Sha256) -> Self {
        Self(hasher.finalize().into())
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok();
        let digest = bytes.and_then(|bytes| bytes.try_into().ok()).map(Self);
        digest.ok_or_else(|| format!("`{text}` is not 64 hex digits"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

spelled_as_text!(Digest, {"type": "string", "pattern": "^[0-9a-f]{64}$"});

/// The Image Factory's name for a schematic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SchematicId(pub Digest);

impl fmt::Display for SchematicId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The digest and size of a file's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub sha256: Digest,
    pub size: u64,
}

/// The SHA-256 of a certificate, spelled as Proxmox and browsers show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CertificatePin(pub Digest);

impl FromStr for CertificatePin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digest = text.trim().replace([':', ' '], "").parse();
        digest.map(Self).map_err(|_| {
            format!("`{text}` is not a SHA-256 fingerprint of 32 pairs like 3F:A0:...")
        })
    }
}

impl fmt::Display for CertificatePin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

spelled_as_text!(CertificatePin, {"type": "string"});
