//! The Factory's files and their names.

use std::fmt;
use std::sync::Arc;

use super::Release;
use super::factory::Factory;
use super::structure::FileKind;
use crate::http::Url;
use crate::model::{Arch, Platform};
use crate::project::PinKey;

/// One of the images that a release comes as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub platform: Platform,
    pub arch: Arch,
    pub secureboot: bool,
}

impl Variant {
    pub fn secureboot_suffix(&self) -> &'static str {
        if self.secureboot { "-secureboot" } else { "" }
    }

    /// The kernel and the initramfs, which all platforms share.
    pub fn linux_files(&self) -> [String; 2] {
        [format!("kernel-{}", self.arch), format!("initramfs-{}.xz", self.arch)]
    }

    pub fn command_line_file(&self) -> String {
        format!("cmdline-{self}")
    }

    pub fn uki_file(&self) -> String {
        format!("{self}-uki.efi")
    }
}

/// As in the Factory's paths.
impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}{}", self.platform, self.arch, self.secureboot_suffix())
    }
}

#[derive(Clone)]
pub struct Asset {
    pub release: Arc<Release>,
    pub file: String,
}

impl Asset {
    pub fn url(&self, factory: &Factory) -> Url {
        let Release { id, version, .. } = &*self.release;
        factory.url(&["image", &id.to_string(), &version.to_string(), &self.file])
    }

    pub fn pin_key(&self) -> PinKey {
        PinKey::new(self.release.id, &self.release.version, &self.file)
    }

    pub fn kind(&self) -> FileKind {
        FileKind::of(&self.file)
    }
}
