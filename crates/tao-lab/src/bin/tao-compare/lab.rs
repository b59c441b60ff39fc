//! What every scenario needs: servers to start, and a way to measure them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use tao_bench::{Connection, Dataset, Digest, Done, Op, Pace, Shape, Tao, Types, drive};
use tao_lab::{Process, cpu_time};
use tao_model::scramble;
use tempfile::NamedTempFile;

use crate::cores::start_server;
use crate::mysql::PlainMySql;
use crate::valkey::Valkey;

/// Every server gets messages of 64 operations, four at a time.
pub const PIPELINED: Pace = Pace::flat_out(64, 256);
/// Rivals take turns this often, and the median counts, so that a noisy moment decides nothing.
pub const ROUNDS: usize = 5;
const SCHEMA: &str = "[objects.bench_node]\n[assocs.bench_link]\n[assocs.bench_other]";

pub struct Lab {
    valkey: PathBuf,
    mysql_url: String,
    pub mysql_pid: u32,
    shrink: u32,
    schema: NamedTempFile,
}

/// A leader or a follower.
pub struct Node {
    pub process: Process,
    pub tao: Tao,
}

impl Lab {
    pub fn new(
        valkey: PathBuf,
        mysql_url: String,
        mysql_pid: u32,
        shrink: u32,
    ) -> anyhow::Result<Self> {
        let schema = NamedTempFile::new()?;
        std::fs::write(&schema, SCHEMA)?;
        Ok(Self { valkey, mysql_url, mysql_pid, shrink, schema })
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
        let db = format!("--db={}/{database}", self.mysql_url);
        let args = [
            db,
            format!("--schema={}", self.schema.path().display()),
            format!("--memory={memory}"),
            // Caches are filled as fast as MySQL can go, which is not to be refused.
            "--max-wait=1m".into(),
        ];
        let leader = node("tao-leader", args.into()).await?;
        let loader = self.follower(&leader, memory).await?;
        for dataset in datasets {
            loader.tao.load(*dataset, || {}).await?;
        }
        Ok(leader)
    }

    pub async fn follower(&self, leader: &Node, memory: &str) -> anyhow::Result<Node> {
        node(
            "tao-follower",
            vec![format!("--leader={}", leader.process.address), format!("--memory={memory}")],
        )
        .await
    }

    pub async fn valkey(&self) -> anyhow::Result<Valkey> {
        Valkey::start(&self.valkey).await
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
    let channel = tao_node::channel_to("", &server.address.to_string())?.connect_lazy();
    Ok(Tao { channel, types: Types::default(), options: None })
}

async fn node(binary: &str, mut args: Vec<String>) -> anyhow::Result<Node> {
    let program = tao_lab::tao_binary(binary)?;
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

/// Node numbers below `nodes`, uniformly at random.
pub fn uniform(nodes: u64) -> impl Iterator<Item = u64> + Clone {
    (0..).map(move |n| scramble(n) % nodes)
}

pub fn first_ten(dataset: Dataset) -> impl Fn(u64) -> Op + Clone {
    move |node| Op::Range { id1: dataset.id(node), limit: 10 }
}

/// The servers' CPU time for one operation, in microseconds.
pub async fn cost_us(
    pids: &[u32],
    connection: &mut impl Connection,
    ops: impl Iterator<Item = Op>,
    pace: Pace,
) -> anyhow::Result<f64> {
    let before = cpu_time(pids)?;
    let run = drive(connection, ops, pace, |_| false).await?.flawless()?;
    Ok((cpu_time(pids)? - before).as_secs_f64() * 1e6 / run.answered as f64)
}

/// The answers, in the order of the operations.
pub async fn answers(
    connection: &mut impl Connection,
    ops: &[Op],
    pace: Pace,
) -> anyhow::Result<Vec<Digest>> {
    let mut answers = vec![Digest::default(); ops.len()];
    let note = |done: &Done| {
        answers[done.tag as usize] = done.answer.clone().unwrap_or_default();
        false
    };
    drive(connection, ops.iter().copied(), pace, note).await?.flawless()?;
    ensure!(answers.iter().any(|answer| *answer != Digest::default()), "every answer was empty");
    Ok(answers)
}

/// Runs `round` [`ROUNDS`] times, and returns the median of each of its figures.
pub async fn medians<const N: usize>(
    mut round: impl AsyncFnMut() -> anyhow::Result<[f64; N]>,
) -> anyhow::Result<[f64; N]> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(round().await?);
    }
    Ok(std::array::from_fn(|figure| {
        rounds.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
        rounds[ROUNDS / 2][figure]
    }))
}
