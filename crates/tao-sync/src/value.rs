//! Converts between a column's values and a field's. A snapshot and the log give the same field.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use mysql_async::Value as Sql;
use mysql_async::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};
use mysql_async::binlog::value::BinlogValue;
use serde_json::Value as Json;
use tao_client::Value;
use tao_model::Kind;

use crate::column::SqlType;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// How one column becomes a field or an id.
#[derive(Clone, Debug)]
pub struct Conversion {
    pub sql_type: SqlType,
    pub kind: Kind,
    /// Set for a key, whose id is the key plus this. Ids and ints share their 64 bits.
    pub offset: Option<u64>,
    pub zone: TimeZone,
}

/// Gives a value from the log the form that a query gives it.
pub fn from_log(sql_type: &SqlType, value: BinlogValue<'_>) -> Result<Sql, String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(match (sql_type, value) {
        (_, BinlogValue::JsonDiff(_)) => {
            return Err("the log has only a JSON diff; set binlog_row_value_options = ''".into());
        }
        (_, BinlogValue::Jsonb(json)) => {
            json_of(json.parse().map_err(|error| error.to_string())?).to_string().into()
        }
        (SqlType::Set(_), BinlogValue::Value(Sql::Bytes(bytes))) => {
            Sql::UInt(big_endian(bytes.iter().rev()))
        }
        // The log library adds 1900 even to the year 0000.
        (SqlType::Year, BinlogValue::Value(Sql::Bytes(year))) => {
            Sql::Int(text(&year).parse().ok().filter(|it| *it != 1900).unwrap_or(0))
        }
        (SqlType::Timestamp, BinlogValue::Value(Sql::Bytes(time))) => {
            let time = text(&time);
            let (seconds, micros) = time.split_once('.').unwrap_or((&time, "0"));
            match seconds
                .parse::<i64>()
                .ok()
                .zip(micros.parse::<i64>().ok())
                .ok_or("it is no timestamp")?
            {
                (0, 0) => Sql::Date(0, 0, 0, 0, 0, 0, 0),
                (seconds, micros) => {
                    date(SignedDuration::from_micros(seconds * 1_000_000 + micros))?
                }
            }
        }
        (_, BinlogValue::Value(value)) => value,
    })
}

