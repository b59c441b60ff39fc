//! Converts between fields and an application's own types, by serde.
//!
//! The conversion goes through TOML's data model, which has the same integers and floats as tao's.
//! JSON's model would turn a NaN into a null, and so lose the field.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tao_model::{Excerpt, Reason};

use crate::{Error, Fields, Result, Value};

/// Converts a struct or map to fields.
///
/// Its members may be strings, integers that fit an `i64`, floats, booleans, bytes and enums
/// without data. A `None` is left out. Anything else is [`WrongKind`](crate::Reason::WrongKind).
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize, Debug, PartialEq)]
/// struct User {
///     name: String,
///     karma: Option<u32>,
/// }
///
/// let user = User { name: "otter".into(), karma: None };
/// let fields = tao_client::to_fields(&user)?;
/// assert_eq!(fields["name"].as_str(), Some("otter"));
/// assert_eq!(tao_client::from_fields::<User>(&fields)?, user);
/// # Ok::<(), tao_client::Error>(())
/// ```
pub fn to_fields(value: &impl Serialize) -> Result<Fields> {
    let field = |(name, value): (String, toml::Value)| {
        let value = match value {
            toml::Value::String(text) => Some(Value::String(text)),
            toml::Value::Integer(n) => Some(Value::Int(n)),
            toml::Value::Float(x) => Some(Value::Float(x)),
            toml::Value::Boolean(flag) => Some(Value::Bool(flag)),
            toml::Value::Array(items) => {
                let bytes = items.iter().map(|item| item.as_integer()?.try_into().ok());
                bytes.collect::<Option<_>>().map(Value::Bytes)
            }
            toml::Value::Datetime(_) | toml::Value::Table(_) => None,
        };
        let unfit =
            || format!("field {} is not a string, int, float, bool or bytes", Excerpt(&name));
        let value = value.ok_or_else(|| wrong_kind(unfit()))?;
        Ok((name, value))
    };
    toml::Table::try_from(value).map_err(wrong_kind)?.into_iter().map(field).collect()
}

/// Converts fields to a struct or map. A field that is missing or of another kind than the type
/// expects is [`WrongKind`](crate::Reason::WrongKind).
pub fn from_fields<T: DeserializeOwned>(fields: &Fields) -> Result<T> {
    let member = |value: &Value| match value.clone() {
        Value::String(text) => toml::Value::from(text),
        Value::Int(n) => n.into(),
        Value::Float(x) => x.into(),
        Value::Bool(flag) => flag.into(),
        Value::Bytes(bytes) => bytes.into(),
    };
    let table: toml::Table =
        fields.iter().map(|(name, value)| (name.clone(), member(value))).collect();
    table.try_into().map_err(wrong_kind)
}

fn wrong_kind(cause: impl ToString) -> Error {
    let cause = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    Error::new(Reason::WrongKind.because(format!("cannot convert the fields: {cause}")))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Mood {
        Calm,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Place {
        name: String,
        karma: i64,
        depth: f64,
        open: bool,
        photo: Vec<u8>,
        mood: Mood,
        owner: Option<u64>,
    }

    #[test]
    fn every_kind_of_value_converts_both_ways() {
        let (name, photo) = ("2026-03-01".to_owned(), vec![0, 255]);
        let place = Place {
            name,
            karma: i64::MIN,
            depth: 2.0,
            open: true,
            photo,
            mood: Mood::Calm,
            owner: None,
        };
        let fields = to_fields(&place).unwrap();
        let values = [
            2.0.into(),
            i64::MIN.into(),
            "Calm".into(),
            "2026-03-01".into(),
            true.into(),
            vec![0, 255].into(),
        ];
        assert!(fields.values().eq(&values), "{fields:?}");
        assert_eq!(from_fields::<Place>(&fields).unwrap(), place);
        let odd = to_fields(&BTreeMap::from([("x", f64::NAN)])).unwrap();
        assert!(odd["x"].as_float().unwrap().is_nan());
    }

    #[test]
    fn what_does_not_fit_is_refused_with_its_cause() {
        let text = Fields::from([("karma".to_owned(), Value::from("high"))]);
        for (error, words) in [
            (to_fields(&BTreeMap::from([("tags", ["a"])])).err(), "field \"tags\""),
            (to_fields(&BTreeMap::from([("sizes", [256])])).err(), "field \"sizes\""),
            (to_fields(&BTreeMap::from([("id", u64::MAX)])).err(), "u64"),
            (to_fields(&5).err(), "cannot convert"),
            (from_fields::<BTreeMap<String, i64>>(&text).err(), "karma"),
            (from_fields::<Place>(&Fields::new()).err(), "missing field `name`"),
        ] {
            let error = error.unwrap();
            assert!(
                error.reason == crate::Reason::WrongKind && error.message.contains(words),
                "{error}"
            );
        }
    }
}
