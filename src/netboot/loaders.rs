//! Finds stock iPXE binaries. It tries the user's folder, the pinned download and the
//! distribution's package, in that order. Last it tries the binaries that the cache saw most
//! recently, which is how they cross an air gap.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fmt, fs};

use bytes::Bytes;
use serde::Deserialize;

use crate::error::{Error, Kind, Result};
use crate::http::{self, Client, Download, Method, Request};
use crate::image::Fetcher;
use crate::image::cache::{Cache, Downloaded};
use crate::image::factory::Network;
use crate::model::{Arch, Digest};
use crate::progress::{self, Task};
use crate::secret::env;
use crate::{interrupt, yaml};

const CACHE_PREFIX: &str = "ipxe:";
const LARGEST_ARCHIVE: usize = 32 << 20;
const LARGEST_LOADER: u64 = 8 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct IpxeSources {
    url: String,
    sha256: String,
    archive_folder: PathBuf,
    distributions: Vec<PathBuf>,
    bios: Vec<PathBuf>,
    uefi: Vec<PathBuf>,
}

static SOURCES: LazyLock<IpxeSources> =
    LazyLock::new(|| yaml::built_in(include_str!("../../pxe/ipxe.yaml")));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Firmware {
    Bios,
    Uefi(Arch),
}

impl Firmware {
    pub(super) fn of(arch: Arch) -> impl Iterator<Item = Self> {
        [Self::Bios, Self::Uefi(arch)].into_iter().filter(move |firmware| firmware.arch() == arch)
    }

    pub(super) fn arch(self) -> Arch {
        match self {
            Self::Bios => Arch::Amd64,
            Self::Uefi(arch) => arch,
        }
    }

    pub(super) fn loader_name(self) -> &'static str {
        if self == Self::Bios { "undionly.kpxe" } else { "snponly.efi" }
    }

    pub(super) fn missing_loader_message(self) -> String {
        format!(
            "there is no {} for {self}; install the package ipxe (on Fedora, ipxe-bootimgs), or \
             name a folder with --ipxe-dir",
            self.loader_name()
        )
    }

    fn can_run(self, file: &[u8]) -> bool {
        let Self::Uefi(arch) = self else { return !file.is_empty() };
        let machine: &[u8] =
            if arch == Arch::Amd64 { b"PE\0\0\x64\x86" } else { b"PE\0\0\x64\xaa" };
        let header =
            file.get(0x3c..).and_then(<[u8]>::first_chunk).map(|at| u32::from_le_bytes(*at));
        header.and_then(|at| file.get(at as usize..)).is_some_and(|rest| rest.starts_with(machine))
    }

    /// Returns the most preferred loader that `read` finds and this firmware can run.
    fn pick(self, read: impl Fn(&Path) -> Option<Bytes>) -> Option<Bytes> {
        let names = if self == Self::Bios { &SOURCES.bios } else { &SOURCES.uefi };
        names.iter().filter_map(|name| read(name)).find(|file| self.can_run(file))
    }

    fn in_folder(self, dir: &Path) -> Option<Bytes> {
        self.pick(|name| read_loader(fs::File::open(dir.join(name)).ok()?))
    }

    fn cache_key(self, source: impl fmt::Display) -> String {
        format!("{CACHE_PREFIX}{source}/{}/{}", self.arch(), self.loader_name())
    }
}

impl fmt::Display for Firmware {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bios => f.write_str("x86 BIOS"),
            Self::Uefi(arch) => write!(f, "{arch} UEFI"),
        }
    }
}

#[derive(Default)]
pub struct Loaders(pub(super) BTreeMap<Firmware, Bytes>);

impl Loaders {
    pub(super) fn get(&self, firmware: Firmware) -> Option<Bytes> {
        self.0.get(&firmware).cloned()
    }

