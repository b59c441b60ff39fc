//! The servers that scenarios start, and the data that they hold.

use std::path::PathBuf;
use std::time::Duration;

use tao_bench::{Dataset, Op, Pace, Shape, Tao, Types, drive};
use tao_lab::{Process, tao_binary};
use tempfile::NamedTempFile;

use crate::cores::start_server;
use crate::mysql::PlainMySql;
use crate::resp::Resp;
use crate::valkey::Valkey;

const SCHEMA: &str = "[objects.bench_node]\n[assocs.bench_link]\n[assocs.bench_other]\n\
                      [assocs.bench_pair]\ninverse = 'bench_paired'";

/// The servers that tao is compared with.
#[derive(clap::Args)]
pub struct Programs {
    #[arg(long, env = "TAO_TEST_VALKEY", hide = true)]
    valkey: PathBuf,

    #[arg(long, env = "TAO_TEST_MEMCACHED", default_value = "memcached", hide = true)]
    pub memcached: PathBuf,
}

pub struct Lab {
    pub programs: Programs,
    pub mysql_url: String,
    pub mysql_pid: u32,
    pub shrink: u32,
    pub schema: NamedTempFile,
    /// The folder with the binaries of another commit.
    pub baseline: Option<PathBuf>,
}

/// A leader or a follower.
pub struct Node {
    pub process: Process,
    pub tao: Tao,
}

impl Lab {
    pub fn new(
        programs: Programs,
        mysql_url: String,
        mysql_pid: u32,
        shrink: u32,
    ) -> anyhow::Result<Self> {
        let schema = NamedTempFile::new()?;
        std::fs::write(&schema, SCHEMA)?;
        Ok(Self { programs, mysql_url, mysql_pid, shrink, schema, baseline: None })
    }

    pub fn size(&self, full: u64) -> u64 {
        (full / u64::from(self.shrink)).max(2)
    }

    /// The length of one round.
    pub fn round(&self) -> Duration {
        (Duration::from_secs(2) / self.shrink).max(Duration::from_millis(100))
    }

    pub fn lists_of_ten(&self) -> Dataset {
        Dataset { shape: Shape::Lists { len: 10 }, nodes: self.size(100_000) }
    }

    pub fn tao_graph(&self) -> Dataset {
        Dataset { shape: Shape::Tao, nodes: self.size(100_000) }
    }

    /// A leader with an empty cache, on a database that holds the datasets.
    pub async fn leader(
        &self,
        database: &str,
        datasets: &[Dataset],
        memory: &str,
    ) -> anyhow::Result<Node> {
        let leader = self.leader_at(&format!("{}/{database}", self.mysql_url), memory, &[]).await?;
        let loader = self.follower(&leader, memory).await?;
        for dataset in datasets {
            loader.tao.load(*dataset, || {}).await?;
        }
        Ok(leader)
    }

    pub async fn leader_at(&self, url: &str, memory: &str, flags: &[&str]) -> anyhow::Result<Node> {
        let args = [
            format!("--db={url}"),
            format!("--schema={}", self.schema.path().display()),
            format!("--memory={memory}"),
            // Caches are filled as fast as MySQL can go, which is not to be refused.
            "--max-wait=1m".into(),
        ];
        let flags = flags.iter().map(ToString::to_string);
        node(tao_binary("tao-leader")?, args.into_iter().chain(flags).collect()).await
    }

    pub async fn follower(&self, leader: &Node, memory: &str) -> anyhow::Result<Node> {
        node(
            tao_binary("tao-follower")?,
            vec![format!("--leader={}", leader.process.address), format!("--memory={memory}")],
        )
        .await
    }

    pub async fn valkey(&self) -> anyhow::Result<Valkey> {
        self.resp(&[]).await.map(Valkey::new)
    }

    pub async fn resp(&self, flags: &[&str]) -> anyhow::Result<Resp> {
        Resp::start(&self.programs.valkey, flags).await
    }

    pub async fn plain_mysql(
        &self,
        database: &str,
        connections: usize,
    ) -> anyhow::Result<PlainMySql> {
        PlainMySql::connect(&self.mysql_url, database, connections).await
    }
}

/// A client with a connection of its own.
pub fn client(server: &Process) -> anyhow::Result<Tao> {
    let channel = tao_lab::channel_to(server.address)?;
    Ok(Tao { channel, types: Types::default(), options: None, has_request_ids: false })
}

pub async fn node(program: PathBuf, mut args: Vec<String>) -> anyhow::Result<Node> {
    let with_address = |address| {
        args.push(format!("--listen={address}"));
        args
    };
    let mut process = start_server(program, with_address).await?;
    process.ready().await?;
    Ok(Node { tao: client(&process)?, process })
}

impl Node {
    /// Runs the operations to their end.
    pub async fn run(&self, ops: impl Iterator<Item = Op>) -> anyhow::Result<()> {
        drive(&mut self.tao.pipeline().await?, ops, Pace::flat_out(64, 1024), |_| false)
            .await?
            .flawless()
            .map(drop)
    }
}
