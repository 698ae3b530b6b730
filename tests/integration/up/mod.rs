//! `plan`, `up` and `status` against stand-in nodes.

mod changes;
mod checks;
mod inputs;
mod manners;
mod one_cluster;
mod peers;
mod questions;
mod real_talos;
mod removal;
mod upgrade;
mod whole;

use std::cell::OnceCell;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::sync::Arc;

use crate::lab::server::{Response, Server, own_loopback_address};
use crate::lab::talos::{Cluster, Kubernetes, Lan, Machine, Node};
use crate::sandbox::{Run, Sandbox, columns};
use crate::strikes::{Calls, EveryCall, Scene};

/// Making them is slow, and no two tests share a LAN.
pub const SECRETS: &str = include_str!("../../fixtures/released/0.1/secrets.yaml");
pub const UP: &str = "up --yes --timeout 60s";
pub const PRUNE: &str = "up --yes --prune --timeout 60s";
pub const UPGRADE: &str = "upgrade --yes --timeout 60s";

pub fn replace(node: &str) -> String {
    format!("{UP} --replace {node}")
}

/// A project, and machines for its nodes: `cp-1` and on, then `web-1` and on.
pub struct Site {
    sandbox: Sandbox,
    pub lan: Lan,
    pub nodes: Vec<Arc<Node>>,
    vip: Ipv4Addr,
    cluster: OnceCell<Arc<Cluster>>,
}

impl Deref for Site {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Scene for Site {
    fn lan(&self) -> &Lan {
        &self.lan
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
        sandbox.write("secrets.yaml", SECRETS);
        Self { sandbox, lan, nodes, vip, cluster: OnceCell::new() }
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
        self.run(UP)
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

    fn api(&self) -> &Server {
        self.cluster.get_or_init(|| self.lan.cluster()).api()
    }

    fn of_kubernetes(command: &str) -> EveryCall<'_> {
        let error = Response::new(500, "etcdserver: leader changed");
        EveryCall { command, calls: Calls::Writes, error, outlasts_error: true, threads: 4 }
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
