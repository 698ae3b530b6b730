//! Selects the targets of a command, and connects to them.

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

/// One location of a target. It has either its stores, or the reason why it cannot be used.
pub struct Place<'a> {
    pub target: &'a ImageTarget,
    /// The location's name. It is None if the whole target could not be reached, or if the location
    /// has no name.
    pub location: Option<String>,
    pub stores: Result<ImageLocation>,
}

/// Selects the targets that `--to` names.
///
/// A name is looked up first among the project's target names, and then among their types. If
/// neither matches, it may name a type of target, which is then used with its default settings.
///
/// With no names, all of the project's targets that hold images are selected. If the project has no
/// targets, the types that the environment has credentials for are selected.
pub fn select(
    project: Option<&Project>,
    names: &[String],
    flags: &Flags,
) -> Result<Vec<ImageTarget>> {
    let in_project = project.map(|project| provider::targets_of(project, flags)).transpose()?;
    let in_project: Vec<provider::Target> = in_project.unwrap_or_default().into_values().collect();
    let bare = provider::bare_targets(flags)?;
    let matching = |name: &String| {
        let by_name =
            in_project.iter().filter(|target| target.name.as_ref() == name).collect::<Vec<_>>();
        let by_type =
            in_project.iter().filter(|target| target.provider_type.name() == name).collect();
        let as_type = bare.iter().filter(|target| target.name.as_ref() == name).collect();
        [by_name, by_type, as_type].into_iter().find(|found| !found.is_empty()).ok_or_else(|| {
            let hint =
                suggest::choice(name, in_project.iter().chain(&bare).map(|target| &target.name));
            Error::input(format!("there is no target `{name}`")).hint(hint)
        })
    };
    let mut chosen = match names {
        [] if in_project.is_empty() => {
            bare.iter().filter(|target| target.provider_type.is_in_environment()).collect()
        }
        [] => in_project.iter().filter(|target| target.provider.images().is_some()).collect(),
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

/// The types of target that `--to` accepts without a project.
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

/// Connects to all targets concurrently. See [`ImageAccount::connect`] for `all_stores`.
pub async fn connect(targets: &[ImageTarget], all_stores: bool) -> Vec<Place<'_>> {
    let connected =
        concurrent::join(targets.iter().map(|target| target.account.connect(all_stores))).await;
    let places = targets.iter().zip(connected).flat_map(|(target, locations)| match locations {
        Ok(locations) => locations
            .into_iter()
            .map(|(location, stores)| Place {
                target,
                location: Some(location).filter(|name| !name.is_empty()),
                stores,
            })
            .collect(),
        Err(error) => vec![Place { target, location: None, stores: Err(error) }],
    });
    places.collect()
}

/// Names a location of a target in a message.
pub fn place_name(target: &str, location: Option<&str>) -> String {
    location.map_or(target.into(), |location| format!("{target} ({location})"))
}
