//! The platform, architecture and Secure Boot choice that select one image of a release.

use std::fmt;

use crate::model::{Arch, Platform};

/// One of a release's images.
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

    /// The Factory's names for the kernel and the initramfs, which all platforms share.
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

/// Spells the variant as the Factory's file names do.
impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}{}", self.platform, self.arch, self.secureboot_suffix())
    }
}
