//! Gathers concurrent requests into batches for a few workers. A request starts at once if no batch
//! is running. Each statement has a large fixed cost in MySQL, so another worker starts only
//! when a whole batch is waiting, or a running batch is slow.
//!
//! Each request has a **weight**, which is used to size batches and to estimate waits. A request is
//! refused at once if its estimated wait is over half of the limit, and later if its actual wait
//! reaches the limit. A request whose caller has gone is dropped, so that the database works only
//! for callers who are still waiting.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tao_model::{Error, Result};
use tao_rpc::Deadline;
use tao_rpc::trace;
use tao_store::{Lock, StoreError};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::Span;

use crate::pending_reply::PendingReply;
use crate::topology::limiter::{Limiter, Permit};

const MAX_QUEUED: usize = 32_768;
/// A batch this slow lets another worker start on the requests behind it.
const SLOW: Duration = Duration::from_millis(5);

/// Answers every request of a batch, in order.
type Run<Q, A> = dyn Fn(Vec<Q>) -> BoxFuture<'static, Result<Vec<A>, StoreError>> + Send + Sync;

#[derive(Clone, Copy)]
pub struct Limits {
    pub workers: usize,
    /// The weight at which a batch is full.
    pub batch: usize,
    pub wait: Duration,
    /// The timeout for queueing and work together. A caller's later deadline extends it.
    pub answer_timeout: Duration,
}

pub struct Batcher<Q, A> {
    state: Mutex<State<Q, A>>,
    limits: Limits,
    limiter: Arc<Limiter>,
    run: Box<Run<Q, A>>,
}

struct State<Q, A> {
    queue: VecDeque<Job<Q, A>>,
    queued_weight: usize,
    idle_workers: usize,
    /// How long the last two batches took, scaled down if a batch was overfull. Estimates use the
    /// shorter time, so that one slow batch causes no refusals.
    batch_times: [Duration; 2],
}

struct Job<Q, A> {
    request: Q,
    weight: usize,
    queued_at: Instant,
    deadline: Deadline,
    reply_to: oneshot::Sender<Result<A>>,
    span: Span,
}

impl<Q: Clone + Send + 'static, A: Send + 'static> Batcher<Q, A> {
    pub fn new(limits: Limits, limiter: &Arc<Limiter>, run: Box<Run<Q, A>>) -> Arc<Self> {
        let state = Mutex::new(State {
            queue: VecDeque::new(),
            queued_weight: 0,
            idle_workers: limits.workers,
            batch_times: Default::default(),
        });
        Arc::new(Self { state, limits, limiter: Arc::clone(limiter), run })
    }

    pub async fn ask(self: &Arc<Self>, request: Q, weight: usize, deadline: Deadline) -> Result<A> {
        self.limiter.check().map_err(|error| Error::from(&error))?;
        let (reply_to, reply) = PendingReply::new(self.limits.answer_timeout, deadline);
        let queued_at = Instant::now();
        {
            let mut state = self.state.lock();
            self.refuse_overdue(&mut state, queued_at);
            if state.queue.len() >= MAX_QUEUED
                || self.expected_wait(&state, queued_at) > self.limits.wait / 2
            {
                return Err(self.overloaded());
            }
            let span = trace::current();
            state.queue.push_back(Job { request, weight, queued_at, deadline, reply_to, span });
            let full_batches = state.queued_weight / self.limits.batch;
            state.queued_weight += weight;
            if state.idle_workers == self.limits.workers
                || state.queued_weight / self.limits.batch > full_batches
            {
                self.start_worker(&mut state);
            }
        }
        reply.wait().await
    }

    fn start_worker(self: &Arc<Self>, state: &mut State<Q, A>) {
        if state.idle_workers > 0 && !state.queue.is_empty() {
            state.idle_workers -= 1;
            tokio::spawn(Arc::clone(self).work());
        }
    }

