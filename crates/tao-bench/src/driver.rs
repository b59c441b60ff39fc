//! Sends operations to a server, as fast as it answers or on a fixed schedule, and times them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Context;
use hdrhistogram::Histogram;
use tokio::sync::watch;

use crate::{Digest, Op};

/// The run fails if operations are in flight and the server sends no answer for this long.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Done {
    pub tag: u64,
    pub answer: Result<Digest, String>,
}

pub trait Connection {
    /// Sends operations together, tagged from `first_tag` up. Does not wait.
    fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()>;

    /// Waits for some answers. It must be safe to cancel.
    fn receive(&mut self) -> impl Future<Output = anyhow::Result<Vec<Done>>>;
}

#[derive(Clone, Copy)]
pub struct Pace {
    /// Operations in one message.
    pub depth: usize,
    pub max_in_flight: usize,
    /// Operations a second. Latency counts from when an operation was due, not from when it was
    /// sent, so a stall shows in every operation that it delays. With `None`, the server sets the
    /// pace.
    pub rate: Option<f64>,
    /// Sending stops after this long, or when the operations run out.
    pub duration: Duration,
}

impl Pace {
    pub const fn flat_out(depth: usize, max_in_flight: usize) -> Self {
        Self { depth, max_in_flight, rate: None, duration: Duration::MAX }
    }

    #[must_use]
    pub const fn lasting(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    /// Keeps to `rate` however far behind the server falls.
    #[must_use]
    pub const fn at(self, rate: f64) -> Self {
        Self { rate: Some(rate), max_in_flight: 1 << 16, ..self }
    }
}

pub struct Run {
    pub answered: u64,
    pub failed: u64,
    pub first_error: Option<String>,
    pub elapsed: Duration,
    latencies_ns: Histogram<u64>,
}

impl Run {
    pub fn ops_per_second(&self) -> f64 {
        self.answered as f64 / self.elapsed.as_secs_f64()
    }

    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.latencies_ns.value_at_quantile(quantile))
    }

    /// The run, if every operation succeeded.
    pub fn flawless(self) -> anyhow::Result<Self> {
        match &self.first_error {
            Some(error) => anyhow::bail!(
                "{} of {} operations failed; the first: {error}",
                self.failed,
                self.answered
            ),
            None => Ok(self),
        }
    }
}

/// Runs `ops`. `observe` sees every answer, and returns whether to record its latency.
pub async fn drive(
    connection: &mut impl Connection,
    mut ops: impl Iterator<Item = Op>,
    pace: Pace,
    mut observe: impl FnMut(&Done) -> bool,
) -> anyhow::Result<Run> {
    let latencies_ns = Histogram::new_with_max(3_600_000_000_000, 3)?;
    let mut run =
        Run { answered: 0, failed: 0, first_error: None, elapsed: Duration::ZERO, latencies_ns };
    let (started, depth) = (Instant::now(), pace.depth as u64);
    let interval = pace.rate.map(|rate| Duration::from_secs_f64(pace.depth as f64 / rate));
    let mut ticks = metronome(started, interval);
    // For each message from `oldest` on: when it was due, and how many answers are outstanding.
    let (mut messages, mut oldest) = (VecDeque::<(Instant, usize)>::new(), 0);
    let (mut sent, mut has_ops, mut next) = (0, true, Vec::new());
    loop {
        while has_ops
            && (sent - run.answered + depth) as usize <= pace.max_in_flight.max(pace.depth)
        {
            // Generate the operations before they are due, so that generating them is not timed.
            if next.is_empty() {
                next.extend(ops.by_ref().take(pace.depth));
            }
            let now = Instant::now();
            let due =
                interval.map_or(now, |interval| started + interval.mul_f64((sent / depth) as f64));
            has_ops = !next.is_empty() && now - started < pace.duration;
            if !has_ops || due > now {
                break;
            }
            connection.send(sent, &next)?;
            messages.push_back((due, next.len()));
            sent += next.drain(..).len() as u64;
        }
        if !has_ops && sent == run.answered {
            break;
        }
        let answers = tokio::select! {
            biased;
            answers = tokio::time::timeout(SILENCE, connection.receive()), if sent > run.answered => {
                answers.context("the server stopped answering")??
            }
            _ = ticks.changed(), if interval.is_some() && has_ops => continue,
        };
        let now = Instant::now();
        for done in answers {
            let index = (done.tag / depth).checked_sub(oldest);
            let (due, lacking) = index
                .and_then(|index| messages.get_mut(index as usize))
                .context("an unknown tag")?;
            *lacking = lacking.checked_sub(1).context("an operation was answered twice")?;
            run.answered += 1;
            if observe(&done) {
                run.latencies_ns.saturating_record((now - *due).as_nanos() as u64);
            }
            if let Err(error) = done.answer {
                run.failed += 1;
                run.first_error.get_or_insert(error);
            }
        }
        while messages.pop_front_if(|(_, lacking)| *lacking == 0).is_some() {
            oldest += 1;
        }
    }
    run.elapsed = started.elapsed();
    Ok(run)
}

/// Ticks from a thread: tokio's timers round to 1 ms, which would swamp the server's latency.
fn metronome(started: Instant, interval: Option<Duration>) -> watch::Receiver<()> {
    let (tick, ticks) = watch::channel(());
    if let Some(interval) = interval {
        std::thread::spawn(move || {
            let mut due = started;
            while tick.send(()).is_ok() {
                due += interval;
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
        });
    }
    ticks
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers at once, except that its first answer takes a while.
    struct Stalling(Vec<Done>, Option<tokio::time::Instant>);

    impl Connection for Stalling {
        fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()> {
            self.0.extend(
                (first_tag..).zip(ops).map(|(tag, _)| Done { tag, answer: Ok(Digest::default()) }),
            );
            Ok(())
        }

        async fn receive(&mut self) -> anyhow::Result<Vec<Done>> {
            let until = self
                .1
                .get_or_insert_with(|| tokio::time::Instant::now() + Duration::from_millis(100));
            tokio::time::sleep_until(*until).await;
            Ok(std::mem::take(&mut self.0))
        }
    }

    #[tokio::test]
    async fn a_stall_counts_for_every_operation_that_was_due_meanwhile() {
        let pace = Pace { rate: Some(1000.0), ..Pace::flat_out(1, 1) };
        let ops = std::iter::repeat_n(Op::Count { id1: 0 }, 50);
        let run = drive(&mut Stalling(Vec::new(), None), ops, pace, |_| true).await.unwrap();
        // The last operation was due at 49 ms, and none was answered before 100 ms.
        assert_eq!(run.answered, 50);
        assert!(run.latency(0.0) >= Duration::from_millis(50));
    }
}
