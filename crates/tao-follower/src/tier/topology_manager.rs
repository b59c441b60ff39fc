//! Tracks the layout, connects to the servers in it, and decides which shards are served here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tao_coherence::{ReadThrough, Warmer};
use tao_model::layout;
use tao_model::{Address, Event, Layout, Shard};
use tao_rpc::PeerRole;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::leaders::Leaders;
use super::map::{Map, Maps, Pool, Server};
use super::neighbour;
use super::peer::Peer;
use super::state::Tier;
use super::subscriber::Subscriber;

const TICK: Duration = Duration::from_millis(100);
const WINDOW: Duration = Duration::from_secs(1);
/// All followers are assumed to learn of a new layout within this time of one another.
const HANDOVER: Duration = Duration::from_secs(1);
/// A shard that is neither owned nor cloned is given up after this long without a read.
const FAILOVER_IDLE: Duration = Duration::from_secs(5);

/// How long a moving shard has memory at both its old and its new owner, so that the new owner can
/// warm up. Also the longest that the tier waits for a new follower to join.
const MOVING: Duration = Duration::from_mins(2);

pub struct TopologyManager {
    cache: Arc<ReadThrough>,
    tier: Arc<Tier>,
    leaders: Arc<Leaders>,
    subscriber: Arc<Subscriber>,
    warmer: Arc<Warmer>,
    /// The leaders to use while there is no cluster file.
    seeds: Vec<Address>,
    /// Each server of the maps, with the task that keeps its streams open.
    peers: BTreeMap<(Address, PeerRole), (Arc<Peer>, JoinSet<()>)>,
    layout_version: u64,
    handover: Option<Handover>,
    owned: Vec<Shard>,
    cached: Vec<Shard>,
    window_began: Instant,
    /// When each shard was last read or assigned here, indexed by shard.
    read_at: Vec<Instant>,
    /// The shards that are moving to or from this follower, and until when they keep memory here.
    moving: BTreeMap<Shard, Instant>,
    warming: JoinSet<()>,
}

enum Handover {
    SwitchAt(Instant),
    EndAt(Instant),
}

impl TopologyManager {
    pub fn new(
        cache: &Arc<ReadThrough>,
        tier: &Arc<Tier>,
        leaders: &Arc<Leaders>,
        subscriber: &Arc<Subscriber>,
        warmer: &Arc<Warmer>,
        seeds: Vec<Address>,
    ) -> Self {
        let (catalog, now) = (Arc::clone(&cache.catalog()), Instant::now());
        let mut manager = Self {
            cache: Arc::clone(cache),
            tier: Arc::clone(tier),
            leaders: Arc::clone(leaders),
            subscriber: Arc::clone(subscriber),
            warmer: Arc::clone(warmer),
            seeds,
            peers: BTreeMap::new(),
            layout_version: catalog.layout.version,
            handover: None,
            owned: Vec::new(),
            cached: catalog.sharding.shards().collect(),
            window_began: now,
            read_at: vec![now; catalog.sharding.count()],
            moving: BTreeMap::new(),
            warming: JoinSet::new(),
        };
        let current = manager.map(&catalog.layout).unwrap_or_default();
        manager.publish(Maps { current, other: None });
        manager.owned.iter().for_each(|shard| tier.served.start_with(*shard));
        manager.assign(now);
        manager.connect_peers();
        manager
    }

    pub async fn run(mut self) {
        loop {
            sleep(TICK).await;
            let now = Instant::now();
            self.follow_layout(now);
            if now - self.window_began >= WINDOW {
                self.weigh_reads(now);
            }
            self.assign(now);
        }
    }

