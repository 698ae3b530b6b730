//! Turns a schematic or a local disk into verified image files.
//!
//! A [`Definition`] says which image is wanted. It resolves to a [`Release`], whose files are
//! [`Asset`]s. The [`Fetcher`] delivers those from the cache or the Factory, and `build` makes the
//! output files from them.

mod asset;
pub mod build;
pub mod bundle;
pub mod cache;
mod definition;
mod disk;
pub mod factory;
mod fetcher;
pub mod local;
mod pins;
mod qemu_img;
mod release;
mod resolve;
pub mod schematic;
mod structure;
mod transfer;
mod variant;

pub use self::asset::Asset;
pub use self::definition::{Definition, Origin, Overrides, select};
pub use self::disk::archive::for_each_file;
pub use self::fetcher::{Delivery, Fetcher, Source};
pub use self::pins::{LockEntries, Pins};
pub use self::release::{PostPolicy, Release};
pub use self::variant::Variant;
