//! Queues the entries that are in use and about to expire, so that they are fetched again in the
//! background while readers get the old copy.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use tao_model::Query;
use tokio::sync::Notify;

use crate::single_flight::SharedFetch;

/// With [`PAUSE`], this caps the load that refreshes add, even while the source is down.
const MAX_QUEUED: usize = 256;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct RefreshQueue {
    /// A query stays here until its fetch ends, so that a hot entry is queued only once.
    queries: Mutex<HashSet<Query>>,
    is_wanted: Notify,
}

impl RefreshQueue {
    /// Never blocks, and may drop the query. The entry's next hit then offers the query again.
    pub fn offer(&self, query: Query) {
        if let Some(mut queries) = self.queries.try_lock()
            && queries.len() < MAX_QUEUED
            && queries.insert(query)
        {
            self.is_wanted.notify_one();
        }
    }

    /// Calls `fetch` for each query that is offered, and never returns.
    pub async fn run(&self, fetch: impl Fn(&Query) -> SharedFetch) {
        loop {
            self.is_wanted.notified().await;
            let queries = self.queries.lock().clone();
            for shared in queries.iter().map(&fetch).collect::<Vec<_>>() {
                shared.wait().await;
            }
            self.queries.lock().retain(|query| !queries.contains(query));
            tokio::time::sleep(PAUSE).await;
        }
    }
}
