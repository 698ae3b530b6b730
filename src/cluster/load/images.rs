//! The cluster that the project asks for, with every version and installer resolved.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::rc::Rc;

use crate::cluster::desired::addons::Addons;
use crate::cluster::desired::image::Image;
use crate::cluster::desired::nodes::{NodeEntry, NodeList, pick, pool_machine};
use crate::error::{self, Error, Kind, Problems, Result};
use crate::image::factory::Factory;
use crate::image::{
    self, Definition, Fetcher, LockEntries, Origin, Overrides, PostPolicy, Release, Variant,
};
use crate::model::{DhcpLink, Host, KubernetesVersion, Minor, Name, Platform, TalosVersion, Vip};
use crate::project::{BootMode, Cni, LockedCluster, PoolSpec, Project, Role, TargetSpec, TextOr};
use crate::secret::Secret;
use crate::talos::config::{Cluster, Link, Node};
use crate::talos::releases::{self, NEWEST_CONTRACT, NEWEST_KNOWN, OLDEST_CONTRACT};
use crate::{progress, provider, sops};

pub struct Resolved {
    pools: BTreeMap<Name, Rc<Image>>,
    contract: Minor,
    kubernetes: KubernetesVersion,
    manifests: Vec<(String, Secret)>,
}

/// How much to ask of the Factory.
#[derive(Clone, Copy, PartialEq)]
pub enum FactoryAccess {
    /// Only a version that neither the project nor the lock gives.
    VersionOnly,
    /// Also whether it offers what the images name.
    Check,
    /// Also post the schematics that it lacks.
    Post,
}

impl Resolved {
    pub async fn resolve(
        project: &Project,
        node_list: &NodeList<'_>,
        fetcher: &Fetcher,
        access: FactoryAccess,
        lock_entries: &mut LockEntries,
    ) -> Result<Self> {
        let (mut problems, mut pools) = (Problems::default(), BTreeMap::new());
        problems.keep(node_list.check());
        for (name, spec) in &node_list.spec.pools {
            let pool = resolve_pool(project, spec, fetcher, access, lock_entries).await;
            pools.extend(
                problems
                    .keep(
                        pool.map_err(|error| error.at(node_list.locate(&["pools", name.as_ref()]))),
                    )
                    .map(|image| (name.clone(), Rc::new(image))),
            );
        }
        let nodes = node_list
            .entries
            .iter()
            .filter_map(|entry| Some(node(node_list, entry, pools.get(entry.pool_name)?)));
        problems.keep(error::all(nodes));
        let manifests = problems.keep(manifests(project, node_list).await).unwrap_or_default();
        let versions: Vec<&TalosVersion> =
            pools.values().map(|image| &image.release.version).collect();
        let pinned = (!versions.is_empty())
            .then(|| versions_for(node_list, &versions, fetcher.pins.cluster()));
        let pinned = pinned.and_then(|pinned| problems.keep(pinned));
        problems.finish()?;
        let (contract, kubernetes) =
            pinned.ok_or_else(|| Error::input("the cluster has no pools"))?;

        let count = node_list.control_planes().count();
        if count.is_multiple_of(2) {
            progress::warn(format_args!(
                "{count} control planes survive no more failures than {}; use an odd number",
                count - 1
            ));
        }
        Ok(Self { pools, contract, kubernetes, manifests })
    }

    pub fn cluster(&self, node_list: &NodeList, addons: &Addons) -> Result<Cluster> {
        let (spec, network, has_cilium) =
            (node_list.spec, &node_list.spec.network, addons.has("cilium"));
        let fronts = spec
            .endpoint
            .host
            .clone()
            .into_iter()
            .chain(node_list.public_endpoint().map(Host::from));
        Ok(Cluster {
            name: spec.name.clone(),
            contract: self.contract,
            kubernetes: self.kubernetes.clone(),
            endpoint: node_list.endpoint()?,
            vip: spec.endpoint.vip,
            sans: spec
                .sans
                .iter()
                .cloned()
                .chain(fronts.filter(|_| node_list.is_on_hetzner()))
                .collect(),
            node_subnet: node_list.node_subnet(),
            gateway: network.gateway,
            dns: network.dns.0.clone(),
            pods: node_list.pods(),
            services: node_list.services(),
            domain: network.domain.as_ref().map_or("cluster.local".into(), ToString::to_string),
            cni: network.cni.unwrap_or(if has_cilium { Cni::None } else { Cni::Flannel }),
            has_kube_proxy: network.kube_proxy.unwrap_or(!has_cilium),
            has_workers: node_list.entries.iter().any(|entry| entry.pool.role == Role::Worker),
            has_private_link: node_list.is_on_hetzner(),
            manifests: self.manifests.clone(),
        })
    }

