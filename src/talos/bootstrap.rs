//! Decides whether to bootstrap a cluster, and on which node.
//!
//! This needs care for two reasons. Talos keeps no flag that says a cluster was bootstrapped. And a
//! node that waits to join a cluster looks just like a node of a new one.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::model::NodeName;

/// The stored record of the bootstrap. `Pending` is written before the call, so that a rerun
/// repeats the call only on the same node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum Record {
    Pending { node: NodeName },
    Done,
}

/// The state of etcd on one control plane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Etcd {
    Unknown,
    /// The node is in maintenance mode, or is just leaving it. Its disk may still hold etcd data.
    Unconfigured,
    /// The node's storage is mounted and has no etcd data. The node waits to join or to be
    /// bootstrapped.
    Empty,
    HasData,
}

pub struct Evidence<'a> {
    pub record: Option<&'a Record>,
    pub control_planes: Vec<(&'a NodeName, Etcd)>,
    /// Whether the Kubernetes endpoint, or an etcd member outside the project, answers with this
    /// cluster's keys.
    pub answers_elsewhere: bool,
    /// Set by `--recreate`.
    pub may_recreate: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BootstrapDecision {
    Exists,
    /// Some control plane's state is unknown, so no node may be bootstrapped yet.
    Unknown,
    /// This node will be bootstrapped if every control plane turns out to be empty.
    Expected(NodeName),
    /// Every control plane is empty, so this node is to be bootstrapped now.
    Due(NodeName),
}

pub fn decide(evidence: &Evidence) -> Result<BootstrapDecision> {
    let any = |etcd| evidence.control_planes.iter().any(|(_, shown)| *shown == etcd);
    if any(Etcd::HasData) || evidence.answers_elsewhere {
        return Ok(BootstrapDecision::Exists);
    }
    let names = || evidence.control_planes.iter().map(|(name, _)| *name);
    // Choose by name, so that the choice does not depend on the order in the project file.
    let Some(first) = names().min().filter(|_| !any(Etcd::Unknown)) else {
        return Ok(BootstrapDecision::Unknown);
    };
    let recreate =
        "if the old cluster is gone for good, `talosimg up --recreate` creates an empty one";
    let node = match evidence.record {
        Some(Record::Pending { node }) if names().any(|name| name == node) => node,
        Some(Record::Pending { node }) if !evidence.may_recreate => {
            let message = format!(
                "{node} may have been bootstrapped, and is no longer a control plane in the \
                 project"
            );
            return Err(Error::input(message)
                .hint(format!("put the node back in the project; or {recreate}")));
        }
        Some(Record::Done) if !evidence.may_recreate => {
            let message =
                "this cluster was bootstrapped, and now no control plane has its etcd data";
            let restore = "to keep its data, run `talosimg etcd restore SNAPSHOT`";
            return Err(Error::input(message).hint(format!("{restore}; {recreate}")));
        }
        _ => first,
    };
    Ok(if any(Etcd::Unconfigured) { BootstrapDecision::Expected } else { BootstrapDecision::Due }(
        node.clone(),
    ))
}

#[cfg(test)]
mod tests {
    use super::Etcd::*;
    use super::*;

    #[test]
    fn only_a_cluster_that_is_nowhere_is_founded() {
        let [a, b, gone] = ["a", "b", "gone"].map(|name| name.parse::<NodeName>().unwrap());
        let pending = |node: &NodeName| Some(Record::Pending { node: node.clone() });
        let due = |node: &NodeName| Some(BootstrapDecision::Due(node.clone()));
        for (record, [on_b, on_a], answers_elsewhere, may_recreate, expected) in [
            (None, [Empty, Empty], false, false, due(&a)),
            (
                None,
                [Empty, Unconfigured],
                false,
                false,
                Some(BootstrapDecision::Expected(a.clone())),
            ),
            (None, [Unknown, Empty], false, true, Some(BootstrapDecision::Unknown)),
            (None, [HasData, Empty], false, true, Some(BootstrapDecision::Exists)),
            (None, [Empty, Empty], true, true, Some(BootstrapDecision::Exists)),
            (pending(&b), [Empty, Empty], false, true, due(&b)),
            (pending(&b), [Empty, Unknown], false, false, Some(BootstrapDecision::Unknown)),
            (pending(&gone), [Empty, Empty], false, false, None),
            (Some(Record::Done), [Empty, Unconfigured], false, false, None),
            (Some(Record::Done), [Unknown, HasData], false, false, Some(BootstrapDecision::Exists)),
            (Some(Record::Done), [Empty, Empty], false, true, due(&a)),
        ] {
            let control_planes = vec![(&b, on_b), (&a, on_a)];
            let evidence = Evidence {
                record: record.as_ref(),
                control_planes,
                answers_elsewhere,
                may_recreate,
            };
            assert_eq!(decide(&evidence).ok(), expected, "{record:?} {on_a:?} {on_b:?}");
        }
    }
}
