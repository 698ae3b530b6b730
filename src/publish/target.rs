//! Which targets a command is about, and reaching them.

use std::collections::HashSet;

use crate::error::{self, Error, Result};
use crate::project::Project;
use crate::provider::{self, Flags, ImageAccount, ImageLocation, ImageScope};
use crate::{concurrent, suggest};

/// A target whose credentials have been read.
pub struct ImageTarget {
    pub name: String,
    pub account: Box<dyn ImageAccount>,
}

impl ImageTarget {
    pub fn new(target: &provider::Target, scope: &ImageScope) -> Result<Self> {
        let images = target
            .provider
            .images()
            .ok_or_else(|| Error::input("a target of this type holds no images"))?;
        Ok(Self { name: target.name.to_string(), account: images.account(scope)? })
    }
}

/// One location of a target, or why it cannot be used.
pub struct Place<'a> {
    pub target: &'a ImageTarget,
    /// None if the target as a whole could not be reached.
    pub location: Option<String>,
    pub site: Result<ImageLocation>,
}

/// Each of `names` means the project's target of that name, or else the project's targets of that
/// type, or else that type with no keys. No names mean all of the project's targets. If the project
/// has none, they mean the types that the environment has credentials for.
pub fn select(
    project: Option<&Project>,
    names: &[String],
    flags: &Flags,
) -> Result<Vec<ImageTarget>> {
    let own = project.map(|project| provider::targets_of(project, flags)).transpose()?;
    let own: Vec<provider::Target> = own.unwrap_or_default().into_values().collect();
    let bare = provider::bare_targets(flags)?;
    let matching = |name: &String| {
        let by_name = own.iter().filter(|target| target.name.as_ref() == name).collect::<Vec<_>>();
        let by_type = own.iter().filter(|target| target.provider_type.name() == name).collect();
        let as_type = bare.iter().filter(|target| target.name.as_ref() == name).collect();
        [by_name, by_type, as_type].into_iter().find(|found| !found.is_empty()).ok_or_else(|| {
            let hint = suggest::choice(name, own.iter().chain(&bare).map(|target| &target.name));
            Error::input(format!("there is no target `{name}`")).hint(hint)
        })
    };
    let mut chosen = match names {
        [] if own.is_empty() => {
            bare.iter().filter(|target| target.provider_type.is_in_environment()).collect()
        }
        [] => own.iter().filter(|target| target.provider.images().is_some()).collect(),
        _ => error::all(names.iter().map(matching))?.concat(),
    };
    let mut seen = HashSet::new();
    chosen.retain(|target| seen.insert(&target.name));
    if chosen.is_empty() {
        return Err(no_target());
    }
    error::all(chosen.into_iter().map(|target| {
        ImageTarget::new(target, &ImageScope::AsConfigured)
            .map_err(|error| error.context(&target.name))
    }))
}

/// The types that `--to` takes without a project.
pub fn bare_types() -> Vec<&'static str> {
    let targets = provider::bare_targets(&Flags::default()).unwrap_or_default();
    targets.iter().map(|target| target.provider_type.name()).collect()
}

pub fn no_target() -> Error {
    let flags: Vec<String> = bare_types().iter().map(|name| format!("--to {name}")).collect();
    let hint = match flags.split_last() {
        Some((last, others)) if !others.is_empty() => {
            format!("add {} or {last}", others.join(", "))
        }
        _ => format!("add {}", flags.concat()),
    };
    Error::input("no target is named").hint(hint)
}

/// Reaches all targets at once. See [`ImageAccount::connect`] for `all_stores`.
pub async fn connect(targets: &[ImageTarget], all_stores: bool) -> Vec<Place<'_>> {
    let reached =
        concurrent::join(targets.iter().map(|target| target.account.connect(all_stores))).await;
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
