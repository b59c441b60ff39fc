//! Parses the settings that are lengths of time.

use std::time::Duration;

/// An interval or age, such as the time between two snapshots.
pub fn parse_period(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_hours(24 * 30);
    let time = humantime::parse_duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or("write a time from 100ms to 30 days, with its unit")
}

/// A time-out that a call may have to wait for.
pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(10)..=Duration::from_mins(1);
    let time = humantime::parse_duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or("write a time from 10ms to 1m, with its unit")
}