    pub fn image(&self, entry: &NodeEntry) -> Result<&Rc<Image>> {
        self.pools.get(entry.pool_name).ok_or_else(|| Error::input("a pool has no image"))
    }

    pub fn node(&self, node_list: &NodeList, entry: &NodeEntry) -> Result<Node> {
        let mut node = node(node_list, entry, self.image(entry)?)?;
        if let Some((_, target)) = entry.target.filter(|_| entry.is_on_hetzner()) {
            node.link = Link::Dhcp(hetzner_links(node_list, target, node.role)?);
        }
        Ok(node)
    }
}

/// With a floating IP, nodes still use a private alias, since the firewall keeps them from the other.
fn hetzner_links(node_list: &NodeList, target: &TargetSpec, role: Role) -> Result<Vec<DhcpLink>> {
    let endpoint = &node_list.spec.endpoint;
    let variables = [
        endpoint.floating_ip.as_ref().map(|spec| &spec.token_env),
        endpoint.alias_ip.as_ref().map(|spec| &spec.token_env),
    ];
    let user = "the endpoint, which Talos moves with an API token in the control planes' configs,";
    let variable = variables.into_iter().flatten().next().filter(|_| role == Role::ControlPlane);
    let token = variable.map(|variable| provider::cluster_token(target, variable.as_deref(), user));
    let token = token.transpose().map_err(|error| error.at(node_list.locate(&["endpoint"])))?;
    let link = |name: &str, ip: Option<IpAddr>| DhcpLink {
        name: name.into(),
        vip: ip.zip(token.clone()).map(|(ip, token)| Vip { ip, hcloud_token: Some(token) }),
    };
    let public = Some(link("eth0", node_list.public_endpoint())).filter(|link| link.vip.is_some());
    Ok(public.into_iter().chain([link("eth1", node_list.shared_address())]).collect())
}

pub fn image_of(project: &Project, pool: &PoolSpec) -> Result<Definition> {
    let images = project.file.images();
    let (image, _) = pick("image", pool.image.as_ref(), &images)?;
    let flags = Overrides { talos: pool.talos.clone(), ..Overrides::default() };
    let definition = image::select(Some(project), &[image.to_string()], &flags)?.pop();
    definition.ok_or_else(|| Error::input(format!("the project has no image `{image}`")))
}

async fn resolve_pool(
    project: &Project,
    pool: &PoolSpec,
    fetcher: &Fetcher,
    access: FactoryAccess,
    lock_entries: &mut LockEntries,
) -> Result<Image> {
    let (definition, (target, spec)) = error::both(
        image_of(project, pool),
        pick("target", pool.target.as_ref(), &project.file.targets),
    )?;
    let Definition { name, origin, arches, secureboot, .. } = definition.clone();
    let platform = match spec {
        TargetSpec::Existing(existing) => existing.platform.unwrap_or(Platform::METAL),
        TargetSpec::Pxe(_) => Platform::METAL,
        TargetSpec::Proxmox(_) if pool_machine(pool, Some(spec)).boot == Some(BootMode::Pxe) => {
            Platform::METAL
        }
        TargetSpec::Proxmox(_) => Platform::NOCLOUD,
        TargetSpec::Hetzner(_) => Platform::HCLOUD,
        TargetSpec::OpenStack(_) => {
            return Err(Error::input(format!("target `{target}` only takes images")).hint(
                "machines that are already booted join through a target of `type: existing`",
            ));
        }
    };
    let Origin::Factory(order) = origin else {
        let image = name.unwrap_or_else(Name::default_image);
        return Err(Error::input(format!(
            "image `{image}` is a local disk, and so has no installer"
        ))
        .hint("give the pool a Factory image"));
    };
    let mut release = Release::recall(&order, &fetcher.factory, &fetcher.pins).await?;
    // An installer reference serves both architectures.
    let variant =
        Variant { platform, arch: arches.first().copied().unwrap_or_default(), secureboot };
    release.check_fit(arches.iter().map(|&arch| Variant { arch, ..variant }))?;
    image::schematic::check::needs("a cluster", OLDEST_CONTRACT, &release.version)?;
    match consult(&mut release, &fetcher.factory, access).await {
        // A running cluster can do without the Factory. A new node's installer is checked later.
        Err(error) if error.kind == Kind::Failed => progress::warn_once(error.to_string()),
        consulted => consulted?,
    }
    lock_entries.release(&order, &release);
    Ok(Image::new(release, variant, definition, &fetcher.factory))
}

async fn consult(release: &mut Release, factory: &Factory, access: FactoryAccess) -> Result<()> {
    if access != FactoryAccess::VersionOnly {
        release.check_offered(factory).await?;
    }
    if access == FactoryAccess::Post {
        release.register(factory, PostPolicy::IfUnknown).await?;
    }
    Ok(())
}

