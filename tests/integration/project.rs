//! The project file and its lock.

use crate::lab::disk::sha256;
use crate::lab::factory::Factory;
use crate::lab::server::{Fault, Response};
use crate::sandbox::{Run, Sandbox, text};

const PROJECT: &str = "version: 1
talos: 1.12
images:
  vm: {platform: nocloud, format: iso, extensions: [qemu-guest-agent]}
  pi: {arch: arm64, format: uki, schematic: rpi, talos: v1.11.5}
";

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("talosimg.yaml", PROJECT);
    sandbox
}

#[test]
fn init_writes_a_project_that_builds_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run("init lab --for images").succeeds();
    assert!(sandbox.text("lab/.gitignore").contains("/out/"));
    let pointer = "# yaml-language-server: $schema=talosimg.schema.json\n";
    assert!(sandbox.text("lab/talosimg.yaml").starts_with(pointer));
    assert!(sandbox.text("lab/talosimg.schema.json") == sandbox.run("schema").succeeds().stdout);
    let artifact = &sandbox.build("-f lab/talosimg.yaml")[0];
    assert_eq!(artifact["path"], "lab/out/vm-v1.12.10-nocloud-amd64-ce4c9805.qcow2");

    sandbox.write("lab/talosimg.yaml", "mine");
    sandbox.run("init lab --for images").exits(2).says("already exists");
    sandbox.write(".gitignore", "/out/\n");
    sandbox.run("init --for images").succeeds().says("add these lines to it: /.talosimg/");
    assert_eq!(
        [sandbox.text("lab/talosimg.yaml"), sandbox.text(".gitignore")],
        ["mine", "/out/\n"]
    );
}

#[test]
fn a_command_without_a_cluster_still_reports_a_wrong_machine_key() {
    let sandbox = Sandbox::new();
    for (target, hint) in [("{type: proxmox}", "`cores`"), ("{type: existing}", "remove `machine`")]
    {
        let pools = "{cp: {machine: {corse: 2}}}";
        let text =
            format!("version: 1\ntargets: {{t: {target}}}\ncluster: {{name: a, pools: {pools}}}");
        sandbox.write("talosimg.yaml", text);
        sandbox.run("build").exits(2).says("unknown key `corse`").says(hint);
    }
}

/// The fixture is a lock of format 1, and is never regenerated. This function only replaces its
/// digests with those of the files that the stand-in serves today.
fn lock_of_format_1(sandbox: &Sandbox) -> String {
    let mut lines =
        Vec::from_iter(include_str!("../fixtures/images-v1.lock").lines().map(String::from));
    for at in 1..lines.len() {
        if lines[at].starts_with("        sha256: ") {
            let path = format!("/image/{}", lines[at - 1].trim().trim_end_matches(':'));
            lines[at] = format!("        sha256: {}", sha256(sandbox.factory.asset(&path)));
        }
    }
    lines.join("\n") + "\n"
}

#[test]
fn the_lock_is_written_and_read_in_format_1() {
    let sandbox = project();
    sandbox.build("");
    let fixture = lock_of_format_1(&sandbox);
    assert_eq!(sandbox.text("talosimg.lock"), fixture);
    sandbox.delete_cache();
    sandbox.write("talosimg.lock", fixture.replace('\n', "\r\n"));
    assert_eq!(sandbox.build("--locked").len(), 2);
}

#[test]
fn the_lock_holds_the_version_until_refresh() {
    let sandbox = project();
    sandbox.build("");
    sandbox.factory.state().versions.push("v1.12.11");
    sandbox.factory.take_log();
    assert_eq!(sandbox.build("vm")[0]["talos"], "v1.12.10");
    assert_eq!(sandbox.factory.count(""), 0);
    let before = sandbox.text("talosimg.lock");
    sandbox.factory.inject("/image/", 1, Fault::Reply(Response::new(403, "no")));
    sandbox.run("build vm --refresh").exits(1);
    assert_eq!(sandbox.text("talosimg.lock"), before);
    sandbox.run("build vm --refresh").succeeds().says("vm moves from Talos v1.12.10 to v1.12.11");
    let lock = sandbox.text("talosimg.lock");
    assert!(!lock.contains("v1.12.10") && lock.contains("v1.11.5/metal-arm64-uki.efi"), "{lock}");
}

#[test]
fn a_different_digest_stops_until_refresh() {
    let sandbox = project();
    let before = sandbox.build("vm").remove(0);
    let (lock, good) = (sandbox.text("talosimg.lock"), sandbox.contents(&before));
    sandbox.delete_cache();
    sandbox.factory.state().rebuilds += 1;
    let rebuilt = sha256(sandbox.factory.asset(text(&before["source"]["url"])));

    let run =
        sandbox.run("build vm").exits(1).says(text(&before["source"]["sha256"])).says(&rebuilt);
    run.says("sometimes rebuilds").says("--refresh");
    assert_eq!(sandbox.text("talosimg.lock"), lock);
    assert!(sandbox.contents(&before) == good && sandbox.blobs().is_empty());

    assert_eq!(sandbox.build("vm --refresh")[0]["source"]["sha256"], rebuilt);
    assert!(sandbox.text("talosimg.lock").contains(&rebuilt));
    sandbox.write("talosimg.lock", lock);
    sandbox.run("build vm").exits(1).says("differs from the lock");
}

