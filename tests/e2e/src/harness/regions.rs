//! Two regions on four MySQL servers of their own. Database 0 has the first four shards and its
//! primary in the east; database 1 has the rest and its primary in the west.

use std::net::SocketAddr;
use std::sync::Arc;

use tao_follower::FollowerOptions;
use tao_leader::LeaderOptions;
use tao_server::Membership;
use tao_store::{CatalogStore, SqlStore};

use super::calls::{AssocCountRequest, DatabaseStats, count, critical};
use super::node::Node;
use super::proxy::Proxy;
use super::{Client, SCHEMA, Server, eventually};

pub const EAST: usize = 0;
pub const WEST: usize = 1;
const NAMES: [&str; 2] = ["east", "west"];

struct Site {
    follower: Option<Node>,
    leader: Option<Node>,
    lan: Proxy,
    wan: Proxy,
}

pub struct Regions {
    sites: [Site; 2],
    /// By database and region.
    pub copies: [[Server; 2]; 2],
}

impl Regions {
    pub async fn start(options: LeaderOptions) -> Self {
        let ([a_east, a_west], [b_west, b_east]) = tokio::join!(Server::pair(1), Server::pair(3));
        let site = async || {
            let nowhere = SocketAddr::from(([127, 0, 0, 1], 0));
            Site {
                follower: None,
                leader: None,
                lan: Proxy::start(nowhere).await,
                wan: Proxy::start(nowhere).await,
            }
        };
        let copies = [[a_east, a_west], [b_east, b_west]];
        let mut regions = Self { sites: [site().await, site().await], copies };

        let catalog = regions.copies[0].each_ref().map(|copy| copy.url().parse().unwrap());
        let store = SqlStore::open(&catalog[EAST], Some(SCHEMA)).await.unwrap();
        tao_admin::apply_layout(&store, &regions.file()).await.unwrap();
        let has_arrived = async || {
            let Ok(replica) = SqlStore::open(&catalog[WEST], None).await else { return false };
            replica.catalog(None).await.is_ok_and(|it| it.is_some_and(|it| it.layout.has_file()))
        };
        eventually("the catalog is replicated", has_arrived).await;
        for region in [EAST, WEST] {
            regions.launch(region, options.clone()).await;
        }
        regions.expect_roles([["primary", "replica"], ["replica", "primary"]]).await;
        regions
    }

    pub fn file(&self) -> String {
        let site = |region: usize| {
            let (name, Site { lan, wan, .. }) = (NAMES[region], &self.sites[region]);
            format!(
                "[regions.{name}]\nleaders = ['{}']\nwan_leaders = ['{}']\n\
                 [tiers.{name}]\nregion = '{name}'\nfollowers = ['{name}:1']\n",
                lan.address, wan.address
            )
        };
        let database = |(name, shards, home): (&str, &str, usize)| {
            let [primary, replica] = [home, 1 - home].map(|at| self.copies[home][at].wire.address);
            format!(
                "[databases.{name}]\nshards = '{shards}'\nregion = '{}'\n\
                 url = 'mysql://{primary}/graph'\nreplicas.{} = 'mysql://{replica}/graph'\n",
                NAMES[home],
                NAMES[1 - home]
            )
        };
        [EAST, WEST].map(site).concat()
            + &[("a", "0-3", EAST), ("b", "4-1023", WEST)].map(database).concat()
    }

    /// Starts a region's leader and follower with empty caches, in place of any that run.
    pub async fn launch(&mut self, region: usize, options: LeaderOptions) {
        self.sites[region].follower = None;
        let memory_bytes = options.memory_bytes;
        let address = format!("{}:1", NAMES[region]).parse().ok();
        let membership = Membership { address, ..options.membership.clone() };
        self.launch_leader(region, options).await;
        let site = &mut self.sites[region];
        let leaders = vec![site.lan.name()];
        let follower = Node::follower(FollowerOptions {
            leaders,
            memory_bytes,
            membership,
            warm: Default::default(),
        })
        .await;
        site.follower = Some(follower);
    }

    /// Starts a region's leader, in place of any that runs, and leaves its follower alone.
    pub async fn launch_leader(&mut self, region: usize, mut options: LeaderOptions) {
        let site = &mut self.sites[region];
        site.leader = None;
        options.membership.address = Some(site.lan.name());
        let leader =
            Node::leader(&self.copies[0][region].url(), SCHEMA, &Arc::default(), options).await;
        [&site.lan, &site.wan].into_iter().for_each(|wire| wire.point_at(leader.address));
        site.leader = Some(leader);
    }

    pub fn stop_leaders(&mut self) {
        self.sites.iter_mut().for_each(|site| site.leader = None);
    }

    pub fn follower(&self, region: usize) -> Client {
        Client::new(self.sites[region].follower.as_ref().unwrap().address)
    }

    /// What a region's leader says of a database.
    pub async fn stats(&self, database: usize, region: usize) -> DatabaseStats {
        let leader = Client::new(self.sites[region].leader.as_ref().unwrap().address);
        leader.report().await.databases.remove(database)
    }

    /// Waits until the copies have these roles, by database and region, and each region can reach
    /// both primaries.
    pub async fn expect_roles(&self, roles: [[&str; 2]; 2]) {
        for (database, region) in [(0, EAST), (0, WEST), (1, EAST), (1, WEST)] {
            let (role, follower) = (roles[database][region], self.follower(region));
            let options = critical();
            let read = AssocCountRequest { options, ..count([3, 1023][database], "rated") };
            let has_it = async || {
                self.stats(database, region).await.role == role
                    && follower.try_to(read.clone()).await.is_ok()
            };
            eventually(&format!("database {database} is {role} in region {region}"), has_it).await;
        }
    }

    fn long_wires(&self) -> impl Iterator<Item = &Proxy> {
        let replication = self.copies.iter().flatten().map(|copy| &copy.replication);
        replication.chain(self.sites.iter().map(|site| &site.wan))
    }

    pub fn partition(&self) {
        self.long_wires().for_each(Proxy::cut);
    }

    pub fn heal(&self) {
        self.long_wires().for_each(Proxy::heal);
    }
}
