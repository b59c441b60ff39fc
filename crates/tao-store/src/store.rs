//! The storage trait. Every method's future may be dropped at any point without harm.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use tao_model::{
    Assoc, AssocKey, Catalog, Change, Id, ListKey, Mark, Object, Query, Reading, Shard, Update,
};
use uuid::Uuid;

use crate::Result;

#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// How many reads may usefully run at once.
    fn max_readers(&self) -> usize;

    /// How many transactions may usefully run at once.
    fn max_writers(&self) -> usize;

    /// The catalog, unless it is still at `known_version`.
    async fn catalog(&self, known_version: Option<u64>) -> Result<Option<Catalog>>;

    /// Answers the queries in order, from one snapshot.
    async fn read(&self, catalog: &Catalog, queries: &[Query]) -> Result<Vec<Reading>>;

    /// Where each shard stands, as the reset that takes an empty cache there.
    async fn heads(&self) -> Result<Vec<Update>>;

    /// For each mark in order, the next changes, or a reset if the log no longer leads on from it.
    async fn tail(&self, marks: &[Mark]) -> Result<Vec<Update>>;

    /// Locks the shards against every other writer until the transaction ends.
    async fn begin(&self, shards: &BTreeSet<Shard>) -> Result<Box<dyn Transaction>>;

    /// Moves every shard past any position that lost history may have used, and records the gaps.
    async fn start_epoch(&self, now_us: u64) -> Result<()>;

    /// Deletes some of a shard's log and receipts from before the given times. True if there may
    /// be more.
    async fn trim(&self, shard: Shard, log_before_ms: i64, receipts_before_ms: i64)
    -> Result<bool>;
}

/// Dropping a transaction rolls it back.
#[async_trait]
pub trait Transaction: Send {
    /// The positions of the locked shards, in order.
    fn marks(&self) -> &[Mark];

    async fn load(&mut self, catalog: &Catalog, needs: &Needs) -> Result<Rows>;

    /// The [`Effects::commit_id`] of the transaction that logged a position, if any did.
    async fn commit_id_at(&mut self, mark: Mark) -> Result<Option<u64>>;

    async fn apply(&mut self, catalog: &Catalog, effects: &Effects) -> Result<()>;

    /// After an error, the transaction may or may not have committed.
    async fn commit(self: Box<Self>) -> Result<()>;
}

/// The rows that a group of writes depends on.
#[derive(Debug, Default)]
pub struct Needs {
    pub objects: BTreeSet<Id>,
    pub assocs: BTreeSet<AssocKey>,
    pub counts: BTreeSet<ListKey>,
    pub receipts: BTreeSet<ReceiptKey>,
}

/// Those of the needed rows that exist.
#[derive(Debug, Default, PartialEq)]
pub struct Rows {
    pub objects: BTreeMap<Id, Object>,
    pub assocs: BTreeMap<AssocKey, Assoc>,
    pub counts: BTreeMap<ListKey, u64>,
    pub receipts: BTreeMap<ReceiptKey, Receipt>,
}

/// What a transaction stores. Associations, counts and positions all follow from the log.
#[derive(Debug, Default)]
pub struct Effects {
    /// Random, so that a writer who missed the reply to `COMMIT` can find out what happened.
    pub commit_id: u64,
    pub now_ms: i64,
    /// In order within each shard.
    pub log: Vec<(Mark, Change)>,
    /// The final state of each object changed, since the log leaves large ones out.
    pub objects: BTreeMap<Id, Option<Object>>,
    pub receipts: BTreeMap<ReceiptKey, Receipt>,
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
