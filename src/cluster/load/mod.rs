//! The first stage: reads the files that the project names, and asks the Factory.

mod addons;
mod images;
mod loaded;
mod manifests;
mod patches;
mod pools;
mod secrets_file;
mod variables;
mod versions;

pub use self::images::{FactoryAccess, assume_version, image_of};
pub use self::loaded::Loaded;
pub use self::patches::Patches;
pub use self::secrets_file::SecretsFile;
