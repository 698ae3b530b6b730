//! Exports and imports air-gap bundles. A bundle is a zstd-compressed tar that holds
//! `manifest.json` first, and then `blobs/SHA256` for each download.
//!
//! The format must stay compatible: later releases must import what this one exports.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::build::Plan;
use super::cache::{Answer, Cache, Downloaded, Record};
use super::disk::{self, Compression, archive};
use super::transfer::{self, ByteSource, TransferError};
use super::{Asset, Definition, Delivery, Fetcher, LockEntries, PostPolicy, Release, local};
use crate::error::{Error, IoContext, Result};
use crate::files::{Access, StagedFile, StagingDir};
use crate::model::{Digest, Fingerprint};
use crate::process;
use crate::progress::Task;

const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    pub downloads: Vec<Downloaded>,
    answers: Vec<Answer>,
}

impl Manifest {
    pub fn of_cache(cache: &Cache) -> Self {
        let mut downloads: Vec<Downloaded> = cache.all();
        downloads.retain(|download| cache.has(download.content));
        Self { version: VERSION, downloads, answers: cache.all() }
    }

    /// Lists the files that the images need, the other files that the lock pins for them, and
    /// `more`. It downloads those that the cache lacks.
    pub async fn of_images(
        fetcher: &Arc<Fetcher>,
        definitions: &[Definition],
        more: Vec<Asset>,
        lock_entries: LockEntries,
    ) -> Result<Self> {
        let mut plan =
            Plan::new(fetcher, definitions, PostPolicy::Always, |job| job.is_cached(fetcher))
                .await?;
        plan.lock_entries.extend(lock_entries);
        let needed: Vec<&Asset> = plan.assets().into_iter().chain(&more).collect();
        fetcher.pins.check_frozen(&plan.lock_entries, &needed)?;
        let mut assets = BTreeMap::new();
        for asset in needed {
            let files =
                fetcher.pins.files_of(&asset.release).into_iter().chain([asset.file.clone()]);
            assets.extend(
                files.map(|file| asset.release.asset(file)).map(|asset| (asset.pin_key(), asset)),
            );
        }
        let (mut downloads, mut answers) = (Vec::new(), BTreeMap::new());
        for asset in assets.into_values() {
            let (shared, wanted) = (fetcher.clone(), asset.clone());
            let fetch =
                move || shared.deliver(&wanted, Delivery::CacheOnly, &Task::new(&wanted.file));
            let source = process::blocking(fetch).await?;
            plan.lock_entries.download(&asset, source.content);
            let secret = asset.release.access() == Access::OwnerOnly;
            downloads.push(Downloaded { url: source.url.into(), content: source.content, secret });
            let Release { version, written, id, .. } = &*asset.release;
            let about = fetcher.factory.answers_about(version, *written, *id).into_iter();
            answers.extend(about.map(|answer| (answer.question.clone(), answer)));
        }
        fetcher.pins.save(&plan.lock_entries, true)?;
        Ok(Self { version: VERSION, downloads, answers: answers.into_values().collect() })
    }

    fn blobs(&self) -> BTreeMap<String, &Downloaded> {
        let named = |download: &Downloaded| format!("blobs/{}", download.content.sha256);
        self.downloads.iter().map(|download| (named(download), download)).collect()
    }

    fn access(&self) -> Access {
        let downloads = self.downloads.iter().map(Record::access);
        let mut all = downloads.chain(self.answers.iter().map(Record::access));
        Access::for_secrets(all.any(|access| access == Access::OwnerOnly))
    }
}

pub fn export(cache: &Cache, manifest: &Manifest, path: &Path) -> Result<()> {
    if manifest.downloads.is_empty() {
        return Err(Error::input("there are no downloads to export")
            .hint("run it in a project with Factory images, or after `talosimg build`"));
    }
    let staging = StagingDir::beside(path)?;
    let staged = staging.create("bundle", manifest.access())?;
    // The blobs are compressed already, so the fastest level loses nothing.
    let mut encoder = zstd::Encoder::new(&staged.file, 1).cannot("write", path)?;
    encoder.include_checksum(true).cannot("write", path)?;
    let mut archive = tar::Builder::new(encoder);
    let json = serde_json::to_vec_pretty(manifest).map_err(Error::failed)?;
    append(&mut archive, MANIFEST, json.len() as u64, json.as_slice()).cannot("write", path)?;

    let task = Task::new(path.display());
    for (name, Downloaded { url, content, .. }) in manifest.blobs() {
        let blob = cache.blob_path(content.sha256);
        task.transfer(format_args!("adding {}", file_name(url)), Some(content.size));
        let add = |input: &mut dyn BufRead| {
            Ok(append(&mut archive, &name, content.size, input).cannot("write", path)?)
        };
        match transfer::run(ByteSource::open(&blob)?, &[], &task, add) {
            Ok(found) if found == *content => {}
            Err(TransferError::Fatal(error)) => return Err(error),
            _ => {
                crate::files::remove(&blob)?;
                return Err(Error::failed(format!(
                    "the cached {url} was damaged, so it was deleted"
                ))
                .hint("build that image again, then export"));
            }
        }
    }
    archive.into_inner().and_then(zstd::Encoder::finish).cannot("write", path)?;
    staged.commit(path)
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    name: &str,
    size: u64,
    contents: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o644);
    archive.append_data(&mut header, name, contents)
}

