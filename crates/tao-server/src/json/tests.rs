//! Holds both directions equal to prost-reflect, on every message of every public route.

use prost::Message;
use prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, SerializeOptions, Value};
use rand::prelude::*;

use super::{message, method, parse, print};
use crate::access::routes::ROUTES;

fn descriptors() -> Vec<MessageDescriptor> {
    let public = ROUTES.iter().filter(|route| route.is_public());
    let methods = public.map(|route| method(route.path).expect(route.path));
    let details =
        ["ErrorInfo", "RetryInfo"].map(|it| message(&format!("google.rpc.{it}")).unwrap());
    methods.flat_map(|method| [method.input(), method.output()]).chain(details).collect()
}

fn any_value(kind: &Kind, random: &mut StdRng) -> Value {
    let edges = [0, 1, (1 << 53) + 1, 1 << 63, u64::MAX, random.random()];
    let bits = *edges.choose(random).unwrap();
    let text =
        ["", "a", "\"\\\n\0", "名🦀", &"long ".repeat(40)].choose(random).unwrap().to_string();
    match kind {
        Kind::Uint64 => Value::U64(bits),
        Kind::Int64 | Kind::Sint64 => Value::I64(bits as i64),
        Kind::Uint32 => Value::U32(bits as u32),
        Kind::Int32 => Value::I32(bits as i32),
        Kind::Bool => Value::Bool(random.random()),
        Kind::Double => {
            let floats = [f64::from_bits(bits), f64::INFINITY, f64::NEG_INFINITY, 0.1];
            Value::F64(*floats.choose(random).unwrap())
        }
        Kind::String => Value::String(text),
        Kind::Bytes => Value::Bytes(text.into()),
        Kind::Enum(values) => Value::EnumNumber(values.values().choose(random).unwrap().number()),
        Kind::Message(duration) if duration.name() == "Duration" => {
            let (seconds, nanos) = (random.random_range(0..3), (bits % 1_000_000_000) as i32);
            let encoded = prost_types::Duration { seconds, nanos }.encode_to_vec();
            Value::Message(DynamicMessage::decode(duration.clone(), &*encoded).unwrap())
        }
        Kind::Message(descriptor) => Value::Message(any_message(descriptor, random)),
        other => panic!("the API now uses {other:?}; support it in scalar.rs"),
    }
}

fn any_message(descriptor: &MessageDescriptor, random: &mut StdRng) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        let share = field.containing_oneof().map_or(1, |oneof| oneof.fields().len() as u32);
        if !random.random_ratio(2, 2 + share) {
            continue;
        }
        let (kind, len) = (field.kind(), random.random_range(0..3));
        let value = match kind.as_message().filter(|_| field.is_map()) {
            Some(entry) => {
                let kinds = [entry.map_entry_key_field(), entry.map_entry_value_field()];
                let entry = |_| -> (MapKey, Value) {
                    let [key, value] = kinds.each_ref().map(|it| any_value(&it.kind(), random));
                    (key.into_map_key().unwrap(), value)
                };
                Value::Map((0..len).map(entry).collect())
            }
            None if field.is_list() => {
                Value::List((0..len).map(|_| any_value(&kind, random)).collect())
            }
            None => any_value(&kind, random),
        };
        message.set_field(&field, value);
    }
    message
}

/// Messages are compared as JSON, in which NaN equals itself.
fn canonical(descriptor: &MessageDescriptor, encoded: &[u8]) -> serde_json::Value {
    serde_json::to_value(DynamicMessage::decode(descriptor.clone(), encoded).unwrap()).unwrap()
}

fn their_parse(descriptor: &MessageDescriptor, json: &[u8]) -> Option<Vec<u8>> {
    let mut input = serde_json::Deserializer::from_slice(json);
    Some(DynamicMessage::deserialize(descriptor.clone(), &mut input).ok()?.encode_to_vec())
}

fn any_json(message: &DynamicMessage, random: &mut StdRng) -> Vec<u8> {
    let options = SerializeOptions::new()
        .use_proto_field_name(random.random())
        .stringify_64_bit_integers(random.random())
        .use_enum_numbers(random.random())
        .skip_default_fields(random.random());
    let mut out = serde_json::Serializer::new(Vec::new());
    message.serialize_with_options(&mut out, &options).unwrap();
    out.into_inner()
}

