//! Follows the layout, keeps a link to every server in it, and decides what is served here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tao_model::layout::Tier;
use tao_model::{Address, Layout, Shard};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::map::{Map, Maps, Pool, Server};
use crate::graph::Graph;
use crate::link::{self, Link};

const TICK: Duration = Duration::from_millis(100);
const WINDOW: Duration = Duration::from_secs(1);
/// All followers are taken to hear of a new layout within this time of one another.
const HANDOVER: Duration = Duration::from_secs(1);
/// A shard that is neither owned nor cloned is given up after this long without a read.
const GUEST_IDLE: Duration = Duration::from_secs(5);

/// A shard that changes hands has memory on both sides for this long, to be warm when it arrives.
/// The tier waits as long for a new follower.
const MOVING: Duration = Duration::from_mins(2);

pub struct Steward {
    graph: Arc<Graph>,
    /// The leaders to use while there is no cluster file.
    seeds: Vec<Address>,
    /// Each with the task that keeps it up. The flag is set for leaders.
    links: BTreeMap<(Address, bool), (Arc<Link>, JoinSet<()>)>,
    layout_version: u64,
    handover: Option<Handover>,
    owned: Vec<Shard>,
    cached: Vec<Shard>,
    window_began: Instant,
    /// By shard.
    read_at: Vec<Instant>,
    /// Shards that come or go, and until when they have memory for that.
    moving: BTreeMap<Shard, Instant>,
    warming: JoinSet<()>,
}

enum Handover {
    SwitchAt(Instant),
    EndAt(Instant),
}

