//! Seeded property tests.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tao_files::{Format, Options, Reader, json_out};
use tao_model::{Fields, Value};

use crate::{options, read_with, schema};

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        "(?s).{0,8}".prop_map(Value::String),
        any::<i64>().prop_map(Value::Int),
        any::<u64>()
            .prop_map(f64::from_bits)
            .prop_filter("has a payload", |x| !x.is_nan())
            .prop_map(Value::Float),
        any::<bool>().prop_map(Value::Bool),
        any::<Vec<u8>>().prop_map(Value::Bytes),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_exported_object_reads_back_exactly(id: u64, created: i64, map in btree_map("(?s).{0,6}", value(), 0..5)) {
        let line = json_out::object(id, "note", created, map.clone()).to_string();
        let row = Reader::new(line.as_bytes(), &schema(), &options("graph"))?.next().unwrap()?;
        prop_assert!(matches!(row.key, tao_files::Key::Object(found, _) if found.0 == id));
        prop_assert_eq!((row.time, Fields::encode(row.fields)), (Some(created), Fields::encode(map)));
    }

    #[test]
    fn quoted_text_reads_back_under_any_delimiter(
        names in vec("[a1#,;|\"\t\n é]{1,8}", 1..4),
        delimiter in select(vec![",", ";", "\t", " | ", "  "]),
        end in select(vec!["\n", "\r\n", "\r"]),
    ) {
        let row = |name: &String| format!("7{delimiter}\"{}\"\n", name.replace('"', "\"\""));
        let text = format!("id{delimiter}name\n{}", names.iter().map(row).collect::<String>());
        let expected: Vec<_> = names.iter().map(|name| format!("7 name:string={}", name.replace('\n', end))).collect();
        prop_assert_eq!(read_with(&Options { format: Some(Format::Csv), ..options("user") }, text.replace('\n', end)).0, expected);
    }

    #[test]
    fn no_jumble_gives_more_rows_than_it_has_lines(
        parts in vec(select(vec!["id1", "id2", "id", "time", "atype", "1", "-", ",", ";", "\t", " ", "\"", "\n", "\n", "#", "{", "}", ":", "é", "sep=", "%", "\\", "%%MatrixMarket matrix coordinate pattern general\n"]), 0..30),
        format in select(vec![None, None, Some(Format::Mysql), Some(Format::Tsv), Some(Format::Jsonl)]),
        spec in select(vec!["likes", "note", "assocs", "graph", "likes - id2 id1"]),
    ) {
        let text = parts.concat();
        let (rows, _) = read_with(&Options { format, ..options(spec) }, &text);
        prop_assert!(rows.len() <= text.lines().count());
    }
}
