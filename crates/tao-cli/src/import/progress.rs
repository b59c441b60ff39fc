//! An import's progress: a bar on a terminal, and elsewhere a line now and then.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::output;

const TICK: Duration = Duration::from_millis(200);
const TICKS_PER_LINE: u32 = 25;

pub struct Progress {
    /// Counts the file's bytes.
    pub bar: ProgressBar,
    pub rows: AtomicU64,
    verb: &'static str,
}

impl Progress {
    pub fn new(verb: &'static str, bytes: Option<u64>) -> anyhow::Result<Self> {
        let (bar, template) = match bytes {
            Some(bytes) => (ProgressBar::new(bytes), "{bar:30} {percent:>3}%  {msg}, {eta} left"),
            None => (ProgressBar::no_length(), "{spinner} {msg}"),
        };
        Ok(Self {
            bar: bar.with_style(ProgressStyle::with_template(template)?),
            rows: AtomicU64::new(0),
            verb,
        })
    }

    /// Runs until it is dropped.
    pub async fn show(&self) -> ! {
        let (started, mut ticks) = (Instant::now(), 0_u32);
        loop {
            tokio::time::sleep(TICK).await;
            let rows = self.rows.load(Ordering::Relaxed);
            let rate = HumanCount((rows as f64 / started.elapsed().as_secs_f64()) as u64);
            let message = format!("{} {} rows, {rate} a second", self.verb, HumanCount(rows));
            ticks += 1;
            if self.bar.is_hidden() && ticks.is_multiple_of(TICKS_PER_LINE) {
                output::remark(&message);
            }
            self.bar.set_message(message);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
