//! Gathers concurrent requests into batches for a few workers. An idle worker starts at once, so
//! batches form only from what had to wait anyway.
//!
//! A request that would wait over half of the limit, at the pace of the last batches, is refused at
//! once. One that reaches the limit all the same is refused then, so the database's time always goes
//! to callers who are still there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tao_link::Deadline;
use tao_model::{Error, Result};
use tao_node::telemetry::trace;
use tao_store::StoreError;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::Span;

use crate::database::answer_in_time;
use crate::gate::{Gate, Turn};

const MAX_QUEUED: usize = 32_768;

/// Answers every request of a batch, in order.
type Run<Q, A> = dyn Fn(Vec<Q>) -> BoxFuture<'static, Result<Vec<A>, StoreError>> + Send + Sync;

#[derive(Clone, Copy)]
pub struct Limits {
    pub workers: usize,
    pub batch: usize,
    pub wait: Duration,
}

pub struct Batcher<Q, A> {
    state: Mutex<State<Q, A>>,
    limits: Limits,
    gate: Arc<Gate>,
    run: Box<Run<Q, A>>,
}

struct State<Q, A> {
    queue: VecDeque<Job<Q, A>>,
    idle_workers: usize,
    /// How long the last two batches took. The shorter counts, so that one hiccup refuses nobody.
    batch_times: [Duration; 2],
}

struct Job<Q, A> {
    request: Q,
    queued_at: Instant,
    deadline: Deadline,
    reply_to: oneshot::Sender<Result<A>>,
    span: Span,
}

impl<Q: Clone + Send + 'static, A: Send + 'static> Batcher<Q, A> {
    pub fn new(limits: Limits, gate: &Arc<Gate>, run: Box<Run<Q, A>>) -> Arc<Self> {
        let state = Mutex::new(State {
            queue: VecDeque::new(),
            idle_workers: limits.workers,
            batch_times: Default::default(),
        });
        Arc::new(Self { state, limits, gate: Arc::clone(gate), run })
    }

    pub async fn ask(self: &Arc<Self>, request: Q, deadline: Deadline) -> Result<A> {
        self.gate.check().map_err(|error| Error::from(&error))?;
        let ((reply_to, receiver), queued_at) = (oneshot::channel(), Instant::now());
        {
            let mut state = self.state.lock();
            self.refuse_overdue(&mut state, queued_at);
            if state.queue.len() >= MAX_QUEUED
                || self.expected_wait(&state, queued_at) > self.limits.wait / 2
            {
                return Err(self.overloaded());
            }
            state.queue.push_back(Job {
                request,
                queued_at,
                deadline,
                reply_to,
                span: trace::current(),
            });
            // One worker is called for each batch's worth, since a worker takes all that it finds.
            if state.idle_workers > 0 && (state.queue.len() - 1).is_multiple_of(self.limits.batch) {
                state.idle_workers -= 1;
                tokio::spawn(Arc::clone(self).work());
            }
        }
        answer_in_time(receiver).await
    }

    /// Never less than the oldest has waited already, which covers a database that has stalled.
    fn expected_wait(&self, state: &State<Q, A>, now: Instant) -> Duration {
        let at_once = self.limits.batch * self.limits.workers.min(self.gate.turns());
        let rounds = (state.queue.len() / at_once) as u32;
        let waited = state.queue.front().map_or(Duration::ZERO, |job| now - job.queued_at);
        waited.max(state.batch_times[0].min(state.batch_times[1]) * rounds)
    }

    fn overloaded(&self) -> Error {
        let error = Error::overloaded("too many reads are waiting for the database");
        Error { retry_after: Some(self.limits.wait / 2), ..error }
    }

    fn refuse_overdue(&self, state: &mut State<Q, A>, now: Instant) {
        while let Some(job) = state.queue.pop_front_if(|job| now - job.queued_at > self.limits.wait)
        {
            _ = job.reply_to.send(Err(self.overloaded()));
        }
    }

    async fn work(self: Arc<Self>) {
        loop {
            // The turn comes first, so that the batch has all that arrived while waiting for it.
            let turn = self.gate.turn().await;
            let Some(batch) = self.next_batch() else { return };
            let started = Instant::now();
            self.answer(&turn, batch).await;
            let times = &mut self.state.lock().batch_times;
            *times = [times[1], started.elapsed()];
        }
    }

    /// Halving finds the request at fault, and the size that fits in memory.
    async fn answer(&self, turn: &Turn<'_>, batch: Vec<Job<Q, A>>) {
        let mut parts = vec![batch];
        while let Some(mut jobs) = parts.pop() {
            let _spans = trace::shared_step(jobs.iter().map(|job| &job.span), "SQL read");
            let requests = jobs.iter().map(|job| job.request.clone()).collect();
            match turn.run((self.run)(requests)).await {
                Ok(answers) => jobs
                    .into_iter()
                    .zip(answers)
                    .for_each(|(job, answer)| _ = job.reply_to.send(Ok(answer))),
                Err(error) if error.is_about_content() && jobs.len() > 1 => {
                    parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                }
                Err(error) => {
                    jobs.into_iter().for_each(|job| _ = job.reply_to.send(Err((&error).into())))
                }
            }
        }
    }

    fn next_batch(&self) -> Option<Vec<Job<Q, A>>> {
        let (mut state, mut batch) = (self.state.lock(), Vec::new());
        self.refuse_overdue(&mut state, Instant::now());
        while batch.len() < self.limits.batch
            && let Some(job) = state.queue.pop_front()
        {
            if job.deadline.has_passed() {
                _ = job.reply_to.send(Err(Error::expired()));
            } else if !job.reply_to.is_closed() {
                batch.push(job);
            }
        }
        state.idle_workers += usize::from(batch.is_empty());
        (!batch.is_empty()).then_some(batch)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn p8_a_flood_is_refused_at_once_beyond_what_can_be_served_in_time() {
        let gate = Arc::new(Gate::new(2));
        gate.set_outage(None);
        let limits = Limits { workers: 4, batch: 10, wait: Duration::from_secs(1) };
        let slow =
            |batch| tokio::time::sleep(Duration::from_millis(200)).map(|()| Ok(batch)).boxed();
        let batcher = Batcher::<u32, u32>::new(limits, &gate, Box::new(slow));
        for n in 0..2 {
            assert_eq!(batcher.ask(n, Deadline::NONE).await, Ok(n));
        }
        let started = Instant::now();
        let ask = async |n| batcher.ask(n, Deadline::NONE).await.map_err(|_| started.elapsed());
        let results = join_all((0..1000).map(ask)).await;
        assert!(results.iter().filter(|result| result.is_ok()).count() == 30);
        assert!(results.into_iter().filter_map(Result::err).all(|waited| waited.is_zero()));
    }
}
