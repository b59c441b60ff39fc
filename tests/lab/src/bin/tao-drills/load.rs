//! Makes calls on a fixed schedule, whatever becomes of them, and keeps what each one saw.

use std::ops::Range;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tao_client::{Client, Error};
use tokio::time::{Instant, interval};

use crate::cluster::USERS;

/// Calls a second, for drills that leave the rate to us.
pub const RATE: u64 = 2000;

pub struct Sample {
    /// Counts the calls in the order in which they were due.
    pub number: u64,
    /// In seconds from the start.
    pub due: f64,
    /// From when it was due.
    pub latency: Duration,
    pub error: Option<Error>,
}

pub async fn offer(
    rate: u64,
    seconds: u64,
    call: impl AsyncFn(u64) -> Result<(), Error>,
) -> Vec<Sample> {
    let (started, total) = (Instant::now(), rate * seconds);
    let timed = async |number: u64| {
        let (due, error) = (number as f64 / rate as f64, call(number).await.err());
        let latency = started.elapsed().saturating_sub(Duration::from_secs_f64(due));
        Sample { number, due, latency, error }
    };
    let (mut running, mut samples, mut next) = (FuturesUnordered::new(), Vec::new(), 0);
    let mut ticks = interval(Duration::from_millis(1));
    while (samples.len() as u64) < total {
        tokio::select! {
            _ = ticks.tick() => {
                let due = total.min((started.elapsed().as_secs_f64() * rate as f64) as u64 + 1);
                running.extend((next..due).map(&timed));
                next = due;
            }
            Some(sample) = running.next() => samples.push(sample),
        }
    }
    samples.sort_by_key(|sample| sample.number);
    samples
}

pub fn any_user() -> u64 {
    rand::random_range(0..USERS)
}

/// Reads a user, or the count of their likes.
pub async fn read(client: &Client, number: u64, user: u64) -> Result<(), Error> {
    match number % 2 {
        0 => client.obj_get(user).await.map(drop),
        _ => client.assoc_count(user, "likes").await.map(drop),
    }
}

/// Those that were due within some seconds.
pub fn during(samples: &[Sample], seconds: Range<f64>) -> &[Sample] {
    let index = |second| samples.partition_point(|sample| sample.due < second);
    &samples[index(seconds.start)..index(seconds.end)]
}

pub fn percentile_ms<'a>(samples: impl IntoIterator<Item = &'a Sample>, percent: usize) -> f64 {
    let mut latencies: Vec<_> = samples.into_iter().map(|sample| sample.latency).collect();
    latencies.sort_unstable();
    let found = latencies.get(latencies.len().saturating_sub(1) * percent / 100);
    found.map_or(f64::NAN, |latency| latency.as_secs_f64() * 1e3)
}

pub fn failed<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Vec<&'a Sample> {
    samples.into_iter().filter(|sample| sample.error.is_some()).collect()
}

pub fn ensure_none_failed<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> anyhow::Result<()> {
    match &failed(samples)[..] {
        all @ [Sample { due, error: Some(error), .. }, ..] => {
            anyhow::bail!("{} calls failed; the first, at {due:.2} s: {error}", all.len())
        }
        _ => Ok(()),
    }
}
