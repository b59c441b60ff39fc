//! Links to the leaders of other regions, whose pings tell where each database's primary is.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tao_link::{Health, lost};
use tao_model::{Address, Result};
use tao_node::{Link, Membership};
use tao_proto::peer::leader_service_client::LeaderServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, peer};
use tao_store::Term;
use tokio::task::JoinSet;

use crate::databases::LeaderMirror;

/// Each link with the task that keeps it up.
#[derive(Default)]
pub struct Regions(BTreeMap<Address, (Arc<Link>, JoinSet<()>)>);

impl Regions {
    /// Links to those that the layout in force names, and to no others.
    pub fn follow_layout(&mut self, mirror: &LeaderMirror, membership: &Membership) {
        let layout = &mirror.source().placement().catalog.layout;
        let is_needed = layout.databases.iter().any(|plan| plan.is_replicated());
        let is_mine = |leaders: &[Address]| {
            membership.address.as_ref().is_some_and(|me| leaders.contains(me))
        };
        let others = layout.regions.iter().filter(|region| is_needed && !is_mine(&region.leaders));
        let wanted: Vec<_> = others.flat_map(|region| &region.wan_leaders).collect();
        self.0.retain(|address, _| wanted.contains(&address));
        for address in wanted {
            self.0.entry(address.clone()).or_insert_with(|| {
                let (link, mut task) =
                    (Arc::new(Link::new("remote leader", address.clone())), JoinSet::new());
                task.spawn(keep_up(Arc::clone(mirror), Arc::clone(&link), membership.clone()));
                (link, task)
            });
        }
        let links = self.0.values().map(|(link, _)| Arc::clone(link)).collect();
        mirror.source().remote_leaders.store(Arc::new(links));
    }

    /// A primary that was replaced while this leader was away must not be taken for the current one.
    pub async fn tried(&self) {
        while self.0.values().any(|(link, _)| link.calls.health() == Health::Untried) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

pub fn term_of(primacy: &peer::Primacy) -> Term {
    Term { number: primacy.term, forked_ms: primacy.forked_ms }
}

async fn keep_up(mirror: LeaderMirror, link: Arc<Link>, membership: Membership) {
    link.calls.keep_up(&link.address, || session(&mirror, &link, &membership)).await;
}

async fn session(
    mirror: &LeaderMirror,
    link: &Link,
    membership: &Membership,
) -> Result<Infallible> {
    let patience = membership.peer_timeout;
    let join = async {
        let client = LeaderServiceClient::new(membership.network.connect(&link.address).await?);
        let request = link.request(mirror.catalog().cluster, link.open_exchange())?;
        client.max_decoding_message_size(PEER_MESSAGE_BYTES).exchange(request).await.map_err(lost)
    };
    let replies = link.calls.unless_silent(patience * 2, join).await?.into_inner();
    let hear = |pong: &peer::Pong, _| {
        let placement = mirror.source().placement();
        for primacy in &pong.primaries {
            let Some(database) = placement.named(&primacy.database) else { continue };
            let mut known = database.knowledge.lock();
            if known.is_replicated {
                known.foreign_term = known.foreign_term.max(term_of(primacy));
            }
        }
        Ok(())
    };
    link.run_exchange(replies, || patience, Default::default, hear).await
}
