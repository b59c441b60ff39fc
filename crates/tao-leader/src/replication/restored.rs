//! What `--restored` does: it begins an epoch, unless one has begun since the last restore.

use std::time::Duration;

use tao_store::Result;

use crate::topology::database::Database;

/// The most by which [`tao_store::ReplicationStore::unrestored_for`] can underestimate the time.
const IMPRECISION: Duration = Duration::from_secs(2);

pub async fn begin_epoch(database: &Database) -> Result<()> {
    let Database { store, clock, .. } = database;
    if let Some(unrestored) = store.unrestored_for().await? {
        let term = database.term();
        let term_age = Duration::from_micros(clock.unix_us().saturating_sub(term.number));
        if term.forked_ms > 0 && term_age < unrestored {
            tracing::warn!(
                "ignoring --restored, since an epoch has begun after the tables were created; \
                 if only their rows were restored, run `tao cluster restore`"
            );
            return Ok(());
        }
        // Wait out the imprecision, so the next start can tell that this epoch follows the restore.
        tokio::time::sleep((IMPRECISION * 3 / 2).saturating_sub(unrestored)).await;
    }
    store.start_epoch(clock.unix_us()).await
}
