//! The flow in which one schematic goes to each stand-in cloud that needs no other program.

use crate::lab::aws::Aws;
use crate::lab::proxmox::Proxmox;
use crate::workspace::{AnyResult, Workspace, expect};

pub fn run() -> AnyResult {
    let (mut workspace, aws, proxmox) = (Workspace::new(false)?, Aws::start(), Proxmox::start());
    workspace.connect(&aws)?;
    workspace.connect(&proxmox)?;
    workspace.write_project(
        "version: 1
talos: v1.14.6
images:
  node: {extensions: [iscsi-tools]}
targets:
  aws: {type: aws, regions: [eu-central-1, us-east-2]}
  pve: {type: proxmox, ca: ca.pem, importStorage: nas}
",
    )?;
    let counts = || (aws.state().images.len(), proxmox.imports().len());
    for _ in 0..2 {
        workspace.talosimg("publish")?;
        expect(counts() == (2, 1), "not every location has the image once")?;
    }
    workspace.edit_project("v1.14.6", "v1.14.7")?;
    for command in ["publish", "images prune --keep 1 --yes", "images list"] {
        workspace.talosimg(command)?;
    }
    expect(counts() == (2, 1) && aws.state().snapshots.len() == 2, "an older image is left")
}