#[test]
fn locked_fails_rather_than_change_the_lock() {
    let sandbox = project();
    sandbox.run("build --locked").exits(2).says("talosimg.lock does not exist");
    sandbox.build("");
    let lock = sandbox.text("talosimg.lock");
    sandbox.factory.take_log();
    sandbox
        .run("build vm --locked --arch arm64")
        .exits(2)
        .says("no pin for")
        .says("nocloud-arm64.iso");
    sandbox.write("talosimg.yaml", PROJECT.replace("qemu-guest-agent", "zfs"));
    sandbox.run("build --locked").exits(2).says("no pin for");
    sandbox.write("talosimg.yaml", PROJECT.replace("vm:", "renamed:"));
    sandbox.run("build --locked").exits(2).says("does not match the project file");
    assert_eq!(sandbox.factory.count("/image/"), 0);
    assert_eq!(sandbox.text("talosimg.lock"), lock);
}

#[test]
fn locked_needs_no_lock_for_local_disks_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.raw", crate::lab::disk::raw("mine"));
    sandbox
        .write("talosimg.yaml", "version: 1\nimages: {own: {from: mine.raw, format: raw.zst}}\n");
    sandbox.build("--locked");
    assert_eq!(sandbox.outputs(), ["own.raw.zst"]);
}

#[test]
fn one_off_flags_leave_the_lock_alone() {
    let sandbox = project();
    sandbox.build("");
    let lock = sandbox.text("talosimg.lock");
    assert_eq!(sandbox.build("--schematic longhorn").len(), 1);
    assert_eq!(sandbox.build("--extension zfs").len(), 2);
    assert_eq!(sandbox.build("vm --talos v1.9.5")[0]["talos"], "v1.9.5");
    assert_ne!(
        sandbox.build("vm --extension zfs")[0]["schematic"],
        sandbox.build("vm")[0]["schematic"]
    );
    assert_eq!(sandbox.text("talosimg.lock"), lock);
}

#[test]
fn a_mirror_gets_the_schematic_even_when_nothing_is_downloaded() {
    let (sandbox, mirror) = (project(), Factory::start());
    sandbox.build("vm");
    let artifact = &sandbox.build(&format!("vm --factory-url {}", mirror.url()))[0];
    assert!(mirror.state().schematics.contains_key(text(&artifact["schematic"])));
    assert_eq!(mirror.count(""), 1);
}

#[test]
fn parallel_builds_keep_each_others_pins() {
    let sandbox = project();
    for running in ["build vm", "build pi"].map(|command| sandbox.start(command)) {
        running.finish().succeeds();
    }
    assert_eq!(sandbox.text("talosimg.lock"), lock_of_format_1(&sandbox));
}

#[test]
fn a_damaged_or_newer_lock_is_left_as_it_is() {
    let sandbox = project();
    for (lock, cause) in
        [("version: 2\n", "upgrade talosimg"), ("<<<<<<< HEAD\nversion: 1\n", "version control")]
    {
        sandbox.write("talosimg.lock", lock);
        sandbox.run("build --refresh").exits(2).says(cause);
        assert_eq!(sandbox.text("talosimg.lock"), lock);
    }
}

#[test]
fn the_project_is_found_in_a_parent_folder_and_paths_are_relative_to_it() {
    let mut sandbox = Sandbox::new();
    let factory = sandbox.factory.url();
    sandbox.write(
        "talosimg.yaml",
        format!("version: 1\nfactory: {factory}\nimages:\n  a: {{schematic: s/a.yaml}}\n"),
    );
    sandbox.write("s/a.yaml", "customization: {extraKernelArgs: [noapic, nolapic]}");
    sandbox.set_env("TALOSIMG_FACTORY_URL", "");
    // If a bug made talosimg ignore the project's URL, this proxy would keep it from dialling the
    // real Factory.
    sandbox.set_env("HTTPS_PROXY", &factory);
    let run = sandbox.command("build").current_dir(sandbox.path("s")).output().unwrap();
    Run::from(run).succeeds();
    assert_eq!(sandbox.outputs(), ["a-v1.12.10-metal-amd64-9cba8e32.raw"]);
    assert!(sandbox.path("talosimg.lock").exists());
}

#[test]
fn the_committed_schema_is_current() {
    let schema = Sandbox::new().run("schema").succeeds().stdout;
    assert!(schema == include_str!("../../docs/talosimg.schema.json"), "run `just schema`");
}
