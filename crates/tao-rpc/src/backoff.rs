//! Pauses that double, with jitter, so that many callers do not return at the same moment.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_millis(500);

pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST)
    }
}

impl Backoff {
    /// The next pause, which is at least what the server has advised.
    pub fn pause(&mut self, advised: Option<Duration>) -> Duration {
        let base = self.0;
        self.0 = LONGEST.min(base * 2);
        let least = advised.unwrap_or_default().max(base / 2);
        least.saturating_add(least.min(LONGEST).mul_f32(rand::random()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_limit_and_respect_advice() {
        let mut backoff = Backoff::default();
        for least_ms in [10, 20, 40, 80, 160, 250, 250] {
            assert!((least_ms..=2 * least_ms).contains(&backoff.pause(None).as_millis()));
        }
        assert!(backoff.pause(Some(Duration::from_secs(3))) >= Duration::from_secs(3));
        assert_eq!(backoff.pause(Some(Duration::MAX)), Duration::MAX);
    }
}
