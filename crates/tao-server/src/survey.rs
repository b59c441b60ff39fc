//! Asks every server of the cluster for its stats. Another region is asked through one of its
//! leaders, since only leaders are sure to be reachable from other regions.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok};
use tao_model::layout::Region;
use tao_model::{Address, Catalog, Cause, Layout, Reason, Result};
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, v1};
use tao_rpc::{Channel, Network, connection_error};
use tonic::{Response, Status};

use crate::Membership;

const TIMEOUT: Duration = Duration::from_secs(2);

/// The part of a server that `StatsService` reports on.
pub trait Reporter: Send + Sync + 'static {
    fn stats(&self) -> Result<v1::GetStatsResponse>;

    /// The catalog and this server's membership, from which the other servers are found.
    fn cluster(&self) -> Result<(Arc<Catalog>, &Membership)>;
}

pub async fn run(server: &impl Reporter, own_region: bool) -> Result<v1::GetClusterStatsResponse> {
    let ((catalog, membership), stats) = (server.cluster()?, server.stats()?);
    let (layout, network, me) = (&catalog.layout, &membership.network, membership.address.as_ref());
    let is_ours = |region: &Region| {
        me.is_some_and(|me| servers_of(layout, region).iter().any(|it| it.address == me.as_str()))
    };
    let survey = async |region: &Region| match is_ours(region) {
        true => ask_each(network, servers_of(layout, region)).await,
        false if own_region => Vec::new(),
        false => ask_region(network, layout, region).await,
    };
    let servers = match layout.has_file() {
        true => join_all(layout.regions.iter().map(survey)).await.concat(),
        false => without_file(network, me, stats).await,
    };
    Ok(v1::GetClusterStatsResponse { cluster_id: catalog.cluster.to_string(), servers })
}

fn unasked(address: &str, role: &str) -> v1::ServerStats {
    v1::ServerStats { address: address.into(), role: role.into(), ..Default::default() }
}

fn servers_of(layout: &Layout, region: &Region) -> Vec<v1::ServerStats> {
    let mut groups = vec![("leader", "", &region.leaders)];
    for tier in layout.tiers.iter().filter(|tier| tier.region == region.name) {
        groups.extend([
            ("follower", &*tier.name, &tier.followers),
            ("gutter", &*tier.name, &tier.gutter),
        ]);
    }
    let servers = groups.into_iter().flat_map(|(role, tier, addresses)| {
        addresses.iter().map(move |address| v1::ServerStats {
            region: region.name.clone(),
            tier: tier.into(),
            ..unasked(address.as_str(), role)
        })
    });
    servers.collect()
}

async fn without_file(
    network: &Network,
    me: Option<&Address>,
    stats: v1::GetStatsResponse,
) -> Vec<v1::ServerStats> {
    let leaders = stats.follower.iter().flat_map(|follower| &follower.leaders);
    let mut servers =
        ask_each(network, leaders.map(|leader| unasked(&leader.address, "leader")).collect()).await;
    let role = if stats.follower.is_some() { "follower" } else { "leader" };
    servers.push(v1::ServerStats {
        stats: Some(stats),
        ..unasked(me.map_or("this server", Address::as_str), role)
    });
    servers
}

async fn ask_each(network: &Network, servers: Vec<v1::ServerStats>) -> Vec<v1::ServerStats> {
    let fill_in = async |server: v1::ServerStats| {
        let get = |mut service: StatsServiceClient<_>| async move {
            service.get_stats(v1::GetStatsRequest {}).await
        };
        match ask(network, &server.address, TIMEOUT, get).await {
            Ok(stats) => v1::ServerStats { stats: Some(stats), ..server },
            Err(error) => v1::ServerStats { error: error.message, ..server },
        }
    };
    join_all(servers.into_iter().map(fill_in)).await
}

async fn ask_region(network: &Network, layout: &Layout, region: &Region) -> Vec<v1::ServerStats> {
    let get = |mut service: StatsServiceClient<_>| async move {
        service.get_cluster_stats(v1::GetClusterStatsRequest { own_region: true }).await
    };
    let asked: Vec<_> = region
        .wan_leaders
        .iter()
        .map(|leader| ask(network, leader.as_str(), 2 * TIMEOUT, get).boxed())
        .collect();
    let cause = match asked.is_empty() {
        true => "it has no leaders".into(),
        false => match select_ok(asked).await {
            Ok((theirs, _)) => return theirs.servers,
            Err(error) => error.message,
        },
    };
    let error = format!("its region cannot be asked: {cause}");
    servers_of(layout, region)
        .into_iter()
        .map(|server| v1::ServerStats { error: error.clone(), ..server })
        .collect()
}

async fn ask<T, F: Future<Output = Result<Response<T>, Status>>>(
    network: &Network,
    address: &str,
    timeout: Duration,
    call: impl FnOnce(StatsServiceClient<Channel>) -> F,
) -> Result<T> {
    let asked = async {
        let address =
            address.parse().map_err(|problem: String| Reason::Malformed.because(problem))?;
        let service = StatsServiceClient::new(network.connect(&address).await?)
            .max_decoding_message_size(PEER_MESSAGE_BYTES);
        Ok(call(service).await.map_err(connection_error)?.into_inner())
    };
    tokio::time::timeout(timeout, asked)
        .await
        .unwrap_or_else(|_| Err(Cause::Timeout.because("it does not answer")))
}
