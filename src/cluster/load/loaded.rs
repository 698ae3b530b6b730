//! A loaded project: its [`Sources`], and the files and the Factory that a run goes back to.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::OnceCell;

use super::images::{self, FactoryAccess};
use super::patches::Patches;
use super::secrets_file::SecretsFile;
use super::{addons, manifests, versions};
use crate::cluster::desired::addons::Addons;
use crate::cluster::desired::{
    Allocations, DesiredCluster, Image, NodeEntry, NodeList, Release, Sources, settings,
};
use crate::error::{self, Error, Problems, Result};
use crate::image::{Fetcher, LockEntries};
use crate::model::{KubernetesVersion, Minor, Name, TalosVersion};
use crate::progress;
use crate::project::Project;
use crate::provider::{PresetKind, PublicAddress};
use crate::secret::Secret;
use crate::talos::config::REGISTER_WITH_FQDN;
use crate::talos::patch;

pub struct Loaded<'a> {
    pub sources: Sources<'a>,
    pub secrets_file: SecretsFile,
    pub fetcher: Arc<Fetcher>,
    /// What this run will add to the lock. The boot server adds the files that it downloads.
    pub lock_entries: RefCell<LockEntries>,
    /// The Factory is asked only once about each installer.
    installers: HashMap<String, OnceCell<Result<()>>>,
}

/// The part of [`Sources`] that depends on the pools' images.
struct Pools {
    images: BTreeMap<Name, Rc<Image>>,
    contract: Minor,
    kubernetes: KubernetesVersion,
    manifests: Vec<(String, Secret)>,
}

impl<'a> Loaded<'a> {
    /// Reports every problem that it finds, and writes nothing.
    pub fn read(
        project: &'a Project,
        fetcher: &Arc<Fetcher>,
        access: FactoryAccess,
    ) -> LocalBoxFuture<'a, Result<Self>> {
        Box::pin(Self::read_all(project, fetcher.clone(), access))
    }

    async fn read_all(
        project: &'a Project,
        fetcher: Arc<Fetcher>,
        access: FactoryAccess,
    ) -> Result<Self> {
        let node_list = NodeList::new(project)?;
        let (addons, mut reader, mut patches) =
            (Addons::read(&node_list), Patches::default(), Vec::new());
        for entry in &node_list.entries {
            let of_addons = addons.as_ref().map_or(Ok(Vec::new()), |addons| addons.patches(entry));
            let levels = [of_addons].into_iter().chain(reader.of_node(project, entry).await);
            patches.push(error::all(levels).map(|levels| levels.concat()));
        }
        let mut lock_entries = LockEntries::default();
        let pools = Box::pin(Pools::resolve(&node_list, &fetcher, access, &mut lock_entries)).await;
        let subnets = match patches.iter().flatten().any(|own| patch::sets_subnets(own)) {
            true => Ok(()),
            false => node_list.check_subnets(),
        };
        let ((((), pools), addons), patches) =
            error::both(error::both(error::both(subnets, pools), addons), error::all(patches))?;
        let Pools { images, contract, kubernetes, manifests } = pools;
        let secrets_file = SecretsFile::open(project, fetcher.pins.cluster()).await?;
        Ok(Self {
            installers: images
                .values()
                .map(|image| (image.installer.clone(), OnceCell::new()))
                .collect(),
            sources: Sources {
                project,
                secrets: secrets_file.secrets.clone(),
                encrypted: reader.encrypted,
                addons,
                images,
                contract,
                kubernetes,
                manifests,
                patches,
            },
            secrets_file,
            fetcher,
            lock_entries: lock_entries.into(),
        })
    }

    pub fn locked_allocations(&self) -> Allocations {
        Allocations::new(self.sources.secrets.cluster_id(), self.fetcher.pins.cluster())
    }

    /// Runs the desire stage, and refuses a result that `--locked` forbids.
    pub fn desire(&self, allocations: Allocations) -> Result<(DesiredCluster, NodeList<'a>)> {
        let node_list = NodeList::with_allocations(self.sources.project, allocations)?;
        let desired = self.sources.desire(&node_list, self.secrets_file.is_new())?;
        self.fetcher.pins.check_frozen(&self.lock_entries_with(&desired), &[])?;
        Ok((desired, node_list))
    }

    /// Runs the desire stage without asking any target. The addresses and outputs come from the
    /// lock.
    pub fn desire_from_lock(&self) -> Result<DesiredCluster> {
        let (desired, node_list) = self.desire(self.locked_allocations())?;
        let endpoint = desired.has_pending_endpoint.then_some("the endpoint's public address");
        let of_nodes = node_list.entries.iter().filter_map(|entry| entry.facts.missing_output);
        for what in endpoint.into_iter().chain(BTreeSet::from_iter(of_nodes)) {
            progress::warn(format_args!(
                "the configs lack {what}, which `talosimg up` has yet to learn"
            ));
        }
        Ok(desired)
    }

    /// The refusals that only `plan` and `up` make, before they look at any node.
    pub fn check_may_create(&self, node_list: &NodeList) -> Result<()> {
        let (allocations, pins) = (&node_list.allocations, &self.fetcher.pins);
        // A renamed cluster has the same id in its lock as before. Only the marks on the machines
        // show that these secrets belong to a cluster of another name.
        if let Some((other, machine)) = allocations.sharing_secrets.first()
            && allocations.machines.is_empty()
            && allocations.is_complete
            && (pins.cluster().is_none()
                || node_list.control_planes().all(NodeEntry::has_managed_machine))
        {
            let place = format!("{} on {}", machine.name, machine.place);
            return Err(node_list.project.secrets_used_by(other, place));
        }
        if node_list.public_endpoint() == PublicAddress::Pending {
            pins.check_may_add("public address for the endpoint, which is yet to be made")?;
        }
        Ok(())
    }

    pub async fn releases(
        &self,
        desired: &DesiredCluster,
        node_list: &NodeList<'_>,
    ) -> Result<Vec<Release>> {
        let (files, read) = addons::read(&self.sources.addons, node_list).await;
        let releases = self.sources.addons.releases(node_list, &desired.cluster, &files);
        let (releases, ()) = error::both(releases, read)?;
        refuse_unfindable_machines(desired, &releases).map(|()| releases)
    }

    /// A node never reports that it could not pull its installer, so the Factory is asked first.
    pub async fn check_installer(&self, image: &Image) -> Result<()> {
        let check = || image.release.check_installer(&self.fetcher.factory, image.variant);
        match self.installers.get(&image.installer) {
            Some(answer) => answer.get_or_init(check).await.clone(),
            None => check().await,
        }
    }

    /// Writes the secrets and the lock. Call it before any config or cluster id leaves this
    /// process. Otherwise a crash could leave a node or a machine whose secrets are lost.
    pub async fn save(&self, desired: &DesiredCluster) -> Result<()> {
        self.secrets_file.save().await?;
        self.fetcher.pins.save(&self.lock_entries_with(desired), true)
    }

    fn lock_entries_with(&self, desired: &DesiredCluster) -> LockEntries {
        let mut entries = self.lock_entries.borrow().clone();
        entries.cluster(desired.locked.clone());
        entries
    }
}

