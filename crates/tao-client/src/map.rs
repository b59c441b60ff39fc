//! Chooses the follower for a call. A wrong choice costs a hop, never a wrong answer.

use std::sync::Arc;

use rand::seq::IteratorRandom;
use tao_model::{ClusterId, FeatureLevel, Id, Shard, Sharding};
use tao_proto::v1::operation::Call;
use tao_proto::{routing, v1};
use tao_rpc::Health;

use crate::connection::Connection;

type Pool = Vec<Arc<Connection>>;

pub struct Map {
    /// Nil until a follower has answered.
    pub cluster: ClusterId,
    pub sharding: Sharding,
    pub routes: v1::GetRoutesResponse,
    /// Empty if the cluster has no file.
    pub followers: Pool,
    pub backup: Pool,
    pub gutter: Pool,
    /// The followers passed to `connect`. They may be reachable when the cluster file's are not.
    pub seeds: Pool,
}

impl Map {
    pub fn shard(&self, id: Id) -> Shard {
        self.sharding.shard(id)
    }

    pub fn level(&self) -> FeatureLevel {
        FeatureLevel(self.routes.feature_level)
    }

    /// The shard at which a write is ordered.
    pub fn home(&self, write: &Call) -> Shard {
        let anchor = routing::anchor(write, |atype| self.routes.inverses.contains_key(atype));
        self.shard(anchor.unwrap_or(Id(0)))
    }

    pub fn connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        [&self.followers, &self.gutter, &self.seeds, &self.backup].into_iter().flatten()
    }

    /// Picks the shard's owner, else the follower that the tier would fail over to, else any.
    pub fn pick(&self, shard: Shard, is_read: bool) -> Option<&Arc<Connection>> {
        let is_up = |connection: &&Arc<Connection>| connection.calls.is_up();
        let first_choice = match owner(self.followers.iter(), shard) {
            // Only reads leave the tier: the tier's other followers must hear of a write's inverse.
            Some(owner) if is_read && owner.calls.health() == Health::Down => {
                let backup = self::owner(self.backup.iter(), shard).filter(is_up);
                backup.or_else(|| self::owner(self.gutter.iter().filter(is_up), shard))
            }
            Some(owner) if is_read && owner.has_cloned(shard) => {
                self.followers.iter().filter(is_up).choose(&mut rand::rng())
            }
            owner => owner.filter(is_up),
        };
        first_choice
            .or_else(|| owner(self.followers.iter().filter(is_up), shard))
            .or_else(|| self.connections().find(is_up))
    }
}

fn owner<'a>(
    connections: impl Iterator<Item = &'a Arc<Connection>>,
    shard: Shard,
) -> Option<&'a Arc<Connection>> {
    connections.max_by_key(|connection| connection.address.claim(shard))
}
