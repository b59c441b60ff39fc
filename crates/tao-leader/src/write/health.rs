//! Judges from the outcomes of writes and heartbeats whether a database takes writes. Does no I/O.

use std::time::Duration;

use tokio::time::Instant;

/// A promotion or a lost connection stops writes for less than this, and raises no alarm.
const ALARM_AFTER: Duration = Duration::from_secs(1);
/// A full disk can refuse new rows and still take the heartbeat. So a heartbeat ends an alarm only
/// once no application's write has failed for this long.
const HEARTBEAT_DISTRUST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Attempt {
    Write,
    Heartbeat,
}

#[derive(Default)]
pub struct WriteHealth {
    succeeded_at: Option<Instant>,
    write_failed_at: Option<Instant>,
    /// The start of the first failed attempt since the last success.
    failing_since: Option<Instant>,
    fault: Option<String>,
}

impl WriteHealth {
    pub fn succeed(&mut self, attempt: Attempt, now: Instant) {
        let is_doubtful = self.write_failed_at.is_some_and(|at| now - at < HEARTBEAT_DISTRUST);
        if attempt == Attempt::Write || !is_doubtful {
            *self = Self { succeeded_at: Some(now), ..Self::default() };
        }
    }

    pub fn fail(&mut self, attempt: Attempt, (began, now): (Instant, Instant), cause: String) {
        if attempt == Attempt::Write {
            self.write_failed_at = Some(now);
        }
        let since =
            *self.failing_since.get_or_insert(began.max(self.succeeded_at.unwrap_or(began)));
        if now - since >= ALARM_AFTER {
            self.fault = Some(cause);
        }
    }

    pub fn has_succeeded_within(&self, time: Duration, now: Instant) -> bool {
        self.succeeded_at.is_some_and(|at| now - at < time)
    }

    /// Why the database takes no writes, or `None` if it takes them.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::Attempt::{Heartbeat, Write};
    use super::*;

    #[test]
    fn an_alarm_takes_a_second_of_failures_and_ends_with_a_success() {
        let (mut health, start) = (WriteHealth::default(), Instant::now());
        let at = |ms| start + Duration::from_millis(ms);
        for (attempt, began, ended, has_succeeded, is_alarmed) in [
            (Heartbeat, 0, 10, false, false),
            (Heartbeat, 1000, 1010, false, true),
            (Heartbeat, 2000, 2010, true, false),
            // One write hung while others succeeded.
            (Write, 0, 2500, false, false),
            // The disk is full, and only the heartbeat fits.
            (Heartbeat, 3000, 3010, true, false),
            (Write, 3500, 3510, false, true),
            (Heartbeat, 4000, 4010, true, true),
            (Heartbeat, 9000, 9010, true, false),
        ] {
            match has_succeeded {
                true => health.succeed(attempt, at(ended)),
                false => health.fail(attempt, (at(began), at(ended)), "full".into()),
            }
            assert_eq!(health.fault().is_some(), is_alarmed, "at {ended} ms");
        }
    }
}
