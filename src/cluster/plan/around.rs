//! The steps before and after the nodes' own: images, machines and add-ons.

use super::{Action, Note, Plan, Step};
use crate::cluster::apply::removal::{Removal, wipe_of};
use crate::cluster::desired::addons::Change;
use crate::provider::{ResourceAction, ResourceChange, TargetPlan};
use crate::talos::diff;

pub fn whole(
    images: &[(String, String)],
    jobs: &TargetPlan,
    nodes: Plan,
    addons: &[Change],
) -> Plan {
    let mut plan = Plan { pending: nodes.pending, ..Plan::default() };
    let step = |action, name: &str, detail: &str| Step {
        action,
        name: name.into(),
        detail: detail.into(),
        diff: Vec::new(),
    };
    plan.steps.extend(images.iter().map(|(name, place)| step(Action::Publish, name, place)));
    for ResourceChange { action, name, detail, differences, monthly, .. } in &jobs.jobs {
        let action = match action {
            ResourceAction::Create => Action::Create,
            ResourceAction::Start => Action::Start,
            ResourceAction::Change => Action::Change,
            ResourceAction::Restart => Action::Restart,
            ResourceAction::Blocked => Action::Wait,
        };
        let diff =
            differences.iter().cloned().map(|(path, from, to)| diff::Change { path, from, to });
        plan.steps.push(Step { diff: diff.collect(), ..step(action, name, detail) });
        if let Some((amount, currency)) = monthly {
            plan.monthly
                .get_or_insert_with(|| super::Price { net: 0.0, currency: currency.clone() })
                .net += amount;
        }
    }
    plan.monthly.iter_mut().for_each(|price| price.net = (price.net * 100.0).round() / 100.0);
    // A machine that is yet to be made or started says why its node is silent.
    let is_explained = |step: &Step| {
        matches!(step.action, Action::Wait | Action::Boot)
            && jobs.jobs.iter().any(|job| {
                job.is_for(&step.name)
                    && matches!(
                        job.action,
                        ResourceAction::Create | ResourceAction::Start | ResourceAction::Blocked
                    )
            })
    };
    plan.steps.extend(nodes.steps.into_iter().filter(|step| !is_explained(step)));
    plan.notes = jobs
        .notes
        .iter()
        .cloned()
        .map(|(name, message)| Note { name, message })
        .chain(nodes.notes)
        .collect();
    for change in addons {
        match change {
            Change::Install(name, detail) => plan.steps.push(step(Action::Install, name, detail)),
            Change::Foreign(name) => plan.notes.push(Note {
                name: name.clone(),
                message: "a Helm release of that name is someone else's, and is left alone".into(),
            }),
        }
    }
    plan
}

impl Plan {
    pub fn add_removals(&mut self, orphans: &[Removal], replaced: Option<&Removal>, prunes: bool) {
        let step = |Removal { node_ref, machine }: &Removal, why: &str| {
            let end = match machine {
                Some((_, found)) => format!("destroys {} on {}", found.id, found.place),
                None => wipe_of(node_ref).to_string(),
            };
            Step {
                action: Action::Remove,
                name: node_ref.name.to_string(),
                detail: format!("{why}; {end}"),
                diff: Vec::new(),
            }
        };
        self.steps.splice(..0, replaced.map(|removal| step(removal, "to be made again")));
        match prunes {
            true => self
                .steps
                .extend(orphans.iter().map(|removal| step(removal, "it has left the project"))),
            false => self.pending.extend(orphans.iter().map(|removal| {
                step(removal, "it has left the project, which is for `talosimg up --prune`")
            })),
        }
    }

    /// Whether it has any step that `shown` lacks.
    pub fn is_beyond(&self, shown: &Self) -> bool {
        self.steps.iter().any(|step| !shown.has_step(step))
    }

    /// The detail may be worded by a node or a cloud, so it does not count.
    fn has_step(&self, step: &Step) -> bool {
        self.steps.iter().any(|own| {
            (own.action, &own.name) == (step.action, &step.name)
                && step.diff.iter().all(|change| own.diff.contains(change))
        })
    }

    /// The steps that would disturb a running node, and that `shown` could not know of.
    pub fn beyond(&self, shown: &Self) -> Self {
        let is_news = |step: &&Step| {
            matches!(
                step.action,
                Action::Update | Action::Reboot | Action::Restart | Action::Rejoin
            ) && !shown.has_step(step)
        };
        Self { steps: self.steps.iter().filter(is_news).cloned().collect(), ..Self::default() }
    }

    /// With a later look at the nodes in place of its own.
    pub fn with_nodes(&self, nodes: Self) -> Self {
        let of = |actions: &'static [Action]| {
            self.steps.iter().filter(|step| actions.contains(&step.action)).cloned()
        };
        let before =
            of(&[Action::Publish, Action::Create, Action::Start, Action::Change, Action::Restart]);
        Self {
            steps: before
                .chain(nodes.steps)
                .chain(of(&[Action::Install, Action::Remove]))
                .collect(),
            pending: self.pending.clone(),
            notes: nodes.notes,
            monthly: self.monthly.clone(),
            lacks_pending: self.lacks_pending,
        }
    }
}
