//! The flags that several commands share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use super::choices::Choices;
use super::output;
use crate::error::{Error, Result};
use crate::image::cache::{self, Cache};
use crate::image::factory::{Factory, Network, PUBLIC_URL};
use crate::image::schematic::{BOOTLOADERS, ENROLL_MODES, Edits, Meta, preset_names};
use crate::image::{Fetcher, Overrides, Pins};
use crate::model::{Arch, VersionRequest};
use crate::netboot::SightingsFile;
use crate::project::Project;
use crate::provider;
use crate::secret::env;
use crate::yaml::{self, Value};

#[derive(Args)]
#[command(next_help_heading = "Global options", next_display_order = 100)]
pub struct GlobalFlags {
    /// The project file [default: talosimg.yaml in the current folder or a parent]
    #[arg(short = 'f', long = "file", global = true, value_name = "FILE")]
    project: Option<PathBuf>,
    /// The Image Factory to use [env: TALOSIMG_FACTORY_URL]
    #[arg(long, global = true, value_name = "URL")]
    factory_url: Option<String>,
    /// The folder in which downloads are cached [env: TALOSIMG_CACHE_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// Show no progress
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Log each request that is sent and each program that is run
    #[arg(short, long, global = true, overrides_with = "verbose")]
    pub verbose: bool,
}

impl GlobalFlags {
    /// Opens the project, if there is one. It also checks the providers' keys, so that every
    /// command reports a wrong key.
    pub fn project(&self) -> Result<Option<Project>> {
        Self::project_at(self.project.as_deref())
    }

    pub fn project_at(path: Option<&Path>) -> Result<Option<Project>> {
        let project = Project::find(path)?;
        project.iter().try_for_each(provider::check_keys)?;
        Ok(project)
    }

    /// Opens the project for a command that cannot run without one.
    pub fn cluster_project(&self) -> Result<Project> {
        self.project()?.ok_or_else(|| {
            Error::input("there is no talosimg.yaml in this folder or any parent")
                .hint("start one with `talosimg init --for existing`")
        })
    }

    pub fn cache_dir(&self) -> Result<PathBuf> {
        cache::locate(self.cache_dir.as_deref())
    }

    /// Where the boot server remembers machines. Without a project, that is the cache's folder.
    pub fn sightings_file(&self, project: Option<&Project>) -> Result<SightingsFile> {
        Ok(SightingsFile::in_folder(
            &project.map_or_else(|| self.cache_dir(), |own| Ok(own.state_dir()))?,
        ))
    }

    /// The Factory's URL comes from the first of these that is set: the flag, the environment, the
    /// project file. The default is the public Factory.
    pub fn fetcher(&self, project: Option<&Project>, flags: &NetworkFlags) -> Result<Arc<Fetcher>> {
        let chosen = self.factory_url.clone().or_else(|| env("TALOSIMG_FACTORY_URL"));
        let url = match (chosen, project.and_then(|project| project.file.factory.as_ref())) {
            (Some(text), _) => Factory::parse_url(&text)?,
            (None, Some(text)) => {
                Factory::parse_url(text).map_err(|error| error.context("`factory`"))?
            }
            (None, None) => Factory::parse_url(PUBLIC_URL)?,
        };
        let network = match flags {
            NetworkFlags { offline: true, .. } => Network::Offline,
            NetworkFlags { refresh: true, .. } => Network::Refresh,
            _ => Network::AsNeeded,
        };
        let pins = Pins::open(project, network, flags.locked)?;
        let cache = Arc::new(Cache::open(&self.cache_dir()?)?);
        Ok(Fetcher::new(Factory::new(url, network, cache.clone())?, cache, pins))
    }

