//! Measures tao beside Valkey and plain MySQL, on the same data in one run: `cargo xtask bench`.
//!
//! Every server runs on core 0 and this program, which makes the load, on core 1.

mod chart;
mod cores;
mod lab;
mod look_aside;
mod measure;
mod mysql;
mod report;
mod resp;
mod scenario;
mod stale_reads;
mod unary;
mod valkey;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::lab::{Lab, Programs};
use crate::report::Report;
use crate::scenario::Scenario;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "cargo xtask bench --")]
struct Settings {
    /// Run only these
    #[arg(long, value_delimiter = ',')]
    only: Vec<Scenario>,

    /// Divide the sizes and times by this, to try the benchmark out. Its figures then mean little
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    shrink: u32,

    /// Where the `stack` scenario draws its chart, unless the run is shrunk
    #[arg(long, default_value = "docs/performance.svg")]
    chart: PathBuf,

    /// A folder with the `tao` binary of another commit, for `import-cost` and `baseline` to compare with
    #[arg(long)]
    baseline: Option<PathBuf>,

    #[command(flatten)]
    programs: Programs,

    #[arg(long, env = "TAO_TEST_MYSQL_URL", hide = true)]
    mysql_url: String,

    #[arg(long, env = "TAO_TEST_MYSQL_PID", hide = true)]
    mysql_pid: u32,

    /// Be the empty tonic server instead
    #[arg(long, hide = true)]
    listen: Option<std::net::SocketAddr>,
}

fn main() -> anyhow::Result<()> {
    let settings = Settings::parse();
    if let Some(address) = settings.listen {
        return tokio::runtime::Runtime::new()?.block_on(unary::serve_empty(address));
    }
    cores::pin(std::process::id(), cores::LOAD_CORE)?;
    cores::pin(settings.mysql_pid, cores::SERVER_CORE)?;
    let scenarios =
        if settings.only.is_empty() { Scenario::value_variants() } else { &settings.only };

    let mut lab =
        Lab::new(settings.programs, settings.mysql_url, settings.mysql_pid, settings.shrink)?;
    lab.baseline = settings.baseline;
    let mut report = Report::default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for scenario in scenarios {
        eprintln!("{scenario:?}...");
        runtime.block_on(scenario.run(&lab, &mut report))?;
    }
    println!("{}", report.table());
    if settings.shrink == 1 && !report.panels.is_empty() {
        std::fs::write(settings.chart, chart::draw(&report.panels))?;
    }
    Ok(())
}
