//! A release is one schematic at one Talos version. This module checks it, and registers it with
//! the Factory.

use super::Variant;
use super::factory::{Factory, Network};
use super::schematic::Schematic;
use super::schematic::check::{OVERLAYS_SINCE, needs};
use crate::error::{Error, Kind, Problems, Result};
use crate::files::Access;
use crate::model::{Minor, SchematicId, TalosVersion, VersionRequest};
use crate::progress;

/// One schematic at one Talos version.
#[derive(Clone)]
pub struct Release {
    pub version: TalosVersion,
    /// The Factory's id, as far as it is known.
    pub id: SchematicId,
    /// The id of the schematic as the user wrote it.
    pub written: SchematicId,
    /// None if the user gave only an id, and its contents are not known.
    pub schematic: Option<Schematic>,
    /// Whether the user gave the schematic's contents, so that they can be posted to the Factory.
    pub is_postable: bool,
}

/// When to post a schematic that is about to be used.
#[derive(Clone, Copy, PartialEq)]
pub enum PostPolicy {
    Always,
    /// For a run that may turn out to have nothing to do. Such a run should only read.
    IfUnknown,
    /// For a dry run. Posting would disclose the schematic, because anyone who has its id can then
    /// read it.
    Never,
}

impl Release {
    /// Checks the version and every name against the Factory's listings. It only reads.
    pub async fn check_offered(&mut self, factory: &Factory) -> Result<()> {
        match self.compare_with_listings(factory).await {
            // With `--offline`, a listing that the cache lacks only skips the check.
            Err(error) if factory.network == Network::Offline && error.kind == Kind::Failed => {
                Ok(())
            }
            checked => checked,
        }
    }

    async fn compare_with_listings(&mut self, factory: &Factory) -> Result<()> {
        let version = factory.newest(&VersionRequest::Exact(self.version.clone())).await?;
        if self.schematic.is_none() {
            self.schematic = factory.schematic(self.id).await?.and_then(Result::ok);
        }
        let Some(schematic) = &self.schematic else { return Ok(()) };
        let mut problems = Problems::default();
        if !schematic.extensions().is_empty() {
            let offered = factory.extensions(&version).await?;
            let names: Vec<&str> = offered.iter().map(|offer| offer.name.as_str()).collect();
            problems.keep(schematic.check_extensions(&version, &names));
        }
        if schematic.has_overlay() && version.minor() >= OVERLAYS_SINCE {
            let offered = factory.overlays(&version).await?;
            let names: Vec<&str> = offered.iter().map(|offer| offer.name.as_str()).collect();
            problems.keep(schematic.check_overlay(&version, &names));
        }
        problems.finish().map_err(|refusal| factory.with_outage(refusal))
    }

    /// Posts the schematic, and takes the id that the Factory gives it. Until it is posted, the
    /// Factory answers 404 for its files and its installer.
    pub async fn register(&mut self, factory: &Factory, post_policy: PostPolicy) -> Result<()> {
        if let Some(schematic) = self.schematic.as_ref().filter(|_| self.is_postable)
            && factory.network != Network::Offline
            && post_policy != PostPolicy::Never
            && (post_policy == PostPolicy::Always || !factory.knows(self.written, self.id).await?)
        {
            let expected = std::mem::replace(&mut self.id, factory.register(schematic).await?);
            if self.id != expected {
                progress::warn(format_args!(
                    "the Factory's id for schematic {expected} is {}",
                    self.id
                ));
            }
        }
        Ok(())
    }

    /// Posts the schematic unless the cache shows that this Factory has it, and only warns on
    /// failure. Pinned downloads can come from the cache although this Factory has never seen the
    /// schematic, but nodes still need its installer.
    pub async fn register_if_new(&self, factory: &Factory, post_policy: PostPolicy) {
        if self.is_postable
            && factory.registered(self.written).is_none()
            && let Err(error) = self.clone().register(factory, post_policy).await
        {
            progress::warn(format_args!("the installer may be missing from the Factory: {error}"));
        }
    }

    /// Checks that the Talos version supports each variant and the schematic. It needs no network.
    pub fn check_fit(&self, variants: impl IntoIterator<Item = Variant>) -> Result<()> {
        let mut problems = Problems::default();
        for Variant { platform, arch, secureboot } in variants {
            if let Some(since) = platform.since() {
                problems.keep(needs(&format!("platform {platform}"), since, &self.version));
            }
            if secureboot {
                problems.keep(needs("Secure Boot", Minor(1, 5), &self.version));
            }
            if let Some(schematic) = &self.schematic {
                problems.keep(schematic.check_fit(&self.version, arch));
            }
        }
        problems.finish()
    }

    /// The reference of the installer image, which keeps this schematic across installs and
    /// upgrades.
    pub fn installer(&self, factory: &Factory, variant: Variant) -> String {
        format!(
            "{}/{}/{}:{}",
            factory.registry(),
            self.installer_name(variant),
            self.id,
            self.version
        )
    }

    /// Checks that the installer exists. The Factory builds it now if it has not done so yet.
    pub async fn check_installer(&self, factory: &Factory, variant: Variant) -> Result<()> {
        let installer = self.installer(factory, variant);
        if factory.network == Network::Offline {
            progress::warn(format_args!("--offline is set, so {installer} is not checked"));
            return Ok(());
        }
        let name = self.installer_name(variant);
        if factory.has_installer(&name, self.id, &self.version).await? {
            return Ok(());
        }
        self.clone().register(factory, PostPolicy::Always).await?;
        match factory.has_installer(&name, self.id, &self.version).await? {
            true => Ok(()),
            false => Err(Error::input(format!("the Factory has no installer {installer}"))
                .hint("check the image's schematic and Talos version, and --factory-url")),
        }
    }

    fn installer_name(&self, variant: Variant) -> String {
        let platform = if self.version.minor() >= Minor(1, 10) {
            format!("{}-", variant.platform.registry_name())
        } else {
            String::new()
        };
        format!("{platform}installer{}", variant.secureboot_suffix())
    }

    /// The permissions for the release's files. An unknown schematic is treated as holding secrets.
    pub fn access(&self) -> Access {
        Access::for_secrets(self.schematic.as_ref().is_none_or(Schematic::holds_secrets))
    }
}

pub fn unknown_id(id: SchematicId) -> Error {
    Error::input(format!("the Factory does not know schematic {id}"))
        .hint("check the id and --factory-url, or pass the schematic's file instead")
}
