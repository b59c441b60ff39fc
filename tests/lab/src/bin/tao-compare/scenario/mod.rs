//! What is measured. `docs/performance.md` explains each scenario.

mod eviction;
mod import;
mod latency;
mod memory;
mod page;
mod reads;
mod scale;
mod telemetry;
mod writes;

use crate::lab::Lab;
use crate::report::Report;

/// Enough for every dataset, so that nothing is evicted.
const ROOMY: &str = "1GiB";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    Ranges,
    Mix,
    Unary,
    Latency,
    Writes,
    Memory,
    Resident,
    Scan,
    Scale,
    Page,
    Import,
    Telemetry,
}

impl Scenario {
    pub async fn run(self, lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
        match self {
            Self::Ranges => reads::ranges(lab, report).await,
            Self::Mix => reads::mix(lab, report).await,
            Self::Unary => reads::unary(lab, report).await,
            Self::Latency => latency::run(lab, report).await,
            Self::Writes => writes::run(lab, report).await,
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
