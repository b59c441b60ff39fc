//! A follower's first contact with its cluster.

use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use tao_link::Backoff;
use tao_model::{Address, Catalog, Reason, Result, Update};
use tao_node::Membership;
use tokio::time::{Instant, sleep, timeout};

use crate::link::leader::{connect, describe};

/// A cluster file that was applied just before this follower started may not have reached the
/// leader yet.
const NAMING_GRACE: Duration = Duration::from_secs(2);

/// Waits for any of the leaders, of which there must be some. Fails if the cluster is not ours.
pub async fn first_contact(
    leaders: &[Address],
    membership: &Membership,
) -> anyhow::Result<(Catalog, Vec<Update>)> {
    let (mut backoff, mut last_cause, mut unnamed_since) =
        (Backoff::default(), String::new(), None);
    loop {
        match select_ok(leaders.iter().map(|leader| ask(leader, membership).boxed())).await {
            Ok(((leader, catalog, starts), _)) => {
                let cannot = || format!("cannot follow the leader at {leader}");
                membership.check_cluster(Some(catalog.cluster)).with_context(cannot)?;
                let named = membership
                    .check_named("follower", &catalog, |layout, me| layout.tier_of(me).is_some());
                if named.is_ok()
                    || unnamed_since.get_or_insert(Instant::now()).elapsed() > NAMING_GRACE
                {
                    return named.map(|()| (catalog, starts));
                }
            }
            Err(error) if error.message == last_cause => {}
            Err(error) => {
                tracing::warn!("{error}");
                last_cause = error.message;
            }
        }
        sleep(backoff.pause(None)).await;
    }
}

async fn ask<'a>(
    leader: &'a Address,
    membership: &Membership,
) -> Result<(&'a Address, Catalog, Vec<Update>)> {
    let asked = async { describe(&mut connect(&membership.network, leader).await?).await };
    let cause = match timeout(membership.patience(1), asked).await {
        Ok(Ok((catalog, starts))) => return Ok((leader, catalog, starts)),
        Ok(Err(error)) => error.message,
        Err(_) => "it does not answer".into(),
    };
    Err(Reason::Unreachable.because(format!("cannot follow the leader at {leader} yet: {cause}")))
}
