//! The download cache.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::sandbox::{Sandbox, names_in, text};

#[test]
fn a_warm_cache_builds_an_exact_version_with_no_network() {
    let sandbox = Sandbox::new();
    sandbox.build("--talos v1.12.6 --schematic longhorn --format raw.xz");
    sandbox.factory.stop();
    let run = sandbox
        .run("build --talos v1.12.6 --schematic longhorn --json")
        .succeeds()
        .never_says("warning");
    assert_eq!(run.json()["artifacts"][0]["cached"], true);
    sandbox.assert_holds_disk(&run.json()["artifacts"][0]);
}

#[test]
fn a_changed_cache_file_is_caught_before_use() {
    for format in ["raw", "iso"] {
        let sandbox = Sandbox::new();
        let build = format!("build --format {format}");
        let artifact = &sandbox.build(&format!("--format {format}"))[0];
        let (good, blob) = (
            sandbox.contents(artifact),
            sandbox.cache().join("v1/blobs").join(&sandbox.blobs()[0]),
        );
        let corrupt = || {
            let mut bytes = fs::read(&blob).unwrap();
            bytes[150_000] ^= 1;
            fs::write(&blob, bytes).unwrap();
            sandbox.delete_outputs();
        };
        corrupt();
        sandbox.run(&build).succeeds().says("was damaged");
        assert!(sandbox.contents(artifact) == good);
        corrupt();
        sandbox.run(&format!("{build} --offline")).exits(1).says("was damaged");
        assert!(sandbox.outputs().is_empty());
    }
}

#[test]
fn damaged_records_count_as_absent() {
    let sandbox = Sandbox::new();
    sandbox.build("");
    for folder in
        ["answers", "downloads", "outputs"].map(|name| sandbox.cache().join("v1").join(name))
    {
        names_in(&folder).iter().for_each(|name| fs::write(folder.join(name), "{\"url").unwrap());
    }
    let artifact = &sandbox.build("")[0];
    assert_eq!(artifact["cached"], false);
    sandbox.assert_holds_disk(artifact);
}

#[test]
fn parallel_processes_share_one_download() {
    let sandbox = Sandbox::new();
    let start =
        |n: usize| sandbox.start(&format!("build --json --format raw,raw.xz --out out/{}", n % 3));
    for running in (0..8).map(start).collect::<Vec<_>>() {
        sandbox.assert_holds_disk(&running.finish().succeeds().json()["artifacts"][0]);
    }
    assert_eq!(sandbox.factory.count("GET /image/"), 1);
    assert_eq!(names_in(&sandbox.path("out/0")).len(), 2);
}

#[test]
fn two_factories_share_nothing() {
    let (sandbox, other) = (Sandbox::new(), Sandbox::new());
    other.factory.state().rebuilds = 1;
    sandbox.build("");
    let artifact = &sandbox.build(&format!("--factory-url {}/", other.factory.url()))[0];
    assert!(sandbox.contents(artifact) == other.factory.disk(text(&artifact["source"]["url"])));
}

#[test]
fn refresh_downloads_again_once() {
    let sandbox = Sandbox::new();
    sandbox.build("");
    sandbox.factory.state().rebuilds += 1;
    sandbox.factory.take_log();
    sandbox.assert_holds_disk(&sandbox.build("--refresh --format raw,raw.xz")[0]);
    assert_eq!(sandbox.factory.count("GET /image/"), 1);
}

#[test]
fn prune_spares_the_recent_and_the_locked() {
    let sandbox = Sandbox::new();
    let digest = |flags: &str| text(&sandbox.build(flags)[0]["source"]["sha256"]).to_owned();
    let (old, recent) = (digest("--format iso"), digest("--format uki"));
    sandbox.write("talosimg.yaml", "version: 1\n");
    let locked = digest("");
    for name in [&old, &locked] {
        let long_ago = SystemTime::now() - Duration::from_secs(31 * 86_400);
        File::open(sandbox.cache().join("v1/blobs").join(name))
            .unwrap()
            .set_modified(long_ago)
            .unwrap();
    }
    fs::create_dir(sandbox.cache().join("v1/blobs/.left.partial")).unwrap();
    fs::write(sandbox.cache().join("notes.txt"), "not ours").unwrap();

    assert_eq!(sandbox.run("cache prune --json").succeeds().json()["removed"], 1);
    let mut kept = [recent, locked];
    kept.sort();
    assert_eq!(sandbox.blobs(), kept);
    assert_eq!(sandbox.run("cache prune --all --json").succeeds().json()["removed"], 2);
    assert_eq!(names_in(&sandbox.cache()), ["notes.txt", "v1"]);
}

#[test]
fn the_folder_follows_the_flag_the_variable_and_then_xdg() {
    let mut sandbox = Sandbox::new();
    let dir = |sandbox: &Sandbox, flags: &str| {
        sandbox.run(&format!("cache dir {flags}")).succeeds().stdout
    };
    assert_eq!(dir(&sandbox, "--cache-dir /flag"), "/flag\n");
    assert_eq!(dir(&sandbox, ""), format!("{}\n", sandbox.cache().display()));
    sandbox.set_env("TALOSIMG_CACHE_DIR", "");
    sandbox.set_env("XDG_CACHE_HOME", "/xdg");
    assert_eq!(dir(&sandbox, ""), "/xdg/talosimg\n");
}
