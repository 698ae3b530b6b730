//! Decides which machines `up` switches on.

use super::steps::{Action, Plan, Step};
use crate::cluster::observed::{Observed, Power};
use crate::error::Result;
use crate::model::NodeName;
use crate::power::PowerState;
use crate::project::PowerKind;

/// A machine that is on and silent is never cycled. It may be in service at another address, or
/// behind a fault of the network. Only the node of `--replace` is known to be out of service.
pub fn add(plan: &mut Plan, observed: &Observed, replaced: &[NodeName]) -> Result<()> {
    let mut steps = Vec::new();
    for Power { node, kind, state, may_be_installed } in &observed.power {
        let detail = match state {
            Err(error) if replaced.contains(node) => {
                return Err(error.clone().context(format_args!("{node}: cannot reach its BMC")));
            }
            Err(error) => {
                plan.note(
                    node,
                    format!("its BMC cannot be reached, so switch it on by hand: {error}"),
                );
                continue;
            }
            Ok(_) if *kind == PowerKind::Wol => "wake it on LAN",
            Ok(_) if replaced.contains(node) => {
                "switch it on or cycle it for one network boot, if it does not come back by itself"
            }
            Ok(PowerState::Off) if *may_be_installed => {
                "switch it on in its own boot order, because it may be installed"
            }
            Ok(PowerState::Off) => "switch it on for one network boot",
            Ok(_) => {
                let message = format!(
                    "it is not off and does not answer, so it is left alone; if it is not in service and \
                     does not boot by itself, run `talosimg power cycle --netboot {node}`"
                );
                plan.note(node, message);
                continue;
            }
        };
        steps.push(Step::new(Action::Power, node, detail));
    }
    let at =
        plan.steps.iter().position(|step| step.action == Action::Boot).unwrap_or(plan.steps.len());
    plan.steps.splice(at..at, steps);
    Ok(())
}
