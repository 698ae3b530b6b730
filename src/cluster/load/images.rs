//! Resolves each pool's image to a Talos version, a schematic id and an installer.

use crate::cluster::desired::nodes::ImageKey;
use crate::cluster::desired::{Image, NodeList};
use crate::error::{self, Error, Kind, Result};
use crate::image::factory::Factory;
use crate::image::{
    self, Definition, Fetcher, LockEntries, Origin, Overrides, Pins, PostPolicy, Release, Variant,
};
use crate::model::{Name, TalosVersion, VersionRequest};
use crate::progress;
use crate::project::{PoolSpec, Project};
use crate::provider::MachineKeys;
use crate::provider::pick;
use crate::talos::releases::{self, OLDEST_CONTRACT};

/// How much to ask of the Factory.
#[derive(Clone, Copy, PartialEq)]
pub enum FactoryAccess {
    /// Ask nothing, and assume a Talos version that neither the project nor the lock gives.
    Never,
    /// Ask only for a Talos version that neither the project nor the lock gives.
    VersionOnly,
    /// Also ask whether the Factory offers the versions and extensions that the images name.
    Check,
    /// Also post the schematics that the Factory does not know.
    Post,
}

/// `own` is the image that a node has in place of its pool's.
pub fn image_of(project: &Project, pool: &PoolSpec, own: Option<&Name>) -> Result<Definition> {
    let images = project.file.images();
    let (image, _) = pick("image", own.or(pool.image.as_ref()), &images)?;
    let flags = Overrides { talos: pool.talos.clone(), ..Overrides::default() };
    let definition = image::select(Some(project), &[image.to_string()], &flags)?.pop();
    definition.ok_or_else(|| Error::input(format!("the project has no image `{image}`")))
}

/// Makes the definition's Talos version exact without the Factory. Checks depend only on the minor
/// version, so any release of it will do.
pub fn assume_version(definition: &mut Definition, pins: &Pins) {
    let Origin::Factory(request) = &mut definition.origin else { return };
    if matches!(request.talos, VersionRequest::Exact(_)) || pins.version(&request.talos).is_some() {
        return;
    }
    let minor = request.talos.minor().unwrap_or(releases::newest_known());
    progress::note_once(format!(
        "the lock does not pin Talos `{}`, so {minor}.0 is assumed",
        request.talos
    ));
    request.talos = VersionRequest::Exact(TalosVersion::first_of(minor));
}

pub async fn resolve(
    NodeList { project, targets, .. }: &NodeList<'_>,
    (pool_name, own_image): &ImageKey,
    pool: &PoolSpec,
    fetcher: &Fetcher,
    access: FactoryAccess,
    lock_entries: &mut LockEntries,
) -> Result<Image> {
    let (mut definition, (_, target)) = error::both(
        image_of(project, pool, own_image.as_ref()),
        pick("target", pool.target.as_ref(), targets),
    )?;
    if access == FactoryAccess::Never {
        assume_version(&mut definition, &fetcher.pins);
    }
    let Definition { name, origin, arches, secureboot, .. } = definition.clone();
    let nodes = target.provider.nodes().ok_or_else(|| {
        Error::input(format!("target `{}` only stores images, and cannot have nodes", target.name))
            .hint("machines that are already booted join through a target of `type: existing`")
    })?;
    let platform = nodes.platform(&MachineKeys::of(project, pool_name, None))?;
    let Origin::Factory(request) = origin else {
        let image = name.unwrap_or_else(Name::default_image);
        return Err(Error::input(format!(
            "image `{image}` is a local disk, and so has no installer"
        ))
        .hint("give the pool a Factory image"));
    };
    let mut release = Release::recall(&request, &fetcher.factory, &fetcher.pins).await?;
    // One installer reference serves both architectures, so any architecture will do here.
    let variant =
        Variant { platform, arch: arches.first().copied().unwrap_or_default(), secureboot };
    release.check_fit(arches.iter().map(|&arch| Variant { arch, ..variant }))?;
    image::schematic::check::needs("a cluster", OLDEST_CONTRACT, &release.version)?;
    match ask_factory(&mut release, &fetcher.factory, access).await {
        // A running cluster must stay manageable while the Factory is down. The installer of a new
        // node is checked later.
        Err(error) if error.kind == Kind::Failed => progress::warn_once(error),
        consulted => consulted?,
    }
    lock_entries.release(&request, &release);
    Ok(Image::new(release, variant, definition, &fetcher.factory))
}

async fn ask_factory(
    release: &mut Release,
    factory: &Factory,
    access: FactoryAccess,
) -> Result<()> {
    if matches!(access, FactoryAccess::Check | FactoryAccess::Post) {
        release.check_offered(factory).await?;
    }
    if access == FactoryAccess::Post {
        release.register(factory, PostPolicy::IfUnknown).await?;
    }
    Ok(())
}
