//! tao against the stack that it replaces, on a graph four times the size of the caches, with writes.

use std::time::Duration;

use sqlx::{Connection as _, MySqlConnection, Row};
use tao_bench::{Connection, Dataset, Mix, Op, Workload, drive};
use tao_lab::cpu_time;

use super::ROOMY;
use crate::chart::Panel;
use crate::lab::Lab;
use crate::look_aside::LookAside;
use crate::measure::PIPELINED;
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::stale_reads::Checked;

/// The leader keeps its log for a minute and trims it every 15 s. After this long, it trims as fast
/// as it writes.
const TAO_WARM_UP: Duration = Duration::from_secs(75);
const TAO_MEASURED: Duration = Duration::from_secs(30);
/// The peers have no log, so they only need a full cache.
const PEER_WARM_UP: Duration = Duration::from_secs(20);
const PEER_MEASURED: Duration = Duration::from_secs(10);
const LATENCY_TIME: Duration = Duration::from_secs(5);
/// The leader's cache answers little that a lone follower has missed, so it gets a small part of the
/// memory. Its feed of recent changes gets as much again.
const LEADER_PARTS: u64 = 32;
/// What an empty Valkey counts against its `maxmemory`, with its client's buffers.
const VALKEY_OWN_BYTES: u64 = 1 << 20;
const MYSQL_CONNECTIONS: usize = 16;

/// What a stack spends on one operation.
struct Cost {
    /// The CPU time of each process.
    parts_us: Vec<f64>,
    statements: f64,
    per_second: f64,
}

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    for (name, mix, title) in [
        ("tao", Mix::Tao, "TAO's workload (99.8% reads): operations for a second of server CPU"),
        (
            "linkbench",
            Mix::LinkBench,
            "LinkBench's workload (31% writes): operations for a second of server CPU",
        ),
    ] {
        let dataset = Dataset { shape: mix.shape(), nodes: lab.size(100_000) };
        let stack = Stack { lab, name, mix, dataset, memory_bytes: graph_bytes(dataset) / 4 };
        let (look_aside, mysql) = stack.peers(report).await?;
        let tao = stack.tao(report, look_aside.per_second / 2.0).await?;
        let (peer, cost) =
            if mix == Mix::Tao { ("look-aside", &look_aside) } else { ("plain MySQL", &mysql) };
        let figures = format!("tao {:.2} µs, {peer} {:.2} µs", tao.us(), cost.us());
        let row = format!("`{name}`: operations for the CPU of all servers, against {peer}");
        report.add(&row, &figures, cost.us() / tao.us(), "x", AtLeast(2.0));
        let bars = [("tao + MySQL", tao), ("Valkey + MySQL", look_aside), ("MySQL alone", mysql)];
        report
            .panels
            .push(Panel { title, bars: bars.map(|(name, it)| (name, 1e6 / it.us())).into() });
    }
    Ok(())
}

/// The graph's ids, times and payloads, without any overhead.
fn graph_bytes(dataset: Dataset) -> u64 {
    let bytes = dataset.writes().map(|op| match op {
        Op::ObjAdd { payload_bytes, .. } => 8 + payload_bytes,
        Op::Add(edge) => 16 + edge.payload_bytes,
        _ => 0,
    });
    bytes.sum::<usize>() as u64
}

struct Stack<'a> {
    lab: &'a Lab,
    name: &'a str,
    mix: Mix,
    dataset: Dataset,
    memory_bytes: u64,
}

