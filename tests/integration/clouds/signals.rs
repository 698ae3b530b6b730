//! A signal at each cloud call of a first `up`, which has to publish, leaves nothing temporary.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use super::{UP, World};
use crate::lab::hetzner::Hetzner;
use crate::lab::rescue;
use crate::lab::server::{Fault, Server};
use crate::sandbox::{skip, wait_until};
use crate::strikes::for_each_case;

/// `prepare` must make the cloud finish its work at once, so that every run makes the same calls.
fn signal_each_call<C: Deref<Target = Server>>(
    threads: usize,
    publishing_call: &str,
    prepare: impl Fn() -> World<C> + Sync,
    check: impl Fn(&World<C>) + Sync,
) {
    let world = prepare();
    world.up();
    assert_eq!(world.cloud.count(publishing_call), 1);
    let calls = world.cloud.take_log().into_iter().map(|call| call.line());
    drop(world);
    for_each_case(&Vec::from_iter(calls.enumerate()), threads, |(at, _)| {
        let (signal, code) = [(Signal::INT, 130), (Signal::TERM, 143)][at % 2];
        let (world, pid) = (prepare(), Arc::new(OnceLock::new()));
        let was_sent = Arc::new(AtomicBool::new(false));
        let (victim, sent) = (pid.clone(), was_sent.clone());
        let send = move |_: &mut _| {
            kill_process(*victim.wait(), signal).unwrap();
            sent.store(true, Ordering::SeqCst);
            // So that the signal lands while this very call is under way.
            std::thread::sleep(Duration::from_millis(50));
        };
        world.cloud.inject_after("", *at, Fault::Before(Arc::new(send)));
        let running = world.start(UP);
        pid.set(running.pid()).unwrap();
        let run = running.finish();
        assert!(was_sent.load(Ordering::SeqCst), "{run:?}");
        run.exits(code).says("interrupted");
        check(&world);
        let partial = world.shell("find . \"$TALOSIMG_CACHE_DIR\" -name '*.partial'");
        assert_eq!(partial.stdout, "");
    });
}

/// No snapshot is published yet.
fn on_bare_hetzner() -> World<Hetzner> {
    let world = World::on_hetzner(super::hetzner::ONE);
    let rescue = format!("rescue: {{port: {}, disk: {}}}", rescue::PORT, rescue::DISK);
    world.edit("allowFrom:", &format!("{rescue}, allowFrom:"));
    let mut state = world.cloud.state();
    state.images.retain(|image| image.description != "v1.12.6");
    (state.page_size, state.action_time) = (50, Duration::ZERO);
    drop(state);
    world
}

#[test]
fn at_each_call_on_hetzner() {
    if rescue::sshd().is_none() {
        return skip("sshd and nss_wrapper");
    }
    signal_each_call(16, "create_image", on_bare_hetzner, |world| {
        let state = world.cloud.state();
        let servers = state.servers.iter().map(|server| &server.labels);
        for labels in servers.chain(state.keys.iter().map(|key| &key.labels)) {
            assert!(labels.contains_key("talosimg/cluster"), "`down` would miss {labels:?}");
        }
        assert!(state.images.iter().all(|image| image.status == "available"));
    });
}

#[test]
fn at_each_call_on_proxmox() {
    let prepare = || {
        let world = World::on_proxmox(super::proxmox::ONE);
        let mut state = world.cloud.state();
        state.hosts.retain(|(name, _)| *name == "pve2");
        state.task_time = Duration::ZERO;
        drop(state);
        world
    };
    signal_each_call(6, "/upload", prepare, |world| {
        wait_until("all tasks have ended", || world.cloud.is_idle());
        for file in world.cloud.imports() {
            assert!(file.id.ends_with(&format!("-{}.qcow2", file.contents.len())), "{}", file.id);
        }
        world.run("down --yes").succeeds();
        assert_eq!(world.vms(), [""; 0]);
        let volumes = world.cloud.state().volumes.len();
        assert_eq!(volumes, world.cloud.imports().len());
    });
}

#[test]
fn a_builder_that_a_kill_left_is_named_by_every_later_command() {
    let world = on_bare_hetzner();
    world.cloud.inject("enable_rescue", 1, Fault::Hang);
    let killed = world.start(UP);
    wait_until("there is a builder", || world.cloud.count("enable_rescue") == 1);
    drop(killed);
    let name = world.cloud.state().servers[0].name.clone();
    for arch in ["amd64", "arm64"] {
        world.cloud.state().add_snapshot("v1.12.6", crate::sandbox::EMPTY_ID, arch);
    }
    for command in ["publish", "images prune --keep 1 --yes", UP, "down --yes"] {
        let said = world.run(command).succeeds().stderr;
        assert_eq!(said.matches(&format!("builder {name}")).count(), 1, "{command}: {said}");
    }
    assert_eq!(world.cloud.borrowed(), (1, 1), "it may be a parallel job's");
}
