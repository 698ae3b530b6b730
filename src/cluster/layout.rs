//! The `cluster` section's names, addresses and subnets, checked against each other. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use crate::error::{Error, Location, Problems, Result};
use crate::model::{self, Address, Host, Mac, Name, NodeName, Platform, Subnet};
use crate::netboot::Who;
use crate::project::{ClusterSpec, InstallDisk, NodeSpec, PoolSpec, Project, Role, TargetSpec};
use crate::suggest;
use crate::talos::config::CLUSTER_LABEL;

/// A node with the pool that it is in.
pub struct Member<'a> {
    pub pool_name: &'a Name,
    pub pool: &'a PoolSpec,
    pub name: &'a NodeName,
    pub node: &'a NodeSpec,
    pub boot: Boot,
}

/// What our server has to do with a node's first boot.
#[derive(Clone, Copy, PartialEq)]
pub enum Boot {
    Elsewhere,
    Network,
    /// It may fetch a nocloud seed.
    Seed,
}

/// Who a node is, and where it is dialled.
#[derive(Clone)]
pub struct Seat {
    pub name: NodeName,
    pub role: Role,
    pub address: Option<Address>,
    pub maintenance_address: Option<Address>,
    pub mac: Option<Mac>,
    pub boot: Boot,
}

impl Seat {
    /// Its name in Kubernetes, unless a patch says otherwise.
    pub fn short_name(&self) -> &str {
        self.name.as_ref().split('.').next().unwrap_or_default()
    }

    pub fn who(&self) -> Who {
        Who { node: Some(self.name.clone()), mac: self.mac }
    }

    pub fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }
}

impl std::fmt::Display for Seat {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.address {
            Some(address) => write!(f, "{} ({address})", self.name),
            None => self.name.fmt(f),
        }
    }
}

pub struct Layout<'a> {
    project: &'a Project,
    pub spec: &'a ClusterSpec,
    pub members: Vec<Member<'a>>,
}

impl Member<'_> {
    pub fn address(&self) -> Option<Address> {
        self.node.address.clone().or(self.node.ip.map(|ip| Host::from(ip).into()))
    }

    pub fn seat(&self) -> Seat {
        Seat {
            name: self.name.clone(),
            role: self.pool.role,
            address: self.address(),
            maintenance_address: self.node.maintenance_address.clone(),
            mac: self.node.mac,
            boot: self.boot,
        }
    }

    pub fn install_disk(&self) -> Option<&InstallDisk> {
        self.node.install_disk.as_ref().or(self.pool.install_disk.as_ref())
    }

    /// The keys that lead from `cluster` to this node.
    pub fn path(&self) -> [&str; 4] {
        ["pools", self.pool_name.as_ref(), "nodes", self.name.as_ref()]
    }
}

impl<'a> Layout<'a> {
    pub fn new(project: &'a Project) -> Result<Self> {
        let spec = project.file.cluster.as_ref().ok_or_else(|| {
            Error::input("the project has no `cluster`")
                .hint("`talosimg init --for existing` writes an example")
        })?;
        let members = spec.pools.iter().flat_map(|(pool_name, pool)| {
            let boot = match pick("target", pool.target.as_ref(), &project.file.targets) {
                Ok((_, TargetSpec::Pxe(_))) => Boot::Network,
                Ok((_, TargetSpec::Existing(spec))) if spec.platform == Some(Platform::NOCLOUD) => {
                    Boot::Seed
                }
                _ => Boot::Elsewhere,
            };
            pool.nodes.iter().map(move |(name, node)| Member { pool_name, pool, name, node, boot })
        });
        Ok(Self { project, spec, members: members.collect() })
    }

    /// The place of a key below `cluster`, or of the nearest one above it that was written.
    pub fn locate(&self, path: &[&str]) -> Option<Location> {
        (0..=path.len()).rev().find_map(|depth| {
            self.project.document.locate_key(&[&["cluster"], &path[..depth]].concat())
        })
    }

