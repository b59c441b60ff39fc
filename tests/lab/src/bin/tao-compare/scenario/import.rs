//! `tao import`: its rate against the best at which `tao bench` writes the same kind of edges, and
//! its CPU time against that of another commit.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use tao_bench::{Mix, Op, Workload, payload};
use tao_lab::{children_cpu_time, cpu_time, tao_binary};
use tao_model::Value;

use super::ROOMY;
use crate::lab::{Lab, Node, node};
use crate::measure::medians;
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};

/// Operations in a message, and in flight.
const PACES: [(u16, u16); 3] = [(64, 1024), (256, 2048), (1000, 8000)];

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let leader = lab.leader("import", &[], ROOMY).await?;
    let follower = lab.follower(&leader, ROOMY).await?;
    let (nodes, rows) = (lab.size(20_000), lab.size(50_000));
    // A seed of its own for each run, so that all edges are new.
    let mut seeds = 1..;
    let round = async || {
        let mut best = 0.0_f64;
        for (pace, seed) in PACES.into_iter().zip(&mut seeds) {
            best = best.max(bench_rate(lab, &follower, pace, nodes, seed)?);
        }
        let edges = Workload::new(Mix::Writes, nodes, seeds.next().unwrap_or_default())?;
        Ok([import_rate(&tao_binary("tao")?, &follower, edges, rows)?, best])
    };
    let [import, bench] = medians(round).await?;
    let figures = format!("import {import:.0} rows a second, `tao bench` {bench:.0} writes");
    report.add("Import, against the best write rate", &figures, import / bench, "x", AtLeast(0.8));
    Ok(())
}

/// The CPU time of the command, `tao dev` and MySQL for one row.
pub async fn cost(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let (nodes, rows) = (lab.size(20_000), lab.size(50_000));
    let mut clusters = Vec::new();
    let programs =
        [tao_binary("tao")?].into_iter().chain(lab.baseline.iter().map(|it| it.join("tao")));
    for (number, program) in programs.enumerate() {
        let db = format!("--db={}/import_{number}", lab.mysql_url);
        let args = vec!["dev".into(), db, format!("--schema={}", lab.schema.path().display())];
        clusters.push((node(program.clone(), args).await?, program));
    }
    let mut seeds = 1..;
    let round = async || {
        let (seed, mut costs) = (seeds.next().unwrap_or_default(), [0.0; 2]);
        for ((dev, program), cost) in clusters.iter().zip(&mut costs) {
            let spent = || {
                anyhow::Ok(cpu_time(&[lab.mysql_pid, dev.process.pid()])? + children_cpu_time()?)
            };
            let before = spent()?;
            import_rate(program, dev, Workload::new(Mix::Writes, nodes, seed)?, rows)?;
            *cost = (spent()? - before).as_secs_f64() * 1e6 / rows as f64;
        }
        Ok(costs)
    };
    let [ours, baseline] = medians(round).await?;
    if lab.baseline.is_some() {
        let figures = format!("{ours:.0} µs, the baseline {baseline:.0} µs");
        report.add(
            "Import, CPU for a row against the baseline",
            &figures,
            ours / baseline,
            "x",
            AtMost(0.5),
        );
    } else {
        report.note("Import, CPU for a row", &format!("{ours:.0} µs"));
    }
    Ok(())
}

fn tao(program: &Path, follower: &Node, args: &str) -> anyhow::Result<Vec<u8>> {
    let output = Command::new(program)
        .arg(format!("--addr={}", follower.process.address))
        .args(args.split(' '))
        .output()?;
    ensure!(output.status.success(), "tao {args}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

fn bench_rate(
    lab: &Lab,
    follower: &Node,
    (depth, in_flight): (u16, u16),
    nodes: u64,
    seed: u64,
) -> anyhow::Result<f64> {
    let pace = format!(
        "--depth={depth} --in-flight={in_flight} --duration={}ms --rate=1",
        2 * lab.round().as_millis()
    );
    let output = tao(
        &tao_binary("tao")?,
        follower,
        &format!("bench --workload=writes --json --nodes={nodes} --seed={seed} {pace}"),
    )?;
    let peak = &serde_json::from_slice::<serde_json::Value>(&output)?["peak"];
    ensure!(peak["failed"] == 0, "some of the benchmark's writes failed");
    peak["ops_per_second"].as_f64().context("the benchmark printed no rate")
}

/// From the command's start to its end, so the pass that checks the file counts too.
fn import_rate(program: &Path, follower: &Node, edges: Workload, rows: u64) -> anyhow::Result<f64> {
    let file = tempfile::NamedTempFile::new()?;
    let mut out = BufWriter::new(file.as_file());
    writeln!(out, "id1,id2,time,data:bytes")?;
    for op in edges.take(rows as usize) {
        if let Op::Add(edge) = op {
            let data = tao_files::value::text(&Value::Bytes(payload(edge.id2, edge.payload_bytes)));
            writeln!(out, "{},{},{},{data}", edge.id1, edge.id2, edge.time)?;
        }
    }
    out.flush()?;
    let started = Instant::now();
    tao(program, follower, &format!("import assocs --atype=bench_link {}", file.path().display()))?;
    Ok(rows as f64 / started.elapsed().as_secs_f64())
}
