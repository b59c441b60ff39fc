//! Counts the rare paths that a run reaches, by the lines that the servers log on them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// How each line begins.
const PATHS: [&str; 25] = [
    "writes wait apart for a lock",
    "a commit in doubt had gone through",
    "a commit in doubt had not gone through",
    "a retry is answered from its receipt",
    "a lease replays changes onto its answer",
    "a lease is void",
    "a shard's entries are dropped",
    "a reader waits for changes before a write",
    "a flight is too old for its reader",
    "a replica's older answer still holds",
    "a replica's answer is outdated",
    "a subscriber has fallen off the feed",
    "a far shard lacks earlier intents",
    "the repair job has finished intents",
    "mended the pairs",
    "taking over as the primary",
    "shut a replaced primary",
    "a token is lost",
    "a read passes through to the leader",
    "standing in for another follower",
    "cloning a hot shard",
    "adopting version",
    "taking over shards from the tier",
    "warmed up from peers",
    "the log brings a copied piece up to date",
];

#[derive(Clone)]
pub struct RarePaths {
    counts: Arc<Mutex<BTreeMap<&'static str, u64>>>,
    /// Set if every line is to be shown, with the time since then.
    shown_since: Option<Instant>,
}

impl RarePaths {
    /// Takes over the logging of the process.
    pub fn count(is_verbose: bool) -> Self {
        let counts = Arc::new(Mutex::new(PATHS.map(|path| (path, 0)).into()));
        let paths = Self { counts, shown_since: is_verbose.then(Instant::now) };
        let ours = filter_fn(|line| line.target().starts_with("tao"));
        tracing_subscriber::registry().with(paths.clone().with_filter(ours)).init();
        paths
    }

    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.counts.lock().clone()
    }
}

impl<S: Subscriber> Layer<S> for RarePaths {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, value: &dyn Debug| {
            let line = format!("{value:?}");
            if let Some(path) = PATHS.iter().find(|path| line.starts_with(**path)) {
                *self.counts.lock().entry(path).or_default() += 1;
            }
            if let Some(started) = self.shown_since {
                eprintln!("{:8.3} {line}", started.elapsed().as_secs_f64());
            }
        });
    }
}
