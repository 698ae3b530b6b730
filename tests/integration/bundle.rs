//! `cache export` and `cache import`.

use serde_json::json;

use crate::lab::disk::{self, sha256};
use crate::sandbox::{EMPTY_ID, Sandbox, names_in};

#[test]
fn a_bundle_carries_a_project_across_an_air_gap() {
    let sandbox = Sandbox::new();
    sandbox.build("--extension tailscale");
    sandbox.write(
        "talosimg.yaml",
        "version: 1\nimages:\n  vm: {extensions: [zfs]}\n  net: {format: pxe}\n",
    );
    sandbox.build("vm --format iso");
    let export =
        sandbox.run("cache export site.tar.zst --json").succeeds().says("no container images");
    assert_eq!(export.json()["downloads"].as_array().unwrap().len(), 5);

    sandbox.factory.stop();
    sandbox.delete_cache();
    sandbox.run("cache import site.tar.zst").succeeds().says("no container images");
    sandbox.assert_holds_disk(&sandbox.build("--locked")[3]);
    assert_eq!(sandbox.build("vm --format iso --offline")[0]["cached"], true);
    assert!(sandbox.run("factory extensions zfs --offline").succeeds().stdout.contains("ZFS"));
    // The digests in the lock do not depend on the Factory's URL.
    let elsewhere =
        sandbox.build(&format!("vm --locked --factory-url {}/mirror", sandbox.factory.url()));
    sandbox.assert_holds_disk(&elsewhere[0]);
}

#[test]
fn with_no_project_the_whole_cache_is_exported() {
    let sandbox = Sandbox::new();
    sandbox.run("cache export site.tar.zst").exits(2).says("no downloads");
    sandbox.build("--arch arm64");
    sandbox.run("cache export site.tar.zst").succeeds();
    sandbox.delete_cache();
    sandbox.run("cache import site.tar.zst").succeeds();
    sandbox.assert_holds_disk(&sandbox.build("--arch arm64 --offline")[0]);
}

/// The manifest is written out here, so that a change to its format in `src/` fails the test.
fn version_1_manifest(sandbox: &Sandbox, iso: &[u8]) -> String {
    let url = format!("{}/image/{EMPTY_ID}/v1.12.6/metal-amd64.iso", sandbox.factory.url());
    json!({
        "version": 1,
        "downloads": [{"url": url, "sha256": sha256(iso), "size": iso.len(), "secret": false}],
        "answers": [{"question": "../../../escape", "body": "x"}],
    })
    .to_string()
}

#[test]
fn a_version_1_bundle_imports() {
    let sandbox = Sandbox::new();
    let iso = crate::lab::images::iso("bundled");
    let (manifest, blob) = (version_1_manifest(&sandbox, &iso), format!("blobs/{}", sha256(&iso)));
    sandbox.write(
        "b",
        disk::zst(&disk::tar(&[("manifest.json", manifest.as_bytes()), (&blob, &iso)])),
    );
    sandbox.run("cache import b").succeeds();
    assert!(sandbox.contents(&sandbox.build("--talos v1.12.6 --format iso --offline")[0]) == iso);
    assert_eq!(names_in(&sandbox.path("..")), ["cache", "work"]);
}

#[test]
fn an_invalid_bundle_adds_nothing() {
    let sandbox = Sandbox::new();
    let (manifest, blob) =
        (version_1_manifest(&sandbox, b"iso"), format!("blobs/{}", sha256("iso")));
    let manifest = ("manifest.json", manifest.as_bytes());
    let pack = |files: &[(&str, &[u8])]| disk::zst(&disk::tar(files));
    let whole = pack(&[manifest, (&blob, b"iso")]);
    for (bundle, cause) in [
        (pack(&[manifest, (&blob, b"ISO")]), "has sha256"),
        (pack(&[manifest]), "it lacks metal-amd64.iso"),
        (pack(&[manifest, (&blob, b"iso"), ("../../../../escape", b"x")]), "does not list"),
        (pack(&[("manifest.json", br#"{"version": 2}"#)]), "upgrade talosimg"),
        (pack(&[("disk.raw", b"x")]), "not a talosimg bundle"),
        (whole[..whole.len() - 2].to_vec(), "damaged"),
        (b"text".to_vec(), "not a talosimg bundle"),
    ] {
        sandbox.write("b", bundle);
        sandbox.run("cache import b").exits(2).says(cause);
        assert_eq!(names_in(&sandbox.cache().join("v1")), ["blobs", "lock"]);
        assert!(sandbox.blobs().is_empty());
        assert_eq!(names_in(&sandbox.path("..")), ["cache", "work"]);
    }
}
