//! Checks the tar archives that list their files' digests: an OVA, and the installer's container
//! image.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use super::{has_at, hash, require};
use crate::image::disk::{TAR_MAGIC, archive, damaged};
use crate::model::Digest;

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 1000;

#[derive(Default)]
struct Contents {
    digests: BTreeMap<String, Digest>,
    /// Empty if the archive has no manifest.
    manifest: Vec<u8>,
}

impl Contents {
    fn read(input: &mut dyn Read, is_manifest: fn(&str) -> bool) -> io::Result<Self> {
        let mut contents = Self::default();
        archive::for_each_file(input, |name, file| {
            require(contents.digests.len() < MAX_FILES, "it holds too many files")?;
            let mut hasher = Sha256::new();
            if is_manifest(name) {
                contents.manifest.clear();
                file.take(MAX_MANIFEST_BYTES).read_to_end(&mut contents.manifest)?;
            }
            hash(file, &mut hasher)?;
            contents.digests.insert(name.into(), hasher.into());
            Ok(())
        })?;
        Ok(contents)
    }

    fn check_file(&self, name: &str, expected: Option<Digest>) -> io::Result<()> {
        let found = self.digests.get(name).ok_or_else(|| damaged(&format!("it lacks {name}")))?;
        let is_intact = expected.is_none_or(|expected| expected == *found);
        require(is_intact, &format!("its {name} does not match its digest"))
    }
}

/// An OVA's manifest has lines such as `SHA256(disk.vmdk)= HEX`.
pub fn check_ova(head: &[u8], whole: &mut dyn Read) -> io::Result<()> {
    require(has_at(head, TAR_MAGIC.start, b"ustar"), "it is not an OVA")?;
    let contents = Contents::read(whole, |name| name.ends_with(".mf"))?;
    for ending in [".ovf", ".vmdk"] {
        let is_there = contents.digests.keys().any(|name| name.ends_with(ending));
        require(is_there, &format!("it is not an OVA, since it has no {ending} file"))?;
    }
    for line in String::from_utf8_lossy(&contents.manifest).lines() {
        let entry = line.strip_prefix("SHA256(").and_then(|rest| rest.split_once(")="));
        let entry = entry.and_then(|(name, digest)| Some((name, digest.trim().parse().ok()?)));
        let (name, digest) = entry.ok_or_else(|| damaged("its manifest cannot be read"))?;
        contents.check_file(name, Some(digest))?;
    }
    Ok(())
}

/// The installer has the format that `docker load` reads. Its config is named `sha256:HEX` and each
/// layer `HEX.tar.gz`, where HEX is the file's own digest.
pub fn check_installer(head: &[u8], whole: &mut dyn Read) -> io::Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Image {
        config: String,
        layers: Vec<String>,
    }
    const NOT_AN_IMAGE: &str = "it is not a container image";
    require(has_at(head, TAR_MAGIC.start, b"ustar"), NOT_AN_IMAGE)?;
    let contents = Contents::read(whole, |name| name == "manifest.json")?;
    let [image]: [Image; 1] =
        serde_json::from_slice(&contents.manifest).map_err(|_| damaged(NOT_AN_IMAGE))?;
    require(!image.layers.is_empty(), NOT_AN_IMAGE)?;
    image.layers.iter().chain([&image.config]).try_for_each(|name| {
        let stem = name.rsplit([':', '/']).next().and_then(|last| last.split('.').next());
        contents.check_file(name, stem.and_then(|stem| stem.parse().ok()))
    })
}
