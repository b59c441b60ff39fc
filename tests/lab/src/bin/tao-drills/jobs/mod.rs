//! Background jobs at scale, on one MySQL server with two leaders and a follower.

mod expiry;
mod long_list;

use std::net::SocketAddr;
use std::time::Duration;

pub use expiry::run as expiry;
use futures_util::{StreamExt, TryStreamExt, stream};
pub use long_list::{inverse, purge};
use tao_client::{Client, NewAssoc};
use tao_lab::workshop::{Workshop, db_flag};
use tao_lab::{Process, cpu_time, free_address};
use xtask::{Flavour, SqlServer};

struct Site {
    leaders: Vec<Process>,
    follower: Process,
    database: SqlServer,
    workshop: Workshop,
    client: Client,
}

impl Site {
    async fn start(schema: &str) -> anyhow::Result<Self> {
        let (database, workshop) =
            (SqlServer::start(Some(Flavour::Mysql))?, Workshop::new(schema)?);
        let [first, second, follower]: [SocketAddr; 3] =
            [free_address()?, free_address()?, free_address()?];
        let file = format!(
            "[regions.here]\nleaders = ['{first}', '{second}']\n[tiers.web]\nregion = \
             'here'\nfollowers = ['{follower}']\n[databases.a]\nregion = 'here'\nurl = \
             'mysql://{}/drills'\nshards = '0-1023'\n",
            database.address
        );
        workshop.apply(database.address, &file).await?;
        let leaders = vec![
            workshop.leader(first, database.address).await?,
            workshop.leader(second, database.address).await?,
        ];
        let follower = workshop.follower(follower, first).await?;
        let client =
            Client::connect([follower.address.to_string()]).await?.timeout(Duration::from_secs(30));
        Ok(Self { leaders, follower, database, workshop, client })
    }

    async fn load(&self, edges: impl Iterator<Item = NewAssoc>) -> anyhow::Result<()> {
        let client = self.client.without_request_ids();
        let adds = stream::iter(edges).map(|edge| client.assoc_add(edge)).buffer_unordered(2000);
        Ok(adds.try_for_each(async |_| Ok(())).await?)
    }

    /// Of all servers.
    fn cpu_time(&self) -> anyhow::Result<Duration> {
        let servers = self.leaders.iter().chain([&self.follower]).map(Process::pid);
        cpu_time(&Vec::from_iter(servers.chain([self.database.pid()])))
    }

    /// Fails if `tao audit --all` finds a difference.
    async fn audit(&self) -> anyhow::Result<()> {
        self.workshop.tao(&["audit", "--all", &db_flag(self.database.address)]).await.map(drop)
    }
}
