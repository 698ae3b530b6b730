//! Selects the images that a command works on. They come from the project, and flags override their
//! settings.

use std::path::{Path, PathBuf};

use super::Variant;
use super::schematic::{Base, Edits};
use crate::error::{self, Error, Result};
use crate::model::{Arch, ByteSize, Format, Name, Platform, VersionRequest};
use crate::project::{ImageSpec, Project};
use crate::suggest;

/// The image settings from the command line. An empty list keeps the project's setting.
#[derive(Default)]
pub struct Overrides {
    pub schematic: Option<String>,
    pub edits: Edits,
    pub from: Option<PathBuf>,
    pub talos: Option<VersionRequest>,
    pub arches: Vec<Arch>,
    pub platforms: Vec<Platform>,
    pub formats: Vec<Format>,
    pub secureboot: bool,
    pub size: Option<ByteSize>,
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        let Self { schematic, edits, from, talos, arches, platforms, formats, secureboot, size } =
            self;
        matches!((schematic, from, talos, size, secureboot), (None, None, None, None, false))
            && edits.is_empty()
            && arches.is_empty()
            && platforms.is_empty()
            && formats.is_empty()
    }
}

#[derive(Clone)]
pub struct Definition {
    /// None for an image that only flags describe.
    pub name: Option<Name>,
    pub origin: Origin,
    pub arches: Vec<Arch>,
    pub platforms: Vec<Platform>,
    /// If empty, each platform gets its own default format.
    pub formats: Vec<Format>,
    pub secureboot: bool,
    pub size: Option<ByteSize>,
}

#[derive(Clone)]
pub enum Origin {
    Factory(Box<FactoryImage>),
    File(PathBuf),
}

/// What to ask the Factory for.
#[derive(Clone)]
pub struct FactoryImage {
    pub talos: VersionRequest,
    pub base: Base,
    /// The edits that are not applied yet, because `base` is only an id.
    pub edits: Vec<Edits>,
    /// The name under which the lock records the image. None if the project does not define the
    /// image, or if flags change its schematic.
    pub locked_as: Option<Name>,
}

impl Definition {
    pub fn variants(&self) -> impl Iterator<Item = Variant> {
        self.platforms.iter().flat_map(move |&platform| {
            let secureboot = self.secureboot;
            self.arches.iter().map(move |&arch| Variant { platform, arch, secureboot })
        })
    }
}

/// Returns the definitions of the named images. With no names, it returns all of the project's
/// images, or else the one image that the flags describe.
pub fn select(
    project: Option<&Project>,
    names: &[String],
    flags: &Overrides,
) -> Result<Vec<Definition>> {
    let replaces_origin = flags.schematic.is_some() || flags.from.is_some();
    if names.is_empty() && (project.is_none() || replaces_origin) {
        let (schematic, from) = (flags.schematic.clone(), flags.from.clone());
        let spec = ImageSpec { schematic, from, ..ImageSpec::default() };
        return define(None, &spec, project, flags).map(|definition| vec![definition]);
    }
    let Some(project) = project else {
        return Err(Error::input(format!(
            "there is no talosimg.yaml to define image `{}`",
            names[0]
        ))
        .hint("name a project with -f, or pass a schematic file or preset with --schematic"));
    };
    if replaces_origin {
        return Err(Error::input("--schematic and --from describe a new image, so they cannot be used with an image's name")
            .hint("leave out either the flag or the image's name"));
    }
    let images = project.file.images();
    let is_wanted = |name: &Name| names.is_empty() || names.iter().any(|n| n == name.as_ref());
    let unknown = names.iter().filter(|&typed| !images.keys().any(|name| name.as_ref() == typed));
    let unknown = unknown.map(|typed| {
        let error = Error::input(format!("the project has no image `{typed}`"));
        Err(error.hint(suggest::choice(typed, images.keys())))
    });
    let wanted = images.iter().filter(|(name, _)| is_wanted(name));
    error::all(
        unknown.chain(wanted.map(|(name, spec)| define(Some(name), spec, Some(project), flags))),
    )
}

