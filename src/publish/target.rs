//! Which targets a command is about, and reaching them.

use std::path::{Path, PathBuf};

use crate::error::{self, Error, Result};
use crate::model::{CertificatePin, Name};
use crate::project::{GlanceFormat, Project, TargetSpec};
use crate::provider::{Cloud, ImageLocation};
use crate::{concurrent, suggest};

/// What the command line says about targets. Each setting applies to all targets of its type.
#[derive(Default)]
pub struct TargetOverrides {
    pub locations: Vec<String>,
    pub server_types: Vec<String>,
    pub ca: Option<PathBuf>,
    pub fingerprint: Option<CertificatePin>,
    pub hosts: Vec<Name>,
    pub storage: Option<Name>,
    pub import_storage: Option<Name>,
    pub template: bool,
    pub cloud: Option<String>,
    pub regions: Vec<String>,
    pub format: Option<GlanceFormat>,
}

pub struct Target {
    pub name: String,
    pub cloud: Cloud,
}

/// One location of a target, or why it cannot be used.
pub struct Place<'a> {
    pub target: &'a Target,
    /// None if the target as a whole could not be reached.
    pub location: Option<String>,
    pub site: Result<ImageLocation>,
}

/// The named targets: a project's by name or else by type, or a bare type. With no names, all of
/// the project's, or else those that the environment has credentials for.
pub fn select(
    project: Option<&Project>,
    names: &[String],
    flags: &TargetOverrides,
) -> Result<Vec<Target>> {
    let own = project.iter().flat_map(|project| &project.file.targets);
    let own: Vec<(&str, TargetSpec)> =
        own.map(|(name, spec)| (name.as_ref(), spec.clone())).collect();
    let bare = TargetSpec::bare().map(|spec| (spec.type_name(), spec));
    let matching = |desired: &String| {
        let by_name = own.iter().filter(|(name, _)| name == desired).collect::<Vec<_>>();
        let by_type = own.iter().filter(|(_, spec)| spec.type_name() == desired).collect();
        let as_type = bare.iter().filter(|(name, _)| name == desired).collect();
        [by_name, by_type, as_type].into_iter().find(|found| !found.is_empty()).ok_or_else(|| {
            let hint = suggest::choice(desired, own.iter().chain(&bare).map(|(name, _)| name));
            Error::input(format!("there is no target `{desired}`")).hint(hint)
        })
    };
    let mut chosen = match names {
        [] if own.is_empty() => {
            bare.iter().filter(|(_, spec)| Cloud::is_in_environment(spec)).collect()
        }
        [] => own.iter().filter(|(_, spec)| spec.takes_images()).collect(),
        _ => error::all(names.iter().map(matching))?.concat(),
    };
    let mut seen = std::collections::HashSet::new();
    chosen.retain(|(name, _)| seen.insert(*name));
    if chosen.is_empty() {
        return Err(no_target());
    }
    let dir = project.map_or(Path::new(""), Project::dir);
    error::all(chosen.into_iter().map(|(name, spec)| {
        let cloud = flags.over(spec.clone()).and_then(|spec| Cloud::configure(&spec, dir));
        Ok(Target { name: name.to_string(), cloud: cloud.map_err(|error| error.context(name))? })
    }))
}

pub fn no_target() -> Error {
    Error::input("no target is named").hint("add --to hetzner, --to proxmox or --to openstack")
}

impl TargetOverrides {
    fn over(&self, mut target: TargetSpec) -> Result<TargetSpec> {
        let replace = |list: &mut Vec<String>, flags: &Vec<String>| {
            if !flags.is_empty() {
                list.clone_from(flags);
            }
        };
        match &mut target {
            TargetSpec::Hetzner(spec) => {
                replace(&mut spec.builder.locations, &self.locations);
                replace(&mut spec.builder.types, &self.server_types);
            }
            TargetSpec::Proxmox(spec) => {
                if self.ca.is_some() || self.fingerprint.is_some() {
                    // Unlike the project's paths, a flag's is relative to the current folder.
                    let ca = self
                        .ca
                        .as_ref()
                        .map(std::path::absolute)
                        .transpose()
                        .map_err(Error::input)?;
                    (spec.ca, spec.fingerprint, spec.insecure) = (ca, self.fingerprint, false);
                }
                spec.storage = self.storage.clone().or(spec.storage.take());
                spec.import_storage = self.import_storage.clone().or(spec.import_storage.take());
                spec.only_hosts.clone_from(&self.hosts);
                spec.template |= self.template;
            }
            TargetSpec::OpenStack(spec) => {
                spec.cloud = self.cloud.clone().or(spec.cloud.take());
                spec.format = self.format.unwrap_or(spec.format);
                replace(&mut spec.regions, &self.regions);
            }
            TargetSpec::Existing(_) | TargetSpec::Pxe(_) => {}
        }
        Ok(target)
    }
}

/// Reaches all targets at once. See [`Cloud::connect`] for `survey`.
pub async fn connect(targets: &[Target], survey: bool) -> Vec<Place<'_>> {
    let reached = concurrent::join(targets.iter().map(|target| target.cloud.connect(survey))).await;
    let places = targets.iter().zip(reached).flat_map(|(target, sites)| match sites {
        Ok(sites) => sites
            .into_iter()
            .map(|(location, site)| Place {
                target,
                location: Some(location).filter(|name| !name.is_empty()),
                site,
            })
            .collect(),
        Err(error) => vec![Place { target, location: None, site: Err(error) }],
    });
    places.collect()
}

/// How messages name a location of a target.
pub fn place_name(target: &str, location: Option<&str>) -> String {
    location.map_or(target.into(), |location| format!("{target} ({location})"))
}
