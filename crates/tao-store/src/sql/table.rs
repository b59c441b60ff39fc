//! A table's columns, and the SQL that matches many of its rows by primary key.

use super::connection::Dialect;
use super::param::Param;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub name: &'a str,
    /// The primary key, or for reads a prefix of it.
    pub key: &'a [&'a str],
    pub values: &'a [&'a str],
}

/// A key, or a key and then its values.
pub type Tuple<'a> = Vec<Param<'a>>;

/// What follows the key condition of a read.
#[derive(Clone, Copy, Default)]
pub struct Suffix<'a> {
    pub sql: &'a str,
    pub params: &'a [Param<'a>],
}

impl<'a> Suffix<'a> {
    pub fn sql(sql: &'a str) -> Self {
        Self { sql, params: &[] }
    }
}

impl Table<'_> {
    pub fn columns(self) -> String {
        [self.key, self.values].concat().join(", ")
    }

    /// A condition for the keys, and its parameters. SQLite caches statements by their text, so
    /// there the keys are padded to a power of two by repeating the last.
    pub fn matching<'p>(self, dialect: Dialect, keys: &[Tuple<'p>]) -> (String, Vec<Param<'p>>) {
        let (columns, tuple) = (self.key.join(", "), placeholders(self.key.len()));
        let (condition, size) = match dialect {
            Dialect::MySql => {
                (format!("({columns}) IN ({})", vec![&*tuple; keys.len()].join(",")), keys.len())
            }
            // SQLite scans the table for an IN list of rows.
            Dialect::Sqlite => {
                let size = keys.len().next_power_of_two();
                (format!("({})", vec![format!("({columns}) = {tuple}"); size].join(" OR ")), size)
            }
        };
        let padded = keys.iter().chain(keys.last().into_iter().cycle()).take(size);
        (condition, padded.flatten().cloned().collect())
    }
}

impl Dialect {
    /// Without this hint, MySQL scans a small table and waits for unrelated locked rows.
    pub fn by_primary_key(self) -> &'static str {
        if self == Self::MySql { "FORCE INDEX (PRIMARY)" } else { "" }
    }
}

pub fn placeholders(count: usize) -> String {
    format!("({})", vec!["?"; count].join(","))
}

/// The condition for rows whose `key` follows `after`, or nothing if `after` is empty. MySQL and
/// SQLite each need a different form of the comparison to seek in the index.
pub fn following<'a>(dialect: Dialect, key: &[&str], after: Tuple<'a>) -> (String, Tuple<'a>) {
    let Some((last, firsts)) = key.split_last().filter(|_| !after.is_empty()) else {
        return Default::default();
    };
    if dialect == Dialect::Sqlite {
        return (format!("AND ({}) > {}", key.join(", "), placeholders(key.len())), after);
    }
    let nest = |inner, column| format!("({column} > ? OR ({column} = ? AND {inner}))");
    let condition = firsts.iter().rev().fold(format!("{last} > ?"), nest);
    let mut params: Vec<_> = after.into_iter().flat_map(|value| [value.clone(), value]).collect();
    params.pop();
    (format!("AND {condition}"), params)
}
