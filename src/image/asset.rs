//! One file that the Factory serves for a release.

use std::sync::Arc;

use super::Release;
use super::factory::Factory;
use super::structure::FileKind;
use crate::http::Url;

use crate::project::PinKey;

#[derive(Clone)]
pub struct Asset {
    pub release: Arc<Release>,
    pub file: String,
}

impl Release {
    pub fn asset(self: &Arc<Self>, file: String) -> Asset {
        Asset { release: self.clone(), file }
    }
}

impl Asset {
    pub fn url(&self, factory: &Factory) -> Url {
        let Release { id, version, .. } = &*self.release;
        factory.url(&["image", &id.to_string(), &version.to_string(), &self.file])
    }

    pub fn pin_key(&self) -> PinKey {
        PinKey::new(self.release.id, &self.release.version, &self.file)
    }

    pub fn kind(&self) -> FileKind {
        FileKind::of(&self.file)
    }
}
