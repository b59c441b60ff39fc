//! The row that says which server is a database's primary, and how far a replica has come.

use std::time::Duration;

use super::connection::{Connection, Dialect};
use super::log;
use super::mysql_pools::Identity;
use super::param::Param;
use super::session::IS_READ_ONLY;
use super::table::Table;
use crate::{ReplicationStatus, Result, Term};

const PRIMARY: Table = Table {
    name: "tao_primary",
    key: &["singleton"],
    values: &["server_id", "term", "forked_ms", "heartbeat_ms"],
};

pub async fn replication_status(connection: &mut Connection) -> Result<ReplicationStatus> {
    let Identity { is_read_only, server_id } = connection.identity().await?;
    let sql = "SELECT server_id, term, forked_ms, heartbeat_ms FROM tao_primary";
    let rows = connection.select(sql, &[], |row| {
        let term = Term { number: row.unsigned(1)?, forked_ms: row.int(2)? };
        let (is_primary_on_record, heartbeat_ms) = (row.unsigned(0)? == server_id, row.int(3)?);
        Ok(ReplicationStatus { is_read_only, is_primary_on_record, term, heartbeat_ms })
    });
    Ok(rows
        .await?
        .pop()
        .unwrap_or(ReplicationStatus { is_read_only, ..ReplicationStatus::default() }))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Succession {
    /// This server has all that the last primary committed.
    Lossless,
    /// This server may lack some writes, so an epoch begins and caches drop the shards.
    Forked,
    /// Acts as `Forked` if another server was the primary, and does nothing if this server is.
    Unknown,
}

/// Records this server as the primary. It locks all shards, so two leaders cannot both do so.
pub async fn record_term(connection: &mut Connection, how: Succession, now_us: u64) -> Result<()> {
    log::lock_all(connection).await?;
    let ReplicationStatus { is_primary_on_record, term: old, heartbeat_ms, .. } =
        replication_status(connection).await?;
    let term = match how {
        Succession::Unknown if is_primary_on_record => return Ok(()),
        Succession::Unknown if old.number == 0 => Term { number: 1, forked_ms: 0 },
        Succession::Lossless => old.next(now_us, None),
        Succession::Forked | Succession::Unknown => {
            log::start_epoch(connection, now_us).await?;
            old.next(now_us, Some(heartbeat_ms))
        }
    };
    let ids = [1, connection.identity().await?.server_id, term.number].map(Param::Unsigned);
    let times = [term.forked_ms, heartbeat_ms].map(Param::Int);
    PRIMARY.upsert(connection, vec![[&ids[..], &times].concat()]).await
}

/// Makes the server read-only if it is still in `term`. The server itself compares the term, in the
/// same request, to close this race:
///
/// 1. A leader sees its copy writable in term 3, and hears of term 4 elsewhere.
/// 2. Its fence request is delayed, and the copy is promoted again, to term 5.
/// 3. The request arrives, and would leave the database without a primary.
pub async fn fence(connection: &mut Connection, term: Term) -> Result<bool> {
    // MariaDB skips the versioned comment, which makes MySQL persist the setting and block admins.
    let set_read_only = "SET GLOBAL read_only = ON /*!80000 , PERSIST read_only = ON, PERSIST super_read_only = ON */";
    let script = format!(
        "SET @step = COALESCE((SELECT '{set_read_only}' FROM tao_primary WHERE term = {}), 'DO 0'); \
         PREPARE step FROM @step; EXECUTE step",
        term.number
    );
    connection.script(&script).await?;
    connection.is_read_only().await
}

/// The statement also opens `tao_shards` and `tao_log` for writing. Every write needs both tables,
/// so the heartbeat fails if either is locked.
pub async fn write_heartbeat(connection: &mut Connection, now_ms: i64) -> Result<()> {
    let conditions = match connection.dialect() {
        Dialect::MySql => format!(
            "WHERE NOT {IS_READ_ONLY} AND NOT EXISTS (SELECT 1 FROM tao_shards, tao_log WHERE FALSE FOR UPDATE)"
        ),
        Dialect::Sqlite => String::new(),
    };
    let sql = format!("UPDATE tao_primary SET heartbeat_ms = ? {conditions}");
    connection.execute(&sql, &[Param::Int(now_ms)]).await
}

/// The lesser of the age of `tao_shards`, which loading a dump recreates, and the server's uptime,
/// which restoring the files resets. Both count whole seconds, so one second is subtracted.
pub async fn unrestored_for(connection: &mut Connection) -> Result<Option<Duration>> {
    if connection.dialect() == Dialect::Sqlite {
        return Ok(None);
    }
    let created = "SELECT CAST(TIMESTAMPDIFF(MICROSECOND, create_time, NOW(6)) AS CHAR) \
                   FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'tao_shards'";
    let created = connection.text(created, &[]).await?.parse().map(Duration::from_micros).ok();
    let uptime =
        connection.select("SHOW GLOBAL STATUS LIKE 'Uptime'", &[], |row| row.text(1)).await?;
    let uptime =
        uptime.into_iter().flatten().find_map(|text| text.parse().ok()).map(Duration::from_secs);
    Ok(created
        .zip(uptime)
        .map(|(created, uptime)| created.min(uptime).saturating_sub(Duration::from_secs(1))))
}
