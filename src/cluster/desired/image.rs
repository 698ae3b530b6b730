//! The image that a pool's nodes should run.

use tokio::sync::OnceCell;

use crate::cluster::observe::NodeInfo;
use crate::error::{Location, Result};
use crate::image::factory::Factory;
use crate::image::schematic::Schematic;
use crate::image::{Definition, Release, Variant};
use crate::netboot::BootImageRequest;
use crate::project::Project;
use crate::provider::{Contents, DesiredImage, ImageId};

pub struct Image {
    pub release: Release,
    pub variant: Variant,
    pub definition: Definition,
    pub installer: String,
    installer_exists: OnceCell<Result<()>>,
}

impl Image {
    pub fn new(
        release: Release,
        variant: Variant,
        definition: Definition,
        factory: &Factory,
    ) -> Self {
        let installer = release.installer(factory, variant);
        Self { release, variant, definition, installer, installer_exists: OnceCell::new() }
    }

    /// As a cloud knows it, in each of its architectures.
    pub fn variants(&self) -> Vec<DesiredImage> {
        let Release { version, id, schematic, .. } = &self.release;
        let identity = |&arch| ImageId {
            contents: Contents::Factory(version.clone(), *id),
            arch,
            secureboot: self.variant.secureboot,
        };
        self.definition
            .arches
            .iter()
            .map(|arch| DesiredImage::new(identity(arch), schematic.as_ref()))
            .collect()
    }

    /// Those that GRUB would need. None if only the Factory knows them.
    pub fn kernel_args(&self) -> Option<&[String]> {
        match self.variant.secureboot {
            true => Some(&[]),
            false => self.release.schematic.as_ref().map(Schematic::kernel_args),
        }
    }

    /// The official extensions by their short names, each with its place in the project file.
    pub fn official_extensions(&self, project: &Project) -> Vec<(&str, Option<Location>)> {
        let (file, name) =
            (&project.document, self.definition.name.as_ref().map_or("", AsRef::as_ref));
        let listed = self.release.schematic.iter().flat_map(|schematic| schematic.extensions());
        let official = listed.filter_map(|full_name| {
            let short_name = full_name.strip_prefix("siderolabs/")?;
            let place = (file.search(&["images", name], Some(short_name)))
                .or_else(|| file.search(&["images", name], Some(full_name)))
                .or_else(|| file.search(&["images", name, "schematic"], None));
            Some((short_name, place))
        });
        official.collect()
    }

    pub fn boot_image_request(&self) -> BootImageRequest {
        let (release, arches) = (self.release.clone().into(), self.definition.arches.clone());
        BootImageRequest { release, arches, secureboot: self.variant.secureboot }
    }

    /// A node never reports a failed pull. All of the pool's nodes share one answer.
    pub async fn check_installer(&self, factory: &Factory) -> Result<()> {
        let check = || self.release.check_installer(factory, self.variant);
        self.installer_exists.get_or_init(check).await.clone()
    }

    /// An image that did not come from a Factory is as good as the empty schematic.
    pub fn is_run_by(&self, machine: &NodeInfo) -> bool {
        machine.schematic.unwrap_or_else(|| Schematic::default().id()) == self.release.id
    }

    /// How what the machine runs differs, if it does.
    pub fn difference(&self, machine: &NodeInfo) -> Option<String> {
        let (id, version) = (self.release.id.0.short(8), self.release.version.to_string());
        let schematic = (!self.is_run_by(machine)).then(|| match machine.schematic {
            Some(running) => format!("schematic {} instead of {id}", running.0.short(8)),
            None => format!("no schematic instead of {id}"),
        });
        let running = machine.version.as_ref().filter(|running| **running != version);
        let talos = running.map(|running| format!("Talos {running} instead of {version}"));
        let differences: Vec<String> = talos.into_iter().chain(schematic).collect();
        (!differences.is_empty()).then(|| format!("it runs {}", differences.join(" and ")))
    }
}
