//! Standard output: tables for people, and JSON for scripts.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Context;
use serde_json::Value as Json;
use tabwriter::TabWriter;
use tao_client::{Fields, Object, Value};
use tao_files::json_out;
use tao_files::value;
use tao_model::FieldMap;

/// With more names than this, fields share one column.
const MAX_FIELD_COLUMNS: usize = 12;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON, one value to a line
    #[arg(long, global = true)]
    pub json: bool,
}

pub fn write(bytes: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).context("cannot write the output")
}

pub fn lines(lines: impl IntoIterator<Item = impl ToString>) -> anyhow::Result<()> {
    write(lines.into_iter().map(|line| line.to_string() + "\n").collect::<String>().as_bytes())
}

/// Prints a line to standard error.
pub fn remark(text: impl AsRef<str>) {
    _ = writeln!(io::stderr(), "{}", text.as_ref());
}

/// Treats a broken pipe as success, since a reader such as `head` may stop early.
pub fn ignore_broken_pipe(result: anyhow::Result<()>) -> anyhow::Result<()> {
    let is_unread = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    result.or_else(
        |error| if error.downcast_ref().is_some_and(is_unread) { Ok(()) } else { Err(error) },
    )
}

impl Format {
    /// Prints a flat JSON object, or else a table with its keys as the header.
    pub fn record(self, record: &Json) -> anyhow::Result<()> {
        let Some(members) = record.as_object().filter(|_| !self.json) else {
            return lines([record]);
        };
        let cell = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let header = members.keys().map(|key| key.to_uppercase()).collect();
        table([header, members.values().map(cell).collect()])
    }
}

/// Prints a table. Each row has the cells that `header` names, followed by its fields.
pub fn table_with_fields(header: &[&str], rows: Vec<(Vec<String>, Fields)>) -> anyhow::Result<()> {
    let names: BTreeSet<_> = rows.iter().flat_map(|(_, fields)| fields.keys().cloned()).collect();
    let has_columns = names.len() <= MAX_FIELD_COLUMNS;
    let titles =
        if has_columns { names.iter().cloned().collect() } else { vec!["FIELDS".to_owned()] };
    let rows = rows.into_iter().map(|(mut cells, mut fields)| {
        if has_columns {
            cells.extend(
                names.iter().map(|name| fields.remove(name).map(text_of).unwrap_or_default()),
            );
        } else {
            cells.push(assignments(fields));
        }
        cells
    });
    table(
        [header.iter().map(|title| (*title).to_owned()).chain(titles).collect()]
            .into_iter()
            .chain(rows),
    )
}

/// As `name=value`, with quotes around text that would otherwise run together.
pub fn assignments(fields: Fields) -> String {
    let is_plain = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-+./".contains(c))
    };
    let quoted = |text: String| if is_plain(&text) { text } else { format!("{text:?}") };
    let each = fields
        .into_iter()
        .map(|(name, value)| format!("{}={}", quoted(name), quoted(text_of(value))));
    each.collect::<Vec<_>>().join(" ")
}

fn text_of(value: Value) -> String {
    value::text(&value.into_model())
}

/// Converts the client's fields for the functions that write JSON.
pub fn field_map(fields: Fields) -> FieldMap {
    fields.into_iter().map(|(name, value)| (name, value.into_model())).collect()
}

pub fn object_json(object: Object) -> Json {
    json_out::object(object.id, &object.otype, object.created_ms, field_map(object.fields))
}

pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> anyhow::Result<()> {
    let mut aligned = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(
            aligned,
            "{}",
            row.iter().map(|cell| escape_controls(cell)).collect::<Vec<_>>().join("\t")
        )?;
    }
    lines(String::from_utf8(aligned.into_inner()?)?.lines().map(str::trim_end))
}

/// Escapes control characters, so that user data cannot break a table or control the terminal.
fn escape_controls(text: &str) -> String {
    let is_order =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if is_order(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