    pub fn refuse(
        &self,
        path: &[&str],
        message: impl std::fmt::Display,
        hint: impl std::fmt::Display,
    ) -> Error {
        Error::input(message).at(self.locate(path)).hint(hint)
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.pool.role == Role::ControlPlane)
    }

    pub fn pods(&self) -> Vec<Subnet> {
        or_default(&self.spec.network.pods.0, [10, 244, 0, 0], 16)
    }

    pub fn services(&self) -> Vec<Subnet> {
        or_default(&self.spec.network.services.0, [10, 96, 0, 0], 12)
    }

    pub fn endpoint(&self) -> Result<Host> {
        let given = self.spec.endpoint.host.clone().or(self.spec.endpoint.vip.map(Host::from));
        match (given, &self.control_planes().collect::<Vec<_>>()[..]) {
            (_, []) => Err(self.refuse(
                &["pools"],
                "the cluster has no control plane",
                "give a pool with nodes `role: controlplane`",
            )),
            (Some(host), _) => Ok(host),
            // Other nodes reach its own address, even where we come in through NAT.
            (None, [only]) => only
                .node
                .ip
                .map(Host::from)
                .or(only.address().map(|address| address.host))
                .ok_or_else(|| self.no_address(only)),
            (None, _) => Err(self.refuse(
                &["endpoint"],
                "several control planes need one endpoint",
                "add `endpoint: {vip: ADDRESS}` or `endpoint: {host: NAME}`",
            )),
        }
    }

    fn no_address(&self, member: &Member) -> Error {
        self.refuse(
            &member.path(),
            format!("node {} has no address", member.name),
            "add `ip` to give it a static one, or `address` for the one it has",
        )
    }

    pub fn check(&self) -> Result<()> {
        let mut problems = Problems::default();
        problems.keep(self.endpoint());
        self.check_subnets(&mut problems);
        self.check_addresses(&mut problems);
        self.members.iter().for_each(|member| self.check_labels(member, &mut problems));
        problems.finish()
    }

    fn check_subnets(&self, problems: &mut Problems) {
        let (pods, services) = (self.pods(), self.services());
        let families = |subnets: &[Subnet]| {
            subnets.iter().map(|subnet| subnet.0.addr().is_ipv4()).collect::<Vec<_>>()
        };
        if families(&pods) != families(&services)
            || !matches!(families(&pods)[..], [_] | [true, false] | [false, true])
        {
            let hint =
                "give each one subnet, or for dual stack one of each family, in the same order";
            problems.add(self.refuse(
                &["network", "pods"],
                "`pods` and `services` do not have the same IP families",
                hint,
            ));
        }
        let named = [
            ("nodes", Vec::from_iter(self.spec.network.nodes)),
            ("pods", pods),
            ("services", services),
        ];
        let all: Vec<(&str, Subnet)> = named
            .into_iter()
            .flat_map(|(key, subnets)| subnets.into_iter().map(move |subnet| (key, subnet)))
            .collect();
        for (at, &(key, subnet)) in all.iter().enumerate() {
            for (other_key, other) in all[..at].iter().filter(|(_, other)| other.overlaps(subnet)) {
                let message = format!("`{key}` {subnet} overlaps `{other_key}` {other}");
                problems.add(self.refuse(
                    &["network", key],
                    message,
                    format!("set `network.{key}` to a range that nothing else uses"),
                ));
            }
        }
    }

    fn check_addresses(&self, problems: &mut Problems) {
        let network = &self.spec.network;
        let mut taken: HashMap<String, String> = HashMap::new();
        let mut claim = |what: String, owner: String, path: &[&str], problems: &mut Problems| {
            if let Some(earlier) =
                taken.insert(what.clone(), owner.clone()).filter(|earlier| *earlier != owner)
            {
                problems.add(self.refuse(
                    path,
                    format!("{what} belongs to both {earlier} and {owner}"),
                    "change one of them",
                ));
            }
        };
        let check_inside = |ip: IpAddr, path: &[&str], problems: &mut Problems| {
            if let Some(subnet) = network.nodes.filter(|subnet| !subnet.0.contains(&ip)) {
                problems.add(self.refuse(
                    path,
                    format!("{ip} is outside `network.nodes` {subnet}"),
                    "correct one of them",
                ));
            }
        };
        for (ip, owner, path) in [
            (self.spec.endpoint.vip, "the VIP", ["endpoint", "vip"]),
            (network.gateway, "the gateway", ["network", "gateway"]),
        ] {
            if let Some(ip) = ip {
                claim(format!("the address {ip}"), owner.into(), &path, problems);
                check_inside(ip, &path, problems);
            }
        }
        for member in &self.members {
            let (node, owner) =
                (member.node, format!("{} in pool {}", member.name, member.pool_name));
            let at = |key| [&member.path()[..], &[key]].concat();
            claim(format!("the name {}", member.name), owner.clone(), &member.path(), problems);
            let claims = [
                ("ip", node.ip.map(|ip| format!("the address {ip}"))),
                ("address", node.address.as_ref().map(|address| format!("the address {address}"))),
                (
                    "maintenanceAddress",
                    node.maintenance_address
                        .as_ref()
                        .map(|address| format!("the address {address}")),
                ),
                ("mac", node.mac.map(|mac| format!("the MAC {mac}"))),
            ];
            for (key, what) in claims {
                what.into_iter().for_each(|what| claim(what, owner.clone(), &at(key), problems));
            }
            match node.ip {
                Some(_) if network.nodes.is_none() => problems.add(self.refuse(
                    &["network"],
                    "a static `ip` needs its subnet",
                    "add `network: {nodes: SUBNET, gateway: ADDRESS}`",
                )),
                Some(ip) => check_inside(ip, &at("ip"), problems),
                None if node.address.is_none() && member.boot != Boot::Network => {
                    problems.add(self.no_address(member))
                }
                None => {}
            }
            if member.boot == Boot::Network && node.mac.is_none() {
                problems.add(self.refuse(
                    &member.path(),
                    format!("node {} boots from the network, and has no `mac`", member.name),
                    "add it, or leave the node out until `talosimg serve` has shown its MAC",
                ));
            }
        }
    }

    fn check_labels(&self, member: &Member, problems: &mut Problems) {
        let path = member.path();
        for (labels, path) in [(&member.pool.labels, &path[..2]), (&member.node.labels, &path[..])]
        {
            for (key, value) in labels {
                let refusal = match key {
                    _ if !model::is_label(key, value) => {
                        "is not valid: use up to 63 letters and digits, with `-`, `_` or `.` between them"
                    }
                    _ if key == CLUSTER_LABEL => "is talosimg's own",
                    _ if member.pool.role == Role::Worker && is_closed_to_kubelets(key) => {
                        "is one that Kubernetes does not let a worker give itself"
                    }
                    _ => continue,
                };
                problems.add(self.refuse(
                    &[path, &["labels", key]].concat(),
                    format!("the label `{key}` {refusal}"),
                    "choose another",
                ));
            }
        }
    }
}

