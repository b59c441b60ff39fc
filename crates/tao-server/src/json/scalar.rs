//! The values that JSON writes as one string, number or boolean. Only the kinds that the API uses are
//! supported, which the property test checks.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{Kind, MessageDescriptor};
use serde_json::{Value, json};
use tao_proto::wire;

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
const STANDARD: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, ANY_PADDING);
const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::URL_SAFE, ANY_PADDING);

/// A field's value in protobuf's binary form.
#[derive(Clone, Copy)]
pub enum Wire<B> {
    Varint(u64),
    Fixed64(u64),
    Delimited(B),
}

impl Wire<Vec<u8>> {
    pub fn append(&self, out: &mut Vec<u8>, number: u32) {
        match self {
            Self::Varint(value) => {
                encode_key(number, WireType::Varint, out);
                encode_varint(*value, out);
            }
            Self::Fixed64(bits) => prost::encoding::fixed64::encode(number, bits, out),
            Self::Delimited(bytes) => {
                wire::nested(out, number, bytes.len(), |out| out.extend_from_slice(bytes));
            }
        }
    }
}

/// The message type of a kind that JSON writes as an object. A duration is written as a string.
pub fn as_object(kind: &Kind) -> Option<&MessageDescriptor> {
    kind.as_message().filter(|message| message.full_name() != "google.protobuf.Duration")
}

/// `text` is the content of a JSON string if `is_string`, and otherwise any other JSON value. The
/// error says what the kind takes.
pub fn parse(kind: &Kind, text: &str, is_string: bool) -> Result<Wire<Vec<u8>>, String> {
    let string = Some(text).filter(|_| is_string);
    let int = |min: i128, max: i128| {
        let number = integer(text).filter(|number| (min..=max).contains(number));
        number.ok_or_else(|| format!("a whole number from {min} to {max}"))
    };
    let varint = |number: i128| Wire::Varint(number as u64);
    Ok(match kind {
        Kind::Uint64 => varint(int(0, u64::MAX.into())?),
        Kind::Uint32 => varint(int(0, u32::MAX.into())?),
        Kind::Int64 => varint(int(i64::MIN.into(), i64::MAX.into())?),
        Kind::Int32 => varint(int(i32::MIN.into(), i32::MAX.into())?),
        Kind::Sint64 => varint(int(i64::MIN.into(), i64::MAX.into()).map(|n| n << 1 ^ n >> 63)?),
        Kind::Bool => Wire::Varint(text.parse::<bool>().map_err(|_| "true or false")?.into()),
        Kind::Double => Wire::Fixed64(float(text).ok_or("a number")?.to_bits()),
        Kind::String => Wire::Delimited(string.ok_or("a string")?.into()),
        Kind::Bytes => {
            let decode = |text| STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok();
            Wire::Delimited(string.and_then(decode).ok_or("a string in base64")?)
        }
        Kind::Enum(values) => match values.get_value_by_name(text) {
            Some(value) => varint(value.number().into()),
            None => varint(int(0, i32::MAX.into()).map_err(|_| {
                let names = Vec::from_iter(values.values().map(|it| it.name().to_owned()));
                format!("one of {}", names.join(", "))
            })?),
        },
        Kind::Message(_) => {
            let duration = string.and_then(|text| text.parse::<prost_types::Duration>().ok());
            Wire::Delimited(duration.ok_or(r#"seconds, such as "1.5s""#)?.encode_to_vec())
        }
        other => return Err(format!("{other:?}, which is not supported in JSON")),
    })
}

/// Also accepts `1e3` and `42.0`, unless they have more digits than a float keeps.
fn integer(text: &str) -> Option<i128> {
    text.parse().ok().or_else(|| {
        let number: f64 = text.parse().ok()?;
        let is_exact = text.len() <= 16 && number.abs() < (1_u64 << f64::MANTISSA_DIGITS) as f64;
        (is_exact && number.fract() == 0.0).then_some(number as i128)
    })
}

fn float(text: &str) -> Option<f64> {
    let is_named = matches!(text, "NaN" | "Infinity" | "-Infinity");
    text.parse().ok().filter(|number: &f64| number.is_finite() || is_named)
}

/// 64-bit numbers become strings, since JavaScript would round them. `None` if the value is not of
/// the kind.
pub fn print(kind: &Kind, value: Wire<&[u8]>) -> Option<Value> {
    Some(match (kind, value) {
        (Kind::Uint64, Wire::Varint(n)) => json!(n.to_string()),
        (Kind::Int64, Wire::Varint(n)) => json!(n.cast_signed().to_string()),
        (Kind::Sint64, Wire::Varint(n)) => {
            json!(((n >> 1).cast_signed() ^ -(n & 1).cast_signed()).to_string())
        }
        (Kind::Uint32, Wire::Varint(n)) => json!(n as u32),
        (Kind::Int32, Wire::Varint(n)) => json!(n as i32),
        (Kind::Bool, Wire::Varint(n)) => json!(n != 0),
        (Kind::Enum(values), Wire::Varint(n)) => {
            values.get_value(n as i32).map_or(json!(n as i32), |value| json!(value.name()))
        }
        (Kind::Double, Wire::Fixed64(bits)) => match f64::from_bits(bits) {
            f64::INFINITY => json!("Infinity"),
            f64::NEG_INFINITY => json!("-Infinity"),
            number if number.is_nan() => json!("NaN"),
            number => json!(number),
        },
        (Kind::String, Wire::Delimited(bytes)) => json!(str::from_utf8(bytes).ok()?),
        (Kind::Bytes, Wire::Delimited(bytes)) => json!(BASE64_STANDARD.encode(bytes)),
        (Kind::Message(_), Wire::Delimited(bytes)) => {
            json!(prost_types::Duration::decode(bytes).ok()?.to_string())
        }
        _ => return None,
    })
}