    /// The estimate is at least the oldest request's wait so far, in case the database has stalled.
    fn expected_wait(&self, state: &State<Q, A>, now: Instant) -> Duration {
        let at_once = self.limits.batch * self.limits.workers.min(self.limiter.max_permits());
        let rounds = (state.queued_weight / at_once) as u32;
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
            state.queued_weight -= job.weight;
            _ = job.reply_to.send(Err(self.overloaded()));
        }
    }

    async fn work(self: Arc<Self>) {
        for is_first in (0_u64..).map(|round| round == 0) {
            // The requests of one message arrive from many tasks. Let those run first.
            tokio::task::yield_now().await;
            // Take the permit first, so that the batch includes requests that arrive meanwhile.
            let permit = self.limiter.acquire().await;
            let Some(batch) = self.next_batch(is_first) else { return };
            let (started, weight) =
                (Instant::now(), batch.iter().map(|job| job.weight).sum::<usize>());
            let mut answered = pin!(self.answer(&permit, batch));
            while tokio::time::timeout(SLOW, &mut answered).await.is_err() {
                self.start_worker(&mut self.state.lock());
            }
            let fullness = (weight as f64 / self.limits.batch as f64).max(1.0);
            let times = &mut self.state.lock().batch_times;
            *times = [times[1], started.elapsed().div_f64(fullness)];
        }
    }

    /// Halves a batch that fails, to isolate a bad request or a locked table, or to fit in memory.
    async fn answer(&self, permit: &Permit<'_>, batch: Vec<Job<Q, A>>) {
        let mut parts = vec![batch];
        while let Some(mut jobs) = parts.pop() {
            jobs = jobs.into_iter().filter_map(Job::unless_late).collect();
            if jobs.is_empty() {
                continue;
            }
            let _spans = trace::shared(jobs.iter().map(|job| &job.span), "SQL read");
            let requests = jobs.iter().map(|job| job.request.clone()).collect();
            match permit.run((self.run)(requests)).await {
                Ok(answers) => jobs
                    .into_iter()
                    .zip(answers)
                    .for_each(|(job, answer)| _ = job.reply_to.send(Ok(answer))),
                Err(error) if is_request_specific(&error) && jobs.len() > 1 => {
                    parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                }
                Err(error) => {
                    jobs.into_iter().for_each(|job| _ = job.reply_to.send(Err((&error).into())))
                }
            }
        }
    }

    /// After `None`, the worker has stopped.
    fn next_batch(&self, is_first: bool) -> Option<Vec<Job<Q, A>>> {
        let (mut state, mut batch) = (self.state.lock(), Vec::new());
        self.refuse_overdue(&mut state, Instant::now());
        let mut weight = 0;
        let is_alone = state.idle_workers + 1 == self.limits.workers;
        let is_needed = is_first || is_alone || state.queued_weight >= self.limits.batch;
        while is_needed
            && weight < self.limits.batch
            && let Some(job) = state.queue.pop_front()
        {
            state.queued_weight -= job.weight;
            if let Some(job) = job.unless_late() {
                weight += job.weight;
                batch.push(job);
            }
        }
        state.idle_workers += usize::from(batch.is_empty());
        (!batch.is_empty()).then_some(batch)
    }
}

impl<Q, A> Job<Q, A> {
    fn unless_late(self) -> Option<Self> {
        if self.deadline.has_passed() || self.reply_to.is_closed() {
            _ = self.reply_to.send(Err(Error::expired()));
            return None;
        }
        Some(self)
    }
}

fn is_request_specific(error: &StoreError) -> bool {
    error.is_about_content()
        || matches!(error, StoreError::Locked(locked) if locked.locks.iter().any(|it| matches!(it, Lock::Id(_))))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn p8_a_flood_is_refused_at_once_beyond_what_can_be_served_in_time() {
        let answer_timeout = Duration::from_secs(5);
        let limiter = Arc::new(Limiter::new(2, answer_timeout));
        limiter.set_outage(None);
        let limits = Limits { workers: 4, batch: 10, wait: Duration::from_secs(1), answer_timeout };
        let slow =
            |batch| tokio::time::sleep(Duration::from_millis(200)).map(|()| Ok(batch)).boxed();
        let batcher = Batcher::<u32, u32>::new(limits, &limiter, Box::new(slow));
        for n in 0..2 {
            assert_eq!(batcher.ask(n, 1, Deadline::NONE).await, Ok(n));
        }
        let started = Instant::now();
        let ask = async |n| batcher.ask(n, 1, Deadline::NONE).await.map_err(|_| started.elapsed());
        let results = join_all((0..1000).map(ask)).await;
        assert!(results.iter().filter(|result| result.is_ok()).count() == 30);
        assert!(results.into_iter().filter_map(Result::err).all(|waited| waited.is_zero()));
    }
}
