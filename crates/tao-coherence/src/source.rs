//! Where a read-through cache gets the answers and changes that it lacks.

use tao_model::{Mark, Position, Query, Reading, Result, Update};
use tao_rpc::Deadline;

/// Which caches may keep an answer that a read had to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fill {
    Everywhere,
    /// The source's cache may keep it, but this cache may not.
    Upstream,
    Nowhere,
}

impl Fill {
    pub fn unless(no_fill: bool) -> Self {
        if no_fill { Self::Nowhere } else { Self::Everywhere }
    }
}

/// Every method must return within seconds, without relying on a timeout in the caller.
#[async_trait::async_trait]
pub trait Source: Send + Sync + 'static {
    /// Answers at position `at_least` or later. Work that has not begun by the deadline may be
    /// refused.
    async fn fetch(
        &self,
        query: &Query,
        at_least: Position,
        no_fill: bool,
        deadline: Deadline,
    ) -> Result<Reading>;

    /// Returns the next changes after a mark. The update's head is `until` or later if the database
    /// has got that far. Without `until`, the head is the database's position during the call.
    async fn pull(&self, after: Mark, until: Option<Position>) -> Result<Update>;

    /// Reports that a cache has seen these positions. A database that is behind any of them has
    /// lost writes.
    async fn report_seen(&self, marks: &[Mark]);
}
