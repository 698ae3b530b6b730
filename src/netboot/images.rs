//! Fetches an image's netboot files. All of them are verified and opened before any is offered.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use super::Loaders;
use super::content::Content;
use super::loaders::Firmware;
use super::script::Arguments;
use crate::error::{self, Error, IoContext, Result};
use crate::image::build::Plan;
use crate::image::{
    Asset, Definition, Delivery, Fetcher, LockEntries, Origin, PostPolicy, Release, Variant,
};
use crate::model::{Arch, Fingerprint, Format, Platform};
use crate::progress::{self, Task};
use crate::{concurrent, process};

/// The kernel truncates its command line at 2047 bytes. This limit leaves room for the address and
/// config arguments, which come last.
const LONGEST_COMMAND_LINE: usize = 1750;

#[derive(Clone)]
pub struct BootImageRequest {
    pub release: Arc<Release>,
    pub arches: Vec<Arch>,
    pub secureboot: bool,
}

pub struct BootImage(pub(super) BTreeMap<Arch, BootFiles>);

pub struct BootFiles {
    pub arguments: Arguments,
    /// None under Secure Boot, because only the UKI is signed.
    pub linux: Option<Linux>,
    /// If there is a UKI, UEFI firmware gets it instead of iPXE.
    pub uki: Option<Content>,
}

pub struct Linux {
    pub kernel: Content,
    pub initramfs: Content,
}

impl BootImage {
    pub(super) fn files(&self, arch: Arch) -> Result<&BootFiles, String> {
        self.0.get(&arch).ok_or_else(|| {
            format!(
                "it is {arch}, and its image is not; add {arch} to --arch or the image's `arch`"
            )
        })
    }

    pub fn arches_booted_as_uki(&self) -> impl Iterator<Item = Arch> {
        self.0.iter().filter(|(_, files)| files.uki.is_some()).map(|(&arch, _)| arch)
    }
}

impl BootImageRequest {
    pub async fn resolve(
        fetcher: &Fetcher,
        definition: Definition,
        lock_entries: &mut LockEntries,
    ) -> Result<Self> {
        let no_kernel = || {
            Error::input("a local disk cannot be booted from the network")
                .hint("serve a Factory image")
        };
        let Origin::Factory(_) = definition.origin else { return Err(no_kernel()) };
        let (arches, secureboot) = (definition.arches.clone(), definition.secureboot);
        let formats = vec![if secureboot { Format::Uki } else { Format::Pxe }];
        let metal =
            [Definition { platforms: vec![Platform::METAL], formats, size: None, ..definition }];
        let plan =
            Plan::new(fetcher, &metal, PostPolicy::Always, |job| job.is_cached(fetcher)).await?;
        let release = plan.assets().first().ok_or_else(no_kernel)?.release.clone();
        lock_entries.extend(plan.lock_entries);
        Ok(Self { release, arches, secureboot })
    }

    /// The kinds of firmware that need iPXE to boot this image.
    pub fn firmwares(&self) -> impl Iterator<Item = Firmware> {
        self.arches.iter().flat_map(|&arch| Firmware::of(arch)).filter(|_| !self.secureboot)
    }

    pub fn assets(&self) -> Vec<Asset> {
        let of = |&arch: &Arch| match self.secureboot {
            true => vec![self.command_line(arch), self.uki(arch)],
            false => [vec![self.command_line(arch)], self.linux(arch).into()].concat(),
        };
        self.arches.iter().flat_map(of).collect()
    }

    fn variant(&self, arch: Arch) -> Variant {
        Variant { platform: Platform::METAL, arch, secureboot: self.secureboot }
    }

    fn command_line(&self, arch: Arch) -> Asset {
        self.release.asset(self.variant(arch).command_line_file())
    }

    fn linux(&self, arch: Arch) -> [Asset; 2] {
        self.variant(arch).linux_files().map(|file| self.release.asset(file))
    }

    fn uki(&self, arch: Arch) -> Asset {
        self.release.asset(self.variant(arch).uki_file())
    }

    pub async fn fetch(
        &self,
        fetcher: &Arc<Fetcher>,
        loaders: &Loaders,
        lock_entries: &mut LockEntries,
    ) -> Result<Arc<BootImage>> {
        fetcher.pins.check_frozen(lock_entries, &self.assets().iter().collect::<Vec<_>>())?;
        if self.release.schematic.as_ref().is_some_and(|schematic| schematic.holds_secrets()) {
            progress::warn_once(
                "the image embeds a machine config, which anyone on the LAN can now fetch",
            );
        }
        let mut image = BTreeMap::new();
        for &arch in &self.arches {
            let mut fetch = async |assets: &[Asset]| {
                let opened = error::all(
                    concurrent::join(assets.iter().map(|asset| open(fetcher, asset))).await,
                )?;
                let pinned = assets.iter().zip(opened).map(|(asset, (content, fingerprint))| {
                    lock_entries.download(asset, fingerprint);
                    content
                });
                Ok::<_, Error>(pinned.collect::<Vec<Content>>().into_iter())
            };
            let arguments = arguments(fetch(&[self.command_line(arch)]).await?.next())?;
            let (mut linux, mut uki) = (None, None);
            if self.secureboot {
                uki = fetch(&[self.uki(arch)]).await?.next();
            } else {
                let mut files = fetch(&self.linux(arch)).await?;
                linux = files.next().zip(files.next());
                if loaders.get(Firmware::Uefi(arch)).is_none() {
                    let warn = |error: &Error| {
                        progress::warn(format_args!(
                            "cannot fetch the UKI to use in place of iPXE: {error}"
                        ))
                    };
                    uki = fetch(&[self.uki(arch)])
                        .await
                        .inspect_err(warn)
                        .into_iter()
                        .flatten()
                        .next();
                }
            }
            let linux = linux.map(|(kernel, initramfs)| Linux { kernel, initramfs });
            image.insert(arch, BootFiles { arguments, linux, uki });
        }
        Ok(Arc::new(BootImage(image)))
    }
}

fn arguments(file: Option<Content>) -> Result<Arguments> {
    let text = file.filter(|file| file.size() <= LONGEST_COMMAND_LINE as u64).and_then(|file| {
        String::from_utf8(file.read(0, LONGEST_COMMAND_LINE).ok()?.into_owned()).ok()
    });
    Arguments::parse(&text.ok_or_else(|| {
        Error::input(format!(
            "the image's kernel command line is not text of up to {LONGEST_COMMAND_LINE} bytes"
        ))
        .hint("give it fewer kernel arguments")
    })?)
}

async fn open(fetcher: &Arc<Fetcher>, asset: &Asset) -> Result<(Content, Fingerprint)> {
    let (fetcher, asset) = (fetcher.clone(), asset.clone());
    process::blocking(move || {
        let fingerprint =
            fetcher.deliver(&asset, Delivery::CacheOnly, &Task::new(&asset.file))?.content;
        let path = fetcher.cache.blob_path(fingerprint.sha256);
        let file = File::open(&path).cannot("read", &path)?;
        Ok((Content::File(file.into(), fingerprint.size), fingerprint))
    })
    .await
}
