use std::fmt;
use std::str::FromStr;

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

    /// Its first bits, in the form of a random UUID.
    pub fn as_uuid(&self) -> String {
        let hex = self.to_string();
        format!(
            "{}-{}-4{}-8{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[13..16],
            &hex[17..20],
            &hex[20..32]
        )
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
        let digits: Option<Vec<u32>> = text.chars().map(|c| c.to_digit(16)).collect();
        match digits {
            Some(digits) if digits.len() == 64 => {
                Ok(Self(std::array::from_fn(|at| (digits[2 * at] << 4 | digits[2 * at + 1]) as u8)))
            }
            _ => Err(format!("`{text}` is not 64 hex digits")),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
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

/// What identifies the bytes of a file.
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
