//! Stand-ins for the services that talosimg talks to. They listen on loopback only, refuse what
//! the real service refuses, and can fail any call.

pub mod aws;
pub mod cloud;
pub mod disk;
pub mod factory;
pub mod hetzner;
pub mod images;
pub mod openstack;
pub mod proxmox;
pub mod pxe;
pub mod redfish;
pub mod rescue;
pub mod server;
pub mod talos;
pub mod tls;