    fn follow_layout(&mut self, now: Instant) {
        let maps = Arc::clone(&self.tier.maps());
        let current = Arc::clone(&maps.current);
        match (&self.handover, maps.other.clone()) {
            (Some(Handover::SwitchAt(at) | Handover::EndAt(at)), _) if now < *at => {}
            (Some(Handover::SwitchAt(at)), Some(next))
                if now < *at + MOVING && current.waits_for(&next) =>
            {
                // A later file may correct a mistyped address, or name other leaders.
                if !next.has_servers_of(&self.cache.catalog().layout) {
                    self.adopt_latest(current, now);
                }
            }
            (Some(Handover::SwitchAt(_)), Some(next)) => {
                self.publish(Maps { current: next, other: Some(current) });
                self.handover = Some(Handover::EndAt(now + 2 * HANDOVER));
            }
            (Some(_), _) => self.keep_only(current),
            (None, _) => self.adopt_latest(current, now),
        }
    }

    fn adopt_latest(&mut self, current: Arc<Map>, now: Instant) {
        let catalog = Arc::clone(&self.cache.catalog());
        let version = catalog.layout.version;
        if std::mem::replace(&mut self.layout_version, version) != version
            && let Some(next) = self.map(&catalog.layout)
        {
            tracing::info!(name: Event::LayoutAdopted.into_str(), "adopting version {version} of the cluster file");
            // Same servers, so skip the handover: a rebalance's many versions would delay others.
            if next.has_servers_of(&current.layout) {
                return self.keep_only(next);
            }
            self.warm_up(&current, &next, now);
            self.publish(Maps { current, other: Some(next) });
            self.connect_peers();
            self.handover = Some(Handover::SwitchAt(now + HANDOVER));
        }
    }

    fn keep_only(&mut self, current: Arc<Map>) {
        self.peers.retain(|(address, role), _| match role {
            PeerRole::Leader | PeerRole::RemoteLeader => {
                current.leaders.peers().any(|peer| peer.address == *address)
            }
            PeerRole::Follower => current.neighbours().any(|peer| peer.address == *address),
        });
        self.publish(Maps { current, other: None });
        self.handover = None;
    }

    fn warm_up(&mut self, current: &Map, next: &Map, now: Instant) {
        let shards = self.cache.catalog().sharding.shards();
        let moving: Vec<_> =
            shards.filter(|shard| current.owns(*shard) != next.owns(*shard)).collect();
        if !self.warmer.takes_from_peers() {
            return;
        }
        self.moving.extend(moving.iter().map(|shard| (*shard, now + MOVING)));
        self.assign(now);
        let gained: Vec<_> = moving.into_iter().filter(|shard| next.owns(*shard)).collect();
        let owners = gained.iter().filter_map(|shard| current.followers.owner(*shard));
        let owners = Vec::from_iter(BTreeSet::from_iter(owners.map(|owner| owner.address.clone())));
        let (cache, leaders, warmer) =
            (Arc::clone(&self.cache), Arc::clone(&self.leaders), Arc::clone(&self.warmer));
        while self.warming.try_join_next().is_some() {}
        self.warming.spawn(async move {
            // The gained shards are still at the position last served here, which may be old.
            let restart = async |shard| leaders.restart(cache.mark(shard), false).await;
            let updates = join_all(gained.iter().copied().map(restart)).await;
            cache.apply_acknowledged(&updates.into_iter().flatten().collect::<Vec<_>>());
            warmer.warm_from_peers(&gained, &owners).await;
        });
    }

    /// `None` if the layout has no tier for this follower, which then keeps its current map.
    fn map(&mut self, layout: &Layout) -> Option<Arc<Map>> {
        if !layout.has_file() {
            let leaders = self.pool(&self.seeds.clone(), PeerRole::Leader);
            return Some(Arc::new(Map { leaders, ..Map::default() }));
        }
        let layout::Tier { name, region, followers, backup, gutter } = self.own_tier(layout)?;
        let backup = backup.as_ref().and_then(|name| layout.tier(name));
        Some(Arc::new(Map {
            layout: layout.clone(),
            tier: name.clone(),
            leaders: self.pool(&layout.region(region)?.leaders, PeerRole::Leader),
            followers: self.pool(followers, PeerRole::Follower),
            backup: self.pool(backup.map_or(&[], |tier| &tier.followers), PeerRole::Follower),
            gutter: self.pool(gutter, PeerRole::Follower),
        }))
    }

