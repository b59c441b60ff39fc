//! Maintains one database's outbox. It deletes delivered intents, and delivers the intents that a
//! crash or an outage left behind. Every leader does this, since doing it twice is harmless.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tao_model::{Event, Result};

use super::dispatcher::Dispatcher;
use crate::topology::database::Database;
use crate::topology::databases::Databases;

const INTERVAL: Duration = Duration::from_millis(500);
/// An intent younger than this is most likely still on its way.
const STALLED_MS: i64 = 2000;
const ROUTES_AT_ONCE: usize = 32;
const DELETE_ROWS: usize = 1024;

pub async fn run(databases: Arc<Databases>, dispatcher: Dispatcher, database: Arc<Database>) {
    let mut last_cause = String::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        if !databases.placement().catalog.layout.has_file() || database.check_primary().is_err() {
            database.outbox.overdue_routes.store(0, Ordering::Relaxed);
            continue;
        }
        let cause = pass(&dispatcher, &database).await.err().map(|error| error.message);
        if let Some(cause) = cause.as_ref().filter(|cause| **cause != last_cause) {
            tracing::warn!("cannot finish some inverse associations yet: {cause}");
        }
        last_cause = cause.unwrap_or_default();
    }
}

async fn pass(dispatcher: &Dispatcher, database: &Database) -> Result<()> {
    let Database { store, outbox, clock, .. } = database;
    for keys in outbox.take_delivered().chunks(DELETE_ROWS) {
        database.run(store.delete_intents(keys)).await?;
    }
    let stalled = database.run(store.stalled_routes(clock.unix_ms() - STALLED_MS)).await?;
    let flush = |route| async move {
        let applied = dispatcher.flush(route).await?.applied;
        if applied > 0 {
            tracing::debug!(name: Event::IntentsRedelivered.into_str(), "stalled intents were delivered: {applied}");
        }
        outbox.redelivered.fetch_add(applied as u64, Ordering::Relaxed);
        Ok(())
    };
    // A failure on one route must not hold up the others.
    let results = stream::iter(stalled).map(flush).buffer_unordered(ROUTES_AT_ONCE);
    let failures: Vec<_> =
        results.filter_map(|result: Result<()>| std::future::ready(result.err())).collect().await;
    outbox.overdue_routes.store(failures.len() as u32, Ordering::Relaxed);
    failures.into_iter().next().map_or(Ok(()), Err)
}
