//! Resolves each pool's image to a Talos version, a schematic id and an installer.

use crate::cluster::desired::{Image, NodeList};
use crate::error::{self, Error, Kind, Result};
use crate::image::factory::Factory;
use crate::image::{
    self, Definition, Fetcher, LockEntries, Origin, Overrides, PostPolicy, Release, Variant,
};
use crate::model::Name;
use crate::progress;
use crate::project::{PoolSpec, Project};
use crate::provider::MachineKeys;
use crate::provider::pick;
use crate::talos::releases::OLDEST_CONTRACT;

/// How much to ask of the Factory.
#[derive(Clone, Copy, PartialEq)]
pub enum FactoryAccess {
    /// Ask only for a Talos version that neither the project nor the lock gives.
    VersionOnly,
    /// Also ask whether the Factory offers the versions and extensions that the images name.
    Check,
    /// Also post the schematics that the Factory does not know.
    Post,
}

pub fn image_of(project: &Project, pool: &PoolSpec) -> Result<Definition> {
    let images = project.file.images();
    let (image, _) = pick("image", pool.image.as_ref(), &images)?;
    let flags = Overrides { talos: pool.talos.clone(), ..Overrides::default() };
    let definition = image::select(Some(project), &[image.to_string()], &flags)?.pop();
    definition.ok_or_else(|| Error::input(format!("the project has no image `{image}`")))
}

pub async fn resolve_pool(
    NodeList { project, targets, .. }: &NodeList<'_>,
    (pool_name, pool): (&Name, &PoolSpec),
    fetcher: &Fetcher,
    access: FactoryAccess,
    lock_entries: &mut LockEntries,
) -> Result<Image> {
    let (definition, (_, target)) =
        error::both(image_of(project, pool), pick("target", pool.target.as_ref(), targets))?;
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
    if access != FactoryAccess::VersionOnly {
        release.check_offered(factory).await?;
    }
    if access == FactoryAccess::Post {
        release.register(factory, PostPolicy::IfUnknown).await?;
    }
    Ok(())
}