/// The config contract and the Kubernetes version. Once locked, neither follows a Talos upgrade.
fn versions_for(
    node_list: &NodeList,
    versions: &[&TalosVersion],
    locked: Option<&LockedCluster>,
) -> Result<(Minor, KubernetesVersion)> {
    let (Some(oldest), Some(newest)) = (versions.iter().min(), versions.iter().max()) else {
        return Err(Error::input("the cluster has no pools"));
    };
    let contract = locked.map_or(oldest.minor().min(NEWEST_CONTRACT), |locked| locked.contract);
    if contract > oldest.minor() {
        return Err(Error::input(format!(
            "the lock has config contract {contract}, which Talos {oldest} cannot read"
        ))
        .hint(
            "use a newer Talos; or, if no node has been configured yet, remove `cluster` from the \
             lock",
        ));
    }
    let is_unknown = newest.minor() > NEWEST_KNOWN;
    if is_unknown {
        progress::warn(format_args!("Talos {newest} is newer than this talosimg knows"));
    }
    let default = || {
        locked
            .map(|locked| locked.kubernetes.clone())
            .or(releases::default_kubernetes(oldest))
            .filter(|_| !is_unknown)
    };
    let kubernetes = node_list.spec.kubernetes.clone().or_else(default).ok_or_else(|| {
        node_list.refuse(
            &[],
            format!("the default Kubernetes of Talos {newest} is not known"),
            "set `kubernetes:` to one that its release notes name",
        )
    })?;
    let checks = versions.iter().map(|talos| releases::check_kubernetes(&kubernetes, talos));
    error::all(checks).map_err(|error| error.at(node_list.locate(&["kubernetes"])))?;
    Ok((contract, kubernetes))
}

fn node(node_list: &NodeList, entry: &NodeEntry, image: &Image) -> Result<Node> {
    let NodeEntry { name, node, pool: defaults, .. } = entry;
    let refuse_disk = |what: &str| {
        node_list.refuse(
            &entry.path(),
            format!("node {name} {what}"),
            "that disk is wiped, so name it: `installDisk: /dev/sda` or `installDisk: {serial: \
             ...}`",
        )
    };
    let install_disk = match entry.install_disk().cloned() {
        Some(TextOr::Text(path)) if !path.starts_with("/dev/") => {
            return Err(refuse_disk("has an `installDisk` outside /dev"));
        }
        Some(TextOr::Map(selector)) if selector == Default::default() => {
            return Err(refuse_disk("has an `installDisk` that matches any disk"));
        }
        Some(disk) => disk,
        None if image.variant.platform == Platform::METAL && !entry.has_managed_machine() => {
            return Err(refuse_disk("has no `installDisk`"));
        }
        // A cloud image is installed already and ignores it, and a VM of ours has no other.
        None => TextOr::Text("/dev/sda".into()),
    };
    let interface = node.interface.clone().or(defaults.interface.clone());
    // A node's taint replaces its pool's of the same key.
    let inherited =
        defaults.taints.iter().filter(|taint| !node.taints.iter().any(|own| own.key == taint.key));
    let topology = node_list.topology(entry).into_iter().flat_map(|(region, zone)| {
        [
            ("topology.kubernetes.io/region".into(), region),
            ("topology.kubernetes.io/zone".into(), zone),
        ]
    });
    let nics = entry.machine.nics.iter().flatten().enumerate().skip(1);
    let link =
        entry.mac.map(Link::Mac).or(interface.clone().map(Link::Named)).unwrap_or(Link::Physical);
    Ok(Node {
        name: name.clone(),
        role: defaults.role,
        installer: image.installer.clone(),
        install_disk,
        link,
        interface,
        has_single_link: entry.is_on_proxmox() && entry.machine.nics().len() == 1,
        ip: entry.ip,
        more_links: nics
            .filter_map(|(at, nic)| Some((node_list.owner().mac(name, at), nic.ip?)))
            .collect(),
        dialled_as: node.address.clone().map(|address| address.host),
        labels: topology.chain(defaults.labels.clone()).chain(node.labels.clone()).collect(),
        taints: inherited.chain(&node.taints).cloned().collect(),
    })
}

async fn manifests(project: &Project, node_list: &NodeList<'_>) -> Result<Vec<(String, Secret)>> {
    let (mut manifests, mut names) = (Vec::new(), HashSet::new());
    for path in &node_list.spec.manifests {
        let name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .trim_end_matches(".sops")
            .to_owned();
        let text = match names.insert(name.clone()) {
            true => sops::read(&project.dir().join(path)).await,
            false => Err(Error::input(format!("two manifests are called `{name}`"))
                .hint("rename one of the files")),
        };
        manifests.push(
            text.map(|text| (name, Secret::new(text)))
                .map_err(|error| error.at(node_list.locate(&["manifests"]))),
        );
    }
    error::all(manifests)
}