    /// Prints `value` under `--json`, and `text` otherwise.
    pub fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json { output::json(value) } else { output::text(&text()) }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Cache and lock")]
pub struct NetworkFlags {
    /// Use only the cache, and never contact the Image Factory
    #[arg(long, conflicts_with = "refresh")]
    pub offline: bool,
    /// Resolve the Talos version again, download the files again, and update the lock file
    #[arg(long, conflicts_with = "locked")]
    pub refresh: bool,
    /// Fail if the lock file would change
    #[arg(long)]
    pub locked: bool,
}

/// These are `NetworkFlags` without `--refresh`, which could change a cluster's Talos version as a
/// side effect.
#[derive(Args)]
#[command(next_help_heading = "Cache and lock")]
pub struct ClusterNetworkFlags {
    /// Use only the cache, and never contact the Image Factory
    #[arg(long)]
    offline: bool,
    /// Fail if the lock file would change
    #[arg(long)]
    locked: bool,
}

impl From<ClusterNetworkFlags> for NetworkFlags {
    fn from(ClusterNetworkFlags { offline, locked }: ClusterNetworkFlags) -> Self {
        Self { offline, locked, refresh: false }
    }
}

#[derive(Args)]
pub struct ImageFlags {
    /// The names of the project's images to use [default: all]
    #[arg(value_name = "IMAGE")]
    pub names: Vec<String>,
    /// The architecture; repeatable [default: amd64]
    #[arg(long, value_delimiter = ',', value_parser = Choices(Arch::ALL.into()))]
    arch: Vec<Arch>,
    /// The Talos version: exact (v1.14.7), a minor (v1.14) or latest [default: the latest stable]
    #[arg(long, value_name = "VERSION")]
    talos: Option<VersionRequest>,
    /// Use the Secure Boot variant
    #[arg(long)]
    secureboot: bool,
    /// Use a local disk image instead of the Factory's: raw or qcow2, either uncompressed or as xz,
    /// zst, gz or tar.gz
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    schematic: SchematicFlags,
}

impl ImageFlags {
    pub fn overrides(&self) -> Result<Overrides> {
        Ok(Overrides {
            schematic: self.schematic.schematic.clone(),
            edits: self.schematic.edits()?,
            from: self.from.clone(),
            talos: self.talos.clone(),
            arches: self.arch.clone(),
            secureboot: self.secureboot,
            ..Overrides::default()
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Schematic")]
pub struct SchematicFlags {
    #[arg(long, value_name = "FILE|PRESET|ID")]
    #[arg(help = format!("The schematic to start from. Presets: {}", preset_names().join(", ")))]
    pub schematic: Option<String>,
    /// Add an official system extension, with or without the `siderolabs/` prefix; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    extension: Vec<String>,
    /// Add a kernel argument; repeatable
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, value_parser = kernel_arg)]
    kernel_arg: Vec<String>,
    /// The overlay for a single-board computer, such as rpi_generic
    #[arg(long, value_name = "[IMAGE:]NAME")]
    overlay: Option<String>,
    /// Set an option of the overlay; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    overlay_option: Vec<(String, String)>,
    /// Add a META value, such as 0x0a=...; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = meta)]
    meta: Vec<Meta>,
    /// Embed this machine config in the image. The config is sent to the Image Factory
    #[arg(long, value_name = "FILE")]
    embedded_config: Option<PathBuf>,
    /// The bootloader
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(BOOTLOADERS))]
    bootloader: Option<String>,
    /// How Secure Boot keys are enrolled at the first boot
    #[arg(long, value_name = "MODE", value_parser = PossibleValuesParser::new(ENROLL_MODES))]
    enroll_keys: Option<String>,
    /// Also enrol the well-known UEFI certificates for Secure Boot
    #[arg(long)]
    well_known_certificates: bool,
    /// The disk image's sector size [default: 512]
    #[arg(long, value_name = "BYTES")]
    sector_size: Option<u64>,
}

impl SchematicFlags {
    pub fn edits(&self) -> Result<Edits> {
        Ok(Edits {
            extensions: self.extension.iter().map(|name| (name.clone(), None)).collect(),
            kernel_args: self.kernel_arg.clone(),
            overlay: self.overlay.clone().map(|overlay| (overlay, None)),
            overlay_options: self.overlay_option.clone(),
            meta: self.meta.clone(),
            embedded_config: self.embedded_config.as_deref().map(machine_config).transpose()?,
            bootloader: self.bootloader.clone(),
            enroll_keys: self.enroll_keys.clone(),
            well_known_certificates: self.well_known_certificates,
            sector_size: self.sector_size,
        })
    }
}

fn machine_config(path: &Path) -> Result<String> {
    let text = Some(yaml::read_text(path)?).filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| Error::input(format!("{} is empty", path.display())))
}

/// Accepts a value that starts with one dash, which tells Talos to remove a default argument. A
/// value that starts with two dashes is refused: it is the next flag, and the user forgot the
/// value.
fn kernel_arg(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.starts_with("--") {
        return Err("expected a kernel argument, such as console=ttyS0 or -selinux");
    }
    Ok(text.into())
}

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

fn meta(text: &str) -> Result<Meta, &'static str> {
    let (key, value) = key_value(text)?;
    match Value::from_plain(&key) {
        Value::Integer(key @ 0..=255) => Ok(Meta { key: key as u8, value }),
        _ => Err("the key must be a number from 0 to 255, such as 0x0a"),
    }
}
