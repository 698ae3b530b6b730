//! talosimg still recognises the images that an earlier release published, and does not publish
//! them again.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::clouds::released::{projects, read_json};
use crate::lab::proxmox::Vm;
use crate::lab::server::Server;
use crate::sandbox::{Sandbox, columns, text};

/// For each release, the flags that its `publish` was given and the images that it left.
fn records(cloud: &str) -> Vec<Value> {
    projects("images").iter().map(|dir| read_json(&dir.join(format!("{cloud}.json")))).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn assert_all_are_found(sandbox: &Sandbox, cloud: &Server, record: &Value, count: usize) {
    cloud.take_log();
    let rows = items(&record["commands"]).iter().flat_map(|flags| sandbox.publish(text(flags)));
    assert_eq!(columns(&Vec::from_iter(rows), "status"), vec!["unchanged"; count]);
    for call in cloud.take_log() {
        assert!(call.method == "GET" || call.path.ends_with("/auth/tokens"), "{}", call.line());
    }
}

#[test]
fn snapshots_on_hetzner() {
    for record in records("hetzner") {
        let mut sandbox = Sandbox::new();
        let Some(hetzner) = sandbox.with_hetzner() else { return };
        for snapshot in items(&record["snapshots"]) {
            let architecture = if snapshot["architecture"] == "arm" { "arm" } else { "x86" };
            let labels = serde_json::from_value(snapshot["labels"].clone()).unwrap();
            hetzner.state().add_image(
                "snapshot",
                text(&snapshot["description"]),
                architecture,
                labels,
            );
        }
        assert_all_are_found(&sandbox, &hetzner, &record, hetzner.snapshots().len());
    }
}

#[test]
fn files_and_templates_on_proxmox() {
    for record in records("proxmox") {
        let mut sandbox = Sandbox::new();
        let proxmox = sandbox.with_proxmox();
        let mut state = proxmox.state();
        for file in items(&record["files"]) {
            let contents = Arc::new(vec![0; file["size"].as_u64().unwrap() as usize]);
            state.put_volume("pve1", text(&file["id"]).into(), contents);
        }
        for (vmid, config) in record["templates"].as_object().unwrap() {
            let config = serde_json::from_value(config.clone()).unwrap();
            state.vms.insert(vmid.parse().unwrap(), Vm { config, ..Vm::new("pve1", &[]) });
        }
        let count = state.volumes.len() + state.vms.len();
        drop(state);
        assert_all_are_found(&sandbox, &proxmox, &record, count);
    }
}

/// Today's `publish` creates the images. The test then replaces their marks with those that the
/// release wrote.
#[test]
fn images_on_openstack() {
    for record in records("openstack") {
        let mut sandbox = Sandbox::new();
        let Some(openstack) = sandbox.with_openstack() else { return };
        let recorded = items(&record["images"]);
        for (flags, old) in items(&record["commands"]).iter().zip(recorded) {
            let id = text(&sandbox.publish(text(flags))[0]["id"]).to_owned();
            let path = format!("/v2/images/{id}");
            let now = openstack.send("GET", &path, &Value::Null);
            let marks = now.as_object().unwrap().keys().filter(|key| key.starts_with("talosimg"));
            let removals = marks.map(|key| json!({"op": "remove", "path": format!("/{key}")}));
            openstack.send("PATCH", &path, &removals.collect());

            let fields = old["fields"].to_string().replace(text(&old["id"]), &id);
            let fields: serde_json::Map<_, _> = serde_json::from_str(&fields).unwrap();
            let add =
                |(key, value)| json!({"op": "add", "path": format!("/{key}"), "value": value});
            openstack.send("PATCH", &path, &fields.iter().map(add).collect());
        }
        assert_all_are_found(&sandbox, &openstack, &record, recorded.len());
    }
}