impl Stack<'_> {
    /// The costs of the look-aside stack, and of its MySQL alone.
    async fn peers(&self, report: &mut Report) -> anyhow::Result<(Cost, Cost)> {
        let Self { lab, name, dataset, .. } = *self;
        let mut mysql = lab.plain_mysql("plain", MYSQL_CONNECTIONS).await?;
        mysql.load(dataset).await?;
        let memory = (self.memory_bytes + VALKEY_OWN_BYTES).to_string();
        let resp = lab.resp(&["--maxmemory", &memory, "--maxmemory-policy", "allkeys-lfu"]).await?;
        let pids = [resp.process.pid(), lab.mysql_pid];
        let mut stack = Checked::new(LookAside::new(resp, mysql).await?, dataset);
        let ops = &mut Workload::new(self.mix, dataset.nodes, 1)?;

        self.measure(&[], &mut stack, ops, PEER_WARM_UP).await?;
        (stack.inner.reads, stack.inner.misses) = (0, 0);
        let cost = self.measure(&pids, &mut stack, ops, PEER_MEASURED).await?;
        let hit_rate = 1.0 - stack.inner.misses as f64 / stack.inner.reads as f64;
        let p99 = self.p99(&mut stack, ops, cost.per_second / 2.0).await?;
        let figures = cost.describe(&["Valkey", "MySQL"]);
        let Checked { stale_reads, judged_reads, .. } = stack;
        report.note(
            &format!(
                "`{name}` on look-aside, with {:.1} MiB of cache",
                self.memory_bytes as f64 / f64::from(1 << 20)
            ),
            &format!(
                "{figures}; {:.1}% hits; {p99}; {stale_reads} stale of {judged_reads} judged reads",
                100.0 * hit_rate
            ),
        );

        let alone = self.measure(&pids[1..], &mut stack.inner.mysql, ops, PEER_MEASURED).await?;
        report.note(&format!("`{name}` on MySQL alone"), &alone.describe(&["MySQL"]));
        Ok((cost, alone))
    }

    async fn tao(&self, report: &mut Report, latency_rate: f64) -> anyhow::Result<Cost> {
        let Self { lab, name, dataset, memory_bytes, .. } = *self;
        let database = format!("stack_{name}");
        drop(lab.leader(&database, &[dataset], ROOMY).await?);
        let (url, leader_bytes) =
            (format!("{}/{database}", lab.mysql_url), memory_bytes / LEADER_PARTS);
        let flags = ["--log-retention=1m", &format!("--feed-memory={leader_bytes}B")];
        let leader = lab.leader_at(&url, &format!("{leader_bytes}B"), &flags).await?;
        let follower =
            lab.follower(&leader, &format!("{}B", memory_bytes - 2 * leader_bytes)).await?;
        let pids = [follower.process.pid(), leader.process.pid(), lab.mysql_pid];
        let mut stack = Checked::new(follower.tao.pipeline().await?, dataset);
        let ops = &mut Workload::new(self.mix, dataset.nodes, 1)?;

        self.measure(&[], &mut stack, ops, TAO_WARM_UP).await?;
        let measured = self.measure(&pids, &mut stack, ops, TAO_MEASURED);
        let (cost, hit_rate) = follower.tao.with_hit_rate(measured).await?;
        let oldest = sqlx::query_scalar(
            "SELECT CAST(UNIX_TIMESTAMP() - MIN(logged_ms) / 1000 AS SIGNED) FROM tao_log",
        );
        let age_s: i64 = oldest.fetch_one(&mut MySqlConnection::connect(&url).await?).await?;
        anyhow::ensure!(age_s < 90, "trimming fell behind: the log is {age_s} s old");
        let p99 = self.p99(&mut stack, ops, latency_rate).await?;
        let figures = cost.describe(&["follower", "leader", "MySQL"]);
        report.note(
            &format!("`{name}` on tao"),
            &format!("{figures}; {:.1}% hits; {p99}", 100.0 * hit_rate),
        );
        let judged = format!("of {} judged reads", stack.judged_reads);
        anyhow::ensure!(stack.judged_reads > 0, "no read could be judged");
        report.add(
            &format!("`{name}` on tao: stale reads"),
            &judged,
            stack.stale_reads as f64,
            "",
            AtMost(0.0),
        );
        Ok(cost)
    }

    async fn measure(
        &self,
        pids: &[u32],
        stack: &mut impl Connection,
        ops: &mut Workload,
        time: Duration,
    ) -> anyhow::Result<Cost> {
        let mut mysql = MySqlConnection::connect(&self.lab.mysql_url).await?;
        let mut counters = async || {
            let status =
                sqlx::query("SHOW GLOBAL STATUS LIKE 'Questions'").fetch_one(&mut mysql).await?;
            let times =
                pids.iter().map(|pid| cpu_time(&[*pid])).collect::<anyhow::Result<Vec<_>>>()?;
            anyhow::Ok((status.get::<&str, _>(1).parse::<f64>()?, times))
        };
        let (before, pace) = (counters().await?, PIPELINED.lasting(time / self.lab.shrink));
        let run = drive(stack, ops, pace, |_| false).await?.flawless()?;
        let (after, count) = (counters().await?, run.answered as f64);
        let times = after.1.into_iter().zip(before.1).map(|(after, before)| after - before);
        Ok(Cost {
            parts_us: times.map(|time| time.as_secs_f64() * 1e6 / count).collect(),
            statements: (after.0 - before.0) / count,
            per_second: run.ops_per_second(),
        })
    }

    async fn p99(
        &self,
        stack: &mut impl Connection,
        ops: &mut Workload,
        rate: f64,
    ) -> anyhow::Result<String> {
        let pace = PIPELINED.lasting(LATENCY_TIME / self.lab.shrink).at(rate);
        let run = drive(stack, ops, pace, |_| true).await?.flawless()?;
        Ok(format!("p99 {:.1?} at {rate:.0} a second", run.latency(0.99)))
    }
}

impl Cost {
    fn us(&self) -> f64 {
        self.parts_us.iter().sum()
    }

    fn describe(&self, processes: &[&str]) -> String {
        let parts =
            processes.iter().zip(&self.parts_us).map(|(name, us)| format!("{name} {us:.2} µs"));
        let parts = parts.collect::<Vec<_>>().join(" + ");
        format!("{parts}; {:.1} SQL statements for 1,000 operations", 1000.0 * self.statements)
    }
}
