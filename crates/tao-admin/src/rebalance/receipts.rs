//! Brings a copy's receipts up to date. Receipts are not in the log, and a busy shard has too many
//! to compare while it is locked. So the newest are copied, and a count detects omissions.

use tao_model::Shard;

use super::rows::{Sharded, among};
use tao_store::Result;
use tao_store::sql::connection::Connection;

/// The leaders' clocks, which stamp the receipts, may differ by this much.
const CLOCK_MARGIN_MS: i64 = 5 * 60_000;
/// A receipt usually commits within this time of its stamp.
const COMMIT_MARGIN_MS: i64 = 1000;

pub struct Receipts {
    /// When the copy began, by the earlier of our clock and the leaders'.
    began_ms: i64,
    newest_ms: i64,
}

impl Receipts {
    pub fn since(began_ms: i64) -> Self {
        Self { began_ms, newest_ms: began_ms }
    }

    /// Records the time of the newest receipt in `from`, where the next catch-up starts.
    pub async fn mark(&mut self, from: &mut Connection, shards: &[Shard]) -> Result<()> {
        let sql = format!(
            "SELECT MAX(saved_ms) FROM tao_receipts WHERE {} GROUP BY shard",
            among(shards)
        );
        self.newest_ms =
            from.select(&sql, &[], |row| row.int(0)).await?.into_iter().max().unwrap_or(0);
        self.began_ms = self.began_ms.min(self.newest_ms);
        Ok(())
    }

    pub async fn catch_up(
        &mut self,
        table: &Sharded,
        from: &mut Connection,
        to: &mut Connection,
        shards: &[Shard],
    ) -> Result<()> {
        let [newest, recent] = [
            self.newest_ms.saturating_sub(COMMIT_MARGIN_MS),
            self.began_ms.saturating_sub(CLOCK_MARGIN_MS),
        ]
        .map(|since_ms| format!("AND saved_ms >= {since_ms}"));
        table.copy_where(from, to, shards, &newest).await?;
        let count = format!("SELECT COUNT(*) FROM tao_receipts WHERE {} {recent}", among(shards));
        let (wanted, found) = tokio::try_join!(
            from.select(&count, &[], |row| row.int(0)),
            to.select(&count, &[], |row| row.int(0))
        )?;
        if wanted != found {
            table.copy_where(from, to, shards, &recent).await?;
        }
        self.mark(from, shards).await
    }
}
