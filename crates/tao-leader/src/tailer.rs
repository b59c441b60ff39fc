//! Follows the database, for what this leader did not write itself or did not hear the end of.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tao_model::{Error, Result, Update};
use tao_node::Mirror;
use tokio::time::{Instant, sleep};

use crate::clock;
use crate::database::{Database, in_time};

const INTERVAL: Duration = Duration::from_millis(100);
/// Time for this leader's own commits to be published, so that they are not read back from the log.
const GRACE: Duration = Duration::from_millis(10);

pub async fn run(mirror: Arc<Mirror<Database>>) {
    let mut is_failing = false;
    loop {
        sleep(INTERVAL).await;
        let result = poll(&mirror).await;
        match (&result, is_failing) {
            (Err(error), false) => tracing::warn!("cannot follow the log: {error}"),
            (Ok(()), true) => tracing::info!("following the log again"),
            _ => {}
        }
        is_failing = result.is_err();
    }
}

async fn poll(mirror: &Mirror<Database>) -> Result<()> {
    let Database { store, feed, catalog, .. } = mirror.source();
    let (started, known) = (Instant::now(), feed.heads());
    let version = mirror.catalog().version;
    let look = async { Ok((store.heads().await?, store.catalog(Some(version)).await?)) };
    let (heads, new_catalog) = in_time(look).await.map_err(|error| Error::from(&error))?;

    if let Some(new_catalog) = new_catalog {
        mirror.set_catalog(new_catalog.clone());
        catalog.send_replace(Arc::new(new_catalog));
    }
    if heads.iter().any(|update| update.head < known[update.shard.index()]) {
        return start_epoch(mirror).await;
    }
    let mut behind: Vec<_> = heads.iter().map(Update::head_mark).collect();
    behind.retain(|head| !mirror.has_reached(*head));
    if !behind.is_empty() {
        sleep(GRACE).await;
        try_join_all(behind.into_iter().map(|head| mirror.require(head))).await?;
    }
    feed.confirm_complete(started);
    Ok(())
}

/// Called on proof that the database has lost changes which a cache has seen. Every shard jumps
/// ahead of them, so every cache finds the log broken and starts afresh.
pub async fn start_epoch(mirror: &Mirror<Database>) -> Result<()> {
    tracing::warn!(
        "the database has gone back in time; starting a new epoch and dropping all caches"
    );
    let store = &mirror.source().store;
    let jump = async {
        store.start_epoch(clock::unix_us()).await?;
        store.heads().await
    };
    let resets = in_time(jump).await.map_err(|error| Error::from(&error))?;
    mirror.source().feed.record(&resets);
    mirror.apply(&resets);
    Ok(())
}
