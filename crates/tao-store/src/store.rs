//! The storage trait. Every method's future may be dropped at any point without harm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tao_model::{
    Assoc, AssocKey, Atype, Catalog, Change, Id, Intent, Item, ListKey, Mark, Object, Position,
    Query, Reading, Route, Scan, Scanned, Schema, Sequence, Shard, Update,
};
use uuid::Uuid;

use crate::Result;

/// The most intents that [`Store::intents`] returns.
pub const INTENT_PAGE: usize = 32;
/// A cache at position 0 has next to nothing to lose, so it is reset if it is further behind than this.
pub const MAX_FIRST_REPLAY: u64 = 100;
/// Whole lists up to this long are read together.
pub const SHORT_LIST: u32 = 128;

#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// How many reads may usefully run at once.
    fn max_readers(&self) -> usize;

    /// How many transactions may usefully run at once.
    fn max_writers(&self) -> usize;

    /// The catalog, unless it is still at `known_version`.
    async fn catalog(&self, known_version: Option<u64>) -> Result<Option<Catalog>>;

    /// Stores a schema that has evolved from `old`'s as the next version, with its tables. False if
    /// another has been stored since `old`.
    async fn save_schema(&self, old: &Catalog, schema: &Schema) -> Result<bool>;

    /// Adds the tables and columns that `new` needs beyond `old`'s, before `new` is stored.
    async fn prepare_tables(&self, old: &Schema, new: &Schema) -> Result<()>;

    /// Ends the writes to these types that were checked under a schema before `schema_version`:
    /// those under way commit first, and later ones find [`Rows::fences`].
    async fn fence_types(&self, atypes: &[Atype], schema_version: u64) -> Result<()>;

    /// Whether a shard has any association of the type.
    async fn has_assocs(&self, shard: Shard, atype: Atype) -> Result<bool>;

    /// Another database of the cluster, reached with this one's user. It connects when first used.
    fn sibling(&self, url: &str) -> Result<Arc<dyn Store>>;

    /// Checks that a sibling belongs to the cluster, and gives it the tables that the schema needs.
    async fn join(&self, catalog: &Catalog) -> Result<()>;

    /// Answers the queries in order, from one snapshot.
    async fn read(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Reading>>;

    /// As [`Self::read`], but a query that would bring many rows or bytes is only weighed. It may be
    /// too large even for a single query.
    async fn skim(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Skimmed>>;

    /// One page, from one snapshot. It is too large only if the limit is above one.
    async fn scan(&self, catalog: &Catalog, scan: Scan) -> Result<Scanned>;

    /// Every item of a shard that has a row.
    async fn items(&self, shard: Shard) -> Result<BTreeSet<Item>>;

    /// For each list in order, its stored count and the number of its rows, from one snapshot. It
    /// may stop after any list once it has counted many rows, so that the call stays short.
    async fn tallies(&self, catalog: &Catalog, lists: &[ListKey]) -> Result<Vec<Tally>>;

    /// Where each shard stands, as the reset that takes an empty cache there.
    async fn heads(&self) -> Result<Vec<Update>>;

    /// Where each shard stands. Unlike [`Self::heads`], it costs the same after any number of epochs.
    async fn positions(&self) -> Result<Vec<Mark>>;

    /// Whether this replica has kept writes that its primary lost in a restore.
    async fn has_lost_history(&self) -> Result<bool>;

    /// For how long the database has surely not been restored, which is up to two seconds less than
    /// the truth. `None` if the back end cannot tell.
    async fn unrestored_for(&self) -> Result<Option<Duration>>;

    /// For each mark in order, the next changes, or a reset if the log no longer leads on from it.
    async fn tail(&self, marks: &[Mark]) -> Result<Vec<Update>>;

    /// Locks the shards against every other writer until the transaction ends.
    async fn begin(&self, shards: &BTreeSet<Shard>) -> Result<Box<dyn Transaction>>;

    /// As [`Self::begin`], for a transaction that others share. It waits for the shards only for
    /// `wait`, and for rows as little as it can. Then it fails as [`crate::StoreError::Locked`].
    async fn try_begin(
        &self,
        shards: &BTreeSet<Shard>,
        wait: Duration,
    ) -> Result<Box<dyn Transaction>>;

    /// Moves every shard past any position that lost history may have used, records the gaps, and
    /// begins a term of this server as the primary.
    async fn start_epoch(&self, now_us: u64) -> Result<()>;

    async fn standing(&self) -> Result<Standing>;

    /// Records this server as the primary, with a new epoch if another server was.
    async fn take_over(&self, now_us: u64) -> Result<()>;

    /// Writes the heartbeat, which also shows whether the database takes writes.
    async fn beat(&self, now_ms: i64) -> Result<()>;

    /// Makes the whole server read-only, unless it has left `term` since the caller looked. True if
    /// it is read-only now.
    async fn fence(&self, term: Term) -> Result<bool>;

    /// Some of a shard's changes that follow a mark and were logged at or after a time, in order.
    async fn logged_since(&self, after: Mark, since_ms: i64) -> Result<Vec<(Position, Change)>>;

    /// The shards that have log records or receipts from before the given times.
    async fn shards_to_trim(
        &self,
        log_before_ms: i64,
        receipts_before_ms: i64,
    ) -> Result<Vec<Shard>>;

    /// Deletes some of a shard's log and receipts from before the given times. True if there may
    /// be more.
    async fn trim(&self, shard: Shard, log_before_ms: i64, receipts_before_ms: i64)
    -> Result<bool>;

    /// The next intents of a route, in order.
    async fn intents(&self, route: Route, after: Sequence) -> Result<Vec<Intent>>;

    /// The routes that have an intent from before the given time.
    async fn stalled_routes(&self, before_ms: i64) -> Result<Vec<Route>>;

    async fn delete_intents(&self, keys: &[(Route, Sequence)]) -> Result<()>;
}

/// Dropping a transaction rolls it back.
#[async_trait]
pub trait Transaction: Send {
    /// The positions of the locked shards, in order.
    fn marks(&self) -> &[Mark];

    async fn load(&mut self, catalog: &Catalog, needs: &Needs) -> Result<Rows>;

    /// The number of a list's rows, whatever its count says.
    async fn length(&mut self, catalog: &Catalog, list: ListKey) -> Result<u64>;

    /// The [`Effects::commit_id`] of the transaction that logged a position, if any did.
    async fn commit_id_at(&mut self, mark: Mark) -> Result<Option<u64>>;

    async fn apply(&mut self, catalog: &Catalog, effects: &Effects) -> Result<()>;

    /// After an error, the transaction may or may not have committed.
    async fn commit(self: Box<Self>) -> Result<()>;
}

#[derive(Debug, PartialEq)]
pub enum Skimmed {
    Answered(Reading),
    /// About what reading it would take. Zero bytes means that they are not known.
    Heavy {
        rows: usize,
        bytes: usize,
    },
}

/// Where a copy of a database stands among its primary and replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub is_read_only: bool,
    /// Whether this copy's own record names its server as the primary.
    pub is_named: bool,
    pub term: Term,
    /// The copy has every write that was acknowledged before this time.
    pub heartbeat_ms: i64,
}

