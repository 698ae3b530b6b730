//! Hetzner's resources as JSON. `peers/hetzner_spec.py` checks them against the API's description.

use serde_json::{Value, json};

use super::{Action, Image, Key, Server, ServerType};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// Each id is a second, so that later resources are newer.
fn created(id: u64) -> String {
    let now = time::OffsetDateTime::now_utc().replace_time(time::Time::MIDNIGHT);
    (now + time::Duration::seconds(id as i64))
        .format(&time::format_description::well_known::Rfc3339)
        .unwrap()
}

pub fn server_type(kind: &ServerType) -> Value {
    let amount = json!({"net": format!("{:.4}", kind.price), "gross": "1.0"});
    let price = |location: &&str| {
        json!({"location": location, "price_hourly": amount, "price_monthly": amount,
               "included_traffic": 0, "price_per_tb_traffic": amount})
    };
    let ended =
        kind.is_retired.then(|| json!({"announced": LONG_AGO, "unavailable_after": LONG_AGO}));
    let place = |name: &&str| json!({"id": 1, "name": name, "deprecation": ended, "recommended": false, "available": true});
    json!({
        "id": 1, "name": kind.name, "description": kind.name, "cores": 2, "memory": 4, "disk": kind.disk,
        "prices": kind.locations.iter().map(price).collect::<Value>(),
        "locations": kind.locations.iter().map(place).collect::<Value>(),
        "storage_type": "local", "cpu_type": "shared", "architecture": kind.architecture,
    })
}

pub fn image(image: &Image) -> Value {
    let is_system = image.kind == "system";
    json!({
        "id": image.id, "type": image.kind, "status": image.status,
        "name": is_system.then_some(&image.description), "description": image.description,
        "image_size": null, "disk_size": image.disk_size, "created": created(image.id),
        "created_from": null, "bound_to": null, "os_flavor": "unknown", "os_version": null,
        "protection": {"delete": image.is_protected}, "deprecation": null, "deleted": null,
        "labels": image.labels, "architecture": image.architecture,
    })
}

pub fn key(key: &Key) -> Value {
    json!({"id": key.id, "name": key.name, "fingerprint": "00:11", "public_key": key.public,
           "labels": key.labels, "created": created(key.id)})
}

pub fn server(server: &Server, made_from: Option<&Image>, is_locked: bool) -> Value {
    let ipv4 = json!({"id": server.id, "ip": server.machine.ip, "blocked": false, "dns_ptr": "builder.example"});
    json!({
        "id": server.id, "name": server.name, "status": server.status, "created": created(server.id),
        "public_net": {"ipv4": ipv4, "ipv6": null, "floating_ips": []}, "private_net": [],
        "server_type": server_type(&server.kind),
        "location": {"id": 1, "name": server.location, "description": "", "country": "DE", "city": "",
                     "latitude": 0, "longitude": 0, "network_zone": "eu-central"},
        "image": made_from.map(image), "iso": null, "rescue_enabled": server.rescue_keys.is_some(),
        "locked": is_locked, "backup_window": null, "outgoing_traffic": 0, "ingoing_traffic": 0,
        "included_traffic": 0, "protection": {"delete": false, "rebuild": false},
        "labels": server.labels, "primary_disk_size": server.kind.disk,
    })
}

pub fn action(action: &Action) -> Value {
    let status = match (action.is_done, action.error) {
        (false, _) => "running",
        (true, None) => "success",
        (true, Some(_)) => "error",
    };
    let error = action
        .error
        .filter(|_| action.is_done)
        .map(|code| json!({"code": code, "message": "it failed"}));
    json!({
        "id": action.id, "command": action.command, "status": status, "started": LONG_AGO,
        "finished": action.is_done.then_some(LONG_AGO), "progress": if action.is_done { 100 } else { 0 },
        "resources": [{"id": action.server, "type": "server"}], "error": error,
    })
}
