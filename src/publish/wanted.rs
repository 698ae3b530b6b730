//! What each target should hold, worked out before any cloud is called.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::Options;
use super::naming::Named;
use super::target::Target;
use crate::error::{Error, Problems, Result};
use crate::image::build::{Input, Job, Payload, Plan};
use crate::image::{Definition, Findings, Posting, Supply, local};
use crate::model::Digest;
use crate::process;
use crate::provider::{Contents, Inputs, Wanted};

pub struct Item {
    pub wanted: Wanted,
    pub named: Named,
    pub payload: Rc<Payload>,
}

#[derive(Default)]
pub struct Wishes {
    /// By the target's name.
    pub items: HashMap<String, Vec<Item>>,
    pub findings: Findings,
    /// Targets that take the same file share it.
    payloads: HashMap<(Inputs, String), Rc<Payload>>,
    local_digests: HashMap<PathBuf, Digest>,
}

impl Wishes {
    pub async fn gather(
        supply: &Arc<Supply>,
        definitions: &[Definition],
        targets: &[Target],
        options: &Options,
    ) -> Result<Self> {
        let (mut wishes, mut problems) = (Self::default(), Problems::default());
        for target in targets {
            problems.keep(wishes.add(supply, definitions, target, options).await);
        }
        problems.finish().map(|()| wishes)
    }

    async fn add(
        &mut self,
        supply: &Arc<Supply>,
        definitions: &[Definition],
        target: &Target,
        Options { naming, dry_run, .. }: &Options,
    ) -> Result<()> {
        let (platform, format) = target.cloud.takes();
        let for_target = |definition: &Definition| Definition {
            platforms: vec![platform],
            formats: vec![format],
            size: None,
            ..definition.clone()
        };
        let definitions: Vec<Definition> = definitions.iter().map(for_target).collect();
        let posting = if *dry_run { Posting::Never } else { Posting::IfUnknown };
        let plan = Plan::new(supply, &definitions, posting, |job| job.is_cached(supply)).await?;
        self.findings.extend(plan.findings);

        let mut items: Vec<Item> = Vec::new();
        for job in plan.jobs {
            let wanted = self.describe(&job).await?;
            // Two of the project's images may come to the same inputs.
            if items.iter().any(|item| item.wanted.inputs == wanted.inputs) {
                continue;
            }
            let named = naming.fill(&wanted.inputs)?;
            target.cloud.check_naming(&named.all)?;
            let local_digest = job.asset().is_none().then(|| wanted.inputs.digest());
            let key = (wanted.inputs.clone(), format!("{platform} {format}"));
            let payload = self
                .payloads
                .entry(key)
                .or_insert_with(|| Payload::new(supply.clone(), job, local_digest).into());
            items.push(Item { wanted, named, payload: payload.clone() });
        }
        let mut claimed = HashSet::new();
        let mut claims = items
            .iter()
            .flat_map(|item| item.named.moved.iter().map(|label| (item.wanted.inputs.arch, label)));
        if let Some((arch, (key, value))) = claims.find(|claim| !claimed.insert(*claim)) {
            return Err(Error::input(format!(
                "--move-label {key}={value} would go to two {arch} images"
            ))
            .hint("name one image"));
        }
        self.items.insert(target.name.clone(), items);
        Ok(())
    }

    async fn describe(&mut self, job: &Job) -> Result<Wanted> {
        let (contents, schematic) = match &job.input {
            Input::Asset(asset) => (
                Contents::Factory(asset.release.version.clone(), asset.release.id),
                asset.release.schematic.as_ref(),
            ),
            Input::File(path) => (Contents::Disk(self.local_digest(path.clone()).await?), None),
        };
        let (arch, secureboot) = (job.variant.arch, job.variant.secureboot);
        Ok(Wanted::new(Inputs { contents, arch, secureboot }, schematic))
    }

    async fn local_digest(&mut self, path: PathBuf) -> Result<Digest> {
        if let Some(digest) = self.local_digests.get(&path) {
            return Ok(*digest);
        }
        let file = path.clone();
        let digest = process::blocking(move || local::fingerprint(&file)).await?.sha256;
        Ok(*self.local_digests.entry(path).or_insert(digest))
    }

    /// What was resolved, with the digests of what was downloaded.
    pub fn into_findings(mut self) -> Findings {
        for payload in self.payloads.values() {
            if let Some((asset, source)) = payload.job.asset().zip(payload.source()) {
                self.findings.download(asset, source.content);
            }
        }
        self.findings
    }
}
