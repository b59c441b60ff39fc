//! Two regions on loopback, each with two leaders, two followers, a primary and a replica. The
//! east's primary also has a standby. Every server is reached through a wire that can be blocked or cut.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join_all;
use tao_lab::workshop::{Workshop, db_flag};
use tao_lab::{Delay, Process, free_address};
use tokio::time::sleep;
use xtask::SqlServer;

pub const REGIONS: [&str; 2] = ["east", "west"];
const ROUND_TRIP: Duration = Duration::from_millis(20);

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// The first primary and the first replica of `a`, and then those of `b`.
    pub databases: Vec<Database>,
    /// A replica of `a` that tao does not know of.
    pub standby: RefCell<SqlServer>,
    /// Replication of `a` and of `b`, and the ways to the leaders from the other region.
    pub long_wires: Vec<Delay>,
    workshop: Workshop,
    logs: PathBuf,
    /// The regions and tiers of the cluster file.
    servers: String,
}

pub struct Node {
    pub name: String,
    pub region: usize,
    pub is_leader: bool,
    /// Its address in the cluster file.
    pub wire: Delay,
    /// `None` while a fault has it.
    pub process: RefCell<Option<Process>>,
    address: SocketAddr,
}

pub struct Database {
    pub name: String,
    pub is_replica: Cell<bool>,
    pub wire: Delay,
    /// `None` while a fault has it.
    pub server: RefCell<Option<SqlServer>>,
    pub address: Cell<SocketAddr>,
}

async fn start_mysql(id: u32, source: Option<SocketAddr>) -> anyhow::Result<SqlServer> {
    tokio::task::spawn_blocking(move || SqlServer::start_replicable(id, source)).await?
}

impl Database {
    async fn start(name: String, id: u32, source: Option<SocketAddr>) -> anyhow::Result<Self> {
        let server = start_mysql(id, source).await?;
        let (wire, address) = (Delay::start(server.address).await?, server.address.into());
        Ok(Self {
            name,
            is_replica: source.is_some().into(),
            wire,
            server: Some(server).into(),
            address,
        })
    }
}

impl Cluster {
    pub async fn start(logs: &Path) -> anyhow::Result<Self> {
        let pair = async |(first_id, name, home): (u32, &str, usize)| {
            let [here, there] = [home, 1 - home].map(|at| format!("{name} in the {}", REGIONS[at]));
            let primary = Database::start(here, first_id, None).await?;
            let feed = Delay::start(primary.address.get()).await?;
            let replica = Database::start(there, first_id + 1, Some(feed.address));
            anyhow::Ok(([primary, replica.await?], feed))
        };
        let (pairs, long_wires): (Vec<[Database; 2]>, _) =
            try_join_all([(1, "a", 0), (3, "b", 1)].map(pair)).await?.into_iter().unzip();
        let mut cluster = Self {
            nodes: Vec::new(),
            standby: start_mysql(5, Some(pairs[0][0].address.get())).await?.into(),
            databases: pairs.into_iter().flatten().collect(),
            long_wires,
            workshop: Workshop::new(&tao_check::schema())?,
            logs: logs.into(),
            servers: String::new(),
        };
        cluster.servers = cluster.plan().await?;
        cluster.workshop.apply(cluster.databases[0].wire.address, &cluster.file(false)).await?;
        // The east has the catalog's primary, so its first leader brings the schema.
        for node in &cluster.nodes {
            cluster.launch(node).await?;
        }
        cluster.long_wires.iter().for_each(|wire| wire.set_round_trip(ROUND_TRIP));
        // For every server to meet those that came after it.
        sleep(Duration::from_secs(3)).await;
        Ok(cluster)
    }

    /// Names the servers, and returns their part of the cluster file.
    async fn plan(&mut self) -> anyhow::Result<String> {
        let mut file = String::new();
        for (region, name) in REGIONS.into_iter().enumerate() {
            let (mut leaders, mut wan_leaders, mut followers) =
                (Vec::new(), Vec::new(), Vec::new());
            for (role, number) in [("leader", 0), ("leader", 1), ("follower", 0), ("follower", 1)] {
                let (address, is_leader) = (free_address()?, role == "leader");
                let wire = Delay::start(address).await?;
                if is_leader { &mut leaders } else { &mut followers }
                    .push(wire.address.to_string());
                if is_leader {
                    let wan = Delay::start(address).await?;
                    wan_leaders.push(wan.address.to_string());
                    self.long_wires.push(wan);
                }
                let name = format!("{name}-{role}-{number}");
                self.nodes.push(Node {
                    name,
                    region,
                    is_leader,
                    wire,
                    process: None.into(),
                    address,
                });
            }

            writeln!(
                file,
                "[regions.{name}]\nleaders = {leaders:?}\nwan_leaders = {wan_leaders:?}"
            )?;
            writeln!(file, "[tiers.{name}]\nregion = '{name}'\nfollowers = {followers:?}")?;
        }
        Ok(file)
    }

