//! Gathers concurrent requests into batches for a few workers. An idle worker starts at once, so
//! batches form only from what had to wait anyway.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tao_model::{Reason, Result};
use tao_store::StoreError;
use tokio::sync::oneshot;

const MAX_QUEUED: usize = 32_768;

/// Answers every request of a batch, in order.
type Run<Q, A> = dyn Fn(Vec<Q>) -> BoxFuture<'static, Result<Vec<A>, StoreError>> + Send + Sync;
type Job<Q, A> = (Q, oneshot::Sender<Result<A>>);

pub struct Batcher<Q, A> {
    state: Mutex<State<Q, A>>,
    max_batch: usize,
    run: Box<Run<Q, A>>,
}

struct State<Q, A> {
    queue: VecDeque<Job<Q, A>>,
    idle_workers: usize,
}

impl<Q: Clone + Send + 'static, A: Send + 'static> Batcher<Q, A> {
    pub fn new(workers: usize, max_batch: usize, run: Box<Run<Q, A>>) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State { queue: VecDeque::new(), idle_workers: workers }),
            max_batch,
            run,
        })
    }

    pub async fn ask(self: &Arc<Self>, request: Q) -> Result<A> {
        let (sender, receiver) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.queue.len() >= MAX_QUEUED {
                return Err(Reason::Overloaded
                    .because("too many reads are waiting for the database; retry later"));
            }
            state.queue.push_back((request, sender));
            // One worker is called for each batch's worth, since a worker takes all that it finds.
            if state.idle_workers > 0 && (state.queue.len() - 1).is_multiple_of(self.max_batch) {
                state.idle_workers -= 1;
                tokio::spawn(Arc::clone(self).work());
            }
        }
        crate::database::answer_in_time(receiver).await
    }

    async fn work(self: Arc<Self>) {
        while let Some(batch) = self.next_batch() {
            // Halving finds the request at fault, and the size that fits in memory.
            let mut parts = vec![batch];
            while let Some(mut jobs) = parts.pop() {
                let requests = jobs.iter().map(|(request, _)| request.clone()).collect();
                match (self.run)(requests).await {
                    Ok(answers) => jobs
                        .into_iter()
                        .zip(answers)
                        .for_each(|((_, to), answer)| _ = to.send(Ok(answer))),
                    Err(error) if error.is_about_content() && jobs.len() > 1 => {
                        parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                    }
                    Err(error) => {
                        jobs.into_iter().for_each(|(_, to)| _ = to.send(Err((&error).into())))
                    }
                }
            }
        }
    }

    fn next_batch(&self) -> Option<Vec<Job<Q, A>>> {
        let mut state = self.state.lock();
        let waiting =
            std::iter::from_fn(|| state.queue.pop_front()).filter(|(_, to)| !to.is_closed());
        let batch: Vec<_> = waiting.take(self.max_batch).collect();
        state.idle_workers += usize::from(batch.is_empty());
        (!batch.is_empty()).then_some(batch)
    }
}
