//! Tests of `build` when the Factory, the disk or the process fails. No partial file may look
//! finished, and a rerun must succeed.

use rustix::process::Signal;

use crate::lab::disk::sha256;
use crate::lab::server::{Fault, Response};
use crate::sandbox::{EMPTY_ID, Sandbox, installed, names_in, wait_until};

const ALWAYS: usize = usize::MAX;

fn outage() -> Fault {
    Fault::Reply(Response::new(500, "internal server error"))
}

#[track_caller]
fn assert_nothing_kept(sandbox: &Sandbox) {
    assert_eq!((sandbox.outputs(), sandbox.blobs()), (vec![], vec![]));
}

#[test]
fn transient_faults_are_retried() {
    let busy = Fault::Reply(Response::new(429, "slow down").header("Retry-After", 1));
    for (call, fault) in [
        ("GET /versions", outage()),
        ("/extensions/", Fault::Truncate(0.5)),
        ("POST /schematics", outage()),
        ("GET /image/", busy),
        ("GET /image/", Fault::Truncate(0.5)),
        ("GET /image/", Fault::FlipBit(100_000)),
    ] {
        let sandbox = Sandbox::new();
        sandbox.factory.inject(call, 1, fault);
        sandbox.assert_holds_disk(&sandbox.build("--extension zfs")[0]);
        assert_eq!(sandbox.factory.count(call), 2, "{call}");
    }
}

#[test]
fn an_outage_ends_with_status_body_and_url_unless_the_cache_is_warm() {
    let sandbox = Sandbox::new();
    sandbox.build("--arch amd64");
    sandbox.delete_outputs();
    sandbox.factory.inject("GET /image/", ALWAYS, outage());
    let url = format!("{}/image/{EMPTY_ID}/v1.12.10/metal-arm64.raw.xz", sandbox.factory.url());
    let run = sandbox.run("build --arch arm64,amd64 --json").exits(1);
    let run =
        run.says(&format!("error: GET {url}: 500 Internal Server Error: internal server error"));
    assert_eq!(sandbox.factory.count("arm64"), 5);
    assert_eq!(run.json()["artifacts"].as_array().unwrap().len(), 1);

    sandbox.delete_outputs();
    sandbox.factory.inject("", ALWAYS, outage());
    sandbox.assert_holds_disk(&sandbox.build("--arch amd64")[0]);
}

#[test]
fn a_cached_version_list_is_used_only_after_retries_and_rejects_no_version() {
    let sandbox = Sandbox::new();
    sandbox.build("--format iso");
    sandbox.factory.state().versions.extend(["v1.12.11"]);
    sandbox.factory.inject("/versions", 5, outage());
    sandbox.run("build --talos v1.12.11").exits(1).says("500 Internal Server Error");
    sandbox.factory.inject("/versions", 1, outage());
    assert_eq!(sandbox.build("--format iso")[0]["talos"], "v1.12.11");
}