impl Steward {
    pub fn new(graph: &Arc<Graph>, seeds: Vec<Address>) -> Self {
        let (catalog, now) = (Arc::clone(&graph.mirror.catalog()), Instant::now());
        let mut steward = Self {
            graph: Arc::clone(graph),
            seeds,
            links: BTreeMap::new(),
            layout_version: catalog.layout.version,
            handover: None,
            owned: Vec::new(),
            cached: catalog.sharding.shards().collect(),
            window_began: now,
            read_at: vec![now; catalog.sharding.count()],
            moving: BTreeMap::new(),
            warming: JoinSet::new(),
        };
        let current = steward.map(&catalog.layout).unwrap_or_default();
        steward.publish(Maps { current, other: None });
        steward.owned.iter().for_each(|shard| graph.serving.start_with(*shard));
        steward.assign(now);
        steward.start_links();
        steward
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
        let maps = Arc::clone(&self.graph.maps());
        let current = Arc::clone(&maps.current);
        match (&self.handover, maps.other.clone()) {
            (Some(Handover::SwitchAt(at) | Handover::EndAt(at)), _) if now < *at => {}
            (Some(Handover::SwitchAt(at)), Some(next))
                if now < *at + MOVING && current.waits_for(&next) =>
            {
                // A later file may correct a mistyped address, or name other leaders.
                if !next.has_servers_of(&self.graph.mirror.catalog().layout) {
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
        let catalog = Arc::clone(&self.graph.mirror.catalog());
        let version = catalog.layout.version;
        if std::mem::replace(&mut self.layout_version, version) != version
            && let Some(next) = self.map(&catalog.layout)
        {
            tracing::info!("adopting version {version} of the cluster file");
            // A rebalance makes many versions, whose handovers would hold up a real one.
            if next.has_servers_of(&current.layout) {
                return self.keep_only(next);
            }
            self.warm_up(&current, &next, now);
            self.publish(Maps { current, other: Some(next) });
            self.start_links();
            self.handover = Some(Handover::SwitchAt(now + HANDOVER));
        }
    }

    fn keep_only(&mut self, current: Arc<Map>) {
        self.links.retain(|(address, is_leader), _| match is_leader {
            true => current.leaders.links().any(|link| link.address == *address),
            false => current.neighbours().any(|link| link.address == *address),
        });
        self.publish(Maps { current, other: None });
        self.handover = None;
    }

    fn warm_up(&mut self, current: &Map, next: &Map, now: Instant) {
        let shards = self.graph.mirror.catalog().sharding.shards();
        let moving: Vec<_> =
            shards.filter(|shard| current.owns(*shard) != next.owns(*shard)).collect();
        if !self.graph.warmer.takes_from_peers() {
            return;
        }
        self.moving.extend(moving.iter().map(|shard| (*shard, now + MOVING)));
        self.assign(now);
        let arriving: Vec<_> = moving.into_iter().filter(|shard| next.owns(*shard)).collect();
        let owners = arriving.iter().filter_map(|shard| current.followers.owner(*shard));
        let owners = Vec::from_iter(BTreeSet::from_iter(owners.map(|owner| owner.address.clone())));
        let graph = Arc::clone(&self.graph);
        while self.warming.try_join_next().is_some() {}
        self.warming.spawn(async move {
            // They stand where this follower last served them, which may be far back.
            let restart =
                async |shard| graph.mirror.source().restart(graph.mirror.mark(shard), false).await;
            let updates = join_all(arriving.iter().copied().map(restart)).await;
            graph.mirror.adopt(&updates.into_iter().flatten().collect::<Vec<_>>());
            graph.warmer.take_over(&arriving, &owners).await;
        });
    }

    /// `None` if the layout has no place for this follower, which then carries on as it was.
    fn map(&mut self, layout: &Layout) -> Option<Arc<Map>> {
        if !layout.has_file() {
            let leaders = self.pool(&self.seeds.clone(), true);
            return Some(Arc::new(Map { leaders, ..Map::default() }));
        }
        let Tier { name, region, followers, backup, gutter } = self.tier(layout)?;
        let backup = backup.as_ref().and_then(|name| layout.tier(name));
        Some(Arc::new(Map {
            layout: layout.clone(),
            tier: name.clone(),
            leaders: self.pool(&layout.region(region)?.leaders, true),
            followers: self.pool(followers, false),
            backup: self.pool(backup.map_or(&[], |tier| &tier.followers), false),
            gutter: self.pool(gutter, false),
        }))
    }

    /// One that was taken out of its tier owns nothing, but still routes calls until it is stopped.
    fn tier<'a>(&self, layout: &'a Layout) -> Option<&'a Tier> {
        let listed = self.graph.membership.address.as_ref().and_then(|me| layout.tier_of(me));
        if listed.is_none() {
            tracing::warn!("the cluster file does not list this follower; stop it, or add it");
        }
        listed.or_else(|| layout.tier(&self.graph.maps().current.tier))
    }

    fn pool(&mut self, addresses: &[Address], is_leader: bool) -> Pool {
        let server = |address: &Address| {
            let is_me = !is_leader && self.graph.membership.address.as_ref() == Some(address);
            let link = (!is_me).then(|| {
                let (link, _) =
                    self.links.entry((address.clone(), is_leader)).or_insert_with(|| {
                        let role = if is_leader { "leader" } else { "follower" };
                        (Arc::new(Link::new(role, address.clone())), JoinSet::new())
                    });
                Arc::clone(link)
            });
            Server { address: address.clone(), link }
        };
        Pool(addresses.iter().map(server).collect())
    }

    /// After the map is published, since a leader's first probe goes by it.
    fn start_links(&mut self) {
        for ((_, is_leader), (link, task)) in
            self.links.iter_mut().filter(|(_, (_, t))| t.is_empty())
        {
            let (graph, link) = (Arc::clone(&self.graph), Arc::clone(link));
            match is_leader {
                true => task.spawn(link::leader::follow(graph, link)),
                false => task.spawn(link::neighbour::visit(graph, link)),
            };
        }
    }

    fn publish(&mut self, maps: Maps) {
        let shards = self.graph.mirror.catalog().sharding.shards();
        self.owned = shards.filter(|shard| maps.current.owns(*shard)).collect();
        self.graph.mirror.source().maps.store(Arc::new(maps));
    }

    /// The shards for which this follower holds a lease from their owner, with that owner.
    fn clones(&self, now: Instant) -> BTreeMap<Shard, Arc<Link>> {
        let (followers, mut clones) = (&self.graph.maps().current.followers, BTreeMap::new());
        for link in followers.links().filter(|_| followers.has_me()) {
            let is_owner =
                |shard| followers.owner(shard).is_some_and(|o| o.address == link.address);
            let leases = link.state.leases.lock();
            let held = leases.iter().filter(|(shard, until)| now < **until && is_owner(**shard));
            clones.extend(held.map(|(shard, _)| (*shard, Arc::clone(link))));
        }
        clones
    }

    fn assign(&mut self, now: Instant) {
        let Graph { mirror, serving, .. } = &*self.graph;
        let clones: BTreeSet<_> = self.clones(now).into_keys().collect();
        let mut cached = Vec::with_capacity(self.cached.len());
        for shard in mirror.catalog().sharding.shards() {
            serving
                .assign(shard, self.owned.binary_search(&shard).is_ok() || clones.contains(&shard));
            let is_moving = self.moving.get(&shard).is_some_and(|until| now < *until);
            cached.extend((is_moving || serving.state(shard).is_cached()).then_some(shard));
        }
        if cached != self.cached {
            mirror.cache().apportion(&cached);
            self.cached = cached;
        }
    }

    fn weigh_reads(&mut self, now: Instant) {
        let Graph { mirror, serving, hot, .. } = &*self.graph;
        let reads = mirror.cache().take_reads();
        self.window_began = now;
        if self.graph.maps().current.followers.len() > 1 {
            let owned: Vec<_> =
                self.owned.iter().map(|shard| (*shard, reads[shard.index()])).collect();
            hot.lock().judge(&owned, now);
        }
        for (shard, owner) in self.clones(now) {
            owner.state.unreported_reads.lock().insert(shard, reads[shard.index()]);
        }
        let shards = mirror.catalog().sharding.shards();
        for ((shard, reads), read_at) in shards.zip(reads).zip(&mut self.read_at) {
            if reads > 0 || serving.state(shard).is_assigned() {
                *read_at = now;
            } else if now - *read_at > GUEST_IDLE {
                serving.retire(shard);
            }
        }
    }
}
