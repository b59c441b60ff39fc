//! `Batch`: operations run concurrently and share the size of one reply.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tao_model::limits;
use tao_proto::{Encoded, Frames};

use crate::operation::{Carrier, SMALL_OUTCOME_BYTES, Waiting};
use crate::preview;

/// Every operation is sure of room for a small outcome. Larger ones share the rest, first come
/// first served.
struct Budget {
    spare_bytes: AtomicUsize,
}

impl Budget {
    fn max_outcome_bytes(&self) -> usize {
        SMALL_OUTCOME_BYTES + self.spare_bytes.load(Ordering::Relaxed)
    }

    /// Only the batch's own task spends, with no wait between asking and spending.
    fn spend(&self, outcome_bytes: usize) {
        self.spare_bytes
            .store(self.max_outcome_bytes().saturating_sub(outcome_bytes), Ordering::Relaxed);
    }
}

pub async fn run(carrier: &Carrier, operations: Frames) -> Encoded {
    let graph = &carrier.graph;
    preview::prefetch(graph, &operations.0);
    let budget = &Budget {
        spare_bytes: (limits::REPLY_BYTES - operations.0.len() * SMALL_OUTCOME_BYTES).into(),
    };
    let (mut ready, now) = (Vec::with_capacity(128 * operations.0.len()), graph.mirror.now());
    let waiting = FuturesUnordered::new();
    for (index, encoded) in operations.0.into_iter().enumerate() {
        let offset = ready.len();
        let Some(rest) = carrier.begin(&encoded, now, &mut ready, budget.max_outcome_bytes())
        else {
            budget.spend(ready.len() - offset);
            continue;
        };
        waiting.push(async move {
            let outcome = match rest {
                Waiting::Read(read, deadline) => {
                    read.finish(graph, deadline, || budget.max_outcome_bytes()).await
                }
                Waiting::Write(write) => write.await,
            };
            budget.spend(outcome.len());
            (index, offset, outcome)
        });
    }
    if waiting.is_empty() {
        return Encoded(ready);
    }

    let mut late: Vec<_> = waiting.collect().await;
    late.sort_unstable_by_key(|(index, ..)| *index);
    let (mut out, mut copied) = (Vec::new(), 0);
    for (_, offset, outcome) in late {
        out.extend_from_slice(&ready[copied..offset]);
        out.extend(outcome);
        copied = offset;
    }
    out.extend_from_slice(&ready[copied..]);
    Encoded(out)
}
