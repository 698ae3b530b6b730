//! `schematic`, which computes a schematic's id from files, presets and flags.

use serde_json::json;

use crate::sandbox::{EMPTY_ID, Sandbox};

const ID: &str = "88d1f7a5c4f1d3aba7df787c448c1d3d008ed29cfb34af53fa0df4336a56040b";
const CLEAN: &str = "customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/iscsi-tools
      - siderolabs/qemu-guest-agent
      - siderolabs/util-linux-tools
";

fn id(sandbox: &Sandbox, arguments: &str) -> String {
    sandbox.run(&format!("schematic {arguments}")).succeeds().stdout.trim_end().into()
}

#[test]
fn files_as_people_save_them_give_the_same_id_with_no_network() {
    let sandbox = Sandbox::new();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let names =
        ["siderolabs/iscsi-tools", "siderolabs/qemu-guest-agent", "siderolabs/util-linux-tools"];
    let as_json = json!({"customization": {"systemExtensions": {"officialExtensions": names}}});
    for contents in [
        CLEAN.into(),
        format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n")).into(),
        utf16(&format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n"))),
        format!("# é\n---\n{}---\n", CLEAN.replace('\n', "  # note\n")).into(),
        CLEAN.replace('\n', " \t \n").into(),
        CLEAN.replace("systemExtensions:", "systemExtensions:\n   <<: &shared").into(),
        as_json.to_string().replace('/', "\\/").into(),
        format!("{as_json:#}").replace("  ", "\t").into_bytes(),
    ] {
        sandbox.write("s.yaml", &contents);
        assert_eq!(id(&sandbox, "s.yaml"), ID, "{}", String::from_utf8_lossy(&contents));
    }
    assert_eq!(sandbox.shell("\"$0\" schematic - <s.yaml").succeeds().stdout.trim_end(), ID);
    assert_eq!(sandbox.factory.count(""), 0);
}

#[test]
fn flags_add_to_a_preset_in_order() {
    let sandbox = Sandbox::new();
    let empty = sandbox.run("schematic --json").succeeds().json();
    assert_eq!(empty, json!({"id": EMPTY_ID, "canonical": "customization: {}\n"}));
    let flags = "--extension iscsi-tools --extension siderolabs/qemu-guest-agent,util-linux-tools";
    assert_eq!(id(&sandbox, flags), ID);
    assert_eq!(id(&sandbox, "--overlay rpi_generic"), id(&sandbox, "rpi"));
    assert_eq!(
        id(&sandbox, "--schematic proxmox --extension qemu-guest-agent"),
        id(&sandbox, "proxmox")
    );
    assert_eq!(id(&sandbox, ID), ID);
}

#[test]
fn every_field_has_a_flag() {
    let sandbox = Sandbox::new();
    sandbox.write("config.yaml", "a: 1\r\n");
    let file = "overlay: {image: my/image, name: board, options: {count: 2, mode: a=b}}
customization:
  embeddedMachineConfiguration: \"a: 1\\n\"
  extraKernelArgs: [-selinux, 'console=ttyS0,115200']
  meta: [{key: 10, value: x}]
  bootloader: sd-boot
  secureboot: {enrollKeys: force, includeWellKnownCertificates: true}
  diskImage: {sectorSize: 4096}";
    sandbox.write("s.yaml", file);
    let flags = "--overlay my/image:board --overlay-option mode=a=b --overlay-option count=2 \
                 --embedded-config config.yaml --kernel-arg -selinux --kernel-arg console=ttyS0,115200 \
                 --meta 0x0a=x --bootloader sd-boot --enroll-keys force --well-known-certificates \
                 --sector-size 4096";
    assert_eq!(id(&sandbox, flags), id(&sandbox, "s.yaml"));
}
