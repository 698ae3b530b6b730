//! `up` and `down` fail, or are killed, at each call to the cloud in turn. The rerun converges,
//! and nothing is doubled or left.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use super::{UP, World};
use crate::lab::server::{Fault, Response, Server};
use crate::lab::{hetzner, proxmox};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    Error,
    LostReply,
    /// The call still takes effect.
    Kill,
}

/// Runs every case, and names those that panic.
pub fn for_each_case<T: std::fmt::Debug + Sync>(
    cases: &[T],
    threads: usize,
    run: impl Fn(&T) + Sync,
) {
    let next = AtomicUsize::new(0);
    let work = || {
        let mine = std::iter::from_fn(|| cases.get(next.fetch_add(1, Ordering::SeqCst)));
        mine.filter(|case| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(case))).is_err()
        })
        .collect::<Vec<_>>()
    };
    let failures: Vec<&T> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(!cases.is_empty() && failures.is_empty(), "{failures:#?}");
}

pub fn strike_every_call<C: Deref<Target = Server>>(
    (command, error, threads): (&str, Response, usize),
    prepare: impl Fn() -> World<C> + Sync,
    check: impl Fn(&World<C>) + Sync,
) {
    let world = prepare();
    world.cloud.take_log();
    world.run(command).succeeds();
    let calls: Vec<String> = world.cloud.take_log().iter().map(|call| call.line()).collect();
    // A kill at a read leaves what one at the write before it did, unless that is still under way.
    let blows = |line: &str| match line.split_once(' ') {
        Some(("GET", path)) if path.contains("/tasks/") || path.ends_with("/actions") => {
            &[Blow::Error, Blow::Kill][..]
        }
        Some(("GET", _)) => &[Blow::Error],
        _ => &[Blow::Error, Blow::LostReply, Blow::Kill],
    };
    let cases = calls
        .iter()
        .enumerate()
        .flat_map(|(skip, line)| blows(line).iter().map(move |blow| (skip, line, *blow)));
    for_each_case(&Vec::from_iter(cases), threads, |&(skip, _, blow)| {
        let (world, pid) = (prepare(), Arc::new(OnceLock::new()));
        let victim = pid.clone();
        let fault = match blow {
            Blow::Error => Fault::Answer(error.clone()),
            Blow::LostReply => Fault::Lose,
            Blow::Kill => Fault::Before(Arc::new(move |_| {
                kill_process(*victim.wait(), Signal::KILL).unwrap()
            })),
        };
        world.cloud.inject_after(skip, fault);
        let running = world.start(command);
        pid.set(running.pid()).unwrap();
        let run = running.finish();
        world.cloud.heal();
        if blow == Blow::LostReply {
            run.succeeds();
        } else {
            assert!(run.code != 101, "{run:?}");
            world.run(command).succeeds();
        }
        check(&world);
    });
}

pub fn on_proxmox() -> World<proxmox::Proxmox> {
    let world = World::on_proxmox(super::proxmox::ONE);
    world.cloud.state().hosts.retain(|(name, _)| *name == "pve2");
    let file = format!("local:import/talosimg-v1.12.6-amd64-{}-0.qcow2", crate::sandbox::EMPTY_ID);
    world.cloud.state().put_volume("pve2", file, Arc::default());
    world
}

fn no_quorum() -> Response {
    proxmox::refusal(500, "cluster not ready - no quorum?")
}

#[test]
fn up_on_proxmox() {
    strike_every_call((UP, no_quorum(), 6), on_proxmox, |world| {
        assert_eq!((world.vms(), world.lan.bootstraps()), (vec!["cp-1 pve2".into()], 1));
        assert_eq!(
            world.cloud.state().volumes.len(),
            4,
            "the image, and the system, EFI and cloud-init disks"
        );
    });
}

#[test]
fn down_on_proxmox() {
    let running = || Some(on_proxmox()).inspect(|world| drop(world.up())).unwrap();
    strike_every_call(("down --yes", no_quorum(), 6), running, |world| {
        assert_eq!((world.vms().len(), world.cloud.state().volumes.len()), (0, 1));
        assert!(!world.path(".talosimg/bootstrap.json").exists());
    });
}

fn on_hetzner() -> World<hetzner::Hetzner> {
    let world =
        World::on_hetzner(&format!("endpoint: {{loadBalancer: {{}}}}\n{}", super::hetzner::ONE));
    let mut state = world.cloud.state();
    (state.page_size, state.action_time) = (50, Duration::from_millis(200));
    drop(state);
    world
}

#[test]
fn up_on_hetzner() {
    strike_every_call((UP, hetzner::refusal(403, "forbidden"), 20), on_hetzner, |world| {
        assert_eq!(
            (world.servers(), world.shared(), world.lan.bootstraps()),
            (vec!["lab-cp-fsn1-1 10.0.1.129".into()], 5, 1)
        );
        assert_eq!(world.steps(), [""; 0]);
    });
}

#[test]
fn down_on_hetzner() {
    let running = || Some(on_hetzner()).inspect(|world| drop(world.up())).unwrap();
    strike_every_call(("down --yes", hetzner::refusal(403, "forbidden"), 20), running, |world| {
        assert_eq!(
            (world.servers().len(), world.shared(), world.cloud.snapshots().len()),
            (0, 0, 2)
        );
    });
}
