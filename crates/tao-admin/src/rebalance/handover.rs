//! Hands shards from one database to another. Two databases never hold a shard at once, and after a
//! crash between any of these commits, the handover can be finished or undone:
//!
//! 1. With the shards locked in the old database, the new database gets their last changes and
//!    notes an **arrival** at those positions.
//! 2. The old database deletes its rows in `tao_shards`, and notes a **departure**. Writes wait.
//! 3. The new database turns the arrivals into rows of `tao_shards`.
//! 4. The catalog gets a new layout, and leaders switch to the new database.

use std::time::Duration;

use tao_store::sql::connection::Connection;
use tao_store::sql::log::{self, Positions};
use tao_store::sql::pool::Pools;
use tao_store::sql::schema_barriers;
use tao_store::{Result, StoreError};

use super::notes::{self, Note};
use super::transfer::Transfer;

/// If copying the last changes takes longer than this, step 1 releases the locks and is retried.
const MAX_LOCKED: Duration = Duration::from_millis(500);

/// Step 1. Returns the transaction that holds the locks, or `None` if the step took too long.
pub async fn lock(transfer: &mut Transfer<'_>) -> Result<Option<Connection>> {
    let lock = async {
        let mut from = transfer.from.transaction().await?;
        log::lock(&mut from, &transfer.shards.iter().copied().collect()).await.map(|_| from)
    };
    // No client time-out here: the server would keep waiting, and keep the locks taken so far.
    let mut from = match lock.await {
        Err(StoreError::Conflict(_) | StoreError::Locked(_)) => return Ok(None),
        locked => locked?,
    };
    let before = transfer.positions.clone();
    let last_changes = async {
        let mut to = transfer.to.transaction().await?;
        transfer.catch_up(&mut from, &mut to).await?;
        schema_barriers::copy(&mut from, &mut to).await?;
        notes::save(&mut to, Note::Arrival, &transfer.positions).await.map(|()| to)
    };
    let Ok(to) = tokio::time::timeout(MAX_LOCKED, last_changes).await else {
        transfer.positions = before;
        return Ok(None);
    };
    to?.commit().await.map(|()| Some(from))
}

/// Step 2.
pub async fn depart(mut locked: Connection, positions: &Positions) -> Result<()> {
    log::delete_shards(&mut locked, &positions.keys().copied().collect::<Vec<_>>()).await?;
    notes::save(&mut locked, Note::Departure, positions).await?;
    locked.commit().await
}

/// Step 3, or the undoing of step 2 in the old database. With `epoch_us`, it also starts an epoch.
pub async fn settle(
    pools: &Pools,
    kind: Note,
    positions: &Positions,
    epoch_us: Option<u64>,
) -> Result<()> {
    let mut at = pools.transaction().await?;
    let noted = notes::load(&mut at, kind).await?;
    if positions.iter().any(|(shard, position)| noted.get(shard) != Some(position)) {
        return Err(StoreError::Refused(
            "its copy of the shards is not the one that was made".into(),
        ));
    }
    match epoch_us {
        Some(now_us) => log::jump(&mut at, positions.clone(), now_us).await?,
        None => log::set_positions(&mut at, positions.clone()).await?,
    }
    notes::delete(&mut at, positions.keys().copied()).await?;
    at.commit().await
}
