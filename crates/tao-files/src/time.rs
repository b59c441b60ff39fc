//! Times: integers, which are taken as they are, or ISO 8601.

use jiff::Timestamp;
use jiff::civil::DateTime;
pub use jiff::tz::TimeZone;
use tao_model::Excerpt;

use crate::integer;

/// How ISO 8601 times become integers.
#[derive(Clone, Debug, Default)]
pub struct Times {
    /// Milliseconds unless it is given.
    pub unit: Option<Unit>,
    /// The zone of times without an offset. UTC unless it is given.
    pub zone: Option<TimeZone>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Unit {
    S = 1_000_000_000,
    Ms = 1_000_000,
    Us = 1000,
    Ns = 1,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Integer,
    Instant,
    /// A date or time without an offset.
    Local,
}

impl Times {
    pub fn parse(&self, text: &str) -> Result<(i64, Form), String> {
        let (text, shown) = (text.trim(), Excerpt(text));
        let not_whole = match integer::int(text) {
            Ok(number) => return Ok((number, Form::Integer)),
            Err(cause) => cause,
        };
        let in_utc = text.strip_suffix(" UTC").map(|civil| format!("{civil}Z"));
        let (instant, form) = match (
            in_utc.as_deref().unwrap_or(text).parse::<Timestamp>(),
            text.parse::<DateTime>(),
        ) {
            (Ok(instant), _) => (instant, Form::Instant),
            (_, Ok(civil)) if !text.contains('[') => {
                let instant = self
                    .zone
                    .clone()
                    .unwrap_or(TimeZone::UTC)
                    .to_ambiguous_timestamp(civil)
                    .unambiguous();
                let twice = |_| {
                    format!("{shown} comes twice or never in that time zone; give it an offset")
                };
                (instant.map_err(twice)?, Form::Local)
            }
            _ if text.parse::<f64>().is_ok() => return Err(not_whole),
            _ => {
                return Err(format!(
                    "{shown} is not a time; write an integer, or ISO 8601 such as 2026-03-01T09:30:00Z"
                ));
            }
        };
        let number = instant.as_nanosecond().div_euclid(self.unit.unwrap_or(Unit::Ms) as i128);
        Ok((
            number
                .try_into()
                .map_err(|_| format!("{shown} does not fit in 64 bits of that unit"))?,
            form,
        ))
    }
}

/// Formats Unix milliseconds as ISO 8601.
pub fn show_ms(ms: i64) -> String {
    Timestamp::from_millisecond(ms)
        .map_or_else(|_| ms.to_string(), |instant| format!("{instant:.0}"))
}

/// Formats Unix milliseconds so that [`Times::parse`] gives the same number again.
pub fn show_exact_ms(ms: i64) -> String {
    Timestamp::from_millisecond(ms).map_or_else(|_| ms.to_string(), |instant| instant.to_string())
}
