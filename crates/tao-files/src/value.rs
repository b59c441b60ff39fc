//! The values of fields, from text. Whatever could be read in two ways is an error.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tao_model::{Excerpt, Kind, Value};

pub use crate::integer::{id, int};

pub fn parse(kind: Kind, text: &str) -> Result<Value, String> {
    let (trimmed, shown) = (text.trim(), Excerpt(text));
    Ok(match kind {
        Kind::String | Kind::Json => Value::String(text.to_owned()),
        Kind::Time => Value::Int(crate::time::Times::default().parse(text)?.0),
        Kind::Int => Value::Int(int(text)?),
        Kind::Float => Value::Float(float(trimmed)?),
        Kind::Bool => match trimmed.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "1" => Value::Bool(true),
            "false" | "f" | "no" | "0" => Value::Bool(false),
            _ => return Err(format!("{shown} is not a bool; write true or false")),
        },
        Kind::Bytes => Value::Bytes(
            STANDARD
                .decode(trimmed)
                .map_err(|_| format!("{shown} is not bytes; write them in base64"))?,
        ),
    })
}

fn float(text: &str) -> Result<f64, String> {
    let shown = Excerpt(text);
    if let Some((before, after)) = text.trim_start_matches(['-', '+']).split_once(',')
        && (1..=3).contains(&before.len())
        && !before.starts_with('0')
        && after.len() == 3
    {
        return Err(format!(
            "the comma in {shown} may mark decimals or thousands; write a point, or none"
        ));
    }
    let is_numeral = text.contains(|c: char| c.is_ascii_digit());
    let number = text.replace(',', ".").parse().ok().filter(|x: &f64| x.is_finite() || !is_numeral);
    number.ok_or_else(|| format!("{shown} is not a float; write one such as 1234.5"))
}

/// Whether a cell stands for no value: it is empty, or is a database's way to write NULL.
pub(crate) fn is_unset(kind: Kind, cell: &str) -> bool {
    let trimmed = if kind == Kind::String { cell } else { cell.trim() };
    let is_zero_date = trimmed
        .strip_prefix("0000-00-00")
        .is_some_and(|time| time.chars().all(|c| "0:. T".contains(c)));
    matches!(trimmed, "" | "\\N")
        || (kind == Kind::Time && is_zero_date)
        || (trimmed == "NULL" && !matches!(kind, Kind::String | Kind::Bytes))
}

/// The text from which [`parse`] makes the value again.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Int(n) => n.to_string(),
        Value::Float(x) => format!("{x:?}"),
        Value::Bool(flag) => flag.to_string(),
        Value::Bytes(bytes) => STANDARD.encode(bytes),
    }
}
