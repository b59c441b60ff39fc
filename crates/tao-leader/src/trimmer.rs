//! Deletes old log records and receipts, in small transactions, one shard at a time.

use std::sync::Arc;
use std::time::Duration;

use tao_store::StoreError;

use crate::LeaderOptions;
use crate::database::Database;
use crate::databases::LeaderMirror;

/// The API promises ten minutes. The rest allows for clocks that differ between leaders.
const RECEIPT_RETENTION: Duration = Duration::from_mins(15);

pub async fn run(mirror: LeaderMirror, database: Arc<Database>, options: LeaderOptions) {
    loop {
        tokio::time::sleep(options.trim_interval).await;
        if database.check_primary().is_ok()
            && let Err(error) = pass(&mirror, &database, options.log_retention).await
        {
            tracing::warn!("cannot trim the log: {error}");
        }
    }
}

async fn pass(
    mirror: &LeaderMirror,
    database: &Arc<Database>,
    log_retention: Duration,
) -> Result<(), StoreError> {
    let ago = |time: Duration| {
        database.clock.unix_ms().saturating_sub(time.as_millis().try_into().unwrap_or(i64::MAX))
    };
    let (log_before, receipts_before) = (ago(log_retention), ago(RECEIPT_RETENTION));
    let mut result = Ok(());
    let placement = Arc::clone(&mirror.source().placement());
    for shard in placement.shards_of(database) {
        let trim_all = async {
            while database.gate.run(database.store.trim(shard, log_before, receipts_before)).await?
            {
            }
            Ok(())
        };
        // One shard's trouble must not let the others grow.
        result = result.and(trim_all.await);
    }
    result
}
