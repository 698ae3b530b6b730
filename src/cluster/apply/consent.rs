//! No running node is disturbed by a step that the user has not seen.

use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::cluster::plan::Plan;
use crate::error::Result;

#[async_trait(?Send)]
pub trait Confirm {
    /// Asks about the disturbing steps of `plan` that are new. Returns whether there were any,
    /// since what was seen before a question is outdated after it.
    async fn confirm(&self, plan: &Plan) -> Result<bool>;
}

pub struct Consent<F> {
    /// Shows a plan, and returns only if the user agrees.
    ask: F,
    /// All that the user has agreed to, or the refusal. The lock keeps to one question at a time.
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
        if plan.beyond(&Plan::default()).steps.is_empty() {
            return Ok(false);
        }
        let mut state = self.confirmed.lock().await;
        let confirmed = state.as_mut().map_err(|refusal| refusal.clone())?;
        let news = plan.beyond(confirmed);
        if news.steps.is_empty() {
            return Ok(false);
        }
        confirmed.steps.extend(news.steps.iter().cloned());
        (self.ask)(&news).await.inspect_err(|refusal| *state = Err(refusal.clone()))?;
        Ok(true)
    }
}
