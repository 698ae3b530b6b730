//! Holds the stand-ins open, so that a person or a script can run any talosimg against them.
//!
//! Outside scripts depend on the lines that it takes and on the JSON fields that it prints.

use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use crate::clouds::{self, Variables};
use crate::lab::factory::Factory;
use crate::lab::hetzner::Hetzner;
use crate::lab::proxmox::Proxmox;
use crate::lab::rescue;
use crate::lab::talos::{Kubernetes, Lan, Node};
use crate::stage::Outcome;

/// A VM whose settings do not let Talos boot never reaches a stage.
const BOOT_DEADLINE: Duration = Duration::from_secs(5);

const HELP: &str = "\
It writes DIR/env and DIR/ca.pem, and prints one JSON line when it is ready. Then it answers each
line of its input with one JSON line. It ends with its input.

Lines:
  machine            Boot a blank machine into maintenance mode, and give its address and mac
  off NODE           Switch a node off; NODE is its host name or address
  on NODE            Switch a node on
  wipe NODE          Make a node lose its config and data; it keeps Talos
  host NAME STATUS   Make the Proxmox host pve1, pve2 or pve3 offline or online; its guests run on
  snapshots VERSION  Give Hetzner snapshots of that Talos, such as v1.12.6, with the empty schematic
  pace SECONDS       Set how long each of Hetzner's actions takes
  show               List what exists, and the changing Talos calls since the last show

docs/sandbox.md has a project file for each kind of target.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Options {
    /// The folder for `env` and `ca.pem`
    dir: PathBuf,
}

struct Sandbox {
    lan: Arc<Lan>,
    proxmox: Proxmox,
    hetzner: Hetzner,
    /// The machines that belong to no cloud.
    machines: Vec<Arc<Node>>,
}

pub fn hold_open(Options { dir }: &Options) -> Outcome {
    let (factory, lan) = (Factory::start(), Arc::new(Lan::new(Kubernetes::StandIn)));
    let (proxmox, for_proxmox) = clouds::start_proxmox(&lan);
    let (hetzner, for_hetzner) = clouds::start_hetzner(&lan);
    proxmox.state().hosts.push(("pve3", "online"));
    let variables =
        [vec![("TALOSIMG_FACTORY_URL", factory.url())], for_proxmox, for_hetzner].concat();
    write_files(dir, &variables, &proxmox.ca)
        .map_err(|cause| format!("cannot write in {}: {cause}", dir.display()))?;
    if rescue::sshd().is_none() {
        eprintln!(
            "Publishing to Hetzner needs sshd and nss_wrapper, which are not both installed. \
             Use the line `snapshots VERSION` instead."
        );
    }
    let env =
        Map::from_iter(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    writeln!(io::stdout(), "{}", json!({"env": env}))?;

    let mut sandbox = Sandbox { lan, proxmox, hetzner, machines: Vec::new() };
    for line in io::stdin().lock().split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(&line));
        let answer = sandbox.answer(&Vec::from_iter(line.split_whitespace()));
        let answer = answer.unwrap_or_else(|| json!({"error": format!("cannot do: {line}")}));
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(())
}

fn write_files(dir: &Path, variables: &Variables, proxmox_ca: &str) -> io::Result<()> {
    let exports = variables.iter().map(|(name, value)| format!("export {name}='{value}'\n"));
    std::fs::create_dir_all(dir)?;
    std::fs::write(dir.join("env"), String::from_iter(exports))?;
    std::fs::write(dir.join("ca.pem"), proxmox_ca)
}

impl Sandbox {
    /// None for a line that it cannot carry out.
    fn answer(&mut self, words: &[&str]) -> Option<Value> {
        match *words {
            ["machine"] => {
                let node = self.machines.push_mut(self.lan.machine());
                node.power_on();
                return Some(describe(node));
            }
            ["show"] => return Some(self.show()),
            ["off", name] => self.node(name)?.power_off(),
            ["on", name] => ensure_on(&self.node(name)?),
            ["wipe", name] => wipe(&self.node(name)?),
            ["host", name, status] => {
                let status = ["online", "offline"].into_iter().find(|known| *known == status)?;
                self.proxmox.state().hosts.iter_mut().find(|host| host.0 == name)?.1 = status;
            }
            ["snapshots", version] => {
                semver::Version::parse(version.strip_prefix('v')?).ok()?;
                clouds::add_snapshots(&self.hetzner, version);
            }
            ["pace", seconds] => {
                let time = Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?;
                self.hetzner.state().action_time = time;
            }
            _ => return None,
        }
        Some(json!({}))
    }

    fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes = self.machines.clone();
        nodes.extend(self.proxmox.state().vms.values().filter_map(|vm| vm.guest.clone()));
        nodes.extend(self.hetzner.state().servers.iter().filter_map(|it| it.guest.clone()));
        nodes
    }

    fn node(&self, name: &str) -> Option<Arc<Node>> {
        let is_named = |seen: Value| seen["name"] == name || seen["address"] == name;
        self.nodes().into_iter().find(|node| is_named(describe(node)))
    }

    fn show(&self) -> Value {
        let nodes = Vec::from_iter(self.nodes().iter().map(|node| describe(node)));
        let calls = self.lan.take_calls().into_iter().filter(|call| call.changes_something());
        let (proxmox, hetzner) = (self.proxmox.state(), self.hetzner.state());
        json!({
            "nodes": nodes,
            "calls": Vec::from_iter(calls.map(|call| format!("{} {}", call.method, call.node))),
            "bootstraps": self.lan.bootstraps(),
            "lostQuorum": self.lan.has_lost_quorum(),
            "vms": Vec::from_iter(proxmox.vms.values().map(|vm| vm.config.get("name"))),
            "servers": Vec::from_iter(hetzner.servers.iter().map(|server| &server.name)),
            "shared": Vec::from_iter(hetzner.shared.iter().map(|(kind, _)| kind)),
            "keys": hetzner.keys.len(),
        })
    }
}

fn describe(node: &Node) -> Value {
    let machine = node.machine();
    let config = machine.saved.as_ref();
    json!({
        "name": config.map(|config| config.hostname()),
        "config": config.map(|config| &config.text),
        "address": machine.address().to_string(),
        "mac": machine.links[0].1,
        "talos": machine.version,
        "stage": machine.now.stage,
        "boots": machine.boots,
    })
}

fn ensure_on(node: &Arc<Node>) {
    let is_booted = || !node.machine().now.stage.is_empty();
    if is_booted() {
        return;
    }
    // A node between two boots has no stage either, and must not be started twice.
    node.power_off();
    node.switch_on();
    let started = Instant::now();
    while !is_booted() && started.elapsed() < BOOT_DEADLINE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn wipe(node: &Arc<Node>) {
    node.power_off();
    let mut machine = node.machine();
    (machine.saved, machine.etcd) = (None, None);
    drop(machine);
    ensure_on(node);
}
