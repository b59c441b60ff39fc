//! What hits lose on a follower that is scraped and traced.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use tao_bench::{Connection, Dataset, Pace};
use tao_lab::{free_address, tao_binary};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::ROOMY;
use crate::lab::{Lab, Node, node};
use crate::measure::{PIPELINED, cost_us, first_ten, uniform};
use crate::report::Report;
use crate::report::Target::AtMost;
use crate::unary::Unary;

/// The difference is smaller than that between two processes of one binary, so several are started.
const PAIRS: usize = 5;
const TURNS: usize = 3;

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let dataset = lab.lists_of_ten();
    let leader = lab.leader("lists", &[dataset], ROOMY).await?;
    let flags = vec![format!("--leader={}", leader.process.address), format!("--memory={ROOMY}")];
    let (mut pipelined, mut unary) = (Vec::new(), Vec::new());
    for _ in 0..PAIRS {
        let (program, admin) = (tao_binary("tao-follower")?, free_address()?);
        let observing =
            [format!("--admin={admin}"), format!("--otlp-endpoint=http://{}", free_address()?)];
        let followers = [
            node(program.clone(), flags.clone()).await?,
            node(program, [&flags[..], &observing].concat()).await?,
        ];
        for follower in &followers {
            follower.run((0..dataset.nodes).map(first_ten(dataset))).await?;
        }
        let measure = async {
            let pipelines =
                [followers[0].tao.pipeline().await?, followers[1].tao.pipeline().await?];
            pipelined.extend(
                turns(&followers, pipelines, dataset, PIPELINED.lasting(lab.round())).await?,
            );
            let calls =
                followers.each_ref().map(|follower| Unary::new(follower.tao.clone(), false));
            unary.extend(
                turns(&followers, calls, dataset, Pace::flat_out(1, 64).lasting(lab.round()))
                    .await?,
            );
            anyhow::Ok(())
        };
        tokio::select! { measured = measure => measured?, failed = scrape(admin) => failed? }
    }
    for (kind, mut costs) in [("Pipelined", pipelined), ("Unary", unary)] {
        costs.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
        let [plain, observed] = costs[costs.len() / 2];
        let figures = format!("{observed:.2} µs against {plain:.2} µs");
        report.add(
            &format!("{kind} hits lost to telemetry"),
            &figures,
            100.0 * (1.0 - plain / observed),
            "%",
            AtMost(3.0),
        );
    }
    Ok(())
}

async fn turns(
    [plain, observed]: &[Node; 2],
    [mut first, mut second]: [impl Connection; 2],
    dataset: Dataset,
    pace: Pace,
) -> anyhow::Result<Vec<[f64; 2]>> {
    let (mut ops, mut costs) = (uniform(dataset.nodes).map(first_ten(dataset)), Vec::new());
    for _ in 0..TURNS {
        costs.push([
            cost_us(&[plain.process.pid()], &mut first, &mut ops, pace).await?,
            cost_us(&[observed.process.pid()], &mut second, &mut ops, pace).await?,
        ]);
    }
    Ok(costs)
}

/// Once a second, until that fails.
async fn scrape(admin: SocketAddr) -> anyhow::Result<()> {
    loop {
        let (mut socket, mut page) = (tokio::net::TcpStream::connect(admin).await?, String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        socket.read_to_string(&mut page).await?;
        ensure!(page.contains("tao_hits_total"), "the metrics have no hits");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
