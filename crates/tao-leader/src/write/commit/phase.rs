//! What a coordinator asks of one database.
//!
//! Phases travel between regions in [`tao_model::encode`]'s form, so these types may only gain
//! variants, at their end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tao_model::{
    Assoc, AssocKey, Attempt, Catalog, Decision, Footprint, Id, ListKey, Locks, Object, Owner,
    Position, Reason, RequestId, Result, Route, RowWrite, Sequence, Shard, Sharding, Token, Write,
    limits,
};
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
pub enum Phase {
    /// Takes the locks and reads their rows, and the last intent that each route has sent or applied.
    Prepare(Locks, Vec<Route>),
    Decide(Proposal),
    /// Returns the attempt's decision. If there is none, the attempt can never commit afterwards.
    Resolve(Attempt),
    /// `term` is that of the deciding database's primary, from before it gave out the decision.
    Apply {
        attempt: Attempt,
        part: Decision,
        term: u64,
    },
    Release(Attempt, Vec<Shard>),
    /// Delivers the intents that a route has sent so far. `is_forced` sends an empty one after them.
    Flush {
        route: Route,
        is_forced: bool,
    },
    /// Says that every part is applied, so the decision and these intents can be deleted.
    Forget(Attempt, Vec<(Route, Sequence)>),
}

/// One attempt at a write.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    pub write: Arc<Write>,
    /// The size of the request.
    pub bytes: usize,
    /// The version of the schema that the request was parsed under.
    pub schema_version: u64,
    pub owner: Owner,
    pub footprint: Footprint,
    pub prepared: Prepared,
}

/// The rows that an attempt has locked.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Prepared {
    /// The shards that have granted their locks, and their positions at that moment.
    pub positions: BTreeMap<Shard, Position>,
    /// An object that the write only reads comes without its fields.
    pub objects: BTreeMap<Id, Object>,
    pub assocs: BTreeMap<AssocKey, Assoc>,
    pub counts: BTreeMap<ListKey, u64>,
    pub sent: BTreeMap<Route, Sequence>,
    pub received: BTreeMap<Route, Sequence>,
    /// The size of the fields on each shard. Past a commit's limit, the rows are left out.
    pub bytes: BTreeMap<Shard, usize>,
}

impl Prepared {
    pub fn merge(&mut self, other: Self) {
        self.positions.extend(other.positions);
        self.objects.extend(other.objects);
        self.assocs.extend(other.assocs);
        self.counts.extend(other.counts);
        self.sent.extend(other.sent);
        self.received.extend(other.received);
        self.bytes.extend(other.bytes);
        if self.is_oversized() {
            self.objects.clear();
            self.assocs.clear();
        }
    }

    pub fn is_oversized(&self) -> bool {
        self.bytes.values().sum::<usize>() > limits::COMMIT_BYTES
    }
}

impl Proposal {
    pub fn new(
        (write, bytes): (Arc<Write>, usize),
        schema_version: u64,
        catalog: &Catalog,
        since_us: u64,
    ) -> Result<Self> {
        let attempt = Attempt { home: catalog.shard(write.home(&catalog.schema)), id: Uuid::nil() };
        let owner =
            Owner { attempt, since_us, request_id: write.request_id.map(|id| id.key.request_id) };
        let (footprint, prepared) = Default::default();
        let mut proposal = Self { write, bytes, schema_version, owner, footprint, prepared };
        proposal.restart(&BTreeSet::new(), catalog).map(|()| proposal)
    }

    /// Begins a new attempt of the same age, which also locks `claims`.
    pub fn restart(&mut self, claims: &BTreeSet<AssocKey>, catalog: &Catalog) -> Result<()> {
        self.owner.attempt.id = Uuid::from_u128(rand::random());
        self.prepared = Prepared::default();
        self.footprint = Footprint::of(&self.write, &catalog.schema);
        for claim in claims {
            self.footprint.change(tao_model::Target::Assoc(*claim), &catalog.schema);
        }
        let shards = self.footprint.shards(catalog).len();
        if shards > Token::MAX_SHARDS {
            let message =
                format!("the commit touches {shards} shards, but may touch 255; split it");
            return Err(Reason::OverLimit.because(message));
        }
        Ok(())
    }

    pub fn has_locks(&self) -> bool {
        !self.prepared.positions.is_empty()
    }

