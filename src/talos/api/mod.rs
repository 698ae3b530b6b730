//! A gRPC client for the Talos API. It dials each node directly, never through another node.

mod calls;
mod codec;
mod configs;
mod connection;
mod contact;
mod messages;
mod resources;

pub use self::calls::{Applied, EtcdMember, Service, Wipe};
pub use self::configs::{Configs, Saved};
pub use self::connection::{ApiError, Connection};
pub use self::contact::{Connector, Contact, in_maintenance};
pub use self::resources::{Capacity, Disk, Hardware, Link, Stage, Status};
