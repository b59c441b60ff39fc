//! Queues the entries that are in use and about to expire, so that they are fetched again in the
//! background while readers get the old copy.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use tao_model::Query;
use tokio::sync::Notify;

use crate::single_flight::Flight;

/// Together with [`PAUSE`], this caps the load that refreshing adds, also while the source is down.
const MAX_QUEUED: usize = 256;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct RefreshQueue {
    /// A query stays here until it is done, so that a hot entry is queued only once.
    queries: Mutex<HashSet<Query>>,
    is_wanted: Notify,
}

impl RefreshQueue {
    /// Never waits. If the offer is dropped, the entry's next hit offers it again.
    pub fn offer(&self, query: Query) {
        if let Some(mut queries) = self.queries.try_lock()
            && queries.len() < MAX_QUEUED
            && queries.insert(query)
        {
            self.is_wanted.notify_one();
        }
    }

    /// Calls `fetch` for each query that is offered, and never returns.
    pub async fn run(&self, fetch: impl Fn(&Query) -> Flight) {
        loop {
            self.is_wanted.notified().await;
            let queries = self.queries.lock().clone();
            for flight in queries.iter().map(&fetch).collect::<Vec<_>>() {
                flight.wait().await;
            }
            self.queries.lock().retain(|query| !queries.contains(query));
            tokio::time::sleep(PAUSE).await;
        }
    }
}
