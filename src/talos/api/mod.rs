//! A gRPC client for the Talos API. It dials each node of the project directly.

mod calls;
mod codec;
mod configs;
mod connection;
mod contact;
mod etcd;
mod images;
mod messages;
mod resources;

pub use self::calls::{Applied, Service, Wipe};
pub use self::configs::{Configs, Saved};
pub use self::connection::{ApiError, Connection};
pub use self::contact::{Connector, Contact, in_maintenance};
pub use self::etcd::{EtcdMember, EtcdStatus};
pub use self::images::{ImageUser, LIFECYCLE_SINCE};
pub use self::resources::{Capacity, Disk, Hardware, Link, Stage, Status};
