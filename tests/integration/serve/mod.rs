//! Tests of `serve`. Each runs in its own network namespace, so that no DHCP packet reaches a real
//! network.

mod bad_input;
mod day_two;
mod dhcp;
mod discovery;
mod files;
mod firmware;
mod loaders;
mod nodes;
mod power;
mod reload;
mod status;

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::Value;

use crate::lab::disk;
use crate::namespace::{is_in_namespace, is_isolated};
use crate::sandbox::{EMPTY_ID, Run, Running, Sandbox, text, wait_until};

const SERVER: Ipv4Addr = Ipv4Addr::LOCALHOST;
const MAC: &str = "52:54:00:00:00:01";
const OTHER_MAC: &str = "52:54:00:00:00:02";

/// A file whose header says that it is for this UEFI machine type.
fn efi(machine: u16, seed: &str) -> Vec<u8> {
    let header = [&b"MZ"[..], &[0; 58], &[64, 0, 0, 0], b"PE\0\0", &machine.to_le_bytes()];
    [header.concat(), disk::random_bytes(seed, 20_000)].concat()
}

/// A sandbox with fake iPXE loaders in `ipxe/`.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("ipxe/undionly.kpxe", disk::random_bytes("bios", 10_240));
    sandbox.write("ipxe/snponly.efi", efi(0x8664, "amd64"));
    sandbox.write("ipxe/arm64/snponly.efi", efi(0xaa64, "arm64"));
    sandbox
}

/// The Factory's file of this name, for the empty schematic.
fn asset(sandbox: &Sandbox, file: &str) -> Vec<u8> {
    sandbox.factory.asset(&format!("/image/{EMPTY_ID}/v1.12.6/{file}"))
}

/// A running `serve --json`.
struct Server {
    process: Running,
    events: Arc<Mutex<Vec<Value>>>,
    url: String,
}

impl Server {
    /// Starts the server from flags alone.
    fn without_project(sandbox: &Sandbox, flags: &str) -> Self {
        Self::start(sandbox, &format!("--interface lo --talos v1.12.6 --ipxe-dir ipxe {flags}"))
    }

    fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let mut process = sandbox.start(&format!("serve --json {flags}"));
        let (lines, events) =
            (BufReader::new(process.take_stdout()).lines(), Arc::new(Mutex::new(Vec::new())));
        let collected = events.clone();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                collected.lock().unwrap().push(serde_json::from_str(&line).unwrap());
            }
        });
        let mut server = Self { process, events, url: String::new() };
        wait_until("it listens", || {
            server.process.has_ended() || !server.all("listening").is_empty()
        });
        let Some(listening) = server.all("listening").pop() else {
            panic!("{:?}", server.process.finish())
        };
        Self { url: text(&listening["url"]).into(), ..server }
    }

    fn all(&self, event: &str) -> Vec<Value> {
        self.events.lock().unwrap().iter().filter(|seen| seen["event"] == event).cloned().collect()
    }

    /// Waits for the first event of this kind whose JSON contains `phrase`.
    #[track_caller]
    fn wait_for_event(&self, event: &str, phrase: &str) -> Value {
        let find = || self.all(event).into_iter().find(|seen| seen.to_string().contains(phrase));
        wait_until(&format!("a `{event}` event with {phrase:?}"), || find().is_some());
        find().unwrap()
    }

    /// The names of one machine's events so far, joined by spaces.
    fn event_names(&self, mac: &str) -> String {
        let events = self.events.lock().unwrap();
        let own = events.iter().filter(|event| event["mac"] == mac);
        own.map(|event| text(&event["event"])).collect::<Vec<_>>().join(" ")
    }

    fn stop(self) -> Run {
        self.process.signal(Signal::TERM);
        self.process.finish().exits(143).never_says("error")
    }
}
