//! Snapshots of etcd on this computer: their names, their folder, and checks of their contents.

mod file;
mod name;

pub use self::file::{Checksum, SnapshotFile, check_replaceable};
pub use self::name::{Purpose, SnapshotName, delete_old};

/// The folder for snapshots, below the state folder.
pub const FOLDER: &str = "snapshots";
