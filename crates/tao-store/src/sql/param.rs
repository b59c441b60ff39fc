//! The values of a statement, and how each back end receives them.
//!
//! SQLite binds them. MySQL gets them as literals, because only plain text lets several statements
//! share a round trip. A literal is a number or hexadecimal digits, so no value can be read as SQL,
//! whatever the session's SQL mode and character set.

use std::borrow::Cow;
use std::fmt::Write;

use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Sqlite};
use tao_model::{Atype, Id, Position, Sequence, Shard, seal};
use uuid::Uuid;

use super::row::SIGN_BIT;

#[derive(Clone, Debug, PartialEq)]
pub enum Param<'a> {
    Null,
    Int(i64),
    Unsigned(u64),
    /// An id that the database must sort.
    Ranked(Id),
    Float(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl Param<'_> {
    pub fn sealed(payload: &[u8]) -> Self {
        Self::Blob(seal(payload).into())
    }

    /// An upper bound on the length of the value's literal.
    pub fn literal_bytes(&self) -> usize {
        24 + match self {
            Self::Text(text) => 2 * text.len(),
            Self::Blob(bytes) => 2 * bytes.len(),
            Self::Null | Self::Int(_) | Self::Unsigned(_) | Self::Ranked(_) | Self::Float(_) => 0,
        }
    }
}

impl From<Uuid> for Param<'_> {
    fn from(uuid: Uuid) -> Self {
        Self::Blob(uuid.as_bytes().to_vec().into())
    }
}

macro_rules! unsigned_params {
    ($($name:ty),*) => {$(
        impl From<$name> for Param<'_> {
            fn from(value: $name) -> Self {
                Self::Unsigned(value.0.into())
            }
        }
    )*};
}
unsigned_params!(Id, Shard, Atype, Position, Sequence);

/// Appends `sql` for MySQL, with a literal in place of each `?`.
pub fn append_mysql(out: &mut String, sql: &str, params: &[Param<'_>]) {
    out.reserve(sql.len() + params.iter().map(Param::literal_bytes).sum::<usize>());
    let mut pieces = sql.splitn(params.len() + 1, '?');
    out.extend(pieces.next());
    for (param, piece) in params.iter().zip(pieces) {
        _ = match param {
            Param::Null => write!(out, "NULL"),
            Param::Int(n) => write!(out, "{n}"),
            Param::Unsigned(n) | Param::Ranked(Id(n)) => write!(out, "{n}"),
            Param::Float(x) => write!(out, "{x:e}"),
            Param::Text(text) => write!(out, "_utf8mb4 X'{}'", const_hex::encode(text.as_bytes())),
            Param::Blob(bytes) => write!(out, "X'{}'", const_hex::encode(bytes)),
        };
        out.push_str(piece);
    }
}

pub fn bind_sqlite(sql: &str, params: &[Param<'_>]) -> Query<'static, Sqlite, SqliteArguments> {
    params.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, param| match param {
        Param::Null => query.bind(None::<&[u8]>),
        Param::Int(n) => query.bind(n),
        Param::Unsigned(n) => query.bind(n.cast_signed()),
        Param::Ranked(id) => query.bind((id.0 ^ SIGN_BIT).cast_signed()),
        Param::Float(x) => query.bind(x),
        Param::Text(text) => query.bind(&**text),
        Param::Blob(bytes) => query.bind(&**bytes),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_never_reaches_mysql_as_sql() {
        let params = [
            Param::Text("'?;\\".into()),
            Param::Blob(b"".into()),
            Param::Int(i64::MIN),
            Param::Float(-1.5),
            Param::Null,
        ];
        let mut out = String::new();
        append_mysql(&mut out, "DO ?, ?, ?, ?, ?", &params);
        assert_eq!(out, "DO _utf8mb4 X'273f3b5c', X'', -9223372036854775808, -1.5e0, NULL");
    }
}
