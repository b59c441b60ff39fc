//! Reads the primaries' logs, for the checker.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sqlx::{Connection, MySqlConnection};
use tao_check::Record;
use tao_lab::workshop::database_url;
use tao_model::{Change, Mark, Position, Shard};

/// The run's clock must have been started after `started`.
pub async fn records(primaries: &[SocketAddr], started: SystemTime) -> anyhow::Result<Vec<Record>> {
    let mut records = Vec::new();
    for primary in primaries {
        let mut connection = MySqlConnection::connect(&database_url(*primary)).await?;
        let query = sqlx::query_as("SELECT shard, position, logged_ms, record FROM tao_log");
        let rows: Vec<(u16, u64, i64, Vec<u8>)> = query.fetch_all(&mut connection).await?;
        for (shard, position, logged_ms, record) in rows {
            // A leader takes the time before it commits.
            let logged = UNIX_EPOCH + Duration::from_millis(logged_ms.try_into()?);
            records.push(Record {
                mark: Mark { shard: Shard(shard), position: Position(position) },
                change: Change::decode(&record)?,
                at: logged.duration_since(started).unwrap_or_default(),
            });
        }
    }
    Ok(records)
}
