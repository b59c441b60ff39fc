//! Two MySQL servers, two leaders, a tier of three followers and a gutter of one, all on loopback.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_client::{Client, NewObject};
use tao_lab::{Process, free_address, tao_binary};
use tao_model::{Id, Sharding};
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::v1::{GetStatsRequest, GetStatsResponse};
use tempfile::TempDir;
use tonic::transport::Channel;

/// Ids below this are users.
pub const USERS: u64 = 20_000;
pub const MAX_QUERIES: usize = 8;
const SCHEMA: &str = "[objects.user]\n[assocs.viewed]\n[assocs.likes]\ninverse = 'liked_by'";

#[derive(clap::Args)]
pub struct SqlServers {
    #[arg(long, env = "TAO_TEST_MYSQL_URL", hide = true)]
    pub first_url: String,
    #[arg(long, env = "TAO_TEST_SECOND_MYSQL_URL", hide = true)]
    pub second_url: String,
    #[arg(long, env = "TAO_TEST_SECOND_MYSQL_PID", hide = true)]
    pub second_pid: u32,
}

impl SqlServers {
    pub fn addresses(&self) -> anyhow::Result<[SocketAddr; 2]> {
        let address = |url: &str| url.rsplit('@').next().unwrap_or_default().parse();
        Ok([address(&self.first_url)?, address(&self.second_url)?])
    }
}

pub struct Cluster {
    pub leaders: Vec<Process>,
    /// The last is the gutter.
    pub followers: Vec<Process>,
    pub servers: SqlServers,
    addresses: Vec<SocketAddr>,
    catalog_url: String,
    dir: TempDir,
}

/// 0 or 1.
pub fn database_of(id: u64) -> usize {
    Sharding::default().shard(Id(id)).index() / 512
}

pub fn channel(server: &Process) -> anyhow::Result<Channel> {
    Ok(tao_node::channel_to("", &server.address.to_string())?.connect_lazy())
}

pub async fn stats(servers: &[Process]) -> anyhow::Result<Vec<GetStatsResponse>> {
    let ask = async |server| {
        let stats = StatsServiceClient::new(channel(server)?).get_stats(GetStatsRequest {}).await;
        Ok(stats?.into_inner())
    };
    try_join_all(servers.iter().map(ask)).await
}

impl Cluster {
    /// Applies the cluster file, and adds the users.
    pub async fn create(servers: SqlServers) -> anyhow::Result<Self> {
        let addresses = (0..6).map(|_| free_address()).collect::<Result<_, _>>()?;
        let ((leaders, followers, catalog_url), dir) = (Default::default(), tempfile::tempdir()?);
        std::fs::write(dir.path().join("schema.toml"), SCHEMA)?;
        let mut cluster = Self { leaders, followers, servers, addresses, catalog_url, dir };
        cluster.apply(cluster.servers.addresses()?).await?;
        cluster.restart().await?;
        let client = cluster.client().await?;
        let user = |id| NewObject::new("user").id(id).set("bio", "x".repeat(200));
        let adds = stream::iter(0..USERS).map(|id| client.obj_add(user(id))).buffer_unordered(1000);
        adds.try_for_each(async |_| Ok(())).await?;
        Ok(cluster)
    }

    /// Applies a file that has the MySQL servers at these addresses.
    pub async fn apply(&mut self, databases: [SocketAddr; 2]) -> anyhow::Result<()> {
        let (user, _) = self.servers.first_url.split_once('@').context("a URL without a user")?;
        self.catalog_url = format!("{user}@{}/drills", databases[0]);
        std::fs::write(
            self.dir.path().join("cluster.toml"),
            cluster_file(&self.addresses, databases),
        )?;
        let mut apply = Command::new(tao_binary("tao")?);
        apply.current_dir(&self.dir).args([
            "cluster",
            "apply",
            "cluster.toml",
            "--db",
            &self.catalog_url,
        ]);
        // Off this thread, which may be relaying its connections.
        let applied = tokio::task::spawn_blocking(move || apply.output()).await??;
        ensure!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
        Ok(())
    }

    /// Replaces every leader and follower with one whose cache is empty.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        (self.followers, self.leaders) = Default::default();
        let start = async |binary, address: &SocketAddr, args: &[String]| {
            let mut command = Command::new(tao_binary(binary)?);
            command.current_dir(&self.dir).arg(format!("--listen={address}")).args(args);
            let process = Process::start(command, *address).await?;
            process.ready().await.map(|()| process)
        };
        let (leaders, followers) = self.addresses.split_at(2);
        let args = [format!("--db={}", self.catalog_url), "--schema=schema.toml".into()];
        self.leaders =
            try_join_all(leaders.iter().map(|at| start("tao-leader", at, &args))).await?;
        let args = [format!("--leader={},{}", leaders[0], leaders[1])];
        self.followers =
            try_join_all(followers.iter().map(|at| start("tao-follower", at, &args))).await?;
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

fn cluster_file(addresses: &[SocketAddr], databases: [SocketAddr; 2]) -> String {
    let names: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    let (leaders, followers, gutter) = (&names[..2], &names[2..5], &names[5..]);
    let databases = [("a", "0-511", databases[0]), ("b", "512-1023", databases[1])];
    let databases = databases.map(|(key, shards, address)| {
        format!(
            "[databases.{key}]\nregion = 'here'\nurl = 'mysql://{address}/drills'\n\
             shards = '{shards}'\nmax_queries = {MAX_QUERIES}\n"
        )
    });
    format!(
        "[regions.here]\nleaders = {leaders:?}\n{}\
         [tiers.web]\nregion = 'here'\nfollowers = {followers:?}\ngutter = {gutter:?}\n",
        databases.concat()
    )
}
