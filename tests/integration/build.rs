//! Tests of `build` with no injected faults.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::lab::disk::{self, DISK_BYTES, sha256};
use crate::sandbox::{EMPTY_ID, Sandbox, text};

#[test]
fn builds_the_latest_stable_arm64_disk_with_no_project() {
    let sandbox = Sandbox::new();
    let run =
        sandbox.run("build --arch arm64 --json").succeeds().says("Talos v1.12.10 is the latest");
    let url = format!("{}/image/{EMPTY_ID}/v1.12.10/metal-arm64.raw.xz", sandbox.factory.url());
    let download = sandbox.factory.asset(&url);
    let artifact = json!({
        "path": "out/talos-v1.12.10-metal-arm64-37656798.raw",
        "format": "raw",
        "platform": "metal",
        "arch": "arm64",
        "secureboot": false,
        "talos": "v1.12.10",
        "schematic": EMPTY_ID,
        "installer": format!("{}/metal-installer/{EMPTY_ID}:v1.12.10", sandbox.factory.address()),
        "cached": false,
        "source": {"url": url, "sha256": sha256(&download), "size": download.len()},
    });
    assert_eq!(run.json(), json!({"artifacts": [artifact]}));
    sandbox.assert_holds_disk(&artifact);
    assert_eq!(sandbox.outputs().len(), 1);
    let allocated = sandbox.path(text(&artifact["path"])).metadata().unwrap().blocks() * 512;
    assert!(allocated < DISK_BYTES as u64 / 10, "{allocated} bytes are allocated");
}

#[test]
fn text_output_names_the_file_schematic_digest_and_installer() {
    let sandbox = Sandbox::new();
    let arguments = "build --talos 1.11 --format iso --extension qemu-guest-agent";
    insta::assert_snapshot!(sandbox.transcript(arguments) + &sandbox.transcript(arguments));
}

#[test]
fn every_platform_defaults_to_the_format_that_it_imports() {
    let sandbox = Sandbox::new();
    sandbox.factory.state().versions.push("v1.14.0");
    for (format, platforms) in [
        ("raw", "aws,cloudstack,hcloud,metal,nocloud,opennebula,openstack,scaleway,upcloud,vultr"),
        ("raw.gz", "akamai,digital-ocean"),
        ("qcow2", "alibabacloud,exoscale,oracle"),
        ("vhd", "azure"),
        ("tar.gz", "gcp"),
        ("ova", "vmware"),
        ("pxe", "equinixMetal"),
    ] {
        let artifacts = sandbox.build(&format!("--platform {platforms}"));
        let mut built: Vec<&str> = artifacts.iter().map(|made| text(&made["platform"])).collect();
        built.dedup();
        assert_eq!(built.join(","), platforms);
        assert!(artifacts.iter().all(|artifact| artifact["format"] == format), "{artifacts:?}");
    }
}

#[test]
fn each_factory_format_holds_the_factorys_bytes() {
    let sandbox = Sandbox::new();
    let formats = "raw.xz,raw.zst,raw.gz,qcow2,ova,tar.gz,iso,uki,pxe,installer";
    let artifacts =
        sandbox.build(&format!("--talos v1.12.6 --platform digital-ocean --format {formats}"));
    let expected = [
        (".raw.xz", "digital-ocean-amd64.raw.xz"),
        (".raw.zst", "digital-ocean-amd64.raw.zst"),
        (".raw.gz", "digital-ocean-amd64.raw.gz"),
        (".qcow2", "digital-ocean-amd64.qcow2"),
        (".ova", "digital-ocean-amd64.ova"),
        (".tar.gz", "digital-ocean-amd64.raw.tar.gz"),
        (".iso", "digital-ocean-amd64.iso"),
        ("-uki.efi", "digital-ocean-amd64-uki.efi"),
        ("-kernel", "kernel-amd64"),
        ("-initramfs.xz", "initramfs-amd64.xz"),
        ("-cmdline", "cmdline-digital-ocean-amd64"),
        ("-installer.tar", "digital-ocean-installer-amd64.tar"),
    ];
    assert_eq!(artifacts.len(), expected.len());
    for (artifact, (ending, file)) in artifacts.iter().zip(expected) {
        assert_eq!(
            artifact["path"],
            format!("out/talos-v1.12.6-digital-ocean-amd64-37656798{ending}")
        );
        let served = sandbox.factory.asset(&format!("/image/{EMPTY_ID}/v1.12.6/{file}"));
        assert!(sandbox.contents(artifact) == served, "{file}");
    }
}

#[test]
fn architectures_have_aliases_and_build_together() {
    let sandbox = Sandbox::new();
    let artifacts = sandbox.build("--arch aarch64 --arch x86_64 --arch amd64");
    assert_eq!(
        artifacts.iter().map(|made| text(&made["arch"])).collect::<Vec<_>>(),
        ["arm64", "amd64"]
    );
    artifacts.iter().for_each(|artifact| sandbox.assert_holds_disk(artifact));
}

