//! The types of MySQL's columns, and the kinds of field that can hold each.

use encoding_rs::Encoding;
use tao_model::Kind;

#[derive(Clone, Debug, PartialEq)]
pub enum SqlType {
    Int {
        bits: u32,
        is_unsigned: bool,
    },
    /// `BOOLEAN`, which is `TINYINT(1)`.
    Flag,
    Bit {
        is_single: bool,
    },
    Year,
    Float,
    Decimal,
    Text(&'static Encoding),
    /// The log leaves out the zeros that pad a `BINARY` to its length.
    Binary {
        min_len: usize,
    },
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    Date,
    DateTime,
    Timestamp,
    Time,
}

impl SqlType {
    /// `text` is as in `int unsigned` or `enum('a','b')`. An error says why such a column cannot be synced.
    pub fn parse(text: &str, charset: &str) -> Result<Self, String> {
        let name = text.split(['(', ' ']).next().unwrap_or_default();
        let arguments = text
            .split_once('(')
            .and_then(|(_, rest)| rest.rsplit_once(')'))
            .map_or("", |(it, _)| it);
        let int = |bits| Self::Int { bits, is_unsigned: text.contains("unsigned") };
        Ok(match name {
            "tinyint" if text == "tinyint(1)" => Self::Flag,
            "tinyint" => int(8),
            "smallint" => int(16),
            "mediumint" => int(24),
            "int" => int(32),
            "bigint" => int(64),
            "bit" => Self::Bit { is_single: arguments == "1" },
            "year" => Self::Year,
            "float" | "double" => Self::Float,
            "decimal" => Self::Decimal,
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                Self::Text(encoding(charset)?)
            }
            "binary" => Self::Binary { min_len: arguments.parse().unwrap_or(1) },
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "geometry"
            | "point" | "linestring" | "polygon" => Self::Binary { min_len: 0 },
            "enum" | "set" if arguments.contains('?') => {
                return Err(
                    "MySQL shows an emoji in a label as ?, so its labels are not known exactly"
                        .into(),
                );
            }
            "enum" => Self::Enum(labels(arguments)),
            "set" => Self::Set(labels(arguments)),
            "json" => Self::Json,
            "date" => Self::Date,
            "datetime" => Self::DateTime,
            "timestamp" => Self::Timestamp,
            // The log library misreads negative values of these two precisions.
            "time" if !["1", "2"].contains(&arguments) => Self::Time,
            _ => return Err(format!("the type {text} is not supported")),
        })
    }

    /// The kinds that a field may have for such a column, the usual one first.
    pub fn kinds(&self) -> &'static [Kind] {
        match self {
            Self::Int { .. } | Self::Year | Self::Bit { is_single: false } => {
                &[Kind::Int, Kind::String]
            }
            Self::Flag | Self::Bit { is_single: true } => &[Kind::Bool, Kind::Int],
            Self::Float => &[Kind::Float],
            Self::Decimal | Self::Text(_) | Self::Enum(_) | Self::Set(_) | Self::Time => {
                &[Kind::String]
            }
            Self::Binary { .. } => &[Kind::Bytes],
            Self::Json => &[Kind::Json, Kind::String],
            Self::Date | Self::DateTime | Self::Timestamp => &[Kind::Time, Kind::String],
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int { .. })
    }
}

/// Only the character sets that MySQL and the WHATWG's standard define alike.
fn encoding(charset: &str) -> Result<&'static Encoding, String> {
    Ok(match charset {
        "utf8mb4" | "utf8mb3" | "utf8" | "ascii" => encoding_rs::UTF_8,
        "latin1" => encoding_rs::WINDOWS_1252,
        "latin2" => encoding_rs::ISO_8859_2,
        "cp1250" => encoding_rs::WINDOWS_1250,
        "cp1251" => encoding_rs::WINDOWS_1251,
        "utf16" | "ucs2" => encoding_rs::UTF_16BE,
        _ => return Err(format!("the character set {charset} is not supported")),
    })
}

/// Reads a list such as `'a','it''s'`.
fn labels(list: &str) -> Vec<String> {
    let (mut labels, mut label, mut chars) =
        (Vec::new(), String::new(), list.chars().skip(1).peekable());
    while let Some(c) = chars.next() {
        match c {
            '\'' if chars.next_if_eq(&'\'').is_none() => {
                labels.push(std::mem::take(&mut label));
                chars.nth(1);
            }
            '\\' => label.extend(chars.next().map(|code| match code {
                'n' => '\n',
                'r' => '\r',
                '0' => '\0',
                itself => itself,
            })),
            c => label.push(c),
        }
    }
    labels
}
