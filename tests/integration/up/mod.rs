//! `plan`, `up` and `status` against stand-in nodes.

mod changes;
mod checks;
mod one_cluster;
mod peers;
mod removal;
mod upgrade;
mod whole;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use crate::clouds::every_call::{Blow, for_each_case};
use crate::lab::server::own_loopback_address;
use crate::lab::talos::{Call, Fault, Kubernetes, Lan, Machine, Node};
use crate::sandbox::{Run, Sandbox, columns};

/// Making them is slow, and no two tests share a LAN.
pub static SECRETS: LazyLock<String> = LazyLock::new(new_secrets);

fn new_secrets() -> String {
    let sandbox = Sandbox::new();
    sandbox.shell("$0 init --for existing && $0 render --offline").succeeds();
    sandbox.text("secrets.yaml")
}

/// A project, and machines for its nodes: `cp-1` and on, then `web-1` and on.
pub struct Site {
    sandbox: Sandbox,
    pub lan: Lan,
    pub nodes: Vec<Arc<Node>>,
    vip: Ipv4Addr,
}

impl Deref for Site {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Site {
    /// Its machines are off.
    fn with(kubernetes: Kubernetes, control_planes: usize, workers: usize) -> Self {
        let (sandbox, lan, vip) = (Sandbox::new(), Lan::new(kubernetes), own_loopback_address());
        let nodes: Vec<_> = (0..control_planes + workers).map(|_| lan.machine()).collect();
        let list = |pool: &str, nodes: &[Arc<Node>]| -> String {
            let lines = (1..)
                .zip(nodes)
                .map(|(n, node)| format!("        {pool}-{n}: {{address: {}}}\n", node.lease()));
            lines.collect()
        };
        let (cp, web) =
            (list("cp", &nodes[..control_planes]), list("web", &nodes[control_planes..]));
        let project = format!(
            "version: 1\ntalos: v1.12.6\nimages: {{node: {{extensions: [iscsi-tools]}}}}\n\
             targets: {{booted: {{type: existing}}}}\ncluster:\n  name: lab\n  endpoint: {{vip: {vip}}}\n  pools:\n    \
             cp:\n      role: controlplane\n      installDisk: /dev/sda\n      nodes:\n{cp}    \
             web:\n      installDisk: /dev/sda\n      nodes:\n{web}"
        );
        sandbox.write("talosimg.yaml", project);
        sandbox.write("secrets.yaml", &*SECRETS);
        Self { sandbox, lan, nodes, vip }
    }

    fn booted(control_planes: usize, workers: usize) -> Self {
        Self::booted_with(control_planes, workers, |_, _| {})
    }

    fn booted_with(
        control_planes: usize,
        workers: usize,
        alter: impl Fn(usize, &mut Machine),
    ) -> Self {
        let site = Self::with(Kubernetes::StandIn, control_planes, workers);
        for (at, node) in site.nodes.iter().enumerate() {
            alter(at, &mut node.machine());
            node.power_on();
        }
        site
    }

    fn running(control_planes: usize, workers: usize) -> Self {
        let site = Self::booted(control_planes, workers);
        site.up().succeeds();
        site.lan.take_calls();
        site
    }

    fn up(&self) -> Run {
        self.run("up --yes --timeout 60s")
    }

    /// For a wait that is meant to run out.
    fn up_briefly(&self) -> Run {
        self.run("up --yes --timeout 4s")
    }

    fn add_to_cluster(&self, keys: &str) {
        self.edit_project("  pools:\n", &format!("  {keys}\n  pools:\n"));
    }

    fn add_to_node(&self, name: &str, keys: &str) {
        self.edit_project(&format!("{name}: {{"), &format!("{name}: {{{keys}, "));
    }

    /// A new machine, as a node of the pool whose name `name` starts with.
    fn add_node(&self, name: &str) -> Arc<Node> {
        let (node, first) =
            (self.lan.machine(), format!("        {}-1:", name.split('-').next().unwrap()));
        node.power_on();
        self.edit_project(
            &first,
            &format!("        {name}: {{address: {}}}\n{first}", node.lease()),
        );
        node
    }

    /// Runs `command` once for each kind of call that it makes to each node, and has that call fail,
    /// lose its reply or be the last before a kill. A rerun must then pass `check`.
    fn strike_each_step(
        prepare: impl Fn() -> Self + Sync,
        command: &str,
        methods: &[&str],
        check: impl Fn(&Self) + Sync,
    ) {
        let site = prepare();
        site.run(command).succeeds();
        check(&site);
        let place = |lease| site.nodes.iter().position(|node| node.lease() == lease).unwrap();
        let calls =
            site.lan.take_calls().into_iter().filter(|call| methods.contains(&&*call.method));
        let steps = BTreeSet::from_iter(calls.map(|call| (place(call.node), call.method)));
        assert!(
            methods.iter().all(|method| steps.iter().any(|step| step.1 == *method)),
            "{steps:?}"
        );
        let cases = steps
            .iter()
            .flat_map(|step| [Blow::Error, Blow::LostReply, Blow::Kill].map(|blow| (step, blow)));
        for_each_case(&Vec::from_iter(cases), 4, |&((at, method), blow)| {
            let site = prepare();
            let (lease, method, mut is_first) = (site.nodes[*at].lease(), method.clone(), true);
            let mut is_it = move |call: &Call| {
                call.node == lease && call.method == method && std::mem::take(&mut is_first)
            };
            if blow == Blow::Kill {
                site.kill_at(command, is_it);
            } else {
                let fault =
                    if blow == Blow::Error { Fault::Refuse(13, "it broke") } else { Fault::Lose };
                site.lan.before_each_call(move |call| is_it(call).then_some(fault));
                let run = site.run(command);
                assert!([0, 1, 2].contains(&run.code), "{run:?}");
                site.lan.before_each_call(|_| None);
            }
            site.run(command).succeeds();
            check(&site);
        });
    }

    fn lose_state(&self) {
        std::fs::remove_dir_all(self.path(".talosimg")).unwrap();
    }

    /// The calls that changed something since it was last asked, each with its node's place.
    fn changes(&self) -> Vec<String> {
        let calls = self.lan.take_calls().into_iter().filter(|call| call.changes_something());
        let place = |lease| self.nodes.iter().position(|node| node.lease() == lease);
        calls
            .map(|call| {
                format!(
                    "{} {}",
                    call.method,
                    place(call.node).map_or("new".into(), |at| at.to_string())
                )
            })
            .collect()
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert_eq!(self.changes(), [""; 0]);
    }

    fn status(&self, fields: &str) -> Vec<String> {
        columns(self.run("status --json").succeeds().json()["nodes"].as_array().unwrap(), fields)
    }

    /// With each node's address as its place.
    fn masked(&self, arguments: &str) -> String {
        let text = self.transcript(arguments).replace(&self.vip.to_string(), "VIP");
        let text = self.nodes.iter().enumerate().fold(text, |text, (at, node)| {
            text.replace(&node.lease().to_string(), &format!("IP{at}"))
        });
        // Addresses differ in length, and with them the columns.
        text.lines()
            .map(|line| {
                line.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ") + "\n"
            })
            .collect()
    }
}