#[test]
fn installers_follow_platform_version_and_secure_boot() {
    let sandbox = Sandbox::new();
    for (flags, repository, file) in [
        ("--talos 1.12.6 --platform nocloud", "nocloud-installer", "nocloud-amd64.iso"),
        ("--talos 1.12.6 --secureboot", "metal-installer-secureboot", "metal-amd64-secureboot.iso"),
        ("--talos 1.9.5 --platform nocloud", "installer", "nocloud-amd64.iso"),
        ("--talos 1.9.5 --secureboot", "installer-secureboot", "metal-amd64-secureboot.iso"),
        (
            "--talos 1.13.0-beta.1 --platform equinixMetal",
            "packet-installer",
            "equinixMetal-amd64.iso",
        ),
    ] {
        let artifact = &sandbox.build(&format!("--format iso {flags}"))[0];
        let (registry, version) = (sandbox.factory.address(), text(&artifact["talos"]));
        assert_eq!(artifact["installer"], format!("{registry}/{repository}/{EMPTY_ID}:{version}"));
        assert!(text(&artifact["source"]["url"]).ends_with(file));
    }
}

#[test]
fn an_unchanged_rerun_touches_neither_the_file_nor_the_factory() {
    let sandbox = Sandbox::new();
    let mut artifact = sandbox.build("--talos v1.12.6 --extension zfs").remove(0);
    let path = sandbox.path(text(&artifact["path"]));
    let inode = path.metadata().unwrap().ino();
    sandbox.factory.take_log();
    artifact["cached"] = true.into();
    assert_eq!(sandbox.build("--talos v1.12.6 --extension zfs"), [artifact]);
    assert_eq!(path.metadata().unwrap().ino(), inode);
    assert_eq!(sandbox.factory.count(""), 0);
}

#[test]
fn an_altered_output_is_made_again_even_with_its_old_time() {
    let sandbox = Sandbox::new();
    let path = sandbox.path(text(&sandbox.build("")[0]["path"]));
    let modified = path.metadata().unwrap().modified().unwrap();
    std::fs::write(&path, disk::raw("booted once")).unwrap();
    std::fs::File::open(&path).unwrap().set_modified(modified).unwrap();
    let run = sandbox.run("build --json").succeeds().says("not as talosimg left it");
    sandbox.assert_holds_disk(&run.json()["artifacts"][0]);
}

#[test]
fn the_factorys_id_wins_and_credentials_stay_off_the_cdn() {
    let mut sandbox = Sandbox::new();
    sandbox.factory.state().account = Some(("Basic bWU6czNjcmV0", "me"));
    let cdn = sandbox.factory.start_cdn();
    sandbox.run("build").exits(1).says("401").says("TALOSIMG_FACTORY_AUTH");

    sandbox.set_env("TALOSIMG_FACTORY_AUTH", "me:s3cret");
    let run = sandbox.run("build -v --json --talos v1.12.6").succeeds().never_says("bWU6czNjcmV0");
    let artifact = &run.json()["artifacts"][0];
    let owned = sha256("owner: me\ncustomization: {}\n");
    assert_eq!(artifact["schematic"], owned);
    sandbox.assert_holds_disk(artifact);
    let requests = cdn.take_log();
    assert_eq!(
        requests.iter().map(|request| request.header("authorization")).collect::<Vec<_>>(),
        [None]
    );

    sandbox.factory.stop();
    sandbox.delete_outputs();
    assert_eq!(sandbox.build("--talos v1.12.6")[0]["schematic"], owned);
}

#[test]
fn an_id_is_built_checked_and_extended() {
    let sandbox = Sandbox::new();
    let id_of = |flags: &str| {
        text(&sandbox.build(&format!("--format iso {flags}"))[0]["schematic"]).to_owned()
    };
    let id = id_of("--extension i915");
    sandbox.delete_cache();
    assert_eq!(id_of(&format!("--schematic {id}")), id);
    assert_eq!(id_of(&format!("--schematic {id} --extension zfs")), id_of("--extension i915,zfs"));
    sandbox
        .run(&format!("build --schematic {id} --talos 1.8"))
        .exits(2)
        .says("no extension `siderolabs/i915`");
    sandbox
        .run(&format!("build --schematic {}", "0".repeat(64)))
        .exits(2)
        .says("does not know schematic");
}

#[test]
fn an_image_with_an_embedded_config_is_private() {
    let sandbox = Sandbox::new();
    sandbox.write("config.yaml", "version: v1alpha1\n");
    let artifact = &sandbox.build("--embedded-config config.yaml")[0];
    let blob = sandbox.cache().join("v1/blobs").join(text(&artifact["source"]["sha256"]));
    for path in [sandbox.path(text(&artifact["path"])), blob] {
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    }
}
