//! What hits and writes cost in `tao dev`, against the same in another commit.

use tao_bench::{Dataset, Mix, Op, Pace, Workload};
use tao_lab::tao_binary;

use super::ROOMY;
use super::writes::new_edges;
use crate::lab::{Lab, node};
use crate::measure::{PIPELINED, cost_us};
use crate::report::Report;
use crate::report::Target::AtMost;
use crate::unary::Unary;

/// Many short turns, since the difference may be smaller than the machine's noise.
const TURNS: usize = 40;

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let Some(baseline) = &lab.baseline else { return Ok(()) };
    let (dataset, mut servers) =
        (Dataset { nodes: lab.size(10_000), ..lab.tao_graph() }, Vec::new());
    for (number, program) in [tao_binary("tao")?, baseline.join("tao")].into_iter().enumerate() {
        let db = format!("--db={}/baseline_{number}", lab.mysql_url);
        let schema = format!("--schema={}", lab.schema.path().display());
        let dev =
            node(program, vec!["dev".into(), db, schema, format!("--memory={ROOMY}")]).await?;
        dev.tao.load(dataset, || {}).await?;
        dev.run(dataset.scan()).await?;
        servers.push((
            [dev.process.pid()],
            dev.tao.pipeline().await?,
            Unary::new(dev.tao.clone(), false),
            dev,
        ));
    }
    let (ops, time) = (&mut Workload::new(Mix::TaoReads, dataset.nodes, 1)?, lab.round() / 4);
    let mut ratios = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        let (mut pipelined, mut single) = (Vec::new(), Vec::new());
        for (pid, pipeline, ..) in &mut servers {
            pipelined.push(cost_us(pid, pipeline, &mut *ops, PIPELINED.lasting(time)).await?);
        }
        for (pid, _, unary, _) in &mut servers {
            let ranges = ops.filter(|op| matches!(op, Op::Range { .. }));
            single.push(cost_us(pid, unary, ranges, Pace::flat_out(1, 64).lasting(time)).await?);
        }
        ratios[0].push(pipelined[0] / pipelined[1]);
        ratios[1].push(single[0] / single[1]);
    }
    // Writes come last, since they would lengthen the lists that the hits read.
    let mut edges = new_edges(dataset, |random| random % dataset.nodes);
    for _ in 0..TURNS {
        let mut costs = Vec::new();
        for ([pid], pipeline, ..) in &mut servers {
            costs.push(
                cost_us(
                    &[*pid, lab.mysql_pid],
                    pipeline,
                    &mut edges,
                    Pace::flat_out(1, 256).lasting(time),
                )
                .await?,
            );
        }
        ratios[2].push(costs[0] / costs[1]);
    }
    let kinds = [("Pipelined hits", 1.03), ("Single-call hits", 1.03), ("Writes", 1.05)];
    for ((kind, most), mut ratios) in kinds.into_iter().zip(ratios) {
        ratios.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quartile| ratios[TURNS * quartile / 4]);
        let name = format!("{kind}, CPU against the baseline");
        report.add(&name, &format!("quartiles {low:.2} and {high:.2}"), median, "x", AtMost(most));
    }
    Ok(())
}
