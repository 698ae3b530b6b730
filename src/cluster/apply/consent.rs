//! Asks the user again when a run finds a step that would disturb a running node, and that was not
//! in the confirmed plan.

use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::cluster::plan::{Plan, Step};
use crate::error::Result;

#[async_trait(?Send)]
pub trait Confirm {
    /// Asks about the disturbing steps of `plan` that the user has not seen. Returns whether it
    /// asked, because the caller must then observe the node again.
    async fn confirm(&self, plan: &Plan) -> Result<bool>;
}

pub struct Consent<F> {
    /// Shows a plan, and returns only if the user agrees.
    ask: F,
    /// All that the user has agreed to, or their refusal. The mutex allows one question at a time.
    confirmed: Mutex<Result<Plan>>,
}

impl<F> Consent<F> {
    pub fn new(confirmed: Plan, ask: F) -> Self {
        Self { ask, confirmed: Mutex::new(Ok(confirmed)) }
    }
}

#[async_trait(?Send)]
impl<F: AsyncFn(&Plan) -> Result<()>> Confirm for Consent<F> {
    async fn confirm(&self, plan: &Plan) -> Result<bool> {
        if !plan.steps.iter().any(Step::disturbs_a_node) {
            return Ok(false);
        }
        let mut state = self.confirmed.lock().await;
        let confirmed = state.as_mut().map_err(|refusal| refusal.clone())?;
        let steps = plan.steps_beyond(confirmed).filter(|step| step.disturbs_a_node());
        let unconfirmed = Plan { steps: steps.cloned().collect(), ..Plan::default() };
        if unconfirmed.steps.is_empty() {
            return Ok(false);
        }
        confirmed.steps.extend(unconfirmed.steps.iter().cloned());
        (self.ask)(&unconfirmed).await.inspect_err(|refusal| *state = Err(refusal.clone()))?;
        Ok(true)
    }
}
