//! A messy file must give the same rows as a clean file, or an error that names the cause.
#![cfg(test)]

mod bad;
mod messy;
mod properties;
mod published;

use tao_files::{Key, Options, Reader, Subject, value};
use tao_model::Schema;

const SCHEMA: &str = "
    objects.note = {}
    objects.user.fields = { name = 'string', karma = 'int', score = 'float', active = 'bool' }
    objects.place = { table = 'places', fields = { score = 'float' } }
    assocs.likes.inverse = 'liked_by'
    assocs.rated.fields = { stars = 'int' }";

fn schema() -> Schema {
    Schema::default().evolve(SCHEMA).unwrap()
}

/// `spec` is a type's name, or `graph`, and then any columns.
fn options(spec: &str) -> Options {
    let (schema, mut words) = (schema(), spec.split(' '));
    let subject = match words.next().unwrap() {
        "graph" => Subject::Graph,
        "assocs" => Subject::Assocs(None),
        name => match schema.object_type_named(name) {
            Ok(otype) => Subject::Objects(Some(otype.number)),
            Err(_) => Subject::Assocs(Some(schema.assoc_type_named("", name).unwrap().number)),
        },
    };
    Options { subject, columns: words.map(String::from).collect(), ..Options::default() }
}

/// Returns a short text for each row or problem, and the reader's notes.
fn read_with(options: &Options, file: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>) {
    let schema = schema();
    let mut reader = match Reader::new(file.as_ref(), &schema, options) {
        Ok(reader) => reader,
        Err(problem) => return (vec![problem.to_string()], Vec::new()),
    };
    let rows = reader.by_ref().map(|row| {
        let row = match row {
            Ok(row) => row,
            Err(problem) => return problem.to_string(),
        };
        let key = match row.key {
            Key::Object(id, _) => id.to_string(),
            Key::Assoc(key) => format!("{}>{}", key.list.id1, key.id2),
        };
        let fields = row
            .fields
            .iter()
            .map(|(name, it)| format!(" {name}:{}={}", it.kind(), value::text(it)));
        key + &row.time.map_or(String::new(), |time| format!("@{time}"))
            + &fields.collect::<String>()
    });
    (rows.collect(), reader.notes())
}

fn read(spec: &str, file: impl AsRef<[u8]>) -> Vec<String> {
    read_with(&options(spec), file).0
}
