//! Metrics that are counted as things happen, for the whole process. None takes a lock on a hit,
//! and no label comes from a caller.

use std::sync::LazyLock;

use prometheus::proto::MetricFamily;
use prometheus::{
    Histogram, HistogramOpts, HistogramTimer, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    Opts, Registry,
};
use tao_model::{Error, Reason};

const BUCKETS_S: [f64; 14] =
    [0.00005, 0.0002, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

struct Metrics {
    registry: Registry,
    calls: HistogramVec,
    refusals: IntCounterVec,
    dropped: IntCounterVec,
    stalled_calls: IntCounter,
    /// The memory that calls hold, and its limit.
    call_memory: [IntGauge; 2],
    /// Indexed by [`Wait`].
    waits: [Histogram; 4],
}

#[derive(Clone, Copy)]
pub enum Wait {
    Miss,
    /// A read that another follower answers, as a hit or not.
    Forward,
    Write,
    Sql,
}

/// `None` only if a name here is malformed.
static METRICS: LazyLock<Option<Metrics>> = LazyLock::new(|| Metrics::new().ok());

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let times = |name: &str, help: &str, label| {
            let times = HistogramVec::new(
                HistogramOpts::new(name, help).buckets(BUCKETS_S.into()),
                &[label],
            )?;
            registry.register(Box::new(times.clone())).map(|()| times)
        };
        let counts = |name: &str, help: &str, label, expected: &[&str]| {
            let counts = IntCounterVec::new(Opts::new(name, help), &[label])?;
            // Export each series at zero from the start, so that `rate()` sees the first event.
            expected.iter().for_each(|value| _ = counts.with_label_values(&[value]));
            registry.register(Box::new(counts.clone())).map(|()| counts)
        };
        let gauge = |name: &str, help: &str| {
            let gauge = IntGauge::new(name, help)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let stalled_calls = IntCounter::new(
            "tao_stalled_calls_total",
            "Calls that were reset to free memory, as their callers had stopped reading or sending",
        )?;
        registry.register(Box::new(stalled_calls.clone()))?;
        let waits = times(
            "tao_wait_seconds",
            "Time of a follower's misses, forwarded reads and writes, however they came, and of a leader's SQL",
            "kind",
        )?;
        let alarming = [
            Reason::Overloaded,
            Reason::Unreachable(Default::default()),
            Reason::TooStale,
            Reason::Expired,
            Reason::StoreFault,
            Reason::Unauthenticated,
            Reason::PermissionDenied,
        ];
        Ok(Self {
            calls: times(
                "tao_call_seconds",
                "Time from a unary call's arrival to its reply",
                "method",
            )?,
            refusals: counts(
                "tao_refusals_total",
                "Calls and operations that ended in an error",
                "reason",
                &alarming.map(Into::into),
            )?,
            dropped: counts(
                "tao_connections_dropped_total",
                "Connections that this server closed",
                "cause",
                &["limit", "handshake", "idle", "stalled"],
            )?,
            stalled_calls,
            call_memory: [
                gauge("tao_call_memory_bytes", "What the calls under way hold")?,
                gauge("tao_call_memory_limit_bytes", "The most that they may hold")?,
            ],
            waits: ["miss", "forward", "write", "sql"].map(|kind| waits.with_label_values(&[kind])),
            registry,
        })
    }
}

pub(crate) fn gather() -> Vec<MetricFamily> {
    METRICS.iter().flat_map(|metrics| metrics.registry.gather()).collect()
}

pub(crate) fn call_times(path: &str) -> Option<Histogram> {
    Some(METRICS.as_ref()?.calls.with_label_values(&[path.rsplit('/').next()?]))
}

/// Starts a timer that records the wait when it is dropped.
pub fn time(wait: Wait) -> Option<HistogramTimer> {
    Some(METRICS.as_ref()?.waits[wait as usize].start_timer())
}

pub fn count_refusal(error: &Error) {
    // `NoObject` is a normal answer, often from the cache, so it is not counted as a refusal.
    if let Some(metrics) = METRICS.as_ref().filter(|_| error.reason != Reason::NoObject) {
        metrics.refusals.with_label_values(&[<&str>::from(error.reason)]).inc();
    }
}

pub(crate) fn count_stalled_call() {
    METRICS.iter().for_each(|metrics| metrics.stalled_calls.inc());
}

pub(crate) fn set_call_memory(used: usize, limit: usize) {
    let gauges = METRICS.iter().flat_map(|metrics| &metrics.call_memory);
    gauges.zip([used, limit]).for_each(|(gauge, bytes)| gauge.set(bytes as i64));
}

pub(crate) fn count_dropped(cause: &'static str) {
    METRICS.iter().for_each(|metrics| metrics.dropped.with_label_values(&[cause]).inc());
}
