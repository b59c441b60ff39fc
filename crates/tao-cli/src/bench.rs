//! `tao bench`: loads a synthetic graph into a cluster and measures a workload on it.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::value_parser;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tao_bench::{Dataset, Done, Mix, Op, Pace, Run, Tao, Types, Workload, drive};

use crate::remote::Connection;

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum WorkloadName {
    /// TAO's production mix: 99.8% reads
    Tao,
    /// LinkBench's mix: 31% writes
    Linkbench,
    /// Nothing but new associations, which stay
    Writes,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tao bench
  tao bench --workload writes --duration 30s")]
pub struct BenchSettings {
    #[arg(long, default_value = "tao")]
    workload: WorkloadName,

    /// Objects in the graph. It is written once, under ids from 2^51 up, and stays
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u64).range(2..Dataset::MAX_NODES))]
    nodes: u64,

    /// Length of each measured phase: peak and paced
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    duration: Duration,

    /// Operations a second in the paced phase [default: half of the peak]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// Operations in one message
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..=1000))]
    depth: u16,

    /// Operations in flight in the peak phase
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u16).range(1..))]
    in_flight: u16,

    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// The object type to write. Like the other two, it must accept a bytes field named data
    #[arg(long, default_value_t = Types::default().otype)]
    otype: String,

    /// The association type to write
    #[arg(long, default_value_t = Types::default().atype)]
    atype: String,

    /// The association type to which some edges are moved
    #[arg(long, default_value_t = Types::default().other_atype)]
    other_atype: String,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(100)..=Duration::from_hours(24);
    let duration = humantime::parse_duration(text).ok().filter(|duration| range.contains(duration));
    duration.ok_or("write a time from 100ms to 24h, with its unit")
}

#[derive(Serialize)]
struct Report {
    workload: WorkloadName,
    nodes: u64,
    peak: Phase,
    paced: Phase,
}

#[derive(Serialize)]
struct Phase {
    operations: u64,
    failed: u64,
    ops_per_second: f64,
    hit_rate: f64,
    /// Set only in the paced phase: at peak, a stall delays the operations that would reveal it.
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_us: Option<Latencies>,
}

#[derive(Serialize)]
struct Latencies {
    p50: u128,
    p90: u128,
    p99: u128,
    p999: u128,
    max: u128,
}

pub async fn run(target: &Connection, settings: BenchSettings) -> anyhow::Result<()> {
    let channel = target.channel().await.map_err(|error| anyhow!("{error}"))?;
    let types =
        Types { otype: settings.otype, atype: settings.atype, other_atype: settings.other_atype };
    let tao = Tao { channel, types, options: None, has_request_ids: false };
    let mix = match settings.workload {
        WorkloadName::Tao => Mix::Tao,
        WorkloadName::Linkbench => Mix::LinkBench,
        WorkloadName::Writes => Mix::Writes,
    };
    let dataset = Dataset { shape: mix.shape(), nodes: settings.nodes };
    check_types(&tao, dataset).await?;

    let bar = progress("load")?;
    tao.load(dataset, || bar.inc(1)).await?;
    bar.finish_and_clear();

    let mut workload = Workload::new(mix, settings.nodes, settings.seed)?;
    let flat_out =
        Pace::flat_out(settings.depth.into(), settings.in_flight.into()).lasting(settings.duration);
    phase(&tao, "warm-up", dataset.scan(), Pace { duration: Duration::MAX, ..flat_out }).await?;
    let peak = phase(&tao, "peak", &mut workload, flat_out).await?;
    let rate = settings.rate.map_or(peak.ops_per_second / 2.0, f64::from).max(1.0);
    // At a low rate, full messages would be rare bursts.
    let depth = flat_out.depth.min((rate / 100.0).ceil() as usize);
    let paced = phase(&tao, "paced", &mut workload, Pace { depth, ..flat_out.at(rate) }).await?;

    let report = Report { workload: settings.workload, nodes: settings.nodes, peak, paced };
    let text = if settings.json { serde_json::to_string_pretty(&report)? } else { table(&report) };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Tries each type on spare ids, so that an unfit schema is reported before the load.
async fn check_types(tao: &Tao, dataset: Dataset) -> anyhow::Result<()> {
    let (id, mut pipeline) = (dataset.spare_id(0), tao.pipeline().await?);
    let edge = tao_bench::Edge { id1: id, id2: id, time: 0, payload_bytes: 1 };
    let ops = [
        Op::ChangeType { id1: id, id2: id + 1 },
        Op::ObjAdd { id, payload_bytes: 1 },
        Op::ObjDelete { id },
        Op::Add(edge),
        Op::Delete { id1: id, id2: id },
    ];
    let run = drive(&mut pipeline, ops.into_iter(), Pace::flat_out(1, 1), |_| false).await?;
    run.first_error.map_or(Ok(()), |error| Err(anyhow!(error))).context(
        "the benchmark cannot write; declare [objects.bench_node], [assocs.bench_link] and \
         [assocs.bench_other] in the schema, or name others with --otype, --atype and --other-atype",
    )
}

fn progress(phase: &'static str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(
        "{spinner} {msg:8} {elapsed:>4}  {human_pos} operations, {per_sec:0}",
    )?;
    let bar = ProgressBar::new_spinner().with_style(style).with_message(phase);
    if bar.is_hidden() {
        eprintln!("{phase}...");
    }
    Ok(bar)
}

async fn phase(
    tao: &Tao,
    name: &'static str,
    ops: impl Iterator<Item = Op>,
    pace: Pace,
) -> anyhow::Result<Phase> {
    let (bar, mut pipeline) = (progress(name)?, tao.pipeline().await?);
    let observe = |done: &Done| {
        if done.tag.is_multiple_of(64) {
            bar.inc(64);
        }
        true
    };
    let (run, hit_rate) = tao.with_hit_rate(drive(&mut pipeline, ops, pace, observe)).await?;
    bar.finish_and_clear();
    if let Some(error) = &run.first_error {
        eprintln!("{name}: {} operations failed; the first: {error}", run.failed);
    }
    let latency_us = pace.rate.map(|_| latencies(&run));
    Ok(Phase {
        operations: run.answered,
        failed: run.failed,
        ops_per_second: run.ops_per_second(),
        hit_rate,
        latency_us,
    })
}

fn latencies(run: &Run) -> Latencies {
    let [p50, p90, p99, p999, max] =
        [0.5, 0.9, 0.99, 0.999, 1.0].map(|quantile| run.latency(quantile).as_micros());
    Latencies { p50, p90, p99, p999, max }
}

fn table(report: &Report) -> String {
    let line =
        |cells: &[String]| cells.iter().map(|cell| format!("{cell:>10}")).collect::<String>();
    let header =
        ["", "ops/s", "hit rate", "failed", "p50 µs", "p90 µs", "p99 µs", "p99.9 µs", "max µs"];
    let row = |name: &str, phase: &Phase| {
        let (rate, hits) =
            (format!("{:.0}", phase.ops_per_second), format!("{:.2}%", phase.hit_rate * 100.0));
        let latencies =
            phase.latency_us.iter().flat_map(|us| [us.p50, us.p90, us.p99, us.p999, us.max]);
        let cells = [name.to_owned(), rate, hits, phase.failed.to_string()].into_iter();
        line(&cells.chain(latencies.map(|us| us.to_string())).collect::<Vec<_>>())
    };
    [line(&header.map(String::from)), row("peak", &report.peak), row("paced", &report.paced)]
        .join("\n")
}
