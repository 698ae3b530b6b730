//! Each call to each cloud fails in turn, in each way. Nothing leaks, nothing is doubled, and the
//! rerun converges.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::lab::hetzner::{self, Hetzner};
use crate::lab::openstack::OpenStack;
use crate::lab::proxmox::{self, Proxmox};
use crate::lab::server::{Fault, Response, Server};
use crate::sandbox::{Sandbox, columns, wait_until};
use crate::strikes::for_each_case;

trait Cloud: Sized + std::ops::Deref<Target = Server> {
    const FLAGS: &str;
    /// How many runs at once; most of their time is waiting.
    const THREADS: usize;

    fn start(sandbox: &mut Sandbox) -> Option<Self>;

    /// One that passes, and one that does not.
    fn errors() -> [Response; 2];

    fn assert_nothing_half_made(&self);

    fn assert_holds_once(&self, sandbox: &Sandbox, rows: &[Value]);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    PassingError,
    LastingError,
    LostReply,
    Sigterm,
}

fn strike<C: Cloud>(skip: usize, blow: Blow) {
    let mut sandbox = Sandbox::new();
    let cloud = C::start(&mut sandbox).unwrap();
    let pid = Arc::new(OnceLock::new());
    let [passing, lasting] = C::errors();
    let victim = pid.clone();
    let terminate = move |_: &mut _| {
        kill_process(*victim.wait(), Signal::TERM).unwrap();
        // So that the signal lands while this very call is under way.
        std::thread::sleep(Duration::from_millis(50));
    };
    cloud.inject_after(
        "",
        skip,
        match blow {
            Blow::PassingError => Fault::Answer(passing),
            Blow::LastingError => Fault::Answer(lasting),
            Blow::LostReply => Fault::Lose,
            Blow::Sigterm => Fault::Before(Arc::new(terminate)),
        },
    );
    let running = sandbox.start(&format!("publish {}", C::FLAGS));
    pid.set(running.pid()).unwrap();
    let run = running.finish();
    let allowed: &[i32] = match blow {
        Blow::PassingError | Blow::LostReply => &[0],
        Blow::LastingError => &[0, 1],
        Blow::Sigterm => &[0, 143],
    };
    assert!(allowed.contains(&run.code), "exit {}\n{}", run.code, run.stderr);
    cloud.heal();
    cloud.assert_nothing_half_made();
    let rows = sandbox.publish(C::FLAGS);
    assert!(run.code != 0 || rows.iter().all(|row| row["status"] == "unchanged"), "{rows:?}");
    cloud.assert_nothing_half_made();
    cloud.assert_holds_once(&sandbox, &rows);
}

fn strike_every_call<C: Cloud>() {
    let mut sandbox = Sandbox::new();
    let Some(cloud) = C::start(&mut sandbox) else { return };
    sandbox.publish(C::FLAGS);
    let calls = cloud.take_log();
    assert!(calls.len() > 8);
    let blows = [Blow::PassingError, Blow::LastingError, Blow::LostReply, Blow::Sigterm];
    let cases = calls
        .iter()
        .enumerate()
        .flat_map(|(skip, call)| blows.map(|blow| (skip, call.line(), blow)));
    for_each_case(&Vec::from_iter(cases), C::THREADS, |(skip, _, blow)| strike::<C>(*skip, *blow));
}

impl Cloud for Hetzner {
    const FLAGS: &str = "--label os=talos";
    const THREADS: usize = 20;

    fn start(sandbox: &mut Sandbox) -> Option<Self> {
        sandbox.with_hetzner()
    }

    fn errors() -> [Response; 2] {
        [Response::new(502, "<html>Bad Gateway"), hetzner::refusal(403, "forbidden")]
    }

    fn assert_nothing_half_made(&self) {
        assert_eq!(self.borrowed(), (0, 0));
        assert!(self.snapshots().iter().all(|snapshot| snapshot.status == "available"));
    }

    fn assert_holds_once(&self, sandbox: &Sandbox, rows: &[Value]) {
        let [snapshot] = &self.snapshots()[..] else { panic!("not one snapshot") };
        super::hetzner::assert_holds(snapshot, &sandbox.image_of(&rows[0], "hcloud", "raw"));
        assert_eq!(snapshot.labels["os"], "talos");
    }
}

impl Cloud for Proxmox {
    const FLAGS: &str =
        "--to proxmox --proxmox-ca ca.pem --proxmox-host pve2 --template --name talos";
    const THREADS: usize = 6;

    fn start(sandbox: &mut Sandbox) -> Option<Self> {
        Some(sandbox.with_proxmox())
    }

    fn errors() -> [Response; 2] {
        [
            proxmox::refusal(596, "Connection timed out"),
            proxmox::refusal(500, "cluster not ready - no quorum?"),
        ]
    }

    fn assert_nothing_half_made(&self) {
        wait_until("all tasks have ended", || self.is_idle());
        let state = self.state();
        assert!(state.vms.values().all(|vm| vm.config["description"].ends_with("ready=true")));
        assert_eq!(
            state.volumes.iter().filter(|volume| volume.id.contains("-disk-")).count(),
            2 * state.vms.len()
        );
    }

    fn assert_holds_once(&self, sandbox: &Sandbox, rows: &[Value]) {
        let [file] = &self.imports()[..] else { panic!("not one file") };
        assert!(*file.contents == sandbox.image_of(&rows[0], "nocloud", "qcow2"));
        assert_eq!(
            self.state().vms.values().map(|vm| &*vm.config["name"]).collect::<Vec<_>>(),
            ["talos"]
        );
    }
}

impl Cloud for OpenStack {
    const FLAGS: &str = "--to openstack --name talos";
    const THREADS: usize = 2;

    fn start(sandbox: &mut Sandbox) -> Option<Self> {
        sandbox.with_openstack()
    }

    fn errors() -> [Response; 2] {
        [Response::new(429, "").header("Retry-After", 1), Response::new(400, "no")]
    }

    fn assert_nothing_half_made(&self) {
        assert!(self.images().iter().all(|image| image["talosimg_verified"] == "true"));
    }

    fn assert_holds_once(&self, _: &Sandbox, rows: &[Value]) {
        assert_eq!(columns(&self.images(), "id name"), columns(rows, "id name"));
        assert_eq!(columns(&self.images(), "name status"), ["talos active"]);
    }
}

#[test]
fn hetzner() {
    strike_every_call::<Hetzner>();
}

#[test]
fn proxmox() {
    strike_every_call::<Proxmox>();
}

#[test]
fn openstack() {
    strike_every_call::<OpenStack>();
}

fn race<C: Cloud>() {
    let mut sandbox = Sandbox::new();
    let Some(cloud) = C::start(&mut sandbox) else { return };
    let first = sandbox.start(&format!("publish {}", C::FLAGS));
    wait_until("the first job makes changes", || cloud.count("POST") > cloud.count("/auth/tokens"));
    let rows = sandbox.publish(C::FLAGS);
    first.finish().succeeds();
    cloud.assert_nothing_half_made();
    cloud.assert_holds_once(&sandbox, &rows);
}

#[test]
fn two_jobs_at_once_make_one_image() {
    race::<Hetzner>();
    race::<Proxmox>();
    race::<OpenStack>();
}
