//! The locks and decisions of commits over several databases.

use tao_model::{Attempt, Decision, Locks, Shard, decode, encode};
use uuid::Uuid;

use super::connection::Connection;
use super::param::Param;
use super::row::Row;
use super::script::Script;
use super::table::{Table, Tuple};
use crate::{Effects, Result, Unfinished};

pub const LOCKS: Table =
    Table { name: "tao_locks", key: &["shard", "attempt"], values: &["locks"] };
pub const LOCKS_BY_SHARD: Table = Table { key: &["shard"], ..LOCKS };
pub const DECISIONS: Table = Table { name: "tao_decisions", values: &["decision"], ..LOCKS };

/// The most rows that [`unfinished`] returns. The rest follow once these are dealt with.
const UNFINISHED_ROWS: usize = 16_384;

pub fn key(shard: Shard, attempt: Uuid) -> Tuple<'static> {
    vec![shard.into(), attempt.into()]
}

/// Takes a row of [`LOCKS_BY_SHARD`].
pub fn keyed_locks(row: &Row) -> Result<((Shard, Uuid), Locks)> {
    let locks: Locks = decode(row.blob(1)?.unwrap_or_default())?;
    Ok(((Shard(row.small(0)?), locks.owner.attempt.id), locks))
}

pub fn keyed_decision(row: &Row) -> Result<(Attempt, Decision)> {
    let attempt = Attempt { home: Shard(row.small(0)?), id: row.uuid(1)? };
    Ok((attempt, decode(row.blob(2)?.unwrap_or_default())?))
}

pub fn save(script: &mut Script<'_>, effects: &Effects) {
    let locks = effects.locks.iter().map(|(&(shard, attempt), locks)| {
        (key(shard, attempt), locks.as_ref().map(|it| vec![Param::Blob(encode(it).into())]))
    });
    script.set(LOCKS, locks);
    let decisions = effects.decisions.iter().map(|(attempt, decision)| {
        [key(attempt.home, attempt.id), vec![Param::Blob(encode(decision).into())]].concat()
    });
    script.insert(DECISIONS, decisions.collect());
}

pub async fn unfinished(connection: &mut Connection) -> Result<Unfinished> {
    let sql = format!(
        "SELECT shard, locks, attempt FROM tao_locks \
         UNION ALL SELECT shard, NULL, attempt FROM tao_decisions LIMIT {UNFINISHED_ROWS}"
    );
    let mut found = Unfinished::default();
    let add = |row: &Row| {
        if row.is_null(1)? {
            found.decisions.push(Attempt { home: Shard(row.small(0)?), id: row.uuid(2)? });
        } else {
            let ((shard, _), locks) = keyed_locks(row)?;
            found.locks.push((shard, locks));
        }
        Ok(())
    };
    connection.select(&sql, &[], add).await?;
    Ok(found)
}

pub async fn delete_decisions(connection: &mut Connection, attempts: &[Attempt]) -> Result<()> {
    DECISIONS.delete(connection, attempts.iter().map(|it| key(it.home, it.id)).collect()).await
}