    /// With the primaries where they are now. If `is_swapped`, each database has one of the other's
    /// shards that the workload uses.
    fn file(&self, is_swapped: bool) -> String {
        let shards = match is_swapped {
            true => ["0-2, 4-511, 603", "3, 512-602, 604-1023"],
            false => ["0-511", "512-1023"],
        };
        let database = |(at, name): (usize, &str)| {
            let has_moved = usize::from(self.databases[2 * at].is_replica.get());
            let [primary, replica] =
                [has_moved, 1 - has_moved].map(|copy| self.databases[2 * at + copy].wire.address);
            let (shards, home) = (shards[at], at ^ has_moved);
            format!(
                "[databases.{name}]\nshards = '{shards}'\nregion = '{}'\n\
                 url = 'mysql://{primary}/drills'\nreplicas.{} = 'mysql://{replica}/drills'\n",
                REGIONS[home],
                REGIONS[1 - home]
            )
        };
        self.servers.clone() + &[(0, "a"), (1, "b")].map(database).concat()
    }

    /// Tries until the server is ready, which another fault may delay for long.
    pub async fn launch(&self, node: &Node) -> anyhow::Result<()> {
        let is_its_leader = |other: &&Node| other.is_leader && other.region == node.region;
        let leaders = self.nodes.iter().filter(is_its_leader).map(|it| it.wire.address.to_string());
        let (binary, source) = match node.is_leader {
            true => ("tao-leader", db_flag(self.databases[node.region].wire.address)),
            false => {
                ("tao-follower", format!("--leader={}", leaders.collect::<Vec<_>>().join(",")))
            }
        };
        loop {
            // A busy machine must not pass for a failure, which P2 would not be excused for.
            let mut command =
                self.workshop.command(binary, node.address, &[&source, "--peer-timeout=2s"])?;
            let log = File::options().create(true).append(true).open(self.logs.join(&node.name))?;
            command.env("TAO_ADVERTISE", node.wire.address.to_string()).stderr(log);
            command.env("TAO_SNAPSHOT_DIR", &node.name).env("TAO_SNAPSHOT_INTERVAL", "1s");
            command.env("TAO_WARM_TIMEOUT", "2s").env("TAO_DRAIN_TIMEOUT", "2s");
            command.env("TAO_SCHEMA", "schema.toml").env("TAO_LOG", "warn,tao=debug");
            command.env("TAO_MEMORY", if rand::random() { "2KiB" } else { "16MiB" });
            if let Ok(mut process) = Process::start(command, node.address).await
                && process.ready().await.is_ok()
            {
                node.process.replace(Some(process));
                return Ok(());
            }
            sleep(Duration::from_millis(300)).await;
        }
    }

    pub async fn rebalance(&self, is_swapped: bool) -> anyhow::Result<()> {
        let file = self.file(is_swapped);
        self.workshop.with_file("rebalance", self.databases[0].wire.address, &file).await.map(drop)
    }

    /// Returns what the command prints.
    pub async fn promote_b(&self, region: &str) -> anyhow::Result<String> {
        let catalog = db_flag(self.databases[0].wire.address);
        self.workshop.tao(&["cluster", "promote", "b", "--to", region, &catalog]).await
    }

    /// Of `a` and of `b`.
    pub fn primaries(&self) -> Vec<&Database> {
        self.databases.iter().filter(|it| !it.is_replica.get()).collect()
    }

    /// A server outlives a task that panics, so only its log tells.
    pub fn check_logs(&self) -> anyhow::Result<()> {
        self.nodes.iter().try_for_each(|node| {
            let log = fs::read_to_string(self.logs.join(&node.name))?;
            ensure!(!log.contains("panicked"), "{} has panicked", node.name);
            Ok(())
        })
    }
}
