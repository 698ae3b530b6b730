//! Builds image files. It checks every definition first, and then makes the files in parallel.

mod make;
mod payload;
mod plan;
mod stamp;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde::Serialize;

pub use self::payload::Payload;
use self::plan::Method;
pub use self::plan::{Input, Job};
use super::definition::FactoryImage;
use super::disk::DiskFormat;
use super::pins::LockEntries;
use super::qemu_img::{self, Driver};
use super::{Asset, Definition, Fetcher, Origin, PostPolicy, Release, Source, local};
use crate::error::{self, Error, Problems, Result};
use crate::model::{Arch, Format, Platform, SchematicId, TalosVersion};
use crate::process;

pub const JOBS_AT_ONCE: usize = 4;

#[derive(Serialize)]
pub struct Artifact {
    pub path: String,
    pub format: Format,
    pub platform: Platform,
    pub arch: Arch,
    pub secureboot: bool,
    pub talos: Option<TalosVersion>,
    pub schematic: Option<SchematicId>,
    pub installer: Option<String>,
    pub cached: bool,
    pub source: Source,
}

impl Job {
    pub fn is_cached(&self, fetcher: &Fetcher) -> bool {
        self.asset().is_some_and(|asset| fetcher.cached(asset).is_some())
    }
}

/// The jobs of a build, checked and ready to run.
pub struct Plan {
    pub jobs: Vec<Job>,
    pub lock_entries: LockEntries,
}

impl Plan {
    /// Resolves and checks every definition. A definition is checked against the Factory only if
    /// `is_available` is false for one of its jobs.
    pub async fn new(
        fetcher: &Fetcher,
        definitions: &[Definition],
        post_policy: PostPolicy,
        is_available: impl Fn(&Job) -> bool,
    ) -> Result<Self> {
        let mut problems = Problems::default();
        let (mut jobs, mut lock_entries) = (Vec::new(), LockEntries::default());
        for definition in definitions {
            let planned = match &definition.origin {
                Origin::File(path) => plan::from_file(definition, path),
                Origin::Factory(request) => {
                    resolve(fetcher, definition, request, post_policy, &is_available)
                        .await
                        .and_then(|release| {
                            lock_entries.release(request, &release);
                            plan::from_factory(definition, &release)
                        })
                }
            };
            jobs.extend(problems.keep(planned).into_iter().flatten());
        }
        problems.finish()?;
        Ok(Self { jobs, lock_entries })
    }

    pub fn assets(&self) -> Vec<&Asset> {
        self.jobs.iter().filter_map(Job::asset).collect()
    }
}

async fn resolve(
    fetcher: &Fetcher,
    definition: &Definition,
    request: &FactoryImage,
    post_policy: PostPolicy,
    is_available: impl Fn(&Job) -> bool,
) -> Result<Arc<Release>> {
    let mut release = Release::recall(request, &fetcher.factory, &fetcher.pins).await?;
    let mut problems = Problems::default();
    let jobs = problems.keep(plan::from_factory(definition, &Arc::new(release.clone())));
    let needs_factory = !jobs.is_some_and(|jobs| jobs.iter().all(is_available));
    let offered =
        if needs_factory { release.check_offered(&fetcher.factory).await } else { Ok(()) };
    problems.keep(release.check_fit(definition.variants()));
    problems.add_or_prefer_input(offered);
    problems.finish()?;
    if needs_factory {
        release.register(&fetcher.factory, post_policy).await?;
    } else {
        release.register_if_new(&fetcher.factory, post_policy).await;
    }
    Ok(Arc::new(release))
}

/// Returns the artifacts that were made, and the errors of the jobs that failed.
pub async fn build(
    fetcher: &Arc<Fetcher>,
    definitions: &[Definition],
    out: &Path,
) -> Result<(Vec<Artifact>, Result<()>)> {
    let is_current = |job: &Job| stamp::current(fetcher, job, &out.join(&job.file_name)).is_some();
    let is_available = |job: &Job| is_current(job) || job.is_cached(fetcher);
    let plan = Plan::new(fetcher, definitions, PostPolicy::Always, is_available).await?;
    fetcher.pins.check_frozen(&plan.lock_entries, &plan.assets())?;
    let Plan { jobs, mut lock_entries } = plan;
    check_outputs(&jobs, out)?;
    check_tools(jobs.iter().filter(|job| !is_current(job))).await?;

    let start = |(position, job): (usize, Job)| {
        let (fetcher, output) = (fetcher.clone(), out.join(&job.file_name));
        async move {
            let work =
                move || make::make(&fetcher, &job, &output).map(|source| (job, output, source));
            (position, process::blocking(work).await)
        }
    };
    let started = stream::iter(jobs.into_iter().enumerate()).map(start);
    let mut results: Vec<_> = started.buffer_unordered(JOBS_AT_ONCE).collect().await;
    results.sort_by_key(|(position, _)| *position);

    let mut problems = Problems::default();
    let mut artifacts = Vec::new();
    for (job, output, source) in results.into_iter().filter_map(|(_, made)| problems.keep(made)) {
        job.asset().inspect(|asset| lock_entries.download(asset, source.content));
        artifacts.push(describe(fetcher, &job, &output, source));
    }
    problems.keep(fetcher.pins.save(&lock_entries, problems.is_empty()));
    Ok((artifacts, problems.finish()))
}

/// Inspects each local disk, and checks that qemu-img is installed if a job needs it.
pub async fn check_tools(jobs: impl IntoIterator<Item = &Job>) -> Result<()> {
    if error::all(jobs.into_iter().map(needs_qemu_img))?.contains(&true) {
        qemu_img::require().await?;
    }
    Ok(())
}

fn needs_qemu_img(job: &Job) -> Result<bool> {
    let Method::Convert(size) = job.method else { return Ok(false) };
    let from_qcow2 = match &job.input {
        Input::File(path) => local::inspect(path)? == Some(DiskFormat::Qcow2),
        Input::Asset(_) => false,
    };
    Ok(from_qcow2 || size.is_some() || Driver::writing(job.format).is_some())
}

/// Refuses an output that would replace an input.
fn check_outputs(jobs: &[Job], out: &Path) -> Result<()> {
    if out.exists() && !out.is_dir() {
        return Err(
            Error::input(format!("--out {} is a file", out.display())).hint("name a folder")
        );
    }
    let inputs: HashMap<PathBuf, &PathBuf> = (jobs.iter())
        .filter_map(|job| match &job.input {
            Input::File(path) => Some((fs::canonicalize(path).ok()?, path)),
            Input::Asset(_) => None,
        })
        .collect();
    let replaced = |job: &Job| inputs.get(&fs::canonicalize(out.join(&job.file_name)).ok()?);
    match jobs.iter().find_map(replaced) {
        Some(input) => Err(Error::input(format!("the output would replace {}", input.display()))
            .hint("choose another folder with --out")),
        None => Ok(()),
    }
}

fn describe(fetcher: &Fetcher, job: &Job, output: &Path, source: Source) -> Artifact {
    let release = job.asset().map(|asset| &asset.release);
    Artifact {
        path: output.display().to_string(),
        format: job.format,
        platform: job.variant.platform,
        arch: job.variant.arch,
        secureboot: job.variant.secureboot,
        talos: release.map(|release| release.version.clone()),
        schematic: release.map(|release| release.id),
        installer: release.map(|release| release.installer(&fetcher.factory, job.variant)),
        cached: source.cached,
        source,
    }
}
