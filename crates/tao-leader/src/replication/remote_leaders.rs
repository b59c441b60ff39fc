//! Keeps a stream open to each leader of the other regions. Their answers to pings tell where each
//! database's primary is.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tao_model::{Address, Catalog, FeatureLevel, Result};
use tao_proto::peer;
use tao_rpc::{Health, Peer, PeerRole};
use tao_server::Membership;
use tokio::task::JoinSet;

use super::role::term_of;
use crate::topology::databases::Databases;

pub struct RemoteLeaders {
    databases: Arc<Databases>,
    membership: Membership,
    /// Each leader, with the task that keeps its stream open.
    leaders: BTreeMap<Address, (Arc<Peer>, JoinSet<()>)>,
}

impl RemoteLeaders {
    pub fn new(databases: &Arc<Databases>, membership: &Membership) -> Self {
        let (databases, membership) = (Arc::clone(databases), membership.clone());
        Self { databases, membership, leaders: BTreeMap::new() }
    }

    /// Connects to the leaders that the current layout names, and drops all others.
    pub fn follow_layout(&mut self) {
        let Catalog { layout, level, .. } = &*self.databases.placement().catalog;
        // Once the cluster has commits, they are relayed even if no database has a replica.
        let is_needed = *level >= FeatureLevel::COMMITS
            || layout.databases.iter().any(|plan| plan.is_replicated());
        let me = self.membership.address.as_ref();
        let is_mine = |leaders: &[Address]| me.is_some_and(|me| leaders.contains(me));
        let others = layout.regions.iter().filter(|region| is_needed && !is_mine(&region.leaders));
        let wanted: Vec<_> = others.flat_map(|region| &region.wan_leaders).collect();
        self.leaders.retain(|address, _| wanted.contains(&address));
        for address in wanted {
            self.leaders.entry(address.clone()).or_insert_with(|| {
                let leader = Arc::new(Peer::new(PeerRole::RemoteLeader, address.clone()));
                let (databases, membership) =
                    (Arc::clone(&self.databases), self.membership.clone());
                let mut task = JoinSet::new();
                task.spawn(stay_connected(databases, Arc::clone(&leader), membership));
                (leader, task)
            });
        }
        let leaders = self.leaders.values().map(|(leader, _)| Arc::clone(leader)).collect();
        self.databases.remote_leaders.store(Arc::new(leaders));
    }

    /// Waits until every remote leader has been tried. A starting leader needs their terms, since
    /// its primary may have been replaced while it was down.
    pub async fn wait_until_tried(&self) {
        while self.leaders.values().any(|(leader, _)| leader.calls.health() == Health::Untried) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

async fn stay_connected(databases: Arc<Databases>, leader: Arc<Peer>, membership: Membership) {
    leader
        .calls
        .stay_connected(&leader.address, || session(&databases, &leader, &membership))
        .await;
}

async fn session(
    databases: &Databases,
    leader: &Peer,
    membership: &Membership,
) -> Result<Infallible> {
    let (timeout, cluster) = (membership.peer_timeout, databases.placement().catalog.cluster);
    let open = leader.open_exchange(&membership.network, cluster);
    let replies = leader.calls.unless_silent(timeout * 2, open).await?;
    let on_pong = |pong: &peer::Pong, _| {
        note_terms(databases, pong);
        Ok(())
    };
    leader.run_exchange(replies, || timeout, Default::default, on_pong).await
}

pub fn note_terms(databases: &Databases, pong: &peer::Pong) {
    let placement = databases.placement();
    for primacy in pong.primaries.iter().chain(&pong.lost_primaries) {
        let Some(database) = placement.named(&primacy.database) else { continue };
        let mut status = database.status.lock();
        if status.is_replicated {
            status.remote_term = status.remote_term.max(term_of(primacy));
        }
    }
}
