//! The steps that come before the nodes' own: images, machines and shared resources.

use super::steps::{Action, Plan, Price, Step};
use crate::cluster::observed::MissingImage;
use crate::model::Subject;
use crate::provider::{ResourceAction, ResourceChange, TargetPlan};
use crate::talos::diff::Change;

pub fn plan(images: &[MissingImage], targets: &TargetPlan) -> Plan {
    let mut plan = Plan::default();
    for MissingImage { name, place } in images {
        plan.step(Action::Publish, Subject::Image(name.clone()), format!("to {place}"));
    }
    for ResourceChange { action, subject, detail, differences, monthly, .. } in &targets.changes {
        let action = match action {
            ResourceAction::Create => Action::Create,
            ResourceAction::Start => Action::Start,
            ResourceAction::Change => Action::Change,
            ResourceAction::Restart => Action::Restart,
            ResourceAction::Blocked => Action::Wait,
        };
        let diff = differences.iter().cloned().map(|(path, from, to)| Change { path, from, to });
        plan.steps
            .push(Step { diff: diff.collect(), ..Step::new(action, subject.clone(), detail) });
        if let Some((amount, currency)) = monthly {
            plan.monthly
                .get_or_insert_with(|| Price { net: 0.0, currency: currency.clone() })
                .net += amount;
        }
    }
    plan.monthly.iter_mut().for_each(|price| price.net = (price.net * 100.0).round() / 100.0);
    targets.notes.iter().for_each(|(subject, message)| plan.note(subject.clone(), message));
    plan
}

/// Whether the targets' plan already explains this step. A node cannot answer before its machine is
/// created or started, so the plan leaves out the wait for it.
pub fn explains(targets: &TargetPlan, step: &Step) -> bool {
    use ResourceAction::{Blocked, Create, Start};
    matches!(step.action, Action::Wait | Action::Boot)
        && (targets.changes.iter()).any(|change| {
            change.subject == step.subject && matches!(change.action, Create | Start | Blocked)
        })
}