    /// An attempt with locks always leaves a receipt, so that deciding it twice does no harm.
    pub fn request_id(&self, sharding: Sharding) -> Option<RequestId> {
        let key = self.owner.attempt.receipt_key(self.owner.attempt.home, sharding);
        self.write
            .request_id
            .or(self.has_locks().then_some(RequestId { key, fingerprint: [0; 16] }))
    }

    /// The phase that prepares some of the write's shards.
    pub fn prepare(&self, shards: &[Shard], catalog: &Catalog) -> Phase {
        let mut held = self.footprint.locks.clone();
        held.retain(|what, _| shards.contains(&catalog.shard(what.item().id())));
        let mut routes = self.footprint.routes(catalog);
        routes.retain(|it| shards.contains(&it.from) || shards.contains(&it.to));
        Phase::Prepare(Locks { owner: self.owner, held }, Vec::from_iter(routes))
    }
}

impl Phase {
    /// The shard whose database runs the phase, and then every shard that the phase must lock if it
    /// is in that database.
    pub fn shards(&self, catalog: &Catalog) -> (Shard, BTreeSet<Shard>) {
        let first_of = |shards: BTreeSet<_>| (shards.first().copied().unwrap_or(Shard(0)), shards);
        match self {
            Self::Prepare(locks, _) => {
                first_of(locks.held.keys().map(|what| catalog.shard(what.item().id())).collect())
            }
            Self::Decide(Proposal { owner, footprint, .. }) => {
                let mut shards = footprint.shards(catalog);
                shards.insert(owner.attempt.home);
                (owner.attempt.home, shards)
            }
            Self::Apply { part: Decision { shards, .. }, .. } | Self::Release(_, shards) => {
                first_of(shards.iter().copied().collect())
            }
            Self::Resolve(Attempt { home: shard, .. })
            | Self::Forget(Attempt { home: shard, .. }, _)
            | Self::Flush { route: Route { from: shard, .. }, .. } => first_of([*shard].into()),
        }
    }

    /// Fails if a phase from another leader names a shard that the cluster lacks.
    pub fn check_shards(&self, catalog: &Catalog) -> Result<()> {
        let mut shards = self.shards(catalog).1;
        match self {
            Self::Apply { attempt, part, .. } => {
                let routes = part.intents.iter().map(|it| &it.route).chain(&part.routes);
                shards.extend(routes.flat_map(|it| [it.from, it.to]).chain([attempt.home]));
            }
            Self::Flush { route, .. } => _ = shards.insert(route.to),
            Self::Prepare(..)
            | Self::Decide(_)
            | Self::Resolve(_)
            | Self::Release(..)
            | Self::Forget(..) => {}
        }
        shards
            .into_iter()
            .try_for_each(|it| tao_proto::shard_within(it.0.into(), catalog.sharding).map(drop))
    }

    /// The ids under which the rows that the phase reads or changes are stored.
    pub fn ids(&self) -> Vec<Id> {
        match self {
            Self::Prepare(Locks { held: locks, .. }, _)
            | Self::Decide(Proposal { footprint: Footprint { locks, .. }, .. }) => {
                locks.keys().map(|what| what.item().id()).collect()
            }
            Self::Apply { part, .. } => {
                let sides = part.intents.iter().flat_map(|batch| batch.sides());
                let writes = part.writes.iter().map(|(_, write)| write.target().id());
                writes.chain(sides.map(|side| side.key.list.id1)).collect()
            }
            Self::Resolve(_) | Self::Release(..) | Self::Flush { .. } | Self::Forget(..) => {
                Vec::new()
            }
        }
    }

    /// Roughly the memory that the phase takes while it waits in a queue.
    pub fn weight_bytes(&self) -> usize {
        let rows = match self {
            Self::Decide(it) => it.bytes + it.prepared.bytes.values().sum::<usize>(),
            Self::Apply { part, .. } => {
                let intents = part.intents.iter().flat_map(|batch| &batch.intents);
                let writes = part.writes.iter().map(|(_, write)| write.field_bytes());
                writes.chain(intents.map(|it| it.weight_bytes())).sum()
            }
            Self::Prepare(locks, _) => locks.held.len() * size_of::<RowWrite>(),
            Self::Resolve(_) | Self::Release(..) | Self::Flush { .. } | Self::Forget(..) => 0,
        };
        size_of::<Self>() + rows
    }
}

pub fn oversized() -> tao_model::Error {
    Reason::OverLimit.because(
        "the commit's objects and associations take more than 4 MiB, before or after it; split it",
    )
}
