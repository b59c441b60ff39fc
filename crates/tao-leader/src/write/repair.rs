//! Looks after one database's intents: deletes those that were delivered, and delivers those that
//! a crash or an outage left behind. Every leader does this, since doing it twice is harmless.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tao_model::{Result, Route, Sequence};

use super::courier::{self, Parcel};
use crate::database::Database;
use crate::databases::LeaderMirror;

const INTERVAL: Duration = Duration::from_millis(500);
/// A younger intent is most likely on its way.
const STALLED_MS: i64 = 2000;
const ROUTES_AT_ONCE: usize = 32;
/// Beyond this, delivered intents are found again as stalled ones.
const MAX_DISCARDED: usize = 1 << 17;
const DELETE_ROWS: usize = 1024;

#[derive(Default)]
pub struct Outbox {
    discarded: Mutex<Vec<(Route, Sequence)>>,
    pub repaired: AtomicU64,
    /// Those that the last pass could not finish.
    pub overdue_routes: AtomicU32,
}

impl Outbox {
    /// Its intents have been applied, and may go.
    pub fn discard(&self, parcel: &Parcel) {
        let mut discarded = self.discarded.lock();
        if discarded.len() < MAX_DISCARDED {
            discarded.extend(parcel.intents.iter().map(|intent| (parcel.route, intent.sequence)));
        }
    }
}

pub async fn repair(mirror: LeaderMirror, database: Arc<Database>) {
    let mut last_cause = String::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        if !mirror.catalog().layout.has_file() || database.check_primary().is_err() {
            database.outbox.overdue_routes.store(0, Ordering::Relaxed);
            continue;
        }
        let cause = pass(&mirror, &database).await.err().map(|error| error.message);
        if let Some(cause) = cause.as_ref().filter(|cause| **cause != last_cause) {
            tracing::warn!("cannot finish some inverse associations yet: {cause}");
        }
        last_cause = cause.unwrap_or_default();
    }
}

async fn pass(mirror: &LeaderMirror, database: &Database) -> Result<()> {
    let Database { store, outbox, .. } = database;
    let mut discarded = std::mem::take(&mut *outbox.discarded.lock());
    // In the table's order, so that two leaders cannot deadlock.
    discarded.sort_unstable();
    for keys in discarded.chunks(DELETE_ROWS) {
        database.run(store.delete_intents(keys)).await?;
    }
    let stalled = database.run(store.stalled_routes(database.clock.unix_ms() - STALLED_MS)).await;
    let stalled = stream::iter(stalled?);
    let results =
        stalled.map(|route| finish(mirror, outbox, route)).buffer_unordered(ROUTES_AT_ONCE);
    // One route's trouble must not hold up the others.
    let failures: Vec<_> =
        results.filter_map(|result| std::future::ready(result.err())).collect().await;
    outbox.overdue_routes.store(failures.len() as u32, Ordering::Relaxed);
    failures.into_iter().next().map_or(Ok(()), Err)
}

async fn finish(mirror: &LeaderMirror, outbox: &Outbox, route: Route) -> Result<()> {
    mirror.source().writer(route.to)?;
    let parcel = courier::pending(mirror, route, Sequence(0), Sequence(u64::MAX)).await?;
    let delivered = courier::settle(mirror, courier::dispatch(mirror, parcel)).await?;
    if delivered.applied > 0 {
        tracing::debug!("the repair job has finished intents: {}", delivered.applied);
    }
    outbox.repaired.fetch_add(delivered.applied as u64, Ordering::Relaxed);
    Ok(())
}
