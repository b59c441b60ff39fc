//! Who serves a shard, given a layout and who is up.

use std::sync::Arc;

use tao_model::{Address, Layout, Shard};
use tao_rpc::Health;

use super::peer::Peer;

/// While the layout changes, followers cannot all switch at one moment. So reads go by one map,
/// and word of writes goes by both.
#[derive(Default)]
pub struct Maps {
    pub current: Arc<Map>,
    /// The next map before the switch, and the last one after it.
    pub other: Option<Arc<Map>>,
}

/// Without a cluster file it has only leaders, and this follower serves every shard.
#[derive(Default)]
pub struct Map {
    pub layout: Layout,
    pub tier: String,
    pub leaders: Pool,
    pub followers: Pool,
    pub backup: Pool,
    pub gutter: Pool,
}

#[derive(Default)]
pub struct Pool(pub Vec<Server>);

pub struct Server {
    pub address: Address,
    /// `None` for this follower itself.
    pub peer: Option<Arc<Peer>>,
}

pub enum Destination {
    Here,
    Elsewhere(Arc<Peer>),
    /// Nobody stands in for the owner. The leader's cache does, and this one is left as it is.
    PassThrough,
}

impl Maps {
    pub fn both(&self) -> impl Iterator<Item = &Arc<Map>> {
        [&self.current].into_iter().chain(&self.other)
    }

    /// Applications learn of a map once its handover is over, since a newcomer refuses them before.
    pub fn for_applications(&self) -> &Map {
        self.both().min_by_key(|map| map.layout.version).unwrap_or(&self.current)
    }

    /// Whether that follower gets word of the writes to its shards.
    pub fn reach(&self, follower: &str) -> bool {
        let mut peers = self.both().flat_map(|map| map.neighbours());
        peers.any(|peer| peer.address.as_str() == follower && peer.calls.is_up())
    }
}

impl Map {
    /// True once there is a leader, and it is known of every other server whether it is up.
    pub fn is_ready(&self) -> bool {
        let mut peers = self.leaders.peers().chain(self.neighbours());
        self.has_leader() && peers.all(|peer| peer.calls.health() != Health::Untried)
    }

    fn has_leader(&self) -> bool {
        self.leaders.peers().any(|leader| leader.calls.is_up())
    }

    /// Whether another member still serves, by an older file, shards that are ours by this one.
    pub fn is_ahead_of_tier(&self) -> bool {
        let mut members = self.members().filter(|peer| peer.calls.is_up());
        members.any(|peer| peer.pong.load().layout_version < self.layout.version)
    }

    /// Whether every member sends word of its writes to this follower, as it arrives.
    pub fn is_reached_by_tier(&self) -> bool {
        self.members().all(|peer| peer.calls.is_up() && peer.pong.load().reaches_caller)
    }

    /// Whether to keep this map for now, since `next` gives shards to a follower that has yet to
    /// arrive. Not if a member goes by `next` already, or if only `next` has a leader left.
    pub fn waits_for(&self, next: &Self) -> bool {
        let is_new = |peer: &Peer| self.neighbours().all(|known| known.address != peer.address);
        let is_there = |peer: &Peer| peer.calls.is_up() && !peer.pong.load().is_arriving;
        let has_switched = |peer: &Peer| peer.pong.load().layout_version >= next.layout.version;
        next.followers.peers().any(|peer| is_new(peer) && !is_there(peer))
            && !next.members().any(|peer| is_there(peer) && has_switched(peer))
            && (self.has_leader() || !next.has_leader())
    }

    pub fn has_servers_of(&self, layout: &Layout) -> bool {
        self.layout.tiers == layout.tiers && self.layout.regions == layout.regions
    }

    /// The leader with the best claim among those that are up, if possible one that can reach the
    /// shard's database. `joining` counts as up.
    pub fn leader(&self, shard: Shard, joining: Option<&Peer>) -> Option<&Arc<Peer>> {
        let database = self.layout.database_of(shard) as u32;
        let is_up = |peer: &&Arc<Peer>| {
            peer.calls.is_up() || joining.is_some_and(|joining| joining.address == peer.address)
        };
        self.leaders.peers().filter(is_up).max_by_key(|peer| {
            (!peer.pong.load().down_databases.contains(&database), peer.address.claim(shard))
        })
    }

    pub fn owns(&self, shard: Shard) -> bool {
        self.followers.owner(shard).is_none_or(|owner| owner.peer.is_none())
    }

    /// Never another member of the tier, whose own shards would then lose their memory.
    pub fn destination(&self, shard: Shard) -> Destination {
        let Some(owner) = self.followers.owner(shard) else { return Destination::Here };
        let mut owners = [owner].into_iter().chain(self.backup.owner(shard));
        match owners.find(|server| server.is_up()).or_else(|| self.gutter.first_up(shard)) {
            Some(server) => server.peer.clone().map_or(Destination::Here, Destination::Elsewhere),
            None => Destination::PassThrough,
        }
    }

    /// The other followers of the region, any of which may have entries of shards that are new here.
    pub fn warm_sources(&self, me: Option<&Address>) -> Vec<Address> {
        let region = self.layout.tier(&self.tier).map(|tier| &tier.region);
        let tiers = self.layout.tiers.iter().filter(|tier| Some(&tier.region) == region);
        tiers
            .flat_map(|tier| tier.followers.iter().chain(&tier.gutter))
            .filter(|it| Some(*it) != me)
            .cloned()
            .collect()
    }

    /// The others that take this tier's calls.
    fn members(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.followers.peers().chain(self.gutter.peers())
    }

    pub fn neighbours(&self) -> impl Iterator<Item = &Arc<Peer>> {
        [&self.followers, &self.backup, &self.gutter].into_iter().flat_map(Pool::peers)
    }
}

impl Server {
    fn is_up(&self) -> bool {
        self.peer.as_ref().is_none_or(|peer| peer.calls.is_up())
    }
}

impl Pool {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn peers(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.0.iter().filter_map(|server| server.peer.as_ref())
    }

    pub fn has_me(&self) -> bool {
        self.0.iter().any(|server| server.peer.is_none())
    }

    pub fn owner(&self, shard: Shard) -> Option<&Server> {
        self.best(shard, |_| true)
    }

    fn first_up(&self, shard: Shard) -> Option<&Server> {
        self.best(shard, Server::is_up)
    }

    fn best(&self, shard: Shard, is_eligible: impl Fn(&Server) -> bool) -> Option<&Server> {
        self.0.iter().filter(|s| is_eligible(s)).max_by_key(|server| server.address.claim(shard))
    }
}

#[cfg(test)]
mod tests;
