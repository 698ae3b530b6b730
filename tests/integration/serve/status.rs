//! The status server, with the real promtool and a real browser.

use serde_json::{Value, json};

use super::nodes::{PxeFixture, switch_on};
use super::{Server, is_isolated};
use crate::lab::pxe::{DhcpRequest, get, netboot, request};
use crate::sandbox::{Run, columns, installed};

const STATUS: &str = "http://127.0.0.1:8481/";
const HOSTILE_NAME: &str = "<img src=x onerror=\"document.title='run'\">";

/// A server with one machine in each of four phases, and a config's URL that it has handed out.
fn busy_server(fixture: &PxeFixture, hostname: &str) -> (Server, String) {
    let more = "db-1: {mac: '52:54:00:00:00:31'}, db-2: {mac: '52:54:00:00:00:32'}, web-1: {";
    fixture.sandbox.edit_project("web-1: {", more);
    fixture.sandbox.edit_project("interface: lo", "interface: lo, status: '127.0.0.1:8481'");
    let server = Server::start(&fixture.sandbox, "--serve-configs");
    let booted = switch_on(&fixture.control_plane);
    server.wait_for_event("installed", "cp-1");
    netboot(&fixture.worker.mac());
    assert!(DhcpRequest::firmware("52:54:00:00:00:31", 11).try_exchange().is_none());
    assert!(
        DhcpRequest::firmware("52:54:00:ab:cd:ef", 7).with(12, hostname).try_exchange().is_none()
    );
    server.wait_for_event("unknown", "");
    (server, booted.argument("talos.config").unwrap().into())
}

#[test]
fn the_status_port_shows_each_machine_and_no_token() {
    if !is_isolated() || !installed(&["promtool"]) {
        return;
    }
    let fixture = PxeFixture::new();
    let (server, config_url) = busy_server(&fixture, "a");
    assert_eq!(server.wait_for_event("listening", "")["status"], STATUS);
    let [health, status, metrics] =
        ["healthz", "status.json", "metrics"].map(|path| get(&format!("{STATUS}{path}")).text());
    assert_eq!(health, "ok\n");
    let machines =
        serde_json::from_str::<Value>(&status).unwrap()["machines"].as_array().unwrap().clone();
    assert_eq!(
        columns(&machines, "node phase"),
        ["cp-1 installed", "db-1 stuck", "db-2 unseen", "web-1 booting", "- unlisted"]
    );
    assert_eq!(
        columns(machines[3]["stages"].as_array().unwrap(), "event"),
        ["offered", "loader", "script", "kernel"]
    );
    assert!(machines[1]["problem"]["detail"].to_string().contains("add arm64"));

    fixture.sandbox.write("metrics", &metrics);
    fixture.sandbox.shell("promtool check metrics <metrics").succeeds();
    assert!(metrics.lines().all(|line| line.starts_with('#') || line.starts_with("talosimg_")));
    for line in [
        "talosimg_machines{phase=\"stuck\"} 1",
        "talosimg_events_total{event=\"kernel\"} 2",
        "talosimg_sent_bytes_total{protocol=\"tftp\"} 40140",
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }

    let path = config_url.strip_prefix(&server.url).unwrap();
    assert!(!(status + &metrics).contains(path.split('/').nth(1).unwrap()));
    assert_eq!(
        [format!("{STATUS}{path}"), format!("{}status.json", server.url)]
            .map(|url| get(&url).status),
        [404, 404]
    );
    assert_eq!(request("POST", STATUS, "").status, 405);
}

#[test]
fn the_page_refreshes_itself_fits_a_phone_and_keeps_names_as_text() {
    if !is_isolated() || !installed(&["chromium", "chromedriver"]) {
        return;
    }
    let fixture = PxeFixture::new();
    let sandbox = &fixture.sandbox;
    if !sandbox.has_python_module("selenium") {
        return;
    }
    // The manual's picture comes from this test.
    let pictures = std::env::var_os("TALOSIMG_TEST_PICTURES");
    let hostname = if pictures.is_some() { "nas" } else { HOSTILE_NAME };
    let _server = busy_server(&fixture, hostname);
    let output =
        sandbox.peer("status_page.py").args([STATUS, "talosimg.yaml"]).args(pictures).output();
    let seen = Run::from(output.unwrap()).succeeds().json();
    assert_eq!(seen["machines"], json!(["db-1", "web-1", "db-2", "cp-1", "52:54:00:ab:cd:ef"]));
    assert!(seen["text"].as_str().unwrap().contains(hostname));
    assert_eq!(
        [&seen["title"], &seen["errors"], &seen["overflows"]],
        [&json!("talosimg serve"), &json!([]), &json!(false)]
    );
    assert!(
        seen["requests"]
            .as_array()
            .unwrap()
            .iter()
            .all(|url| url.as_str().unwrap().starts_with(STATUS))
    );
    assert_ne!(seen["backgrounds"][0], seen["backgrounds"][1]);
    let alert = seen["alert"].as_str().unwrap();
    assert!(alert.contains("was not accepted") && !alert.contains("broken"), "{alert}");
}