#[test]
fn a_download_that_is_always_damaged_leaves_no_file() {
    let portal = Response::new(200, "\n<!DOCTYPE html><title>Log in</title>");
    let cases = [
        ("raw", Fault::Truncate(0.9), "connection was cut"),
        ("iso", Fault::TruncateWithoutLength(0.5), "got 100000 of 200000 bytes"),
        ("raw", Fault::FlipBit(100_000), "damaged"),
        ("qcow2", Fault::FlipBit(100_000), "damaged"),
        ("raw.xz", Fault::FlipBit(100_000), "damaged"),
        ("raw.zst", Fault::FlipBit(100_000), "damaged"),
        ("tar.gz", Fault::FlipBit(100_000), "damaged"),
        ("iso", Fault::Reply(portal), "it is a web page"),
        ("ova", Fault::Reply(Response::new(200, r#"{"error": 1}"#)), "it is a web page"),
        ("uki", Fault::Reply(Response::new(200, "")), "it is empty"),
    ];
    std::thread::scope(|scope| {
        for (format, fault, cause) in cases {
            scope.spawn(move || {
                let sandbox = Sandbox::new();
                sandbox.factory.inject("GET /image/", ALWAYS, fault);
                sandbox.run(&format!("build --format {format}")).exits(1).says(cause);
                assert_nothing_kept(&sandbox);
                sandbox.factory.clear_faults();
                assert_eq!(sandbox.build(&format!("--format {format}"))[0]["cached"], false);
            });
        }
    });
}

#[test]
fn a_cut_download_resumes_only_the_same_file() {
    let sandbox = Sandbox::new();
    let cdn = sandbox.factory.start_cdn();
    let ranges = || -> Vec<_> {
        cdn.take_log().iter().map(|request| request.header("range").map(String::from)).collect()
    };
    cdn.inject("GET", 2, Fault::Truncate(0.5));
    let artifact = &sandbox.build("--format iso")[0];
    assert_eq!(ranges(), [None, Some("bytes=100000-".into()), Some("bytes=150000-".into())]);
    let url = artifact["source"]["url"].as_str().unwrap();
    assert!(sandbox.contents(artifact) == sandbox.factory.asset(url));

    let other_file = Response::new(206, vec![1; 100_000])
        .header("Content-Range", "bytes 100000-199999/200000")
        .header("ETag", "\"rebuilt\"");
    cdn.inject("GET", 1, Fault::Truncate(0.5));
    cdn.inject("GET", 1, Fault::Reply(other_file));
    let artifact = &sandbox.build("--format iso --refresh")[0];
    assert_eq!(ranges(), [None, Some("bytes=100000-".into()), None]);
    assert!(sandbox.contents(artifact) == sandbox.factory.asset(url));
}

#[test]
fn a_schematic_is_posted_first_and_once_more_on_a_404() {
    let sandbox = Sandbox::new();
    let lost = Fault::Reply(Response::new(404, "schematic not found"));
    let calls = || -> Vec<String> {
        let log = sandbox.factory.take_log().into_iter().filter(|call| call.path != "/versions");
        log.map(|call| call.method).collect()
    };
    sandbox.factory.inject("GET /image/", 1, lost.clone());
    sandbox.build("");
    assert_eq!(calls(), ["POST", "GET", "POST", "GET"]);
    sandbox.factory.inject("GET /image/", ALWAYS, lost);
    sandbox.run("build --arch arm64").exits(1).says("404 Not Found: schematic not found");
    assert_eq!(calls(), ["POST", "GET", "POST", "GET"]);
}

#[test]
fn with_no_network_the_error_names_the_alternatives() {
    let sandbox = Sandbox::new();
    sandbox.run("build --offline").exits(1).says("cache import");
    sandbox.run("build --offline --talos v1.12.6").exits(1).says("metal-amd64.raw.xz");
    assert_eq!(sandbox.factory.count(""), 0);
    sandbox.factory.stop();
    sandbox.run("build").exits(1).says("--factory-url").says("--from").says("cache import");
    sandbox.run("build --talos v1.12.6 --schematic rpi").exits(2).says("--arch arm64");
}

#[test]
fn a_signal_during_a_download_leaves_no_file_that_looks_finished() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::KILL, -1)] {
        let sandbox = Sandbox::new();
        sandbox.factory.inject("GET /image/", 1, Fault::Stall(0.9));
        let running = sandbox.start("build");
        wait_until("part of the disk is written", || {
            !sandbox.shell("find out -type f -size +0").stdout.is_empty()
        });
        running.signal(signal);
        running.finish().exits(code);
        if signal == Signal::KILL {
            let mut left = sandbox.outputs().into_iter().chain(sandbox.blobs());
            assert!(left.all(|name| name.starts_with('.') && name.ends_with(".partial")));
        } else {
            assert_nothing_kept(&sandbox);
        }
        sandbox.assert_holds_disk(&sandbox.build("")[0]);
        assert_eq!((sandbox.outputs().len(), sandbox.blobs().len()), (1, 1));
    }
}

/// strace can inject a fault at the nth use of a system call, which a timer could not hit reliably.
#[test]
fn a_kill_or_a_full_disk_at_each_file_operation_is_recovered_from() {
    if !installed(&["strace"]) {
        return;
    }
    let cases = ["fsync", "/^rename", "pwrite64", "ftruncate", "/^unlink"]
        .map(|call| (call, "signal=KILL"));
    let full = ["fsync", "pwrite64"].map(|call| (call, "error=ENOSPC"));
    for (call, effect) in cases.into_iter().chain(full) {
        let mut fired = 0;
        for nth in 1..=8 {
            let sandbox = Sandbox::new();
            sandbox.write("talosimg.yaml", "version: 1\n");
            let strace = format!("strace -f -o /dev/null -e inject={call}:{effect}:when={nth}");
            let run = sandbox.shell(&format!("exec {strace} \"$0\" build"));
            if run.code != 0 && effect == "error=ENOSPC" {
                run.exits(1).says("No space left").says("free some space");
                fired += 1;
            } else {
                fired += usize::from(run.code != 0);
            }
            assert_only_complete_files(&sandbox);
            sandbox.assert_holds_disk(&sandbox.build("")[0]);
            assert_eq!(sandbox.outputs().len(), 1, "{call} {nth}: {:?}", sandbox.outputs());
            assert_eq!(names_in(&sandbox.path("")), ["out", "talosimg.lock", "talosimg.yaml"]);
        }
        assert!(fired > 0, "{call}:{effect} never fired");
    }
}

fn assert_only_complete_files(sandbox: &Sandbox) {
    let is_final = |name: &String| !name.starts_with('.');
    let disk = sandbox.factory.disk(&format!("/image/{EMPTY_ID}/v1.12.10/metal-amd64.raw"));
    for name in sandbox.outputs().into_iter().filter(is_final) {
        assert!(sandbox.read(&format!("out/{name}")) == disk);
    }
    for name in sandbox.blobs().into_iter().filter(is_final) {
        assert_eq!(
            sha256(std::fs::read(sandbox.cache().join("v1/blobs").join(&name)).unwrap()),
            name
        );
    }
}

#[test]
fn a_file_size_limit_fails_cleanly() {
    let sandbox = Sandbox::new();
    sandbox.shell("ulimit -f 300; exec \"$0\" build").exits(1).says("File too large");
    assert_nothing_kept(&sandbox);
    sandbox.assert_holds_disk(&sandbox.build("")[0]);
}
