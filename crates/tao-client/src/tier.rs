//! Keeps a link to every follower that the tier's routes name, as those change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tao_link::{Health, Network};
use tao_model::{Address, ClusterId, Error, Reason, Result, Sharding};
use tao_proto::v1;
use tokio::task::JoinSet;

use crate::link::Link;
use crate::map::Map;

/// Each with the task that keeps it up.
type Links = BTreeMap<Address, (Arc<Link>, JoinSet<()>)>;

pub struct Tier {
    map: ArcSwap<Map>,
    /// Held while the map is replaced.
    links: Mutex<Links>,
    network: Network,
    peer_timeout: Duration,
}

impl Tier {
    /// Returns once it is known of every follower whether it is up.
    pub async fn connect(
        seeds: Vec<Address>,
        network: Network,
        peer_timeout: Duration,
    ) -> Result<Arc<Self>> {
        if seeds.is_empty() {
            return Err(Reason::Malformed.because("name at least one follower, as HOST:PORT"));
        }
        let map = |seeds| Map {
            cluster: ClusterId(Default::default()),
            sharding: Sharding::default(),
            routes: Default::default(),
            followers: Vec::new(),
            backup: Vec::new(),
            gutter: Vec::new(),
            seeds,
        };
        let (empty, links) = (ArcSwap::from_pointee(map(Vec::new())), Mutex::default());
        let tier = Arc::new(Self { map: empty, links, network, peer_timeout });
        {
            let mut links = tier.links.lock();
            let seeds = seeds.into_iter().map(|seed| tier.link(&mut links, seed)).collect();
            tier.map.store(Arc::new(map(seeds)));
        }
        while !tier.has_tried_all() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let is_up = tier.map().links().any(|link| link.calls.is_up());
        if is_up { Ok(tier) } else { Err(tier.all_down()) }
    }

    fn has_tried_all(&self) -> bool {
        let map = self.map();
        // The last to be tried may have named more.
        map.links().all(|link| link.calls.health() != Health::Untried)
            && Arc::ptr_eq(&map, &self.map())
    }

    pub fn map(&self) -> Guard<Arc<Map>> {
        self.map.load()
    }

    pub fn all_down(&self) -> Error {
        let mut causes = Vec::new();
        for link in &self.map().seeds {
            match link.cause.lock().clone() {
                Some(error) if error.reason.is_about_access() => return error,
                cause => causes.extend(cause.map(|error| format!("{}: {error}", link.address))),
            }
        }
        Reason::Unreachable.because(format!("no follower can be reached ({})", causes.join("; ")))
    }

    /// Takes in a follower's routes, unless they are older than ours or of another tier. Ours may
    /// have been renamed.
    pub fn learn(self: &Arc<Self>, routes: v1::GetRoutesResponse) -> Result<()> {
        let unusable = |cause: &str| Reason::Unreachable.because(cause);
        let unreadable = || unusable("its routes cannot be read");
        let (mut links, old) = (self.links.lock(), self.map.load_full());
        let cluster: ClusterId = routes.cluster_id.parse().map_err(|_| unreadable())?;
        if !old.cluster.0.is_nil() && cluster != old.cluster {
            return Err(unusable("it belongs to another cluster than when the client connected"));
        }
        let is_our_tier = old.routes.tier.is_empty()
            || routes.tier == old.routes.tier
            || routes.followers.iter().any(|member| old.routes.followers.contains(member));
        if routes == old.routes || routes.layout_version < old.routes.layout_version || !is_our_tier
        {
            return Ok(());
        }
        let mut pool = |addresses: &[String]| -> Result<Vec<_>> {
            let addresses = addresses.iter().map(|text| text.parse().map_err(|_| unreadable()));
            addresses.map(|address| Ok(self.link(&mut links, address?))).collect()
        };
        let map = Map {
            cluster,
            sharding: Sharding::new(routes.shard_count).ok_or_else(unreadable)?,
            followers: pool(&routes.followers)?,
            backup: pool(&routes.backup)?,
            gutter: pool(&routes.gutter)?,
            seeds: old.seeds.clone(),
            routes,
        };
        links.retain(|address, _| map.links().any(|link| link.address == *address));
        self.map.store(Arc::new(map));
        Ok(())
    }

    fn link(self: &Arc<Self>, links: &mut Links, address: Address) -> Arc<Link> {
        let (link, _) = links.entry(address).or_insert_with_key(|address| {
            let (link, mut task) = (Arc::new(Link::new(address.clone())), JoinSet::new());
            let (tier, network) = (Arc::downgrade(self), self.network.clone());
            task.spawn(Arc::clone(&link).keep_up(tier, network, self.peer_timeout));
            (link, task)
        });
        Arc::clone(link)
    }
}
