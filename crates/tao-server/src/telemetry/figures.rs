//! The metrics that are read off a server's stats at each scrape, and so cost nothing in between.

use std::collections::BTreeMap;

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use tao_proto::v1;

/// Families by name. One whose name ends in `_total` is a counter.
#[derive(Default)]
pub struct Figures(BTreeMap<&'static str, MetricFamily>);

/// A name, what it means, and its value.
type Figure = (&'static str, &'static str, f64);

fn seconds(ms: u64) -> f64 {
    ms as f64 / 1e3
}

impl Figures {
    pub fn new(is_ready: bool) -> Self {
        let mut figures = Self::default();
        figures.put(&[], &[("tao_ready", "1 if /readyz says so", is_ready.into())]);
        figures
    }

    #[rustfmt::skip]
    pub fn add(&mut self, stats: &v1::GetStatsResponse) {
        let server = ("server", if stats.follower.is_some() { "follower" } else { "leader" });
        self.put(&[server], &[
            ("tao_memory_limit_bytes", "The most that the arenas may hold", stats.memory_bytes as f64),
            ("tao_layout_version", "The version of the cluster file in force", stats.layout_version as f64),
        ]);
        for arena in &stats.arenas {
            // "(objects)" cannot collide with a type, since type names have no parentheses.
            let name = if arena.atype.is_empty() { "(objects)" } else { &arena.atype };
            self.put(&[("arena", name), server], &[
                ("tao_hits_total", "Reads answered from memory at once", arena.hits as f64),
                ("tao_misses_total", "Reads that had to wait", arena.misses as f64),
                ("tao_evictions_total", "Entries dropped to make room", arena.evictions as f64),
                ("tao_arena_items", "Entries held", arena.items as f64),
                ("tao_arena_bytes", "Memory taken, indexes included", arena.bytes as f64),
            ]);
        }
        if let Some(follower) = &stats.follower {
            self.put(&[], &[
                ("tao_stream_lag_seconds", "How stale its stalest shard may be", seconds(follower.stream_lag_ms)),
                ("tao_served_shards", "Shards whose changes it receives", follower.served_shards.into()),
                ("tao_cloned_shards", "Hot shards of others that it serves", follower.cloned_shards.into()),
                ("tao_streamed_changes_total", "Changes that leaders sent", follower.streamed_changes as f64),
                ("tao_forwarded_reads_total", "Reads passed to a follower", follower.forwarded_reads as f64),
            ]);
            for (role, peers) in [("leader", &follower.leaders), ("follower", &follower.followers)] {
                // A follower can be in two pools, such as the backup and the gutter. Report it
                // once.
                for (address, is_up) in BTreeMap::from_iter(peers.iter().map(|peer| (&peer.address, peer.up))) {
                    self.put(&[("peer", address), ("role", role)], &[("tao_peer_up", "1 if it answers", is_up.into())]);
                }
            }
        }
        for db in &stats.databases {
            self.put(&[("database", if db.name.is_empty() { "(default)" } else { &db.name })], &[
                ("tao_database_up", "1 if this region's copy can be used", (db.role != "unusable").into()),
                ("tao_database_writable", "1 unless all writes to it fail", db.write_fault.is_empty().into()),
                ("tao_database_primary", "1 if that copy is the primary", (db.role == "primary").into()),
                ("tao_replica_lag_seconds", "How far that copy is behind", seconds(db.lag_ms)),
                ("tao_database_fills_total", "Misses sent to it", db.fills as f64),
                ("tao_database_queries_total", "Queries and transactions begun", db.queries as f64),
                ("tao_database_running_queries", "Those under way", db.running_queries.into()),
                ("tao_database_max_queries", "This leader's cap on them", db.max_queries.into()),
                ("tao_relayed_calls_total", "Calls sent to the primary's region", db.relayed_calls as f64),
                ("tao_pending_repairs", "Pairs of shards with overdue inverses", db.pending_repairs.into()),
                ("tao_repairs_total", "Inverses that the repair job finished", db.repaired_intents as f64),
                ("tao_overdue_commits", "Abandoned commits that cannot be settled", db.overdue_commits.into()),
                ("tao_recovered_commits_total", "Abandoned commits finished or undone", db.recovered_commits as f64),
            ]);
        }
    }

    fn put(&mut self, labels: &[(&str, &str)], figures: &[Figure]) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        for &(name, help, value) in figures {
            let (family, mut metric) = (
                self.0.entry(name).or_default(),
                Metric::from_label(labels.iter().map(pair).collect()),
            );
            if name.ends_with("_total") {
                let mut counter = Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
                family.set_field_type(MetricType::GAUGE);
            }
            family.set_name(name.into());
            family.set_help(help.into());
            family.mut_metric().push(metric);
        }
    }

    pub fn into_families(self) -> impl Iterator<Item = MetricFamily> {
        self.0.into_values()
    }
}
