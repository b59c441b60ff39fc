//! Two regions, 60 ms apart and each with the primary of one database: what calls cost, how soon the
//! other region sees a write, and what a partition does.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::ensure;
use tao_client::{Client, Commit, Error, NewAssoc, NewObject};
use tao_lab::workshop::{Workshop, stats};
use tao_lab::{Delay, Process, free_address};
use tokio::time::{Instant, sleep};
use xtask::SqlServer;

use crate::cluster::{SCHEMA, database_of};
use crate::load::{during, ensure_none_failed, failed, offer, percentile_ms};

const ROUND_TRIP: Duration = Duration::from_millis(60);
const PARTITION_SECONDS: u64 = 8;
const EAST: usize = 0;
const WEST: usize = 1;

/// Arrays are by region, which is also the number of the database whose primary is there.
struct Regions {
    clients: Vec<Client>,
    leaders: Vec<Process>,
    wires: Vec<Delay>,
    _others: (Vec<Process>, Vec<SqlServer>, Workshop),
}

/// A new id whose primary is in a region.
fn id_in(region: usize) -> u64 {
    std::iter::repeat_with(rand::random).find(|id| database_of(*id) == region).unwrap_or_default()
}

pub async fn run() -> anyhow::Result<()> {
    let regions = Regions::start().await?;
    let (west, warm) = (&regions.clients[WEST], id_in(EAST));
    let like = async || {
        // The smaller id is the pair's home.
        let pairs = std::iter::repeat_with(|| (id_in(EAST), id_in(WEST)));
        let (user, post) = pairs.take(99).find(|(user, post)| user < post).unwrap_or_default();
        west.assoc_add(NewAssoc::new(user, "likes", post)).await.map(drop)
    };
    let add = async |region| west.obj_add(NewObject::new("user").id(id_in(region))).await.map(drop);
    west.obj_get(warm).await?;
    regions.cost("A hit", async || west.obj_get(warm).await.map(drop)).await?;
    regions.cost("A miss on a replica", async || west.obj_get(id_in(EAST)).await.map(drop)).await?;
    regions
        .cost("A `critical` read of a remote shard", async || {
            west.critical().obj_get(warm).await.map(drop)
        })
        .await?;
    regions.cost("A write to a local primary", async || add(WEST).await).await?;
    regions.cost("A write to a remote primary", async || add(EAST).await).await?;
    regions.cost("The same with an inverse in this region", async || like().await).await?;
    let commit = async |regions: [usize; 2]| {
        let [user, post] = regions.map(id_in);
        let commit = Commit::new()
            .write(NewObject::new("user").id(user))
            .write(NewObject::new("user").id(post));
        west.commit(commit.write(NewAssoc::new(user, "likes", post))).await.map(drop)
    };
    regions
        .cost("A commit over both regions, whose first write is local", async || {
            commit([WEST, EAST]).await
        })
        .await?;
    regions
        .cost("The same, if its first write is remote", async || commit([EAST, WEST]).await)
        .await?;
    regions.visibility().await?;
    regions.partition().await
}

impl Regions {
    async fn start() -> anyhow::Result<Self> {
        let (mut servers, mut wires, mut file) = (Vec::new(), Vec::new(), String::new());
        let leaders = [free_address()?, free_address()?];
        let followers = [free_address()?, free_address()?];
        let names = ["east", "west"];
        for (home, shards) in [(EAST, "0-511"), (WEST, "512-1023")] {
            let (name, other, id) = (names[home], names[1 - home], 2 * home as u32 + 1);
            let primary = SqlServer::start_replicable(id, None)?;
            let (feed, wan) =
                (Delay::start(primary.address).await?, Delay::start(leaders[home]).await?);
            let replica = SqlServer::start_replicable(id + 1, Some(feed.address))?;
            file += &format!(
                "[regions.{name}]\nleaders = ['{}']\nwan_leaders = ['{}']\n\
                 [tiers.{name}]\nregion = '{name}'\nfollowers = ['{}']\n\
                 [databases.db{home}]\nshards = '{shards}'\nregion = '{name}'\n\
                 url = 'mysql://{}/drills'\nreplicas.{other} = 'mysql://{}/drills'\n",
                leaders[home], wan.address, followers[home], primary.address, replica.address
            );
            servers.extend([primary, replica]);
            wires.extend([feed, wan]);
        }
        wires.iter().for_each(|wire| wire.set_round_trip(ROUND_TRIP));
        let workshop = Workshop::new(SCHEMA)?;
        workshop.apply(servers[0].address, &file).await?;
        let (mut running, mut others, mut clients) = (Vec::new(), Vec::new(), Vec::new());
        for region in [EAST, WEST] {
            running.push(workshop.leader(leaders[region], servers[region].address).await?);
            others.push(workshop.follower(followers[region], leaders[region]).await?);
            clients.push(Client::connect([followers[region].to_string()]).await?);
            // For the catalog to be replicated, and then for the leaders to meet.
            sleep(Duration::from_secs(4)).await;
        }
        Ok(Self { clients, leaders: running, wires, _others: (others, servers, workshop) })
    }