fn file_name(url: &str) -> String {
    url.rsplit('/').next().unwrap_or(url).escape_debug().to_string()
}

/// Imports a bundle into the cache. Nothing is imported unless the whole bundle is intact. No name
/// from the bundle is used as a path.
pub fn import(cache: &Cache, path: &Path) -> Result<Manifest> {
    if disk::compression_of(&disk::read_head(path).map_err(Error::into_input)?) != Compression::Zstd
    {
        return Err(not_a_bundle().context(path.display()));
    }
    let staging = cache.stage("import")?;
    let (task, reader) = (Task::new(path.display()), ByteSource::open(path)?);
    task.transfer("checking", reader.size());
    let mut import = Import { staging: &staging, manifest: None, blobs: BTreeMap::new() };
    let read = transfer::run(reader, &[], &task, |input| {
        archive::for_each_file(disk::zstd_decoder(input)?, |name, file| import.take(name, file))
    });
    let manifest = read.map_err(local::to_error).and_then(|_| import.complete());
    let manifest = manifest.map_err(|error| error.context(path.display()))?;
    for (digest, staged) in import.blobs {
        staged.commit(&cache.blob_path(digest))?;
    }
    manifest.downloads.iter().try_for_each(|download| cache.put(download))?;
    manifest.answers.iter().try_for_each(|answer| cache.put(answer))?;
    Ok(manifest)
}

struct Import<'a> {
    staging: &'a StagingDir,
    manifest: Option<Manifest>,
    blobs: BTreeMap<Digest, StagedFile>,
}

impl Import<'_> {
    fn take(&mut self, name: &str, file: &mut dyn Read) -> io::Result<()> {
        let Some(manifest) = &self.manifest else {
            let mut json = Vec::new();
            file.take(MAX_MANIFEST_BYTES).read_to_end(&mut json)?;
            self.manifest =
                Some(if name == MANIFEST { parse(&json) } else { Err(not_a_bundle()) }?);
            return Ok(());
        };
        let unlisted = || local::damaged(format_args!("its manifest does not list {name:?}"));
        let download = *manifest.blobs().get(name).ok_or_else(unlisted)?;
        let expected = download.content;
        let staged = self.staging.create(&expected.sha256.to_string(), download.access())?;
        let found = copy(&mut file.take(expected.size.saturating_add(1)), &staged)?;
        if found != expected {
            let what = format!(
                "{} has sha256 {}, not {}",
                file_name(&download.url),
                found.sha256,
                expected.sha256
            );
            return Err(local::damaged(what).into());
        }
        self.blobs.insert(expected.sha256, staged);
        Ok(())
    }

    fn complete(&mut self) -> Result<Manifest> {
        let manifest = self.manifest.take().ok_or_else(not_a_bundle)?;
        match manifest
            .downloads
            .iter()
            .find(|listed| !self.blobs.contains_key(&listed.content.sha256))
        {
            Some(missing) => {
                Err(local::damaged(format_args!("it lacks {}", file_name(&missing.url))))
            }
            None => Ok(manifest),
        }
    }
}

fn copy(input: &mut impl Read, staged: &StagedFile) -> io::Result<Fingerprint> {
    let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, vec![0; 256 << 10]);
    while let count @ 1.. = input.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
        (&staged.file).write_all(&buffer[..count]).cannot("write", &staged.path)?;
        size += count as u64;
    }
    Ok(Fingerprint { sha256: hasher.into(), size })
}

fn parse(json: &[u8]) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice(json).map_err(|_| not_a_bundle())? {
        Versioned { version: VERSION } => serde_json::from_slice(json).map_err(local::damaged),
        Versioned { version } => Err(Error::input(format!("it is a bundle of version {version}"))
            .hint(format!("upgrade talosimg; this one reads version {VERSION}"))),
    }
}

fn not_a_bundle() -> Error {
    Error::input("it is not a talosimg bundle").hint("make one with `talosimg cache export`")
}