    /// Finds a loader for each firmware. A missing loader is only a warning, because a machine
    /// whose ROM is iPXE needs none.
    pub async fn find(
        wanted: impl IntoIterator<Item = Firmware>,
        dir: Option<&Path>,
        fetcher: &Fetcher,
    ) -> Result<Self> {
        let (wanted, cache) = (BTreeSet::from_iter(wanted), &fetcher.cache);
        let (url, pin) = pinned_download()?;
        let mut found = Self::default();
        found.fill(&wanted, |firmware| firmware.in_folder(dir?));
        if let Some(dir) = dir.filter(|_| found.0.is_empty() && !wanted.is_empty()) {
            return Err(Error::input(format!("{} has no iPXE for these machines", dir.display()))
                .hint("it should hold undionly.kpxe, snponly.efi or arm64/snponly.efi"));
        }
        let from_pin = |firmware: Firmware| cache.get_bytes(&firmware.cache_key(pin));
        found.fill(&wanted, from_pin);
        if found.0.len() < wanted.len() && fetcher.factory.network != Network::Offline {
            match download(url, pin).await.and_then(|archive| cache_loaders(&archive, pin, cache)) {
                Err(error) if error.kind == Kind::Interrupted => return Err(error),
                Err(error) => progress::warn(error.context("cannot download iPXE")),
                Ok(()) => found.fill(&wanted, from_pin),
            }
        }
        found.fill(&wanted, |firmware| {
            SOURCES.distributions.iter().find_map(|dir| firmware.in_folder(dir))
        });
        found.fill(&wanted, |firmware| cache.get_bytes(&firmware.cache_key("last")));
        for firmware in wanted {
            match found.get(firmware) {
                Some(file) => cache.put_bytes(&firmware.cache_key("last"), &file)?,
                None => progress::warn(firmware.missing_loader_message()),
            }
        }
        Ok(found)
    }

    fn fill(&mut self, wanted: &BTreeSet<Firmware>, source: impl Fn(Firmware) -> Option<Bytes>) {
        for &firmware in wanted {
            if !self.0.contains_key(&firmware) {
                self.0.extend(source(firmware).map(|file| (firmware, file)));
            }
        }
    }

    /// Lists the loaders in the cache, for an air-gap bundle.
    pub fn in_cache(cache: &Cache) -> Vec<Downloaded> {
        let mut all: Vec<Downloaded> = cache.all();
        all.retain(|download| {
            download.url.starts_with(CACHE_PREFIX) && cache.has(download.content)
        });
        all
    }
}

fn read_loader(file: impl Read) -> Option<Bytes> {
    let mut bytes = Vec::new();
    let size = file.take(LARGEST_LOADER + 1).read_to_end(&mut bytes).ok()?;
    (size as u64 <= LARGEST_LOADER).then(|| bytes.into())
}

fn pinned_download() -> Result<(http::Url, Digest)> {
    let setting = |name, default: &String| env(name).unwrap_or(default.clone());
    let url = http::base_url(&setting("TALOSIMG_IPXE_URL", &SOURCES.url));
    let pin = setting("TALOSIMG_IPXE_SHA256", &SOURCES.sha256).parse();
    Ok((
        url.map_err(|error| error.context("TALOSIMG_IPXE_URL"))?,
        pin.map_err(|cause| Error::input(cause).context("TALOSIMG_IPXE_SHA256"))?,
    ))
}

async fn download(url: http::Url, pin: Digest) -> Result<Vec<u8>> {
    let (task, mut archive) = (Task::new("iPXE"), Vec::new());
    let receive = async {
        let request = Request::new(Method::GET, url.clone());
        let mut download = Download::start(&Client::for_downloads()?, &request).await?;
        task.transfer("downloading", download.size());
        while let Some(chunk) = download.chunk().await?.filter(|_| archive.len() <= LARGEST_ARCHIVE)
        {
            archive.extend_from_slice(&chunk);
            task.reach(archive.len() as u64);
        }
        Ok::<_, Error>(())
    };
    interrupt::abortable(receive).await??;
    match Digest::of(&archive) {
        found if found == pin => Ok(archive),
        found => Err(Error::failed(format!("{url} has sha256 {found}, not {pin}"))),
    }
}

/// Stores the archive's loaders in the cache. It takes only files with the known names, and no
/// links.
fn cache_loaders(archive: &[u8], pin: Digest, cache: &Cache) -> Result<()> {
    let mut files = BTreeMap::new();
    let read = crate::image::for_each_file(flate2::read::GzDecoder::new(archive), |name, file| {
        let name = Path::new(name).strip_prefix(&SOURCES.archive_folder).ok();
        if let Some(name) =
            name.filter(|name| SOURCES.bios.iter().chain(&SOURCES.uefi).any(|known| known == name))
        {
            files.extend(read_loader(file).map(|bytes| (name.to_owned(), bytes)));
        }
        Ok(())
    });
    read.map_err(|cause| Error::failed(format!("it is not a tar.gz archive: {cause}")))?;
    for firmware in [Arch::Amd64, Arch::Arm64].into_iter().flat_map(Firmware::of) {
        if let Some(file) = firmware.pick(|name| files.get(name).cloned()) {
            cache.put_bytes(&firmware.cache_key(pin), &file)?;
        }
    }
    Ok(())
}
