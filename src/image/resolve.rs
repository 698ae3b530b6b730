//! Turns a request for a Factory image into an exact Talos version and schematic id.

use super::definition::FactoryImage;
use super::factory::Factory;
use super::release::unknown_id;
use super::schematic::Base;
use super::{Pins, Release};
use crate::error::Result;
use crate::model::VersionRequest;
use crate::progress;

impl Release {
    /// Asks the Factory only for what the request, the lock and the cache do not settle.
    pub async fn recall(request: &FactoryImage, factory: &Factory, pins: &Pins) -> Result<Self> {
        let version = match (&request.talos, pins.version(&request.talos)) {
            (VersionRequest::Exact(version), _) => version.clone(),
            (_, Some(pinned)) => pinned,
            (wanted, None) => {
                let version = factory.newest(wanted).await?;
                let of = wanted.minor().map(|minor| format!(" {minor}")).unwrap_or_default();
                progress::note_once(format!("Talos {version} is the latest stable{of} release"));
                version
            }
        };
        let schematic = match &request.base {
            Base::Known(schematic) => (**schematic).clone(),
            &Base::Id(id) if request.edits.is_empty() => {
                let schematic = factory.cached_schematic(id).and_then(Result::ok);
                return Ok(Self { version, id, written: id, schematic, is_postable: false });
            }
            &Base::Id(id) => {
                let stored = factory.schematic(id).await?.ok_or_else(|| unknown_id(id))??;
                request.edits.iter().try_fold(stored, |schematic, edits| edits.apply(schematic))?
            }
        };
        let written = schematic.id();
        let locked = request.locked_as.as_ref().and_then(|name| pins.schematic(name, written));
        let id = locked.or_else(|| factory.registered(written)).unwrap_or(written);
        Ok(Self { version, id, written, schematic: Some(schematic), is_postable: true })
    }
}