impl Pools {
    async fn resolve(
        node_list: &NodeList<'_>,
        fetcher: &Fetcher,
        access: FactoryAccess,
        lock_entries: &mut LockEntries,
    ) -> Result<Self> {
        let (project, mut problems, mut images) =
            (node_list.project, Problems::default(), BTreeMap::new());
        problems.keep(node_list.check());
        for (name, spec) in &node_list.spec.pools {
            let image =
                images::resolve_pool(node_list, (name, spec), fetcher, access, lock_entries).await;
            let image =
                image.map_err(|error| error.at(node_list.locate(&["pools", name.as_ref()])));
            images.extend(problems.keep(image).map(|image| (name.clone(), Rc::new(image))));
        }
        let nodes = (node_list.entries.iter()).filter_map(|entry| {
            Some(settings::node(node_list, entry, images.get(entry.pool_name)?))
        });
        problems.keep(error::all(nodes));
        let manifests =
            problems.keep(manifests::read(project, node_list).await).unwrap_or_default();
        let talos: Vec<&TalosVersion> =
            images.values().map(|image| &image.release.version).collect();
        let chosen = (!talos.is_empty())
            .then(|| versions::choose(node_list, &talos, fetcher.pins.cluster()));
        let chosen = chosen.and_then(|chosen| problems.keep(chosen));
        problems.finish()?;
        let (contract, kubernetes) =
            chosen.ok_or_else(|| Error::input("the cluster has no pools"))?;
        let count = node_list.control_planes().count();
        if count.is_multiple_of(2) {
            progress::warn(format_args!(
                "{count} control planes survive no more failures than {}; use an odd number",
                count - 1
            ));
        }
        Ok(Self { images, contract, kubernetes, manifests })
    }
}

/// Some cloud controllers look for a machine that has the Node's name.
fn refuse_unfindable_machines(desired: &DesiredCluster, releases: &[Release]) -> Result<()> {
    let finds_by_name = |release: &&Release| {
        matches!(release.kind, Some(PresetKind::Controller { finds_machines_by_name: true, .. }))
    };
    let Some(controller) = releases.iter().find(finds_by_name).map(Release::name) else {
        return Ok(());
    };
    let checks = desired.nodes.iter().filter(|node| node.machine.is_some()).map(|node| match node
        .config
        .kubernetes_name()
    {
        Some(registered) if registered != node.name().as_ref() => Err(Error::input(format!(
            "{} registers in Kubernetes as {registered}, so {controller} would not find its server",
            node.name()
        ))
        .hint(format!("use a name with no dot, or patch `{REGISTER_WITH_FQDN}: true`"))),
        _ => Ok(()),
    });
    error::all(checks).map(drop)
}