/// The library would turn a decimal into a string, where MySQL shows a number.
fn json_of(json: JsonDom) -> Json {
    match json {
        JsonDom::Container(JsonContainer::Array(items)) => items.into_iter().map(json_of).collect(),
        JsonDom::Container(JsonContainer::Object(members)) => {
            members.into_iter().map(|(key, it)| (key, json_of(it))).collect()
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => {
            number.to_string().parse().unwrap_or_default()
        }
        JsonDom::Scalar(scalar) => scalar.into(),
    }
}

fn big_endian<'a>(bytes: impl Iterator<Item = &'a u8>) -> u64 {
    bytes.fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

fn date(since_epoch: SignedDuration) -> Result<Sql, String> {
    let at = EPOCH
        .checked_add(since_epoch)
        .ok()
        .filter(|it| it.year() >= 0)
        .ok_or("the time is out of range")?;
    let micros = at.subsec_nanosecond() as u32 / 1000;
    Ok(Sql::Date(
        at.year() as u16,
        at.month() as u8,
        at.day() as u8,
        at.hour() as u8,
        at.minute() as u8,
        at.second() as u8,
        micros,
    ))
}

impl Conversion {
    /// `None` for NULL and for a zero date.
    pub fn to_field(&self, value: Sql) -> Result<Option<Value>, String> {
        Ok(Some(match (&self.sql_type, value) {
            (_, Sql::NULL) | (_, Sql::Date(0, 0, 0, 0, 0, 0, 0)) => return Ok(None),
            (_, Sql::Int(n)) => self.number(n.cast_unsigned())?,
            (_, Sql::UInt(n)) => self.number(n)?,
            (SqlType::Bit { .. }, Sql::Bytes(bytes)) => self.number(big_endian(bytes.iter()))?,
            // Going through the shortest decimal keeps 0.1 from becoming 0.10000000149.
            (SqlType::Float, Sql::Float(x)) => x.to_string().parse().unwrap_or(f64::from(x)).into(),
            (SqlType::Float, Sql::Double(x)) => x.into(),
            (SqlType::Decimal, Sql::Bytes(bytes)) => {
                without_leading_zeros(&String::from_utf8_lossy(&bytes)).into()
            }
            (SqlType::Text(encoding), Sql::Bytes(bytes)) => encoding
                .decode_without_bom_handling_and_without_replacement(&bytes)
                .ok_or("it is not text in its character set; correct it")?
                .into_owned()
                .into(),
            (SqlType::Binary { min_len }, Sql::Bytes(mut bytes)) => {
                bytes.resize(bytes.len().max(*min_len), 0);
                bytes.into()
            }
            (SqlType::Json, Sql::Bytes(bytes)) => {
                // A NOT NULL column that was added to old rows is empty, which MySQL reads as null.
                let mut json: Json = if bytes.is_empty() {
                    Json::Null
                } else {
                    serde_json::from_slice(&bytes).map_err(|error| error.to_string())?
                };
                json.sort_all_objects();
                json.to_string().into()
            }
            (SqlType::Time, Sql::Time(is_negative, days, hours, minutes, seconds, micros)) => {
                let (sign, hours) =
                    (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
                format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{}", fraction(micros)).into()
            }
            (
                SqlType::Date | SqlType::DateTime | SqlType::Timestamp,
                Sql::Date(year, month, day, hour, minute, second, micros),
            ) => {
                let time = if self.sql_type == SqlType::Date {
                    String::new()
                } else {
                    format!(" {hour:02}:{minute:02}:{second:02}{}", fraction(micros))
                };
                let text = format!("{year:04}-{month:02}-{day:02}{time}");
                if self.kind == Kind::String { text.into() } else { self.unix_ms(&text)?.into() }
            }
            _ => return Err("its value is not of the column's type".into()),
        }))
    }

    /// Takes only the bits, since the log need not say whether a number has a sign.
    fn number(&self, bits: u64) -> Result<Value, String> {
        let signed = |width: u32| i128::from((bits << (64 - width)).cast_signed() >> (64 - width));
        let number = match &self.sql_type {
            SqlType::Int { bits: width, is_unsigned: true } => {
                (bits & (u64::MAX >> (64 - width))).into()
            }
            SqlType::Int { bits: width, is_unsigned: false } => signed(*width),
            SqlType::Flag => signed(8),
            SqlType::Bit { .. } | SqlType::Year => bits.into(),
            // MySQL stores 0 for a value that was not among the labels, and shows it as empty.
            SqlType::Enum(_) if bits == 0 => return Ok("".into()),
            SqlType::Enum(labels) => {
                return Ok(labels
                    .get(bits as usize - 1)
                    .ok_or("it has no such label")?
                    .as_str()
                    .into());
            }
            SqlType::Set(labels) => {
                let chosen = labels.iter().zip(0..64).filter(|(_, bit)| bits >> bit & 1 == 1);
                return Ok(Vec::from_iter(chosen.map(|(label, _)| label.as_str()))
                    .join(",")
                    .into());
            }
            _ => return Err("its value is not of the column's type".into()),
        };
        match (self.offset, self.kind, number) {
            (Some(offset), ..) => Ok((number as u64).wrapping_add(offset).cast_signed().into()),
            (None, Kind::String, _) => Ok(number.to_string().into()),
            (None, Kind::Bool, 0 | 1) => Ok((number == 1).into()),
            (None, Kind::Bool, _) => {
                Err(format!("{number} is no bool; declare the field as an int"))
            }
            (None, ..) => i64::try_from(number).map(Value::Int).map_err(|_| {
                format!("{number} is too large for an int; declare the field as a string")
            }),
        }
    }

    fn zone(&self) -> &TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        if self.sql_type == SqlType::DateTime { &self.zone } else { &UTC }
    }

    /// A time that a change of clocks repeats or skips has the offset from before the change.
    fn unix_ms(&self, text: &str) -> Result<i64, String> {
        let civil: DateTime = text.parse().map_err(|_| {
            format!("{text} is no date; correct it, or declare the field as a string")
        })?;
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) =
            self.zone().to_ambiguous_timestamp(civil).offset();
        Ok(civil.duration_since(EPOCH).as_micros().div_euclid(1000) as i64
            - i64::from(offset.seconds()) * 1000)
    }

    pub fn to_column(&self, value: Option<&Value>) -> Result<Sql, String> {
        Ok(match (value, self.offset) {
            (Some(&Value::Int(id)), Some(offset)) => {
                self.key(id.cast_unsigned().wrapping_sub(offset))
            }
            (Some(&Value::Int(ms)), None) if self.kind == Kind::Time => {
                let offset = self
                    .zone()
                    .to_offset(Timestamp::from_millisecond(ms).unwrap_or(Timestamp::MAX));
                date(
                    SignedDuration::from_millis(ms)
                        + SignedDuration::from_secs(offset.seconds().into()),
                )?
            }
            (Some(Value::Int(n)), None) => n.into(),
            (Some(Value::String(digits)), _) if matches!(self.sql_type, SqlType::Bit { .. }) => {
                Sql::UInt(digits.parse().map_err(|_| "it is no number")?)
            }
            (Some(Value::String(text)), _) => text.into(),
            (Some(Value::Float(x)), _) => x.into(),
            (Some(Value::Bool(flag)), _) => flag.into(),
            (Some(Value::Bytes(bytes)), _) => bytes.into(),
            _ => Sql::NULL,
        })
    }

    pub fn key(&self, bits: u64) -> Sql {
        if matches!(self.sql_type, SqlType::Int { is_unsigned: true, .. }) {
            Sql::UInt(bits)
        } else {
            Sql::Int(bits.cast_signed())
        }
    }
}

fn fraction(micros: u32) -> String {
    if micros == 0 { String::new() } else { format!(".{micros:06}") }
}

/// A query pads a `ZEROFILL` column, and the log does not.
fn without_leading_zeros(decimal: &str) -> String {
    let (sign, digits) = decimal.strip_prefix('-').map_or(("", decimal), |digits| ("-", digits));
    let digits = digits.trim_start_matches('0').trim_end_matches('.');
    format!(
        "{sign}{}{digits}",
        if digits.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" }
    )
}
