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

const MAX_ATTEMPTS: u32 = 6;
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
        deadline: Deadline,
    ) -> Result<Reply> {
        // Too large a message would end the stream for every call on it.
        check_size(call.encoded_len())?;
        self.0.deposit();
        let is_read = routing::request_id_of(&mut call).is_none();
        let (mut backoff, mut attempt, mut doubt) = (Backoff::default(), 0, None::<Error>);
        loop {
            let link = tier.map().pick(shard, is_read).map(Arc::clone);
            let result = match &link {
                Some(link) => deadline.bound(link.call(call.clone(), deadline)).await,
                None => Err(tier.all_down()),
            };
            let error = match result {
                Err(error) if may_pass(error.reason) => error,
                Err(error)
                    if error.reason == Reason::StoreFault || error.reason.is_about_access() =>
                {
                    return Err(doubt.unwrap_or(error));
                }
                result => return result,
            };
            attempt += 1;
            let is_lost = link.is_some_and(|link| !link.calls.is_up());
            let pause = if is_lost { Duration::ZERO } else { backoff.pause(error.retry_after) };
            let may_retry = attempt < MAX_ATTEMPTS && deadline.allows(pause);
            if !may_retry || !(is_lost || self.0.withdraw()) {
                // A later refusal must not hide that an earlier attempt may have been committed.
                return Err(doubt.filter(|_| error.reason != Reason::Unreachable).unwrap_or(error));
            }
            if !is_read && error.reason == Reason::Unreachable {
                doubt = Some(error);
            }
            tokio::time::sleep(pause).await;
        }
    }
}

fn may_pass(reason: Reason) -> bool {
    matches!(reason, Reason::Unreachable | Reason::TooStale | Reason::Overloaded)
}
