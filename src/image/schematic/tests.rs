use std::path::Path;

use super::*;

fn parse(text: &str) -> Schematic {
    Schematic::parse(&Document::parse("s.yaml", text.into()).unwrap()).unwrap()
}

#[test]
fn ids_equal_the_published_ones() {
    for (id, text) in [
        ("376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba", "{}"),
        (
            "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
            "overlay:\ncustomization: {bootloader: auto, meta: [], extraKernelArgs: [~]}",
        ),
        (
            "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c",
            r#"{"customization": {"extraKernelArgs": ["noapic", "nolapic"]}}"#,
        ),
        (
            "d308a2a5ee2277bed5fbaa104fcbc8d59122abfa737df987a95b4ca763459a7f",
            "customization: {meta: [{key: 0x0a, value: foo}]}",
        ),
        (
            "fa8e05f142a851d3ee568eb0a8e5841eaf6b0ebc8df9a63df16ac5ed2c04f3e6",
            "customization: {secureboot: {includeWellKnownCertificates: yes}}",
        ),
        (
            "92833e9ddd9bb9e11b2464fa5525429f01866306d52ebd882ee08d7918f6d1ea",
            "customization: {diskImage: {sectorSize: 4096}}",
        ),
        (
            "88d1f7a5c4f1d3aba7df787c448c1d3d008ed29cfb34af53fa0df4336a56040b",
            "customization: {systemExtensions: {officialExtensions: [siderolabs/iscsi-tools, \
             siderolabs/qemu-guest-agent, siderolabs/util-linux-tools]}}",
        ),
    ] {
        assert_eq!(parse(text).id().to_string(), id, "{text}");
    }
}

/// A preset's id ends up in users' locks and installers, so it must never change.
#[test]
fn presets_keep_their_ids() {
    let ids =
        preset_names().into_iter().map(|name| match Base::load(name, Path::new("")).unwrap() {
            Base::Known(schematic) => format!("{name} {}", schematic.id().0.short(8)),
            Base::Id(_) => panic!("{name} is not an id"),
        });
    let expected = [
        "default 37656798",
        "intel-gpu 4b3cd373",
        "longhorn 613e1592",
        "proxmox ce4c9805",
        "rpi ee21ef4a",
    ];
    assert_eq!(Vec::from_iter(ids), expected);
}

#[test]
fn every_field_takes_its_canonical_place() {
    let text = r#"
customization:
  diskImage: {sectorSize: 4096}
  secureboot: {includeWellKnownCertificates: true, enrollKeys: off}
  bootloader: GRUB
  systemExtensions: {officialExtensions: [b/b, a/a, b/b]}
  meta: [{value: "{}", key: 0xa}, {}]
  extraKernelArgs: [-selinux, 1.50]
  embeddedMachineConfiguration: "a: 1\n---\nb: 2\n"
overlay: {options: {z: 0x10, 5: [on]}, name: n1, image: i}
owner: me
"#;
    let expected = r#"owner: me
overlay:
    image: i
    name: n1
    options:
        "5":
            - "on"
        z: 16
customization:
    embeddedMachineConfiguration: |
        a: 1
        ---
        b: 2
    extraKernelArgs:
        - -selinux
        - "1.50"
    meta:
        - key: 10
          value: '{}'
        - key: 0
          value: ""
    systemExtensions:
        officialExtensions:
            - b/b
            - a/a
            - b/b
    bootloader: grub
    secureboot:
        enrollKeys: "off"
        includeWellKnownCertificates: true
    diskImage:
        sectorSize: 4096
"#;
    assert_eq!(parse(text).canonical(), expected);
    assert_eq!(parse(expected).canonical(), expected);
}
