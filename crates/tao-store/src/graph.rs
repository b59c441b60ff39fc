//! The graph in one database: its rows, and each shard's log, receipts and intents.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use tao_model::{
    Attempt, Catalog, Change, Id, Intent, Item, ListKey, Locks, Mark, Position, Query, Reading,
    Route, Scan, Scanned, Sequence, Shard, Update,
};

use crate::{Needs, Result, Rows, Transaction};

/// The most intents that [`GraphStore::intents`] returns.
pub const INTENT_PAGE: usize = 32;
/// A cache at position 0 has little to lose, so it is reset instead of replaying more than this.
pub const MAX_FIRST_REPLAY: u64 = 100;
/// Whole lists up to this long are read together.
pub const SHORT_LIST: u32 = 128;
/// The most shards that [`GraphStore::trim`] takes at once.
pub const TRIM_SHARDS: usize = 64;

#[async_trait]
pub trait GraphStore: Send + Sync {
    /// How many reads may usefully run at once.
    fn max_readers(&self) -> usize;

    /// How many transactions may usefully run at once.
    fn max_writers(&self) -> usize;

    /// Answers the queries in order, from one snapshot.
    async fn read(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Reading>>;

    /// Like [`Self::read`], but only estimates the size of a query with many rows or bytes. Each
    /// answer may come from a snapshot of its own. The call can fail with
    /// [`crate::StoreError::TooLarge`] even for a single query.
    async fn skim(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Skimmed>>;

    /// Reads one page from one snapshot. A page with a limit of one never fails as too large.
    async fn scan(&self, catalog: &Catalog, scan: Scan) -> Result<Scanned>;

    /// Every item of a shard that has a row.
    async fn items(&self, shard: Shard) -> Result<BTreeSet<Item>>;

    /// For each list in order, its stored count and the number of its rows, from one snapshot. It
    /// may stop after any list once it has counted many rows, so that the call stays short.
    async fn tallies(&self, catalog: &Catalog, lists: &[ListKey]) -> Result<Vec<Tally>>;

    /// The lists of these ids that are not empty, with their counts.
    async fn lists_of(&self, catalog: &Catalog, ids: &[Id]) -> Result<BTreeMap<ListKey, u64>>;

    /// Locks the shards against every other writer until the transaction ends.
    async fn begin(&self, shards: &BTreeSet<Shard>) -> Result<Box<dyn Transaction>>;

    /// [`Self::begin`] and [`Transaction::load`] together, for a group of writes. It waits for the
    /// shards up to the given time, and as briefly as possible for rows. It then fails with
    /// [`crate::StoreError::Locked`].
    async fn try_begin(
        &self,
        catalog: &Catalog,
        shards: (&BTreeSet<Shard>, Duration),
        needs: &Needs,
    ) -> Result<(Box<dyn Transaction>, Rows)>;

    /// Each shard's position and gaps, as a reset that brings an empty cache up to date.
    async fn heads(&self) -> Result<Vec<Update>>;

    /// Each shard's position. Unlike [`Self::heads`], its cost does not grow with each epoch.
    async fn positions(&self) -> Result<Vec<Mark>>;

    /// For each mark in order, the next changes, or a reset if they cannot be replayed.
    async fn tail(&self, marks: &[Mark]) -> Result<Vec<Update>>;

    /// Some of a shard's changes that follow a mark and were logged at or after a time, in order.
    async fn logged_since(&self, after: Mark, since_ms: i64) -> Result<Vec<(Position, Change)>>;

    /// The shards that have log records or receipts from before the given times.
    async fn shards_to_trim(
        &self,
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>>;

    /// Deletes some of the shards' log and receipts from before the given times. Returns the shards
    /// that may have more.
    async fn trim(
        &self,
        shards: &[Shard],
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>>;

    /// The next intents of a route, in order.
    async fn intents(&self, route: Route, after: Sequence) -> Result<Vec<Intent>>;

    /// The routes that have an intent from before the given time.
    async fn stalled_routes(&self, before_ms: i64) -> Result<Vec<Route>>;

    async fn delete_intents(&self, keys: &[(Route, Sequence)]) -> Result<()>;

    /// The commits over several databases that are under way in this one, or were left behind.
    async fn unfinished(&self) -> Result<Unfinished>;

    async fn delete_decisions(&self, attempts: &[Attempt]) -> Result<()>;
}

#[derive(Debug, Default, PartialEq)]
pub struct Unfinished {
    pub locks: Vec<(Shard, Locks)>,
    pub decisions: Vec<Attempt>,
}

#[derive(Debug, PartialEq)]
pub enum Skimmed {
    Answered(Reading),
    /// The estimated cost of the query. `bytes` is zero if the size is unknown.
    Heavy {
        rows: usize,
        bytes: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub length: u64,
}
