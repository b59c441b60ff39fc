//! A write transaction: the rows that it loads, and the effects that it stores.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use tao_model::{
    Assoc, AssocKey, Attempt, Atype, Catalog, Change, Cursor, Decision, Id, Intent, ListKey, Locks,
    Mark, Object, ReceiptKey, Route, Sequence, Shard,
};
use uuid::Uuid;

use crate::Result;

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

/// The rows that a group of writes depends on.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub objects: BTreeSet<Id>,
    /// Further objects, which are loaded without their fields.
    pub bare_objects: BTreeSet<Id>,
    pub assocs: BTreeSet<AssocKey>,
    pub counts: BTreeSet<ListKey>,
    /// For some lists, how many of their oldest entries are needed.
    pub oldest: BTreeMap<ListKey, usize>,
    pub receipts: BTreeSet<ReceiptKey>,
    /// Each route starts at a locked shard.
    pub routes: BTreeSet<Route>,
    /// The shards whose locks are needed.
    pub locks: BTreeSet<Shard>,
    pub decisions: BTreeSet<Attempt>,
    /// The group cannot be split if its rows are too large, so it may load more than others.
    pub is_one_task: bool,
}

/// The rows in [`Needs`] that exist.
#[derive(Debug, Default, PartialEq)]
pub struct Rows {
    pub objects: BTreeMap<Id, Object>,
    pub assocs: BTreeMap<AssocKey, Assoc>,
    pub counts: BTreeMap<ListKey, u64>,
    /// The oldest entries of a list, oldest first.
    pub oldest: BTreeMap<ListKey, Vec<Cursor>>,
    pub receipts: BTreeMap<ReceiptKey, Receipt>,
    pub routes: BTreeMap<Route, RouteState>,
    /// By shard and attempt.
    pub locks: BTreeMap<(Shard, Uuid), Locks>,
    pub decisions: BTreeMap<Attempt, Decision>,
    /// The oldest version of the schema under which each type may be written. Always loaded.
    pub schema_barriers: BTreeMap<Atype, u64>,
}

/// What a transaction stores. Associations, counts and positions all follow from the log.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// Random, so that a writer who missed the reply to `COMMIT` can find out what happened.
    pub commit_id: u64,
    pub now_ms: i64,
    /// In order within each shard.
    pub log: Vec<(Mark, Change)>,
    /// Positions after the end of `log` that are used up without a record. A cache cannot follow
    /// the log past a hole, so it drops the shard.
    pub holes: Vec<Mark>,
    /// The final state of each object changed, since the log leaves large ones out.
    pub objects: BTreeMap<Id, Option<Object>>,
    pub receipts: BTreeMap<ReceiptKey, Receipt>,
    pub routes: BTreeMap<Route, RouteState>,
    pub intents: Vec<(Route, Intent)>,
    /// `None` releases an attempt's locks on a shard.
    pub locks: BTreeMap<(Shard, Uuid), Option<Locks>>,
    pub decisions: BTreeMap<Attempt, Decision>,
}

/// What a route's source shard has sent to, and received from, the route's target shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RouteState {
    /// The last intent that the source shard created for this route.
    pub sent: Sequence,
    /// The last intent that the source shard applied from the reverse route.
    pub received: Sequence,
}

/// What is remembered of a write that had a request id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub fingerprint: [u8; 16],
    pub response: Vec<u8>,
}
