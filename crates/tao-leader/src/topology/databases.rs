//! Finds a shard's database, and the leader that has the database's primary.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arc_swap::{ArcSwap, Guard};
use tao_model::{FeatureLevel, Mark, Result, Shard, Sharding};
use tao_proto::peer;
use tao_proto::peer::{call, relay, reply};
use tao_rpc::{Deadline, Peer};

use super::database::Database;
use super::placement::Placement;
use crate::replication::role::term_of;

pub struct Databases {
    placement: ArcSwap<Placement>,
    /// The leaders of the other regions.
    pub remote_leaders: ArcSwap<Vec<Arc<Peer>>>,
}

pub enum Primary {
    Here,
    Remote(RemotePrimary),
}

/// A leader in another region that has a database's primary.
pub struct RemotePrimary {
    leader: Arc<Peer>,
    database: Arc<Database>,
}

impl Databases {
    pub fn new(placement: Placement) -> Self {
        Self { placement: ArcSwap::from_pointee(placement), remote_leaders: ArcSwap::default() }
    }

    pub fn placement(&self) -> Guard<Arc<Placement>> {
        self.placement.load()
    }

    pub fn set_placement(&self, placement: Placement) {
        self.placement.store(Arc::new(placement));
    }

    pub fn sharding(&self) -> Sharding {
        self.placement().catalog.sharding
    }

    pub fn of(&self, shard: Shard) -> Arc<Database> {
        Arc::clone(self.placement().of(shard))
    }

    /// The remote leader to which calls for a replicated database are relayed.
    pub fn remote_primary(&self, database: &Arc<Database>, shard: Shard) -> Option<RemotePrimary> {
        let is_replicated = database.status.lock().is_replicated;
        is_replicated.then(|| self.best_remote(database, shard))?
    }

    /// Among the remote leaders that have the database's newest primary, the one that owns `shard`.
    /// Leaders in the primary's own region come first.
    fn best_remote(&self, database: &Arc<Database>, shard: Shard) -> Option<RemotePrimary> {
        let (placement, known) = (self.placement(), *database.status.lock());
        let is_newest = |primacy: &peer::Primacy| {
            primacy.database == placement.name(database) && term_of(primacy) >= known.newest_term()
        };
        let leaders = self.remote_leaders.load();
        let candidates = leaders.iter().filter(|leader| {
            leader.calls.is_up() && leader.pong.load().primaries.iter().any(is_newest)
        });
        let rank = |leader: &&Arc<Peer>| {
            (placement.is_beside(&leader.address, database), leader.address.claim(shard))
        };
        let leader = Arc::clone(candidates.max_by_key(rank)?);
        Some(RemotePrimary { leader, database: Arc::clone(database) })
    }

    /// Fails if the shard cannot be written anywhere.
    pub fn primary_of_shard(&self, shard: Shard) -> Result<Primary> {
        self.primary_of(&self.of(shard), shard)
    }

    /// Finds the leader that should run a shard's commits and jobs. A leader whose region has no copy
    /// of the database can write to the primary itself, but its transactions hold their shards for
    /// several long round trips. So it leaves that work to a leader beside the primary, if one is up.
    pub fn nearest_primary(&self, shard: Shard) -> Result<Primary> {
        let placement = self.placement();
        let database = placement.of(shard);
        if placement.catalog.level >= FeatureLevel::COMMITS
            && placement.is_far_from(database)
            && let Some(remote) = self.best_remote(database, shard)
            && placement.is_beside(&remote.leader.address, database)
        {
            return Ok(Primary::Remote(remote));
        }
        self.primary_of(database, shard)
    }

    /// Whether this leader should run the shard's commits and jobs.
    pub fn is_nearest_primary(&self, shard: Shard) -> bool {
        matches!(self.nearest_primary(shard), Ok(Primary::Here))
    }

    /// If the primary is in another region, `shard` decides which of that region's leaders is used.
    pub fn primary_of(&self, database: &Arc<Database>, shard: Shard) -> Result<Primary> {
        match database.check_primary() {
            Ok(()) => Ok(Primary::Here),
            Err(error) => self.remote_primary(database, shard).map(Primary::Remote).ok_or(error),
        }
    }
}

impl RemotePrimary {
    /// Sends the call at once, before the future is polled. For a write, `known` holds this
    /// leader's positions on the write's shards.
    pub fn relay(
        &self,
        kind: relay::Kind,
        known: Vec<Mark>,
        deadline: Deadline,
    ) -> impl Future<Output = Result<reply::Kind>> + use<> {
        self.database.relayed_calls.fetch_add(1, Ordering::Relaxed);
        let relay =
            peer::Relay { kind: Some(kind), known: known.into_iter().map(Into::into).collect() };
        self.leader.call(call::Kind::Relay(relay), deadline)
    }
}
