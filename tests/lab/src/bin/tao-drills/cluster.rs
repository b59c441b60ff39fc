//! Two MySQL servers, two leaders, a tier of three followers and a gutter of one, all on loopback.

use std::net::SocketAddr;
use std::path::Path;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_client::{Client, NewObject};
use tao_lab::workshop::{Workshop, db_flag, stats};
use tao_lab::{Process, free_address, tao_binary};
use tao_model::{Id, Sharding};
use xtask::{Flavour, SqlServer};

pub const SCHEMA: &str = "[objects.user]\n[assocs.viewed]\n[assocs.likes]\ninverse = 'liked_by'";
/// Ids below this are users.
pub const USERS: u64 = 20_000;
pub const MAX_QUERIES: usize = 16;

pub struct Cluster {
    pub leaders: Vec<Process>,
    /// The last is the gutter.
    pub followers: Vec<Process>,
    pub databases: [SqlServer; 2],
    addresses: Vec<SocketAddr>,
    catalog: SocketAddr,
    workshop: Workshop,
}

/// 0 or 1.
pub fn database_of(id: u64) -> usize {
    Sharding::default().shard(Id(id)).index() / 512
}

impl Cluster {
    /// Applies the cluster file, and adds the users.
    pub async fn create() -> anyhow::Result<Self> {
        Self::create_with(&tao_binary("")?).await
    }

    /// As [`Self::create`], with the binaries in some folder.
    pub async fn create_with(binaries: &Path) -> anyhow::Result<Self> {
        let start = || SqlServer::start(Some(Flavour::Mysql));
        let (databases, mut workshop) = ([start()?, start()?], Workshop::new(SCHEMA)?);
        workshop.binaries = binaries.into();
        let addresses = (0..6).map(|_| free_address()).collect::<Result<_, _>>()?;
        let ((leaders, followers), catalog) = (Default::default(), databases[0].address);
        let mut cluster = Self { leaders, followers, databases, addresses, catalog, workshop };
        cluster.apply(cluster.direct(), MAX_QUERIES).await?;
        cluster.restart().await?;
        let client = cluster.client().await?;
        let user = |id| NewObject::new("user").id(id).set("bio", "x".repeat(200));
        let adds = stream::iter(0..USERS).map(|id| client.obj_add(user(id))).buffer_unordered(1000);
        adds.try_for_each(async |_| Ok(())).await?;
        Ok(cluster)
    }

    pub fn direct(&self) -> [SocketAddr; 2] {
        self.databases.each_ref().map(|server| server.address)
    }

    /// Applies a file that has the MySQL servers at these addresses.
    pub async fn apply(&mut self, databases: [SocketAddr; 2], cap: usize) -> anyhow::Result<()> {
        self.catalog = databases[0];
        self.workshop.apply(self.catalog, &cluster_file(&self.addresses, databases, cap)).await
    }

    /// Replaces every leader and follower with one whose cache is empty.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        (self.followers, self.leaders) = Default::default();
        let ((leaders, followers), workshop) = (self.addresses.split_at(2), &self.workshop);
        self.leaders =
            try_join_all(leaders.iter().map(|at| workshop.leader(*at, self.catalog))).await?;
        self.followers =
            try_join_all(followers.iter().map(|at| workshop.follower(*at, leaders[0]))).await?;
        for _ in 0..500 {
            let known =
                stats(&self.followers).await?.into_iter().filter_map(|stats| stats.follower);
            if known.flat_map(|known| [known.leaders, known.followers].concat()).all(|peer| peer.up)
            {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        anyhow::bail!("the servers did not find each other")
    }

    /// Stops a server, and starts this build in its place. The leaders are numbered first.
    pub async fn upgrade(&mut self, server: usize) -> anyhow::Result<()> {
        let (address, ours) = (self.addresses[server], Workshop::new(SCHEMA)?);
        if let Some(follower) = server.checked_sub(self.leaders.len()) {
            self.followers[follower].stop().await?;
            self.followers[follower] = ours.follower(address, self.addresses[0]).await?;
        } else {
            self.leaders[server].stop().await?;
            self.leaders[server] = ours.leader(address, self.catalog).await?;
        }
        Ok(())
    }

    /// Runs this build's `tao cluster finalize`.
    pub async fn finalize(&self) -> anyhow::Result<()> {
        Workshop::new(SCHEMA)?.tao(&["cluster", "finalize", &db_flag(self.catalog)]).await.map(drop)
    }

    /// Fails if `tao audit` finds a difference.
    pub async fn audit(&self) -> anyhow::Result<()> {
        let address = format!("--addr={}", self.followers[0].address);
        self.workshop.tao(&["audit", &db_flag(self.catalog), &address]).await.map(drop)
    }

    /// With the default settings.
    pub async fn client(&self) -> anyhow::Result<Client> {
        Ok(Client::connect([self.followers[0].address.to_string()]).await?)
    }

    /// A client, once every user and the count of their likes is cached.
    pub async fn warm_client(&self) -> anyhow::Result<Client> {
        let client = self.client().await?;
        let read = async |id| tokio::try_join!(client.obj_get(id), client.assoc_count(id, "likes"));
        let reads = stream::iter(0..USERS).map(read).buffer_unordered(500);
        reads.try_for_each(async |_| Ok(())).await?;
        Ok(client)
    }

    /// The misses that the leaders have sent to the databases.
    pub async fn fills(&self) -> anyhow::Result<u64> {
        let leaders = stats(&self.leaders).await?.into_iter();
        Ok(leaders.flat_map(|leader| leader.databases).map(|database| database.fills).sum())
    }
}

fn cluster_file(addresses: &[SocketAddr], databases: [SocketAddr; 2], cap: usize) -> String {
    let names: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    let (leaders, followers, gutter) = (&names[..2], &names[2..5], &names[5..]);
    let databases = [("a", "0-511", databases[0]), ("b", "512-1023", databases[1])];
    let databases = databases.map(|(key, shards, address)| {
        format!(
            "[databases.{key}]\nregion = 'here'\nurl = 'mysql://{address}/drills'\n\
             shards = '{shards}'\nmax_queries = {cap}\n"
        )
    });
    format!(
        "[regions.here]\nleaders = {leaders:?}\n{}\
         [tiers.web]\nregion = 'here'\nfollowers = {followers:?}\ngutter = {gutter:?}\n",
        databases.concat()
    )
}
