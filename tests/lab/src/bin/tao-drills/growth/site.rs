//! Two leaders, at first two followers, and two MySQL servers of which the second is idle at first.

use std::net::SocketAddr;

use sqlx::{Connection, MySqlConnection};
use tao_bench::Dataset;
use tao_lab::workshop::{Workshop, database_url, db_flag};
use tao_lab::{Process, free_address};
use xtask::{Flavour, SqlServer};

const SCHEMA: &str = "objects.bench_node = {}\nassocs.bench_link = {}\nassocs.bench_other = {}\n\
                      assocs.probe.inverse = 'probed_by'";
const LEADERS: usize = 2;
const SHARDS: u16 = 1024;

pub struct Site {
    pub leaders: Vec<Process>,
    pub followers: Vec<Process>,
    pub databases: [SqlServer; 2],
    pub workshop: Workshop,
    /// The leaders', and then the followers'.
    addresses: Vec<SocketAddr>,
    /// The first shard of the second database.
    boundary: u16,
}

impl Site {
    pub async fn start() -> anyhow::Result<Self> {
        let start = || SqlServer::start(Some(Flavour::Mysql));
        let (databases, workshop) = ([start()?, start()?], Workshop::new(SCHEMA)?);
        let addresses = (0..LEADERS + 2).map(|_| free_address()).collect::<Result<_, _>>()?;
        let (leaders, followers) = Default::default();
        let mut site =
            Self { leaders, followers, databases, workshop, addresses, boundary: SHARDS };
        site.workshop.apply(site.databases[0].address, &site.file()).await?;
        for index in 0..site.addresses.len() {
            let server = site.launch(index).await?;
            if index < LEADERS { &mut site.leaders } else { &mut site.followers }.push(server);
        }
        Ok(site)
    }

    fn in_use(&self) -> &[SqlServer] {
        &self.databases[..1 + usize::from(self.boundary < SHARDS)]
    }

    fn file(&self) -> String {
        let names: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
        let lists = [("a", 0..self.boundary), ("b", self.boundary..SHARDS)];
        let databases = lists.iter().zip(self.in_use()).map(|((name, shards), server)| {
            let shards = format!("{}-{}", shards.start, shards.end - 1);
            format!("[databases.{name}]\nregion = 'here'\nurl = 'mysql://{}/drills'\nshards = '{shards}'\n", server.address)
        });
        let (leaders, followers) = names.split_at(LEADERS);
        format!(
            "[regions.here]\nleaders = {leaders:?}\n{}[tiers.web]\nregion = 'here'\nfollowers = {followers:?}\n",
            databases.collect::<String>()
        )
    }

    async fn launch(&self, index: usize) -> anyhow::Result<Process> {
        let (address, snapshots) = (self.addresses[index], format!("--snapshot-dir={index}"));
        if index < LEADERS {
            let args = [&db_flag(self.databases[0].address), "--schema=schema.toml", &snapshots];
            return self.workshop.start("tao-leader", address, &args).await;
        }
        self.workshop
            .start(
                "tao-follower",
                address,
                &[&format!("--leader={}", self.addresses[0]), &snapshots],
            )
            .await
    }

    pub async fn add_follower(&mut self) -> anyhow::Result<()> {
        self.addresses.push(free_address()?);
        self.workshop.apply(self.databases[0].address, &self.file()).await?;
        let follower = self.launch(self.addresses.len() - 1).await?;
        self.followers.push(follower);
        Ok(())
    }

    pub async fn restart(&mut self, index: usize) -> anyhow::Result<()> {
        self.server(index).stop().await?;
        *self.server(index) = self.launch(index).await?;
        Ok(())
    }

    fn server(&mut self, index: usize) -> &mut Process {
        match index.checked_sub(LEADERS) {
            Some(index) => &mut self.followers[index],
            None => &mut self.leaders[index],
        }
    }

    pub async fn split_at(&mut self, boundary: u16) -> anyhow::Result<String> {
        self.boundary = boundary;
        self.workshop.with_file("rebalance", self.databases[0].address, &self.file()).await
    }

    /// By database, the rows of the dataset's own edges, which the workload neither adds nor deletes.
    pub async fn loaded_edges(&self) -> anyhow::Result<Vec<i64>> {
        let mut counts = Vec::new();
        for server in self.in_use() {
            let mut connection = MySqlConnection::connect(&database_url(server.address)).await?;
            let count = sqlx::query_scalar(
                "SELECT COUNT(*) FROM tao_assocs WHERE time <= ? AND id1 >= 1 << 51",
            )
            .bind(Dataset::NEWEST_MS);
            counts.push(count.fetch_one(&mut connection).await?);
        }
        Ok(counts)
    }
}
