//! Bad input exits with 2 before any download. The error names the cause and the fix.

use crate::sandbox::Sandbox;

fn refused(sandbox: &Sandbox, commands: &[&str]) -> String {
    let transcripts: Vec<String> = commands.iter().map(|line| sandbox.transcript(line)).collect();
    assert!(
        transcripts.iter().all(|text| text.ends_with("--- stdout\n--- exit 2\n")),
        "{transcripts:#?}"
    );
    assert_eq!(sandbox.factory.count("/image/") + sandbox.factory.count("POST"), 0);
    assert!(!sandbox.path("out").exists());
    transcripts.join("\n").replace("--- stdout\n--- exit 2\n", "")
}

#[test]
fn bad_flags() {
    let sandbox = Sandbox::new();
    sandbox.write("config.yaml", "version: v1alpha1\n");
    insta::assert_snapshot!(refused(
        &sandbox,
        &[
            "build --talos v1.12.6 --extension iscsi-tool --extension nonsense",
            "build --talos v1.8.4 --schematic intel-gpu",
            "build --talos v1.12.6 --schematic rpi",
            "build --talos v1.6.7 --overlay rpi_generic --arch arm64",
            "build --talos v1.12.6 --overlay rpi_5 --arch arm64",
            "build --overlay rpi-generic",
            "build --talos v1.11.5 --embedded-config config.yaml",
            "build --talos v1.12.6 --platform alibabacloud",
            "build --talos v1.12.7",
            "build --talos v1.13",
            "build --talos stable",
            "build --arch riscv64",
            "build --platform proxmox",
            "build --format qcow",
            "build --talos v1.12.6 --format iso --size 20G",
            "build --talos v1.12.6 --format pxe --secureboot",
            "build --size 20",
            "build --schematic longhron",
            "build --schematic missing.yaml",
            "build --kernel-arg --quiet",
            "build --from config.yaml --extension zfs",
            "build --talos v1.12.6 --out config.yaml --offline",
            "build --locked",
            "build vm",
            "build --factory-url factory.example",
        ]
    ));
}

#[test]
fn bad_schematic_files() {
    let sandbox = Sandbox::new();
    let list = "customization:\n  systemExtensions:\n    officialExtensions:\n";
    for (name, text) in [
        ("key.yaml", "customization:\n  extraKernelArg:\n    - quiet\n"),
        (
            "names.yaml",
            &format!(
                "{list}      - siderolabs/zfs\n      - siderolabs/tailscal # vpn\n      - zfs\n"
            ),
        ),
        ("type.yaml", "customization:\n  extraKernelArgs: quiet\n"),
        ("meta.yaml", "customization:\n  meta: [{key: 300, value: x}]\n"),
        ("loader.yaml", "customization:\n  bootloader: sdboot\n"),
        ("board.yaml", "overlay:\n  image: siderolabs/sbc-rockchip\n  name: rock64\n"),
        ("tab.yaml", "customization:\n\textraKernelArgs: []\n"),
        ("empty.yaml", ""),
        ("huge.yaml", &"# filler\n".repeat(500_000)),
    ] {
        sandbox.write(name, text);
    }
    let files = ["key", "names", "type", "meta", "loader", "board", "tab", "empty", "huge"];
    let commands = files.map(|name| format!("build --talos v1.12.6 --schematic {name}.yaml"));
    insta::assert_snapshot!(refused(&sandbox, &commands.each_ref().map(String::as_str)));
}

#[test]
fn bad_project_files() {
    let sandbox = Sandbox::new();
    for (name, text) in [
        ("key", "version: 1\nimages:\n  vm: {extension: [zfs]}\n"),
        ("newer", "version: 2\nwidgets: {}\n"),
        ("unversioned", "talos: v1.12.6\n"),
        ("arch", "version: 1\nimages:\n  vm:\n    arch: [amd64, arm]\n"),
        ("name", "version: 1\nimages:\n  ../up: {}\n"),
        (
            "both",
            "version: 1\ntalos: v1.12.6\nimages:\n  a: {extensions: [zsf]}\n  b: {overlay: rock64}\n",
        ),
        ("file", "version: 1\nimages:\n  vm: {schematic: gone.yaml}\n"),
    ] {
        sandbox.write(&format!("{name}.yaml"), text);
    }
    let files = [
        "key.yaml",
        "newer.yaml",
        "unversioned.yaml",
        "arch.yaml",
        "name.yaml",
        "both.yaml",
        "file.yaml",
        "both.yaml c",
    ];
    let commands = files.map(|name| format!("build -f {name}"));
    insta::assert_snapshot!(refused(&sandbox, &commands.each_ref().map(String::as_str)));
}

#[test]
fn an_old_extension_name_is_accepted_and_kept_as_written() {
    let sandbox = Sandbox::new();
    let artifact = &sandbox.build("--format iso --extension gasket")[0];
    let posted = &sandbox.factory.state().schematics[artifact["schematic"].as_str().unwrap()];
    assert!(posted.ends_with("- siderolabs/gasket\n"), "{posted}");
}

#[test]
fn credentials_in_the_factory_url_are_refused_without_showing_them() {
    let sandbox = Sandbox::new();
    let url = format!("http://me:s3cret@{}", sandbox.factory.address());
    sandbox
        .run(&format!("build --factory-url {url}"))
        .exits(2)
        .says("TALOSIMG_FACTORY_AUTH")
        .never_says("s3cret");
}

#[test]
fn a_missing_qemu_img_is_named_before_any_download() {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("PATH", sandbox.path("").display());
    sandbox
        .run("build --format raw,vmdk")
        .exits(2)
        .says("qemu-img is not on the PATH")
        .says("qemu-utils");
    assert_eq!(sandbox.factory.count("/image/"), 0);
    sandbox.run("build --format raw,qcow2").succeeds();
}
