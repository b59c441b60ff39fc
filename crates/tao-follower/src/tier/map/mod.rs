//! Decides which server serves a shard, given a layout and which servers are up.

use std::sync::Arc;

use tao_model::{Address, Layout, Shard};
use tao_rpc::Health;

use super::peer::Peer;

/// Followers cannot all switch to a new layout at the same moment. So during a handover, reads are
/// routed by the current map, and write notices are sent by both maps.
#[derive(Default)]
pub struct Maps {
    pub current: Arc<Map>,
    /// The next map before the switch, and the previous map after it.
    pub other: Option<Arc<Map>>,
}

/// Without a cluster file, a map has only leaders, and this follower serves every shard.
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
    /// The owner is down with no backup or gutter up. The read goes to a leader, uncached here.
    PassThrough,
}

impl Maps {
    pub fn both(&self) -> impl Iterator<Item = &Arc<Map>> {
        [&self.current].into_iter().chain(&self.other)
    }

    /// Applications get the older map during a handover, since a joining follower refuses them.
    pub fn for_applications(&self) -> &Map {
        self.both().min_by_key(|map| map.layout.version).unwrap_or(&self.current)
    }

    /// Whether `follower` is an up neighbour in either map, and so gets write notices from here.
    pub fn reach(&self, follower: &str) -> bool {
        let mut peers = self.both().flat_map(|map| map.neighbours());
        peers.any(|peer| peer.address.as_str() == follower && peer.calls.is_up())
    }
}

impl Map {
    /// True once a leader is up and the first attempt to reach every other server has ended.
    pub fn is_ready(&self) -> bool {
        let mut peers = self.leaders.peers().chain(self.neighbours());
        self.has_leader() && peers.all(|peer| peer.calls.health() != Health::Untried)
    }

    fn has_leader(&self) -> bool {
        self.leaders.peers().any(|leader| leader.calls.is_up())
    }

    /// Whether any other member that is up still routes by an older cluster file than this map's.
    pub fn is_ahead_of_tier(&self) -> bool {
        let mut members = self.members().filter(|peer| peer.calls.is_up());
        members.any(|peer| peer.pong.load().layout_version < self.layout.version)
    }

    /// Whether every member reports that it sends write notices to this joining follower.
    pub fn is_reached_by_tier(&self) -> bool {
        self.members().all(|peer| peer.calls.is_up() && peer.pong.load().reaches_caller)
    }

    /// Whether to delay the switch to `next` because a follower that it adds has not joined yet.
    /// There is no delay if a member has already switched, or if only `next` has a leader up.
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

    /// The leader with the highest claim on the shard among the leaders that are up. Leaders that
    /// can reach the shard's database are preferred. `joining` counts as up.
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

    /// Never fails over to another member, since the shard would take memory from the member's own.
    pub fn destination(&self, shard: Shard) -> Destination {
        let Some(owner) = self.followers.owner(shard) else { return Destination::Here };
        let mut owners = [owner].into_iter().chain(self.backup.owner(shard));
        match owners.find(|server| server.is_up()).or_else(|| self.gutter.first_up(shard)) {
            Some(server) => server.peer.clone().map_or(Destination::Here, Destination::Elsewhere),
            None => Destination::PassThrough,
        }
    }

    /// The region's other followers, which may have cached entries of the shards that are new here.
    pub fn warm_sources(&self, me: Option<&Address>) -> Vec<Address> {
        let region = self.layout.tier(&self.tier).map(|tier| &tier.region);
        let tiers = self.layout.tiers.iter().filter(|tier| Some(&tier.region) == region);
        tiers
            .flat_map(|tier| tier.followers.iter().chain(&tier.gutter))
            .filter(|it| Some(*it) != me)
            .cloned()
            .collect()
    }

    /// The other followers that serve this tier's calls, including the gutter.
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
