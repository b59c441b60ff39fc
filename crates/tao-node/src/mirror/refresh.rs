//! Renews entries that are in use before they expire, while readers get the old copy.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tao_link::Deadline;
use tao_model::Query;
use tokio::sync::Notify;

use super::flight::FlightKey;
use super::{Fill, Mirror, Source};

/// With [`PAUSE`], this caps the load that refreshing adds, also while the source is down.
const MAX_QUEUED: usize = 256;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct RefreshQueue {
    /// Queries stay here until they are done, so that a hot entry is queued once.
    queries: Mutex<HashSet<Query>>,
    is_wanted: Notify,
}

impl RefreshQueue {
    /// Never waits: if the offer is dropped, the entry's next hit makes it again.
    pub fn offer(&self, query: Query) {
        if let Some(mut queries) = self.queries.try_lock()
            && queries.len() < MAX_QUEUED
            && queries.insert(query)
        {
            self.is_wanted.notify_one();
        }
    }
}

impl<S: Source> Mirror<S> {
    pub(super) async fn refresh_for_ever(self: Arc<Self>) {
        loop {
            self.refreshes.is_wanted.notified().await;
            let queries = self.refreshes.queries.lock().clone();
            let start = |query: &Query| {
                let shard = self.catalog().shard(query.item().id());
                let key = FlightKey { query: query.clone(), fill: Fill::Everywhere };
                self.join(
                    &mut self.shards[shard.index()].flights.lock(),
                    shard,
                    key,
                    Deadline::NONE,
                )
            };
            for flight in queries.iter().map(start).collect::<Vec<_>>() {
                flight.wait().await;
            }
            self.refreshes.queries.lock().retain(|query| !queries.contains(query));
            tokio::time::sleep(PAUSE).await;
        }
    }
}
