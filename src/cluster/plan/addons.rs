//! Decides which Helm releases to install.

use super::steps::{Action, Plan};
use crate::cluster::desired::Release;
use crate::cluster::observed::Revision;
use crate::model::Subject;

#[derive(Clone, Copy, PartialEq)]
pub enum ReleaseAction {
    Keep,
    /// The text is added to the step's detail.
    Install(&'static str),
    /// Someone else made the last revision, so talosimg does not touch the release.
    LeaveForeign,
}

pub fn release_action(release: &Release, last: Option<&Revision>) -> ReleaseAction {
    match last {
        None => ReleaseAction::Install(""),
        Some(Revision { inputs: None, .. }) => ReleaseAction::LeaveForeign,
        Some(Revision { status, .. }) if status != "deployed" => {
            ReleaseAction::Install(", again, since the last attempt did not end well")
        }
        Some(Revision { inputs, .. }) if inputs.as_ref() == Some(&release.digest) => {
            ReleaseAction::Keep
        }
        Some(_) => {
            ReleaseAction::Install(", as an upgrade, since its chart, values or token changed")
        }
    }
}

pub fn installs_any(releases: &[Release], revisions: &[Option<Revision>]) -> bool {
    let mut actions = releases
        .iter()
        .zip(revisions)
        .map(|(release, last)| release_action(release, last.as_ref()));
    actions.any(|action| matches!(action, ReleaseAction::Install(_)))
}

pub fn add(plan: &mut Plan, releases: &[Release], revisions: &[Option<Revision>]) {
    for (release, last) in releases.iter().zip(revisions) {
        let (chart, subject) = (&release.chart, Subject::Addon(release.name().into()));
        match release_action(release, last.as_ref()) {
            ReleaseAction::Keep => {}
            ReleaseAction::Install(why) => {
                let source = chart
                    .version
                    .as_ref()
                    .map_or("its local chart".into(), |version| format!("chart {version}"));
                plan.step(
                    Action::Install,
                    subject,
                    format!("{source} in {}{why}", chart.namespace),
                );
            }
            ReleaseAction::LeaveForeign => {
                plan.note(
                    subject,
                    "a Helm release of that name is someone else's, and is left alone",
                );
            }
        }
    }
}