/// One server's time as the primary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    /// Zero before any. After a promotion, its Unix microsecond, or else one more than the last.
    pub number: u64,
    /// Writes after this time may have been lost when it, or a term shortly before it, began. Zero if
    /// none were.
    pub forked_ms: i64,
}

impl Term {
    /// Leaders have this long to mend the pairs that a fork broke, before a new term hides it.
    const MENDING_US: u64 = 24 * 3600 * 1_000_000;

    /// `forked_ms` is `None` if no write was lost. A recent fork is handed on, since leaders look only
    /// at the newest term:
    ///
    /// 1. A forced promotion loses one side of a pair.
    /// 2. Before a leader has mended that, a planned promotion moves the primary back.
    /// 3. If its term told of no fork, the pair would stay one-sided for ever.
    #[must_use]
    pub fn next(self, now_us: u64, forked_ms: Option<i64>) -> Self {
        let is_recent = self.forked_ms > 0 && now_us.saturating_sub(self.number) < Self::MENDING_US;
        let forks =
            forked_ms.map(|ms| ms.max(1)).into_iter().chain(is_recent.then_some(self.forked_ms));
        Self {
            number: now_us.max(self.number.saturating_add(1)),
            forked_ms: forks.min().unwrap_or(0),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub length: u64,
}

/// The rows that a group of writes depends on.
#[derive(Debug, Default)]
pub struct Needs {
    pub objects: BTreeSet<Id>,
    pub assocs: BTreeSet<AssocKey>,
    pub counts: BTreeSet<ListKey>,
    pub receipts: BTreeSet<ReceiptKey>,
    /// Each starts at a locked shard.
    pub routes: BTreeSet<Route>,
    pub fences: BTreeSet<Atype>,
}

/// Those of the needed rows that exist.
#[derive(Debug, Default, PartialEq)]
pub struct Rows {
    pub objects: BTreeMap<Id, Object>,
    pub assocs: BTreeMap<AssocKey, Assoc>,
    pub counts: BTreeMap<ListKey, u64>,
    pub receipts: BTreeMap<ReceiptKey, Receipt>,
    pub routes: BTreeMap<Route, RouteState>,
    /// The oldest version of the schema under which each type may be written.
    pub fences: BTreeMap<Atype, u64>,
}

/// What a transaction stores. Associations, counts and positions all follow from the log.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// Random, so that a writer who missed the reply to `COMMIT` can find out what happened.
    pub commit_id: u64,
    pub now_ms: i64,
    /// In order within each shard.
    pub log: Vec<(Mark, Change)>,
    /// Positions that are taken after those, and get no record. No cache can follow the log past
    /// one, so each drops the shard.
    pub holes: Vec<Mark>,
    /// The final state of each object changed, since the log leaves large ones out.
    pub objects: BTreeMap<Id, Option<Object>>,
    pub receipts: BTreeMap<ReceiptKey, Receipt>,
    pub routes: BTreeMap<Route, RouteState>,
    pub intents: Vec<(Route, Intent)>,
}

/// What the shard at the start of a route knows of its dealings with the one at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RouteState {
    /// The last intent that it made for this route.
    pub sent: Sequence,
    /// The last intent that it applied from the reverse route.
    pub received: Sequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReceiptKey {
    /// The id whose shard holds the receipt.
    pub anchor: Id,
    pub request_id: Uuid,
}

/// What is remembered of a write that had a request id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub fingerprint: [u8; 16],
    pub response: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p6_a_promotion_soon_after_a_fork_still_tells_of_that_fork() {
        let forked = Term::default().next(50, Some(7));
        assert_eq!(forked.next(60, None), Term { number: 60, forked_ms: 7 });
        assert_eq!(forked.next(40, Some(9)), Term { number: 51, forked_ms: 7 });
        assert_eq!(forked.next(50 + Term::MENDING_US, None).forked_ms, 0);
    }
}