fn or_default(given: &[Subnet], address: [u8; 4], prefix: u8) -> Vec<Subnet> {
    if given.is_empty() {
        ipnet::IpNet::new(address.into(), prefix).into_iter().map(Subnet).collect()
    } else {
        given.into()
    }
}

/// What the NodeRestriction admission plug-in refuses. One such label blocks all of a node's.
fn is_closed_to_kubelets(key: &str) -> bool {
    let open = [
        "kubernetes.io/hostname",
        "kubernetes.io/arch",
        "kubernetes.io/os",
        "topology.kubernetes.io/region",
        "topology.kubernetes.io/zone",
    ];
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    let is_under = |domain: &str| prefix == domain || prefix.ends_with(&format!(".{domain}"));
    (is_under("kubernetes.io") || is_under("k8s.io"))
        && !is_under("node.kubernetes.io")
        && !is_under("kubelet.kubernetes.io")
        && !open.contains(&key)
}

/// The one that is named, or else the only one.
pub fn pick<'a, T>(
    kind: &str,
    named: Option<&Name>,
    all: &'a BTreeMap<Name, T>,
) -> Result<(&'a Name, &'a T)> {
    match named {
        Some(name) => all.get_key_value(name).ok_or_else(|| {
            Error::input(format!("the project has no {kind} `{name}`"))
                .hint(suggest::choice(name.as_ref(), all.keys()))
        }),
        None => all.first_key_value().filter(|_| all.len() == 1).ok_or_else(|| {
            Error::input(format!("the pool needs its `{kind}`"))
                .hint(suggest::choice("", all.keys()))
        }),
    }
}
