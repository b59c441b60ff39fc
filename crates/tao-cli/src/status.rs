//! `tao status`: the cluster as its servers report it.

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, v1};

use crate::output::{self, Format};
use crate::remote::Connection;

/// The time between the two samples from which rates are computed.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(
    after_help = "--addr may be a leader too. It exits with 1 if a server or database is down, or a database takes no writes.

Examples:
  tao status
  tao status --json  every counter"
)]
pub struct StatusSettings {
    #[command(flatten)]
    format: Format,
}

pub async fn run(
    target: &Connection,
    StatusSettings { format }: StatusSettings,
) -> anyhow::Result<()> {
    let mut service = StatsServiceClient::new(target.channel().await?)
        .max_decoding_message_size(PEER_MESSAGE_BYTES);
    let mut look = async || {
        target.answer(service.get_cluster_stats(v1::GetClusterStatsRequest::default())).await
    };
    let mut cluster = look().await?;
    if format.json {
        output::lines([serde_json::to_string(&cluster)?])?;
    } else {
        tokio::time::sleep(INTERVAL).await;
        let before = std::mem::replace(&mut cluster, look().await?);
        print(&before, &cluster)?;
    }
    let is_well = |server: &v1::ServerStats| {
        server
            .stats
            .as_ref()
            .is_some_and(|stats| stats.databases.iter().all(|db| db.role != "unusable"))
    };
    ensure!(cluster.servers.iter().all(is_well), "a server or database is down");
    let reports = cluster.servers.iter().filter_map(|server| server.stats.as_ref());
    if let Some(db) =
        reports.flat_map(|stats| &stats.databases).find(|db| !db.write_fault.is_empty())
    {
        let title = if db.name.is_empty() {
            "the database".into()
        } else {
            format!("database {}", db.name)
        };
        anyhow::bail!("{title} takes no writes: {}", db.write_fault);
    }
    Ok(())
}

fn print(
    before: &v1::GetClusterStatsResponse,
    now: &v1::GetClusterStatsResponse,
) -> anyhow::Result<()> {
    let header = |titles: &str| titles.split(',').map(String::from).collect();
    let mut servers = vec![header("REGION,TIER,ROLE,SERVER,READS/S,HITS,MEMORY,LAG,STATE")];
    let mut databases =
        vec![header("REGION,DATABASE,SEEN FROM,COPY,QUERIES/S,LAG,PENDING REPAIRS,WRITES")];
    for server in &now.servers {
        let names =
            [&server.region, &server.tier, &server.role, &server.address].map(|name| or_dash(name));
        let Some(stats) = &server.stats else {
            let blanks = ["-"; 4].map(String::from);
            servers.push(
                names
                    .into_iter()
                    .chain(blanks)
                    .chain([format!("down: {}", server.error)])
                    .collect(),
            );
            continue;
        };
        let earlier = before
            .servers
            .iter()
            .find(|it| it.address == server.address)
            .and_then(|it| it.stats.as_ref());
        let span = Span { before: earlier.filter(|it| it.uptime_ms < stats.uptime_ms), now: stats };
        servers.push(names.into_iter().chain(span.cells()).collect());
        for db in &stats.databases {
            let queries = span.rate(|stats| {
                stats.databases.iter().filter(|it| it.name == db.name).map(|it| it.queries).sum()
            });
            let names =
                [&server.region, &db.name, &server.address, &db.role].map(|name| or_dash(name));
            let figures = [
                format!("{queries:.0}"),
                format!("{} ms", db.lag_ms),
                db.pending_repairs.to_string(),
                if db.write_fault.is_empty() { "ok" } else { "FAILING" }.into(),
            ];
            databases.push(names.into_iter().chain(figures).collect());
        }
    }
    output::lines([format!("cluster {}\n", now.cluster_id.escape_debug())])?;
    output::table(servers)?;
    output::lines([""])?;
    output::table(databases)
}

fn or_dash(name: &str) -> String {
    if name.is_empty() { "-" } else { name }.into()
}

/// A server's stats between two samples, or since its start if it has restarted.
struct Span<'a> {
    before: Option<&'a v1::GetStatsResponse>,
    now: &'a v1::GetStatsResponse,
}

impl Span<'_> {
    fn rate(&self, counter: impl Fn(&v1::GetStatsResponse) -> u64) -> f64 {
        let ms = self.now.uptime_ms - self.before.map_or(0, |before| before.uptime_ms);
        counter(self.now).saturating_sub(self.before.map_or(0, &counter)) as f64 * 1e3
            / ms.max(1) as f64
    }

    fn cells(&self) -> [String; 5] {
        let hits = self.rate(|stats| stats.arenas.iter().map(|arena| arena.hits).sum());
        let reads = hits + self.rate(|stats| stats.arenas.iter().map(|arena| arena.misses).sum());
        let bytes = ByteSize(self.now.arenas.iter().map(|arena| arena.bytes).sum());
        let follower = self.now.follower.as_ref();
        let is_cut_off = follower.is_some_and(|it| !it.leaders.iter().any(|leader| leader.up));
        [
            format!("{reads:.0}"),
            if reads > 0.0 { format!("{:.1}%", 100.0 * hits / reads) } else { "-".into() },
            format!("{bytes} of {}", ByteSize(self.now.memory_bytes)),
            follower.map_or("-".into(), |follower| format!("{} ms", follower.stream_lag_ms)),
            if is_cut_off { "up, without a leader" } else { "up" }.into(),
        ]
    }
}
