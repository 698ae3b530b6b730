//! The image that a pool's nodes should run.

use crate::error::Location;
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
}

impl Image {
    pub fn new(
        release: Release,
        variant: Variant,
        definition: Definition,
        factory: &Factory,
    ) -> Self {
        let installer = release.installer(factory, variant);
        Self { release, variant, definition, installer }
    }

    /// The image as a cloud knows it, once for each of its architectures.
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

    /// The kernel arguments that GRUB needs from the config. None if only the Factory knows them.
    pub fn kernel_args(&self) -> Option<&[String]> {
        match self.variant.secureboot {
            true => Some(&[]),
            false => self.release.schematic.as_ref().map(Schematic::kernel_args),
        }
    }

    /// The official extensions by their short names, each with its location in the project file.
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

    /// False if the image has that official extension, or if only the Factory knows its schematic.
    pub fn lacks_extension(&self, name: &str) -> bool {
        let schematic = self.release.schematic.as_ref();
        schematic.is_some_and(|own| !own.extensions().contains(&format!("siderolabs/{name}")))
    }

    pub fn boot_image_request(&self) -> BootImageRequest {
        let (release, arches) = (self.release.clone().into(), self.definition.arches.clone());
        BootImageRequest { release, arches, secureboot: self.variant.secureboot }
    }
}
