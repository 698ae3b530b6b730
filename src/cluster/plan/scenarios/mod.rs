//! Runs the planner on every file in `tests/scenarios/`. `docs/architecture.md` explains them.

mod file;
mod observed;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use self::file::{Command, Scenario};
use super::{Plan, PlanOptions, Step, SyncOptions};
use crate::cluster::desired::DesiredCluster;
use crate::cluster::load::{FactoryAccess, Loaded};
use crate::error::Result;
use crate::image::cache::Cache;
use crate::image::factory::{Factory, Network};
use crate::image::{Fetcher, Pins};
use crate::project::Project;
use crate::yaml::Document;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios");

#[tokio::test]
async fn every_scenario_gives_its_plan_or_its_refusal() {
    let (cache, mut clusters) = (tempfile::tempdir().unwrap(), BTreeMap::new());
    let entries = std::fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries.filter(|path| path.is_file()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    let mut failures = Vec::new();
    for path in paths {
        let document = Document::read(&path).unwrap();
        let scenario: Scenario = document.decode().unwrap_or_else(|error| panic!("{error}"));
        if !clusters.contains_key(&scenario.project) {
            let desired = desire(&scenario.project, cache.path()).await;
            clusters.insert(
                scenario.project.clone(),
                desired.unwrap_or_else(|error| panic!("{error}")),
            );
        }
        let desired = clusters.get_mut(&scenario.project).unwrap();
        desired.has_new_secrets = scenario.has_new_secrets;
        if let Err(failure) = compare(&scenario, plan(&scenario, &document, desired)) {
            failures.push(format!("{}: {failure}", path.file_name().unwrap().display()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

async fn desire(project: &str, cache: &Path) -> Result<DesiredCluster> {
    let project = Project::find(Some(&Path::new(FOLDER).join("projects").join(project)))?.unwrap();
    let cache = Arc::new(Cache::open(cache)?);
    let factory =
        Factory::new(Factory::parse_url("http://127.0.0.1:1")?, Network::Offline, cache.clone())?;
    let fetcher =
        Fetcher::new(factory, cache, Pins::open(Some(&project), Network::Offline, false)?);
    let loaded = Loaded::read(&project, &fetcher, FactoryAccess::VersionOnly).await?;
    let (mut desired, node_list) = loaded.desire(loaded.locked_allocations())?;
    desired.releases = loaded.releases(&desired, &node_list).await?;
    Ok(desired)
}

fn plan(scenario: &Scenario, document: &Document, desired: &DesiredCluster) -> Result<Plan> {
    let observed = observed::build(scenario, document, desired);
    let Scenario { recreate, prune, .. } = *scenario;
    match scenario.command {
        Command::Up => {
            let options = PlanOptions {
                recreate,
                sync: SyncOptions { prune, ..SyncOptions::default() },
                replace: Vec::from_iter(scenario.replace.clone()),
                ..PlanOptions::default()
            };
            super::up(desired, &observed, &options)
                .and_then(|up| up.upgrade_check.map(|()| up.plan))
        }
        Command::Upgrade => super::upgrades(
            desired,
            &observed.nodes,
            (&observed.registered?, &observed.upgrade?),
            None,
        )
        .map(|upgrade| upgrade.plan),
    }
}

fn compare(scenario: &Scenario, outcome: Result<Plan>) -> Result<(), String> {
    let words = |steps: &[Step]| -> Vec<String> {
        steps
            .iter()
            .map(|step| format!("{} {}", format!("{:?}", step.action).to_lowercase(), step.subject))
            .collect()
    };
    match (outcome, &scenario.expect, &scenario.refuses) {
        (Err(error), None, Some(text)) if error.to_string().contains(text) => Ok(()),
        (Err(error), ..) => Err(format!("refused with: {error}")),
        (Ok(plan), expected, refusal) => {
            let (steps, pending) = (words(&plan.steps), words(&plan.pending));
            let notes: Vec<String> = plan.notes.iter().map(ToString::to_string).collect();
            let has_the_notes = notes.len() == scenario.notes.len()
                && notes.iter().zip(&scenario.notes).all(|(note, text)| note.contains(text));
            match refusal.is_none()
                && expected.as_ref() == Some(&steps)
                && pending == scenario.pending
                && has_the_notes
            {
                true => Ok(()),
                false => Err(format!("planned {steps:?}, pending {pending:?}, notes {notes:?}")),
            }
        }
    }
}
