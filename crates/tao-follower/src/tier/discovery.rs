//! A follower's first contact with its cluster.

use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use tao_model::{Address, Catalog, Cause, Result, Update};
use tao_proto::peer::leader_service_client::LeaderServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, peer, updates_within};
use tao_rpc::{Backoff, Channel, Network, connection_error};
use tao_server::Membership;
use tokio::time::{Instant, sleep, timeout};

type Client = LeaderServiceClient<Channel>;

/// A cluster file that was applied just before this follower started may not have reached the
/// leader yet.
const NAMING_GRACE: Duration = Duration::from_secs(2);

/// Waits until one of `leaders` (not empty) answers. Fails if it belongs to another cluster.
pub async fn find_cluster(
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
    let cause = match timeout(membership.silence_timeout(1), asked).await {
        Ok(Ok((catalog, starts))) => return Ok((leader, catalog, starts)),
        Ok(Err(error)) => error.message,
        Err(_) => "it does not answer".into(),
    };
    Err(Cause::Connection.because(format!("cannot follow the leader at {leader} yet: {cause}")))
}

pub async fn connect(network: &Network, leader: &Address) -> Result<Client> {
    Ok(Client::new(network.connect(leader).await?).max_decoding_message_size(PEER_MESSAGE_BYTES))
}

/// The leader's catalog, and the positions from which an empty cache can start.
pub async fn describe(client: &mut Client) -> Result<(Catalog, Vec<Update>)> {
    let description =
        client.describe(peer::DescribeRequest {}).await.map_err(connection_error)?.into_inner();
    let catalog = Catalog::try_from(description.catalog.unwrap_or_default())?;
    let starts = updates_within(description.starts, catalog.sharding)?;
    Ok((catalog, starts))
}
