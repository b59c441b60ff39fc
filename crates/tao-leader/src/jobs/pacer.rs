//! Makes jobs yield to applications' writes, by bounding the rows in flight and resting after each step.

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

pub struct Pacer {
    rows: Semaphore,
    max_rows: u32,
    /// How long a step's rows stay taken after it, as a multiple of the time that it took.
    rest: u32,
}

/// A step that was slow has waited for a lock or another region, and has kept nothing busy.
const MAX_REST: std::time::Duration = std::time::Duration::from_millis(50);

impl Pacer {
    pub fn new(max_rows: u32, rest: u32) -> Self {
        Self { rows: Semaphore::new(max_rows as usize), max_rows, rest }
    }

    pub async fn run<T>(&self, rows: usize, step: impl Future<Output = T>) -> T {
        let _permit = self.rows.acquire_many(self.max_rows.min(rows as u32)).await;
        let started = Instant::now();
        let result = step.await;
        if rows > 0 && self.rest > 0 {
            sleep(MAX_REST.min(started.elapsed() * self.rest)).await;
        }
        result
    }
}