fn define(
    name: Option<&Name>,
    spec: &ImageSpec,
    project: Option<&Project>,
    flags: &Overrides,
) -> Result<Definition> {
    let talos = [flags.talos.as_ref(), spec.talos.as_ref(), project.map(|p| &p.file.talos)];
    let talos = talos.into_iter().flatten().next().cloned().unwrap_or_default();
    let entry = ProjectEntry(project.zip(name));
    let arches = choose(&flags.arches, &spec.arch.0, &[Arch::default()]);
    let platforms = choose(&flags.platforms, &spec.platform.0, &[Platform::METAL]);
    let origin = match &spec.from {
        None => Origin::Factory(Box::new(factory_image(talos, spec, &entry, &flags.edits)?)),
        Some(path) => {
            let customised = spec.schematic.is_some() || !entry.edits(spec).is_empty();
            let refusal = if customised || !flags.edits.is_empty() {
                "a local disk is already built, so a schematic cannot be applied to it"
            } else if arches.len() > 1 || platforms.len() > 1 {
                "a local disk has one architecture and one platform"
            } else {
                ""
            };
            if !refusal.is_empty() {
                let error = Error::input(refusal).at(entry.locate("from"));
                return Err(error.hint("remove those settings, or build from the Factory"));
            }
            Origin::File(entry.dir().join(path))
        }
    };
    Ok(Definition {
        name: name.cloned(),
        origin,
        arches,
        platforms,
        formats: choose(&flags.formats, &spec.format.0, &[]),
        secureboot: flags.secureboot || spec.secureboot,
        size: flags.size.or(spec.size),
    })
}

fn factory_image(
    talos: VersionRequest,
    spec: &ImageSpec,
    entry: &ProjectEntry,
    flags: &Edits,
) -> Result<FactoryImage> {
    let load = |reference| Base::load(reference, entry.dir());
    let base = spec.schematic.as_deref().map_or(Ok(Base::default()), load);
    let mut base = base.map_err(|error| error.at(entry.locate("schematic")))?;
    let mut edits = vec![entry.edits(spec), flags.clone()];
    edits.retain(|edits| !edits.is_empty());
    if let Base::Known(schematic) = &mut base {
        for edits in edits.drain(..) {
            **schematic = edits.apply((**schematic).clone())?;
        }
    }
    let locked_as = entry.0.map(|(_, name)| name.clone()).filter(|_| flags.is_empty());
    Ok(FactoryImage { talos, base, edits, locked_as })
}

/// The project and the name of an image, if the project file defines it.
struct ProjectEntry<'a>(Option<(&'a Project, &'a Name)>);

impl ProjectEntry<'_> {
    fn dir(&self) -> &Path {
        self.0.map_or(Path::new(""), |(project, _)| project.dir())
    }

    fn locate(&self, key: &str) -> Option<error::Location> {
        let (project, name) = self.0?;
        project.document.locate(&["images", name.as_ref(), key])
    }

    fn edits(&self, spec: &ImageSpec) -> Edits {
        let items = self.0.map_or(Vec::new(), |(project, name)| {
            project.document.locate_items(&["images", name.as_ref(), "extensions"])
        });
        let written = |extension: &String| {
            let item = items.iter().find(|(text, _)| text == extension);
            (extension.clone(), item.map(|(_, location)| location.clone()))
        };
        Edits {
            extensions: spec.extensions.iter().map(written).collect(),
            kernel_args: spec.kernel_args.clone(),
            overlay: spec.overlay.clone().map(|overlay| (overlay, self.locate("overlay"))),
            ..Edits::default()
        }
    }
}

/// Returns the first list that is not empty, without duplicates.
fn choose<T: Copy + PartialEq>(flags: &[T], project: &[T], default: &[T]) -> Vec<T> {
    let list = [flags, project].into_iter().find(|list| !list.is_empty()).unwrap_or(default);
    let is_first = |(at, item): &(usize, &T)| !list[..*at].contains(item);
    list.iter().enumerate().filter(is_first).map(|(_, &item)| item).collect()
}
