//! Sends a call, and again if it failed for a cause that may pass.
//!
//! Retries add load just when a cluster has too much, so they are drawn from a budget that calls
//! earn. Leaving a follower that is down adds none, and is free.

use std::sync::Arc;
use std::time::Duration;

use tao_link::{Backoff, Deadline};
use tao_model::{Error, Reason, Result, Shard};
use tao_proto::request::check_size;
use tao_proto::routing;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tower::retry::budget::{Budget, TpsBudget};

use crate::tier::Tier;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A call with more than the default time-out has as many as fit into that.
const MAX_ATTEMPTS: u32 = 6;
/// Servers remember a request id for ten minutes. A later repeat could apply a write twice.
const MAX_WRITE_TIME: Duration = Duration::from_mins(9);
/// How many different earlier causes an error names.
const MAX_CAUSES: usize = 3;
const BUDGET_WINDOW: Duration = Duration::from_secs(10);
/// Enough for the writes that are under way when a leader dies.
const FREE_RETRIES_PER_SECOND: u32 = 100;
const RETRIES_PER_CALL: f32 = 0.1;

pub struct Retrier(TpsBudget);

impl Default for Retrier {
    fn default() -> Self {
        Self(TpsBudget::new(BUDGET_WINDOW, FREE_RETRIES_PER_SECOND, RETRIES_PER_CALL))
    }
}

impl Retrier {
    /// A write must have its request id.
    pub async fn call(
        &self,
        tier: &Tier,
        shard: Shard,
        mut call: Call,
        timeout: Duration,
    ) -> Result<Reply> {
        // Too large a message would end the stream for every call on it.
        check_size(call.encoded_len())?;
        self.0.deposit();
        let is_read = routing::request_id_of(&mut call).is_none();
        let timeout = if is_read { timeout } else { timeout.min(MAX_WRITE_TIME) };
        let (deadline, is_persistent) = (Deadline::after(timeout), timeout > DEFAULT_TIMEOUT);
        let (mut backoff, mut failures) = (Backoff::default(), Failures::default());
        loop {
            let link = tier.map().pick(shard, is_read).map(Arc::clone);
            let result = match &link {
                Some(link) => deadline.bound(link.call(call.clone(), deadline)).await,
                None => Err(tier.all_down()),
            };
            let error = match result {
                Err(error) if may_pass(error.reason) => error,
                Err(error)
                    if matches!(error.reason, Reason::StoreFault | Reason::Expired)
                        || error.reason.is_about_access() =>
                {
                    return Err(failures.end_with(error));
                }
                result => return result,
            };
            let is_lost = link.is_some_and(|link| !link.calls.is_up());
            let mut pause = if is_lost { Duration::ZERO } else { backoff.pause(error.retry_after) };
            loop {
                let has_attempts = is_persistent || failures.count + 1 < MAX_ATTEMPTS;
                let may_retry = has_attempts && deadline.allows(pause);
                if may_retry && (is_lost || self.0.withdraw()) {
                    break;
                }
                if !may_retry || !is_persistent {
                    return Err(failures.end_with(error));
                }
                // It has the time to wait for the budget.
                tokio::time::sleep(pause).await;
                pause = backoff.pause(None);
            }
            failures.add(error, is_read);
            tokio::time::sleep(pause).await;
        }
    }
}

/// The attempts of one call that have failed and were repeated.
#[derive(Default)]
struct Failures {
    count: u32,
    /// The first few different messages.
    causes: Vec<String>,
    /// A failure after which the write may have been committed.
    doubt: Option<Error>,
}

impl Failures {
    fn add(&mut self, error: Error, is_read: bool) {
        self.count += 1;
        if self.causes.len() < MAX_CAUSES && !self.causes.contains(&error.message) {
            self.causes.push(error.message.clone());
        }
        if !is_read && error.reason == Reason::Unreachable {
            self.doubt = Some(error);
        }
    }

    /// A later refusal must not hide that an earlier attempt may have been committed.
    fn end_with(mut self, last: Error) -> Error {
        let is_in_doubt = matches!(last.reason, Reason::Unreachable | Reason::Expired);
        let (reason, retry_after) = match self.doubt.filter(|_| !is_in_doubt) {
            Some(doubt) => (doubt.reason, doubt.retry_after),
            None => (last.reason, last.retry_after),
        };
        self.causes.retain(|cause| *cause != last.message);
        let message = match self.causes.is_empty() {
            true => last.message,
            false => format!("{} (earlier attempts: {})", last.message, self.causes.join(" | ")),
        };
        Error { reason, message, retry_after }
    }
}

fn may_pass(reason: Reason) -> bool {
    matches!(reason, Reason::Unreachable | Reason::TooStale | Reason::Overloaded)
}