    /// A follower removed from its tier owns nothing, but still routes calls until it is stopped.
    fn own_tier<'a>(&self, layout: &'a Layout) -> Option<&'a layout::Tier> {
        let listed = self.tier.membership.address.as_ref().and_then(|me| layout.tier_of(me));
        if listed.is_none() {
            tracing::warn!("the cluster file does not list this follower; stop it, or add it");
        }
        listed.or_else(|| layout.tier(&self.tier.maps().current.tier))
    }

    fn pool(&mut self, addresses: &[Address], role: PeerRole) -> Pool {
        let server = |address: &Address| {
            let is_me = role == PeerRole::Follower
                && self.tier.membership.address.as_ref() == Some(address);
            let peer = (!is_me).then(|| {
                let (peer, _) = self.peers.entry((address.clone(), role)).or_insert_with(|| {
                    (Arc::new(Peer::new(role, address.clone())), JoinSet::new())
                });
                Arc::clone(peer)
            });
            Server { address: address.clone(), peer }
        };
        Pool(addresses.iter().map(server).collect())
    }

    /// Call this after `publish`, since the first progress request to a leader depends on the map.
    fn connect_peers(&mut self) {
        for ((_, role), (peer, task)) in self.peers.iter_mut().filter(|(_, (_, t))| t.is_empty()) {
            let peer = Arc::clone(peer);
            if *role == PeerRole::Leader {
                task.spawn(Arc::clone(&self.subscriber).follow(peer));
            } else {
                let catalog = Arc::clone(&self.cache.catalog());
                task.spawn(neighbour::stay_connected(Arc::clone(&self.tier), catalog, peer));
            }
        }
    }

    fn publish(&mut self, maps: Maps) {
        let shards = self.cache.catalog().sharding.shards();
        self.owned = shards.filter(|shard| maps.current.owns(*shard)).collect();
        self.tier.set_maps(maps);
    }

    /// The shards for which this follower holds a grant from their owner, with that owner.
    fn clones(&self, now: Instant) -> BTreeMap<Shard, Arc<Peer>> {
        let (followers, mut clones) = (&self.tier.maps().current.followers, BTreeMap::new());
        for peer in followers.peers().filter(|_| followers.has_me()) {
            let is_owner =
                |shard| followers.owner(shard).is_some_and(|o| o.address == peer.address);
            let grants = peer.state.grants.lock();
            let held = grants.iter().filter(|(shard, until)| now < **until && is_owner(**shard));
            clones.extend(held.map(|(shard, _)| (*shard, Arc::clone(peer))));
        }
        clones
    }

    fn assign(&mut self, now: Instant) {
        let served = &self.tier.served;
        let clones: BTreeSet<_> = self.clones(now).into_keys().collect();
        let mut cached = Vec::with_capacity(self.cached.len());
        for shard in self.cache.catalog().sharding.shards() {
            served
                .assign(shard, self.owned.binary_search(&shard).is_ok() || clones.contains(&shard));
            let is_moving = self.moving.get(&shard).is_some_and(|until| now < *until);
            cached.extend((is_moving || served.state(shard).is_cached()).then_some(shard));
        }
        if cached != self.cached {
            self.cache.apportion(&cached);
            self.cached = cached;
        }
    }

    fn weigh_reads(&mut self, now: Instant) {
        let Tier { served, hot, .. } = &*self.tier;
        let reads = self.cache.local().take_reads();
        self.window_began = now;
        if self.tier.maps().current.followers.len() > 1 {
            let owned: Vec<_> =
                self.owned.iter().map(|shard| (*shard, reads[shard.index()])).collect();
            hot.lock().judge(&owned, now);
        }
        for (shard, owner) in self.clones(now) {
            owner.state.unreported_reads.lock().insert(shard, reads[shard.index()]);
        }
        let shards = self.cache.catalog().sharding.shards();
        for ((shard, reads), read_at) in shards.zip(reads).zip(&mut self.read_at) {
            if reads > 0 || served.state(shard).is_assigned() {
                *read_at = now;
            } else if now - *read_at > FAILOVER_IDLE {
                served.retire(shard);
            }
        }
    }
}
