//! Talos versions, and the requests that choose one.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TalosVersion(semver::Version);

/// A major and a minor number, such as v1.12.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Minor(pub u64, pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum VersionRequest {
    #[default]
    Latest,
    Minor(Minor),
    Exact(TalosVersion),
}

impl TalosVersion {
    pub fn first_of(Minor(major, minor): Minor) -> Self {
        Self(semver::Version::new(major, minor, 0))
    }

    pub fn minor(&self) -> Minor {
        Minor(self.0.major, self.0.minor)
    }

    pub fn patch(&self) -> u64 {
        self.0.patch
    }

    pub fn is_stable(&self) -> bool {
        self.0.pre.is_empty()
    }
}

impl VersionRequest {
    pub fn minor(&self) -> Option<Minor> {
        match self {
            Self::Latest => None,
            Self::Minor(minor) => Some(*minor),
            Self::Exact(version) => Some(version.minor()),
        }
    }

    /// Whether `version` satisfies the request. A pre-release satisfies only an exact request.
    pub fn admits(&self, version: &TalosVersion) -> bool {
        match self {
            Self::Latest => version.is_stable(),
            Self::Minor(minor) => version.is_stable() && version.minor() == *minor,
            Self::Exact(exact) => exact == version,
        }
    }
}

fn without_v(text: &str) -> &str {
    text.strip_prefix(['v', 'V']).unwrap_or(text)
}

impl FromStr for TalosVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let version = semver::Version::parse(without_v(text)).ok();
        version
            .filter(|version| version.build.is_empty())
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a version like v1.12.6"))
    }
}

impl FromStr for Minor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        without_v(text)
            .split_once('.')
            .and_then(|(major, minor)| Some(Self(major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| format!("`{text}` is not a minor version like v1.12"))
    }
}

impl FromStr for VersionRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        }
        text.parse().map(Self::Exact).or_else(|_| text.parse().map(Self::Minor)).map_err(|_| {
            format!("`{text}` is not a Talos version; write it like v1.12.6, v1.12 or latest")
        })
    }
}

impl fmt::Display for TalosVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}.{}", self.0, self.1)
    }
}

impl fmt::Display for VersionRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::Minor(minor) => minor.fmt(f),
            Self::Exact(version) => version.fmt(f),
        }
    }
}

spelled_as_text!(TalosVersion, {"type": "string"});
spelled_as_text!(Minor, {"type": "string"});
spelled_as_text!(VersionRequest, {
    "type": ["string", "number"],
    "pattern": "^(latest|v?[0-9]+\\.[0-9]+(\\.[0-9]+(-[0-9A-Za-z.-]+)?)?)$"
});