    async fn trips(&self) -> anyhow::Result<u64> {
        let databases = stats(&self.leaders).await?.into_iter().flat_map(|stats| stats.databases);
        Ok(databases.map(|database| database.relayed_calls).sum())
    }

    async fn cost(
        &self,
        name: &str,
        call: impl AsyncFn() -> Result<(), Error>,
    ) -> anyhow::Result<()> {
        let before = self.trips().await?;
        let samples = offer(10, 6, async |_| call().await).await;
        ensure_none_failed(&samples)?;
        let trips = (self.trips().await? - before) as f64 / samples.len() as f64;
        println!(
            "| {name} | {trips:.2} round trips; median {:.0} ms |",
            percentile_ms(&samples, 50)
        );
        Ok(())
    }

    async fn visibility(&self) -> anyhow::Result<()> {
        let (delays, [east, west]) =
            (RefCell::new(Vec::new()), [EAST, WEST].map(|at| &self.clients[at]));
        let call = async |_| {
            let id = id_in(EAST);
            west.obj_get(id).await?;
            east.obj_add(NewObject::new("user").id(id)).await?;
            let acknowledged = Instant::now();
            while west.obj_get(id).await?.is_none() {
                sleep(Duration::from_millis(2)).await;
            }
            delays.borrow_mut().push(acknowledged.elapsed().as_millis());
            Ok(())
        };
        ensure_none_failed(&offer(30, 20, call).await)?;
        let mut delays = delays.into_inner();
        delays.sort_unstable();
        let [median, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
        println!(
            "| Until the other region's cache shows a write | Median {median} ms, p99 {p99} ms, of which 30 ms is the way |"
        );
        Ok(())
    }

    /// Each region writes to its own primary, and reads hits and misses of the other's.
    async fn partition(&self) -> anyhow::Result<()> {
        let lists = [id_in(EAST), id_in(WEST)];
        let call = async |number: u64| {
            let (region, client) = (number as usize % 2, &self.clients[number as usize % 2]);
            match number / 2 % 4 {
                0 => {
                    client.assoc_add(NewAssoc::new(lists[region], "viewed", number)).await.map(drop)
                }
                1 => client.assoc_count(lists[1 - region], "viewed").await.map(drop),
                2 => client.obj_get(id_in(1 - region)).await.map(drop),
                _ => client.obj_delete(id_in(1 - region)).await.map(drop),
            }
        };
        let block = async {
            sleep(Duration::from_secs(2)).await;
            self.wires.iter().for_each(|wire| wire.set_blocked(true));
        };
        let samples = tokio::join!(offer(200, 2 + PARTITION_SECONDS, call), block).0;
        let (remote, own): (Vec<_>, Vec<_>) =
            samples.iter().partition(|sample| sample.number / 2 % 4 == 3);
        ensure_none_failed(own.iter().copied())?;
        ensure!(failed(during(&samples, 0.0..1.5)).is_empty(), "calls failed before the partition");

        self.wires.iter().for_each(|wire| wire.set_blocked(false));
        let (healed, written) = (Instant::now(), samples.len() as u64 / 8);
        for (client, list) in
            self.clients.iter().flat_map(|client| lists.map(|list| (client, list)))
        {
            while client.assoc_count(list, "viewed").await? != written {
                ensure!(healed.elapsed() < Duration::from_secs(30), "the regions did not converge");
                sleep(Duration::from_millis(10)).await;
            }
        }
        println!(
            "| A partition of {PARTITION_SECONDS} s | None of {} reads and local writes failed; {} writes for the \
             other region were refused. Both caches had every write {:.1} s after it healed |",
            own.len(),
            failed(remote).len(),
            healed.elapsed().as_secs_f64()
        );
        Ok(())
    }
}
