//! The SQL of `tao schema views`: a view for each type, under the type's own name.

use std::collections::BTreeSet;

use tao_client::{AssocType, Field, ObjectType, Schema};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    MySql,
    Sqlite,
}

pub fn statements(schema: &Schema, dialect: Dialect) -> Vec<String> {
    // Views and tables share their names, and some servers ignore letter case.
    let mut taken: BTreeSet<_> =
        schema.object_types.iter().flat_map(|it| &it.table).map(|it| it.to_lowercase()).collect();
    let objects = schema.object_types.iter().map(|it| (&it.name, objects(it, dialect)));
    let views = objects.chain(schema.assoc_types.iter().map(|it| (&it.name, assocs(it, dialect))));
    let statement = |(name, select): (&String, String)| {
        let mut name = if name.to_lowercase().starts_with("tao_") {
            format!("view_{name}")
        } else {
            name.clone()
        };
        while !taken.insert(name.to_lowercase()) {
            name += "_view";
        }
        // The schema allows no backtick in a name.
        format!("DROP VIEW IF EXISTS `{name}`;\nCREATE VIEW `{name}` AS\n{select};\n")
    };
    views.map(statement).collect()
}

/// A column of Unix milliseconds as a time in UTC, whatever the session's zone.
fn utc(column: &str, dialect: Dialect) -> String {
    match dialect {
        Dialect::MySql => {
            format!("TIMESTAMPADD(MICROSECOND, {column} * 1e3, TIMESTAMP '1970-01-01 00:00:00')")
        }
        Dialect::Sqlite => format!("strftime('%Y-%m-%d %H:%M:%f', {column} / 1000.0, 'unixepoch')"),
    }
}

fn objects(otype: &ObjectType, dialect: Dialect) -> String {
    let fields: &[Field] =
        otype.fields.as_deref().filter(|_| otype.table.is_some()).unwrap_or_default();
    let own = |name: &str| {
        if fields.iter().any(|it| it.name.eq_ignore_ascii_case(name)) {
            format!("tao_{name}")
        } else {
            name.into()
        }
    };
    let mut columns = vec![
        "o.id".into(),
        format!("{} AS {}", utc("o.created_ms", dialect), own("created")),
        format!("o.version AS {}", own("version")),
    ];
    columns.extend(fields.iter().map(|Field { name, kind, .. }| {
        let column = format!("t.`{name}`");
        if kind == "time" { format!("{} AS `{name}`", utc(&column, dialect)) } else { column }
    }));
    let join = otype
        .table
        .as_ref()
        .map(|table| format!(" JOIN `{table}` t ON t.shard = o.shard AND t.id = o.id"));
    format!(
        "  SELECT {}\n  FROM tao_objects o{}\n  WHERE o.otype = {}",
        columns.join(", "),
        join.unwrap_or_default(),
        otype.number
    )
}

fn assocs(atype: &AssocType, dialect: Dialect) -> String {
    let id2 = match dialect {
        Dialect::MySql => "id2",
        // SQLite stores id2 minus 2^63, so that it sorts.
        Dialect::Sqlite => {
            "CASE WHEN id2 < 0 THEN id2 + 9223372036854775807 + 1 ELSE id2 - 9223372036854775807 - 1 END AS id2"
        }
    };
    format!("  SELECT id1, {id2}, time\n  FROM tao_assocs\n  WHERE atype = {}", atype.number)
}
