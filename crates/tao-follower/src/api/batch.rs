//! `Batch`: operations run concurrently and share the size limit of one reply.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tao_model::{Result, limits};
use tao_proto::{Encoded, Frames};
use tao_rpc::budget::{Charge, SMALL_REPLY_BYTES};

use super::operation::{RequestContext, SMALL_OUTCOME_BYTES, Work};
use super::prefetch;

/// Every operation is guaranteed room for a small outcome. Larger outcomes share the rest of the
/// reply, first come first served.
struct ReplySpace {
    spare_bytes: AtomicUsize,
    charge: Mutex<Charge>,
}

impl ReplySpace {
    fn new(count: usize, charge: Charge) -> Self {
        let spare_bytes = limits::REPLY_BYTES - count * SMALL_OUTCOME_BYTES;
        Self { spare_bytes: spare_bytes.into(), charge: charge.into() }
    }
    fn max_outcome_bytes(&self) -> usize {
        SMALL_OUTCOME_BYTES + self.spare_bytes.load(Ordering::Relaxed)
    }

    /// Needs no atomic update: only the batch's task spends, and it does not await after checking.
    fn spend(&self, outcome_bytes: usize) {
        self.spare_bytes
            .store(self.max_outcome_bytes().saturating_sub(outcome_bytes), Ordering::Relaxed);
        if outcome_bytes > SMALL_REPLY_BYTES {
            self.charge.lock().grow(outcome_bytes);
        }
    }
}

/// The reply, if no operation has to wait. Lets hits through while misses fill the memory budget.
fn answer_at_once(request: &RequestContext, operations: &Frames) -> Option<Encoded> {
    let space = ReplySpace::new(operations.0.len(), request.call.account.charge(0));
    let (mut out, now) = (Vec::new(), request.cache.now());
    for encoded in &operations.0 {
        let offset = out.len();
        if request.begin(encoded, now, &mut out, space.max_outcome_bytes()).is_some() {
            return None;
        }
        space.spend(out.len() - offset);
    }
    Some(Encoded(out))
}

/// Runs a batch. The batch can fail as a whole only before any operation has begun.
pub async fn run(request: &RequestContext, operations: Frames) -> Result<Encoded> {
    let (cache, account, count) = (&request.cache, &request.call.account, operations.0.len());
    if !account.has_room_for_batch(count)
        && let Some(reply) = answer_at_once(request, &operations)
    {
        return Ok(reply);
    }
    let space = &ReplySpace::new(count, account.reserve_operations(count).await?);
    prefetch::operations(cache, &operations.0);
    let (mut ready, now) = (Vec::with_capacity(128 * count), cache.now());
    let waiting = FuturesUnordered::new();
    for (index, encoded) in operations.0.into_iter().enumerate() {
        let offset = ready.len();
        let Some(rest) = request.begin(&encoded, now, &mut ready, space.max_outcome_bytes()) else {
            space.spend(ready.len() - offset);
            continue;
        };
        let deadline = request.deadline_of(&rest, Duration::ZERO);
        let outcome = match rest.work {
            Work::Read(read) => {
                Either::Left(read.finish(request, deadline, || space.max_outcome_bytes()))
            }
            Work::Write(tag, call) => Either::Right(request.write(tag, *call, deadline)),
        };
        space.charge.lock().grow(size_of_val(&outcome));
        waiting.push(outcome.map(move |outcome| {
            space.spend(outcome.len());
            (index, offset, outcome)
        }));
    }
    if waiting.is_empty() {
        return Ok(Encoded(ready));
    }

    ready.shrink_to(2 * ready.len());
    let mut late: Vec<_> = waiting.collect().await;
    late.sort_unstable_by_key(|(index, ..)| *index);
    let (mut out, mut copied) = (Vec::new(), 0);
    for (_, offset, outcome) in late {
        out.extend_from_slice(&ready[copied..offset]);
        out.extend(outcome);
        copied = offset;
    }
    out.extend_from_slice(&ready[copied..]);
    Ok(Encoded(out))
}
