//! Starts and kills the leaders and followers of a plan.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::try_join_all;
use tao_coherence::WarmSettings;
use tao_follower::{Follower, FollowerOptions};
use tao_leader::{Clock, Leader, LeaderOptions};
use tao_model::Catalog;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::v1::{GetStatsRequest, GetStatsResponse};
use tao_rpc::{Network, connection_error};
use tao_server::Membership;
use tao_store::Store;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tonic::service::Routes;

use crate::net::{Net, Process, region_of};
use crate::plan::{Plan, REGIONS, address, one_of};
use crate::store::Fleet;

/// Any will do, as long as it is far above every position.
const START_UNIX_US: u64 = 1_800_000_000_000_000;

pub struct Cluster {
    /// As last applied.
    pub plan: RefCell<Plan>,
    pub catalog: RefCell<Catalog>,
    pub net: Arc<Net>,
    pub fleet: Arc<Fleet>,
    /// No fault touches its paths.
    pub operator: Arc<Process>,
    /// Those that are ready.
    running: RefCell<BTreeMap<String, Node>>,
    started: Instant,
}

pub struct Node {
    process: Arc<Process>,
    /// How far its clock is ahead, in microseconds.
    skew_us: Arc<AtomicU64>,
    /// Owns the leader or follower, whose background work ends with it.
    server: JoinSet<()>,
}

impl Node {
    fn serve(&mut self, routes: Routes) {
        let serving = tonic::transport::Server::builder()
            .initial_connection_window_size(16 << 20)
            .add_routes(routes)
            .serve_with_incoming(self.process.listen());
        self.server.spawn(async { _ = serving.await });
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.process.kill();
    }
}

/// From peers only, since files are real. Some servers are ready before they are warm.
fn warm() -> WarmSettings {
    let warm_timeout = one_of(&[Duration::ZERO, Duration::from_secs(1)]);
    WarmSettings {
        warm_rate: one_of(&[0, 1 << 10, 1 << 20]),
        warm_timeout,
        ..WarmSettings::default()
    }
}

impl Cluster {
    pub async fn start(plan: Plan) -> anyhow::Result<Self> {
        let (net, catalog) = (Net::new(plan.wan), plan.catalog()?);
        let cluster = Self {
            fleet: Fleet::new(&net, &catalog, &plan.databases),
            operator: net.process("east-operator"),
            plan: plan.into(),
            catalog: catalog.into(),
            running: RefCell::default(),
            started: Instant::now(),
            net,
        };
        let sites = cluster.plan.borrow().sites.clone();
        let hosts = sites.iter().flat_map(|it| [&it.leaders, &it.followers, &it.gutter]).flatten();
        try_join_all(hosts.map(|host| cluster.launch(host))).await?;
        Ok(cluster)
    }

    /// Returns once the server is ready.
    pub async fn launch(&self, host: &str) -> anyhow::Result<()> {
        let plan = self.plan.borrow().clone();
        let node = if host.contains("leader") {
            self.lead(host, &plan).await?
        } else {
            self.follow(host, &plan).await?
        };
        self.running.borrow_mut().insert(host.into(), node);
        self.set_clock(host);
        Ok(())
    }

    fn node(&self, host: &str) -> anyhow::Result<(Node, Membership)> {
        let process = self.net.process(host);
        let (address, network) = (Some(address(host)?), process.network());
        let node = Node { process, skew_us: Arc::default(), server: JoinSet::new() };
        Ok((node, Membership { address, network, ..Membership::default() }))
    }

    /// A leader that cannot read its catalog exits, and is started again.
    async fn lead(&self, host: &str, plan: &Plan) -> anyhow::Result<Node> {
        let copies = &plan.databases[0];
        let catalog =
            copies.iter().find(|it| region_of(it) == region_of(host)).unwrap_or(&copies[0]);
        loop {
            let (mut node, membership) = self.node(host)?;
            let (clock, skew_us) = (self.clock(), Arc::clone(&node.skew_us));
            let mut options = LeaderOptions {
                clock: Clock(Arc::new(move || clock.unix_us() + skew_us.load(Relaxed))),
                max_lag: plan.max_lag,
                warm: warm(),
                membership,
                ..LeaderOptions::new(one_of(&plan.memories))
            };
            if plan.trims_log {
                options.trim_interval = Duration::from_millis(700);
                options.log_retention = Duration::from_millis(300);
            }
            match Leader::start(self.fleet.store(&node.process, catalog)?, options).await {
                Ok(leader) => {
                    node.serve(leader.routes());
                    return Ok(node);
                }
                Err(_) => sleep(Duration::from_millis(300)).await,
            }
        }
    }

    async fn follow(&self, host: &str, plan: &Plan) -> anyhow::Result<Node> {
        let (mut node, membership) = self.node(host)?;
        let site = &plan.sites[usize::from(region_of(host) != REGIONS[0])];
        let leaders = site.leaders.iter().map(|host| address(host)).collect::<Result<_, _>>()?;
        let (follower, memory_bytes) = (Follower::new().await, one_of(&plan.memories));
        node.serve(follower.routes());
        follower.join(FollowerOptions { leaders, memory_bytes, membership, warm: warm() }).await?;
        node.server.spawn(async move {
            let _kept_alive = follower;
            std::future::pending().await
        });
        Ok(node)
    }

    pub fn running(&self) -> Vec<String> {
        self.running.borrow().keys().cloned().collect()
    }

    pub fn kill(&self, host: &str) {
        drop(self.retire(host));
    }

    /// Takes a server out of the reach of crashes. It runs until the result is dropped.
    pub fn retire(&self, host: &str) -> Option<Node> {
        self.running.borrow_mut().remove(host)
    }

    /// The true time.
    pub fn clock(&self) -> Clock {
        let started = self.started;
        Clock(Arc::new(move || START_UNIX_US + started.elapsed().as_micros() as u64))
    }

    /// Makes a server's clock jump to anywhere within the plan's skew.
    pub fn set_clock(&self, host: &str) {
        let skew_us = rand::random_range(0..=self.plan.borrow().skew.as_micros() as u64);
        self.running.borrow().get(host).inspect(|node| node.skew_us.store(skew_us, Relaxed));
    }

    /// The catalog's database, as the operator reaches it.
    pub fn home(&self) -> anyhow::Result<Arc<dyn Store>> {
        Ok(self.fleet.store(&self.operator, &self.plan.borrow().databases[0][0])?)
    }

    pub fn network(&self) -> Network {
        self.operator.network()
    }

    pub async fn stats(&self, host: &str) -> anyhow::Result<GetStatsResponse> {
        let mut service = StatsServiceClient::new(self.network().connect(&address(host)?).await?);
        let stats = service.get_stats(GetStatsRequest {}).await.map_err(connection_error);
        Ok(stats.with_context(|| format!("{host} has no figures"))?.into_inner())
    }
}
