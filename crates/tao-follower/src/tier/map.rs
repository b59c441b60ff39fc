//! Who serves a shard, given a layout and who is up.

use std::sync::Arc;

use tao_link::Health;
use tao_model::{Address, Layout, Shard};

use crate::link::Link;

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
    pub link: Option<Arc<Link>>,
}

pub enum Place {
    Here,
    Elsewhere(Arc<Link>),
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
        let mut links = self.both().flat_map(|map| map.neighbours());
        links.any(|link| link.address.as_str() == follower && link.calls.is_up())
    }
}

impl Map {
    /// True once there is a leader, and it is known of every other server whether it is up.
    pub fn is_ready(&self) -> bool {
        let mut links = self.leaders.links().chain(self.neighbours());
        self.has_leader() && links.all(|link| link.calls.health() != Health::Untried)
    }

    fn has_leader(&self) -> bool {
        self.leaders.links().any(|leader| leader.calls.is_up())
    }

    /// Whether another member still serves, by an older file, shards that are ours by this one.
    pub fn is_ahead_of_tier(&self) -> bool {
        let mut members = self.members().filter(|link| link.calls.is_up());
        members.any(|link| link.pong.load().layout_version < self.layout.version)
    }

    /// Whether every member sends word of its writes to this follower, as it arrives.
    pub fn is_reached_by_tier(&self) -> bool {
        self.members().all(|link| link.calls.is_up() && link.pong.load().reaches_caller)
    }

    /// Whether to keep this map for now, since `next` gives shards to a follower that has yet to
    /// arrive. Not if a member goes by `next` already, or if only `next` has a leader left.
    pub fn waits_for(&self, next: &Self) -> bool {
        let is_new = |link: &Link| self.neighbours().all(|known| known.address != link.address);
        let is_there = |link: &Link| link.calls.is_up() && !link.pong.load().is_arriving;
        let has_switched = |link: &Link| link.pong.load().layout_version >= next.layout.version;
        next.followers.links().any(|link| is_new(link) && !is_there(link))
            && !next.members().any(|link| is_there(link) && has_switched(link))
            && (self.has_leader() || !next.has_leader())
    }

    pub fn has_servers_of(&self, layout: &Layout) -> bool {
        self.layout.tiers == layout.tiers && self.layout.regions == layout.regions
    }

    /// The leader with the best claim among those that are up, if possible one that can reach the
    /// shard's database. `joining` counts as up.
    pub fn leader(&self, shard: Shard, joining: Option<&Link>) -> Option<&Arc<Link>> {
        let database = self.layout.database_of(shard) as u32;
        let is_up = |link: &&Arc<Link>| {
            link.calls.is_up() || joining.is_some_and(|joining| joining.address == link.address)
        };
        self.leaders.links().filter(is_up).max_by_key(|link| {
            (!link.pong.load().down_databases.contains(&database), link.address.claim(shard))
        })
    }

    pub fn owns(&self, shard: Shard) -> bool {
        self.followers.owner(shard).is_none_or(|owner| owner.link.is_none())
    }

    /// Never another member of the tier, whose own shards would then lose their memory.
    pub fn place(&self, shard: Shard) -> Place {
        let Some(owner) = self.followers.owner(shard) else { return Place::Here };
        let mut owners = [owner].into_iter().chain(self.backup.owner(shard));
        match owners.find(|server| server.is_up()).or_else(|| self.gutter.first_up(shard)) {
            Some(server) => server.link.clone().map_or(Place::Here, Place::Elsewhere),
            None => Place::PassThrough,
        }
    }

    /// The other followers of the region, any of which may have entries of shards that are new here.
    pub fn lenders(&self, me: Option<&Address>) -> Vec<Address> {
        let region = self.layout.tier(&self.tier).map(|tier| &tier.region);
        let tiers = self.layout.tiers.iter().filter(|tier| Some(&tier.region) == region);
        tiers
            .flat_map(|tier| tier.followers.iter().chain(&tier.gutter))
            .filter(|it| Some(*it) != me)
            .cloned()
            .collect()
    }

    /// The others that take this tier's calls.
    fn members(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.followers.links().chain(self.gutter.links())
    }

    pub fn neighbours(&self) -> impl Iterator<Item = &Arc<Link>> {
        [&self.followers, &self.backup, &self.gutter].into_iter().flat_map(Pool::links)
    }
}

impl Server {
    fn is_up(&self) -> bool {
        self.link.as_ref().is_none_or(|link| link.calls.is_up())
    }
}

impl Pool {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.0.iter().filter_map(|server| server.link.as_ref())
    }

    pub fn has_me(&self) -> bool {
        self.0.iter().any(|server| server.link.is_none())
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