#[test]
fn every_message_is_read_and_written_as_the_library_does() {
    let random = &mut StdRng::seed_from_u64(1);
    for descriptor in descriptors().iter().flat_map(|it| [it; 20]) {
        let message = any_message(descriptor, random);
        let (encoded, json) = (message.encode_to_vec(), any_json(&message, random));
        let expected = canonical(descriptor, &encoded);
        assert_eq!(canonical(descriptor, &parse(descriptor, &json).unwrap()), expected);
        let printed = print(descriptor, &encoded).unwrap();
        assert_eq!(canonical(descriptor, &their_parse(descriptor, &printed).unwrap()), expected);
    }
}

#[test]
fn damaged_json_is_refused_or_read_as_the_library_reads_it() {
    let (random, mut refused, mut compared) = (&mut StdRng::seed_from_u64(2), 0, 0);
    for descriptor in descriptors().iter().flat_map(|it| [it; 40]) {
        let mut json = any_json(&any_message(descriptor, random), random);
        let at = random.random_range(0..json.len());
        let piece =
            ["", "\"", "{", "]", ",", "0", "9", "-", ".", "e9", "null", "\\u", "\\ud800", "é"];
        json.splice(at..at + random.random_range(0..2), piece.choose(random).unwrap().bytes());
        let Ok(ours) = parse(descriptor, &json) else {
            refused += 1;
            continue;
        };
        let decoded = DynamicMessage::decode(descriptor.clone(), &*ours).unwrap();
        if let Some(theirs) =
            their_parse(descriptor, &json).filter(|_| serde_json::to_vec(&decoded).is_ok())
        {
            let text = String::from_utf8_lossy(&json);
            assert_eq!(canonical(descriptor, &ours), canonical(descriptor, &theirs), "{text}");
            compared += 1;
        }
    }
    assert!(refused > 1000 && compared > 100, "{refused} and {compared}");
}

#[test]
fn a_refusal_names_its_cause() {
    let descriptor = message("tao.v1.ObjAddRequest").unwrap();
    let long = format!(r#"{{"fields": {{"a": "{}"}}}}"#, "x".repeat(5000));
    let deep = format!(r#"{{"id": {}}}"#, "[".repeat(100_000));
    for (json, cause) in [
        (r#"{"idd": 1}"#, r#"has no field "idd"; it has otype"#),
        (r#"{"id": 18446744073709551616}"#, "from 0 to 18446744073709551615"),
        (r#"{"id": 9007199254740993.0}"#, "a whole number"),
        (r#"{"id": 1.5}"#, "a whole number"),
        (r#"{"id": 1, "near": 2}"#, "only one of id and near"),
        (r#"{"requestId": "", "request_id": ""}"#, "request_id is set twice"),
        (r#"{"fields": {"a": {}, "b": {}, "\u0061": {}}}"#, "fields has one key twice"),
        (r#"{"fields": {"a": 1}}"#, "may have string_value, int_value"),
        (&long, "may have string_value, int_value"),
        (r#"{"fields": {"a": {"floatValue": 1e999}}}"#, "takes a number"),
        (r#"{"fields": []}"#, "an object for fields"),
        (r#"{"otype": 1}"#, "takes a string"),
        ("{} {}", "trailing characters at line 1 column 4"),
        (&deep, "at line 1"),
    ] {
        let message = parse(&descriptor, json.as_bytes()).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn json_as_people_write_it_gives_the_same_message() {
    let descriptor = message("tao.v1.ObjGetRequest").unwrap();
    let clean = parse(&descriptor, br#"{"id":"1000"}"#).unwrap();
    for json in [
        "\u{feff}{\r\n\t\"id\": 1000\r\n}\r\n",
        r#"{"id": 1e3, "options": null}"#,
        r#"{"id": 1000.0}"#,
    ] {
        assert_eq!(parse(&descriptor, json.as_bytes()).unwrap(), clean);
    }
}
