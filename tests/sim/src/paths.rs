//! Counts the rare paths that a run reaches, by the [`Event`] with which a server names each one.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use strum::IntoEnumIterator;
use tao_model::Event;
use tokio::time::Instant;
use tracing::Subscriber;
use tracing::field::Field;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone)]
pub struct RarePaths {
    counts: Arc<Mutex<BTreeMap<Event, u64>>>,
    /// Set if every line is to be shown, with the time since then.
    shown_since: Option<Instant>,
}

impl RarePaths {
    /// Takes over the logging of the process.
    pub fn count(is_verbose: bool) -> Self {
        let counts = Arc::new(Mutex::new(Event::iter().map(|event| (event, 0)).collect()));
        let paths = Self { counts, shown_since: is_verbose.then(Instant::now) };
        let ours = filter_fn(|line| line.target().starts_with("tao"));
        tracing_subscriber::registry().with(paths.clone().with_filter(ours)).init();
        paths
    }

    pub fn counts(&self) -> BTreeMap<Event, u64> {
        self.counts.lock().clone()
    }
}

impl<S: Subscriber> Layer<S> for RarePaths {
    fn on_event(&self, line: &tracing::Event<'_>, _: Context<'_, S>) {
        if let Ok(event) = line.metadata().name().parse() {
            *self.counts.lock().entry(event).or_default() += 1;
        }
        if let Some(started) = self.shown_since {
            line.record(&mut |_: &Field, text: &dyn Debug| {
                eprintln!("{:8.3} {text:?}", started.elapsed().as_secs_f64());
            });
        }
    }
}
