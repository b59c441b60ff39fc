//! `tao audit`: finds the servers, runs the audit and prints its report.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures_util::future::try_join_all;
use tao_admin::audit::{Audit, Primaries, Report, Scope, Score, Server};
use tao_leader::Clock;
use tao_model::{Address, Id, Item, ListKey, Schema, parse_timeout};

use tokio::time::Instant;

use crate::cluster::CatalogSettings;
use crate::remote::Connection;

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if something is wrong and was not repaired.

Examples:
  tao audit                         what was written in the last hour
  tao audit --since 0s --follow 1m  what is written in the next minute
  tao audit --all --repair          everything, after rows were changed by hand")]
pub struct AuditSettings {
    /// Check what was written within this time, as far as the log goes back
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    since: Duration,
    /// Go on checking new writes for this long
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    follow: Duration,
    /// Check every row and every cached item instead
    #[arg(long, conflicts_with_all = ["since", "follow", "id"])]
    all: bool,
    /// Check the objects and lists of these ids instead, with commas between them
    #[arg(long, value_delimiter = ',', conflicts_with_all = ["since", "follow"])]
    id: Vec<u64>,
    /// How long a write may take to reach every cache and its inverse
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = parse_timeout)]
    grace: Duration,
    /// Drop wrong copies, correct counts and unique values' claims, and make each inverse like the side of the smaller id
    #[arg(long)]
    repair: bool,
    /// The servers to check. By default those of the cluster file, or else --addr and its leaders
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    servers: Vec<Address>,
    #[command(flatten)]
    catalog: CatalogSettings,
}

pub async fn run(target: &Connection, settings: AuditSettings) -> anyhow::Result<()> {
    let primaries = settings.catalog.primaries().await?;
    let servers = connect(target, &settings.servers, &primaries).await;
    let servers = servers.map_err(|error| anyhow!("{error:#}; name the servers with --servers"))?;
    let (schema, clock) = (&primaries.catalog.schema, Clock::default());
    let mut audit = Audit::new(&primaries, &servers, settings.grace);
    let items: Vec<_> = settings.id.iter().flat_map(|id| items_of(Id(*id), schema)).collect();
    let since_ms = settings.since.as_millis().try_into().unwrap_or(i64::MAX);
    let (since_ms, started) = (clock.unix_ms().saturating_sub(since_ms), Instant::now());
    loop {
        let is_last = started.elapsed() >= settings.follow;
        let scope = match () {
            () if settings.all => Scope::Everything,
            () if items.is_empty() => Scope::WrittenSince(since_ms),
            () => Scope::Items(&items),
        };
        if let Err(error) = audit.round(scope).await {
            print(audit.report.lines(schema));
            return Err(error.context("the audit stopped early"));
        }
        if is_last {
            break;
        }
    }
    let report = audit.report;
    print(report.lines(schema));
    print(summary(&report, servers.len()));
    if report.total().wrong == 0 {
        return Ok(());
    }
    ensure!(settings.repair, "the audit found faults; add --repair to fix them");
    primaries.repair(&report.findings, clock.unix_ms()).await.context("cannot repair")?;
    let mut again = Audit::new(&primaries, &servers, settings.grace);
    again.round(Scope::Findings(&report.findings)).await?;
    print(again.report.lines(schema).into_iter().map(|line| format!("not repaired: {line}")));
    ensure!(again.report.total().wrong == 0, "some faults remain");
    let found = report.findings.len();
    ensure!(found as u64 == report.total().wrong, "repaired the first {found}; run this again");
    print([format!("repaired all {found}, and checked them again")]);
    Ok(())
}

fn print(lines: impl IntoIterator<Item = String>) {
    lines.into_iter().for_each(|line| _ = writeln!(std::io::stdout(), "{line}"));
}

fn items_of(id1: Id, schema: &Schema) -> impl Iterator<Item = Item> {
    let lists = schema.assoc_types().iter().map(move |atype| ListKey { id1, atype: atype.number });
    lists.map(Item::List).chain([Item::Object(id1)])
}

async fn connect(
    target: &Connection,
    named: &[Address],
    Primaries { catalog, .. }: &Primaries,
) -> anyhow::Result<Vec<Server>> {
    let network = target.network()?;
    let addresses = match named {
        [] => target.servers(&catalog.layout).await?,
        named => named.to_vec(),
    };
    try_join_all(addresses.into_iter().map(|at| Server::connect(&network, at, catalog.cluster)))
        .await
}

fn summary(report: &Report, servers: usize) -> Vec<String> {
    let line =
        |name: &str, Score { checked, wrong }| format!("{name:<14} {checked:>10} {wrong:>8}");
    let mut lines = vec![
        format!("{:<14} {:>10} {:>8}", "", "CHECKED", "WRONG"),
        line("cached copies", report.copies),
        line("objects, lists", report.items),
        line("inverses", report.pairs),
    ];
    if report.unique_values.checked > 0 {
        lines.push(line("unique values", report.unique_values));
    }
    if report.skipped > 0 {
        lines.push(format!("{} more copies changed while they were compared", report.skipped));
    }
    let Score { checked, wrong } = report.total();
    // Rounded down, so that only a clean audit shows 100%.
    lines.push(match ((checked - wrong) * 1_000_000).checked_div(checked) {
        Some(ppm) => format!("{:.4}% consistent, on {servers} servers", ppm as f64 / 1e4),
        None => "there was nothing to check; --all looks beyond recent writes".into(),
    });
    lines
}
