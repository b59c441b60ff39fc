//! `Batch`: operations run concurrently and share the size limit of one reply.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tao_model::{Reason, Result, limits};
use tao_proto::commit::weight_in_batch;
use tao_proto::{Encoded, Frames};
use tao_rpc::budget::{Charge, SMALL_REPLY_BYTES};

use super::hits::{PASS_BYTES, PASS_OPERATIONS};
use super::operation::{RequestContext, SMALL_OUTCOME_BYTES, Work};
use crate::read::render;

/// Every operation is guaranteed room for a small outcome. Larger outcomes share the rest of the
/// reply, first come first served.
struct ReplySpace {
    spare_bytes: AtomicUsize,
    charge: Mutex<Charge>,
}

impl ReplySpace {
    fn new(count: usize, charge: Charge) -> Self {
        Self { spare_bytes: Self::all_spare_bytes(count).into(), charge: charge.into() }
    }

    fn all_spare_bytes(count: usize) -> usize {
        limits::REPLY_BYTES - count * SMALL_OUTCOME_BYTES
    }

    fn spare_bytes(&self) -> usize {
        self.spare_bytes.load(Ordering::Relaxed)
    }

    fn max_outcome_bytes(&self) -> usize {
        SMALL_OUTCOME_BYTES + self.spare_bytes()
    }

    /// Sets room aside for writes' outcomes, which must be reported whatever their size.
    fn try_reserve(&self, bytes: usize) -> bool {
        let fits = bytes <= self.spare_bytes();
        if fits {
            self.spend(SMALL_OUTCOME_BYTES + bytes);
        }
        fits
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

/// The outcomes of a batch's plain hits, in order.
struct Hits {
    outcomes: Vec<u8>,
    /// The index of each other operation, and the offset in `outcomes` where its outcome belongs.
    left: Vec<(usize, usize)>,
}

impl Hits {
    fn answer(request: &RequestContext, operations: &Frames, space: &ReplySpace) -> Self {
        let (count, now) = (operations.len(), request.cache.now());
        let (mut outcomes, mut left, mut offset) = (Vec::with_capacity(128 * count), Vec::new(), 0);
        for first in (0..count).step_by(PASS_OPERATIONS) {
            let range = first..count.min(first + PASS_OPERATIONS);
            let out = (&mut outcomes, space.spare_bytes().min(PASS_BYTES));
            request.answer_hits((operations, range), now, out, |index, bytes| match bytes {
                0 => left.push((index, offset)),
                _ => {
                    space.spend(bytes);
                    offset += bytes;
                }
            });
        }
        Self { outcomes, left }
    }

    /// The whole reply, given the outcome of each operation that was left.
    fn merge(self, others: Vec<Vec<u8>>) -> Encoded {
        let bytes = self.outcomes.len() + others.iter().map(Vec::len).sum::<usize>();
        let (mut out, mut copied) = (Vec::with_capacity(bytes), 0);
        for (&(_, offset), outcome) in self.left.iter().zip(others) {
            out.extend_from_slice(&self.outcomes[copied..offset]);
            out.extend(outcome);
            copied = offset;
        }
        out.extend_from_slice(&self.outcomes[copied..]);
        Encoded(out)
    }
}

/// The reply, if no operation has to wait. Lets hits through while misses fill the memory budget.
fn answer_at_once(request: &RequestContext, operations: &Frames) -> Option<Encoded> {
    let space = ReplySpace::new(operations.len(), request.call.account.charge(0));
    let (hits, now) = (Hits::answer(request, operations, &space), request.cache.now());
    let outcome = |&(index, _): &(usize, usize)| {
        let mut out = Vec::new();
        let waiting =
            request.begin(operations.get(index), now, &mut out, space.max_outcome_bytes());
        space.spend(out.len());
        waiting.is_none().then_some(out)
    };
    let others = hits.left.iter().map(outcome).collect::<Option<_>>()?;
    Some(hits.merge(others))
}

/// How many operations the batch counts as, and the spare bytes that its writes' outcomes may need.
fn weigh(operations: &Frames, hits: &Hits) -> (usize, usize) {
    let weights = hits.left.iter().filter_map(|(index, _)| weight_in_batch(operations.get(*index)));
    weights.fold((operations.len(), 0), |(total, spare), (count, bytes)| {
        (total + count - 1, spare + bytes.saturating_sub(SMALL_OUTCOME_BYTES))
    })
}

/// Runs a batch. The batch can fail as a whole only before any operation has begun.
pub async fn run(request: &RequestContext, operations: Frames) -> Result<Encoded> {
    let (account, count) = (&request.call.account, operations.len());
    if !account.has_room_for_batch(count)
        && let Some(reply) = answer_at_once(request, &operations)
    {
        return Ok(reply);
    }
    let space = &ReplySpace::new(count, account.reserve_operations(count).await?);
    let mut hits = Hits::answer(request, &operations, space);
    if hits.left.is_empty() {
        return Ok(Encoded(hits.outcomes));
    }
    let (total, write_bytes) = weigh(&operations, &hits);
    if total > limits::BATCH_OPERATIONS {
        return Err(Reason::OverLimit.because(format!(
            "the batch has {total} operations, counting each write of a commit; send 1,000 at most"
        )));
    }
    // Reads give way to writes, so start again if the hits have taken the writes' room.
    if !space.try_reserve(write_bytes) {
        space.spare_bytes.store(ReplySpace::all_spare_bytes(count), Ordering::Relaxed);
        if !space.try_reserve(write_bytes) {
            return Err(render::too_large());
        }
        hits = Hits::answer(request, &operations, space);
    }
    hits.outcomes.shrink_to(2 * hits.outcomes.len());

    let (mut others, now) = (vec![Vec::new(); hits.left.len()], request.cache.now());
    let waiting = FuturesUnordered::new();
    for (out, &(index, _)) in others.iter_mut().zip(&hits.left) {
        let Some(rest) = request.begin(operations.get(index), now, out, space.max_outcome_bytes())
        else {
            out.shrink_to(2 * out.len());
            space.spend(out.len());
            continue;
        };
        // Free the capacity left by a reply that was rendered and then discarded.
        *out = Vec::new();
        let is_write = matches!(rest.work, Work::Write(..));

        let deadline = request.deadline_of(&rest, Duration::ZERO);
        let outcome = match rest.work {
            Work::Read(read) => {
                Either::Left(read.finish(request, deadline, || space.max_outcome_bytes()))
            }
            Work::Lookup(tag, lookup) => Either::Right(
                request.look_up(tag, lookup, deadline, || space.max_outcome_bytes()).boxed(),
            ),
            Work::Write(tag, call) => Either::Right(request.write(tag, *call, deadline)),
        };
        space.charge.lock().grow(size_of_val(&outcome));
        waiting.push(outcome.map(move |outcome| {
            if !is_write {
                space.spend(outcome.len());
            }
            *out = outcome;
        }));
    }
    drop(operations);
    waiting.count().await;
    Ok(hits.merge(others))
}
