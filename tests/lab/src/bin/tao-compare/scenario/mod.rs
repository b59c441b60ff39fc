//! What is measured. `docs/performance.md` explains each scenario.

mod baseline;
mod commits;
mod eviction;
mod import;
mod latency;
mod memcached;
mod memory;
mod page;
mod pause;
mod reads;
mod round_trips;
mod scale;
mod stack;
mod telemetry;
mod writes;

use tao_bench::Shape;

use crate::lab::Lab;
use crate::report::Report;

/// Enough for every dataset, so that nothing is evicted.
const ROOMY: &str = "1GiB";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    Stack,
    Ranges,
    Mix,
    BareMix,
    Unary,
    Memcached,
    Latency,
    RoundTrips,
    Writes,
    Commits,
    Memory,
    Pause,
    Resident,
    Scan,
    Scale,
    Page,
    Import,
    ImportCost,
    Telemetry,
    Baseline,
}

impl Scenario {
    pub async fn run(self, lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
        match self {
            Self::Ranges => reads::ranges(lab, report).await,
            Self::Mix => reads::mix(lab, report, Shape::Tao).await,
            Self::BareMix => reads::mix(lab, report, Shape::TaoBare).await,
            Self::Baseline => baseline::run(lab, report).await,
            Self::Stack => stack::run(lab, report).await,
            Self::RoundTrips => round_trips::run(lab, report).await,
            Self::Pause => pause::run(lab, report),
            Self::ImportCost => import::cost(lab, report).await,
            Self::Unary => reads::unary(lab, report).await,
            Self::Memcached => memcached::run(lab, report).await,
            Self::Latency => latency::run(lab, report).await,
            Self::Writes => writes::run(lab, report).await,
            Self::Commits => commits::run(lab, report).await,
            Self::Memory => memory::run(lab, report).await,
            Self::Resident => eviction::resident(lab, report).await,
            Self::Scan => eviction::scan_resistance(lab, report).await,
            Self::Scale => scale::run(lab, report).await,
            Self::Page => page::run(lab, report).await,
            Self::Import => import::run(lab, report).await,
            Self::Telemetry => telemetry::run(lab, report).await,
        }
    }
}
