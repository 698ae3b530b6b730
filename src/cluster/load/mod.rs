//! The first stage: reads the files that the project names, and asks the Factory.

mod addons;
mod images;
mod loaded;
mod manifests;
mod patches;
mod secrets_file;
mod versions;

pub use self::images::{FactoryAccess, image_of};
pub use self::loaded::Loaded;
pub use self::patches::Patches;
pub use self::secrets_file::SecretsFile;
