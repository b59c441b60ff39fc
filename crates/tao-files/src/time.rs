//! Times: integers, which are taken as they are, or ISO 8601.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::AmbiguousOffset;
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
    /// A number with a fraction, which is dropped.
    Fraction,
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
        if let Some((whole, _)) = decimal(text) {
            let no_unit = || {
                format!(
                    "{shown} has a fraction, which only the columns time and created take, with --time-unit"
                )
            };
            return self.unit.map(|_| (whole, Form::Fraction)).ok_or_else(no_unit);
        }
        let in_utc = text.strip_suffix(" UTC").map(|civil| format!("{civil}Z"));
        let pieces = Pieces::parse(in_utc.as_deref().unwrap_or(text)).ok();
        let Some(pieces) =
            pieces.filter(|it| it.offset().is_some() || it.time_zone_annotation().is_none())
        else {
            let not_a_time = format!(
                "{shown} is not a time; write an integer, or ISO 8601 such as 2026-03-01T09:30:00Z"
            );
            return Err(if text.parse::<f64>().is_ok() { not_whole } else { not_a_time });
        };
        let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let local =
            self.zone.clone().unwrap_or(TimeZone::UTC).to_ambiguous_timestamp(civil).offset();
        let (offset, form) = match (pieces.to_numeric_offset(), local) {
            (Some(offset), _) => (offset, Form::Instant),
            (None, AmbiguousOffset::Unambiguous { offset }) => (offset, Form::Local),
            (None, _) => {
                return Err(format!(
                    "{shown} comes twice or never in that time zone; give it an offset"
                ));
            }
        };
        // A `Timestamp` ends before 9999-12-31, which databases use for "never".
        let since_epoch = civil.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0))
            - offset.duration_since(jiff::tz::Offset::UTC);
        let number = since_epoch.as_nanos().div_euclid(self.unit.unwrap_or(Unit::Ms) as i128);
        Ok((
            number
                .try_into()
                .map_err(|_| format!("{shown} is out of range for 64 bits of that unit"))?,
            form,
        ))
    }

    /// As [`Self::parse`], but always in milliseconds. A number is converted from the unit.
    pub fn parse_ms(&self, text: &str) -> Result<(i64, Form), String> {
        let (number, form) = self.parse(text)?;
        let (Some(unit), Form::Integer | Form::Fraction) = (self.unit, form) else {
            return Self { unit: None, ..self.clone() }.parse(text);
        };
        let billionths = i128::from(number) * 1_000_000_000
            + decimal(text.trim()).map_or(0, |(_, fraction)| fraction);
        let ms = (billionths * unit as i128).div_euclid(1_000_000_000 * Unit::Ms as i128);
        Ok((
            ms.try_into().map_err(|_| format!("{} is out of range", Excerpt(text)))?,
            Form::Integer,
        ))
    }
}

/// Splits a positive number with a point into its whole part and its billionths.
fn decimal(text: &str) -> Option<(i64, i128)> {
    let (whole, fraction) = text
        .split_once('.')
        .filter(|_| text.bytes().all(|it| it.is_ascii_digit() || it == b'.'))?;
    Some((
        whole.parse().ok()?,
        format!("{fraction:0<9.9}").parse().ok().filter(|_| !fraction.contains('.'))?,
    ))
}

/// What a number is likely to be, if it is unlikely to be Unix milliseconds.
pub(crate) fn likelier_unit(number: i64) -> Option<&'static str> {
    match number {
        20_000..80_000 => Some("a spreadsheet's day number; save the column as ISO 8601 dates"),
        100_000_000..100_000_000_000 => Some("seconds"),
        100_000_000_000_000..100_000_000_000_000_000 => Some("microseconds"),
        100_000_000_000_000_000.. => Some("nanoseconds"),
        _ => None,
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
