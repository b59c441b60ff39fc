//! The longest wait of a hit in a full cache of 8 GiB, while another core fills and evicts entries,
//! drops shards, changes the budgets and takes a snapshot. The cache runs in this process, since no
//! database could fill it in a few seconds.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tao_cache::{Cache, Lookup, Now, Visit};
use tao_model::*;

use crate::cores::{SERVER_CORE, pin_thread};
use crate::lab::Lab;
use crate::report::Report;
use crate::report::Target::AtMost;

const NOW: Now = Now(0);
/// The reader keeps reading these ids, so that they stay cached.
const HOT_IDS: u64 = 100_000;

pub fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let (sharding, memory_bytes) = (Sharding::default(), lab.size(8 << 30));
    let cache =
        &Cache::new(sharding, &Schema::default().evolve("[assocs.a]")?, memory_bytes as usize, 1);
    let mut churn =
        Churn { cache, ids: 0.., fields: vec![7; 20_000].into(), longest: Duration::ZERO };
    let used_bytes = || cache.stats().iter().map(|arena| arena.bytes).sum::<u64>();
    while used_bytes() < memory_bytes / 100 * 98 {
        (0..100_000).for_each(|_| churn.fill());
    }
    let next_ids = std::mem::replace(&mut churn.ids, 0..);
    for id in 0..HOT_IDS {
        churn.fill();
        hit(cache, id);
    }
    churn.ids = next_ids;
    let started = Instant::now();
    ensure!(!cache.items(Shard(0)).is_empty(), "the cache is empty");
    let walk = started.elapsed();

    churn.longest = Duration::ZERO;
    let (waited, hits) = longest_wait(cache, || churn.run(sharding))?;
    // The machine's own pauses, while the other core is busy but leaves the cache alone.
    let (started, time) = (Instant::now(), 5 * lab.round());
    let (noise, _) = longest_wait(cache, || while started.elapsed() < time {})?;
    ensure!(hits > HOT_IDS, "only {hits} reads were hits");
    let figures = format!(
        "among {hits} hits; the longest step took {:.2?}, and a walk of one stripe {walk:.1?}; without churn the longest wait was {noise:.2?}",
        churn.longest
    );
    let bound_ms = (walk.as_secs_f64() * 1e3 / 50.0).max(2.0);
    report.add(
        "Longest wait of a hit in a full cache",
        &figures,
        waited.as_secs_f64() * 1e3,
        " ms",
        AtMost(bound_ms),
    );
    Ok(())
}

/// Reads on the other core for as long as `work` runs. Returns the longest read, and the hits.
fn longest_wait(cache: &Cache, work: impl FnOnce()) -> anyhow::Result<(Duration, u64)> {
    let is_done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let reader = scope.spawn(move || {
            pin_thread(SERVER_CORE)?;
            let (mut longest, mut hits) = (Duration::ZERO, 0_u64);
            for id in (0..HOT_IDS).cycle().take_while(|_| !is_done.load(Relaxed)) {
                let started = Instant::now();
                hits += u64::from(hit(cache, id));
                longest = longest.max(started.elapsed());
            }
            Ok((longest, hits))
        });
        work();
        is_done.store(true, Relaxed);
        reader.join().ok().context("the reader has panicked")?
    })
}

/// A third each of objects, short lists and counts. One object in 300 is large.
fn query(id: u64) -> Query {
    let list = ListKey { id1: Id(id), atype: Atype(0) };
    [Query::Object(Id(id)), Query::Head { list, len: 128 }, Query::Count(list)][id as usize % 3]
        .clone()
}

fn hit(cache: &Cache, id: u64) -> bool {
    matches!(cache.read(&query(id), NOW, Visit::First, |_, _| ()), Lookup::Hit { .. })
}

struct Churn<'a> {
    cache: &'a Cache,
    ids: std::ops::RangeFrom<u64>,
    fields: tonic::codegen::Bytes,
    /// The longest call of the cache, which is an upper bound on any time for which a lock is held.
    longest: Duration,
}

impl Churn<'_> {
    /// Snapshots every stripe, and keeps filling between any two steps.
    fn run(&mut self, sharding: Sharding) {
        let all: Vec<_> = sharding.shards().collect();
        for (number, (mut scan, shards)) in self.cache.scans(&all).into_iter().enumerate() {
            while let Some(keys) = self.step(|cache| cache.next_keys(&mut scan, NOW)) {
                let is_here =
                    |key: &tao_cache::Key| sharding.shard(key.query.item().id()) == shards[0];
                let mut keys = keys.into_iter().filter(is_here).peekable();
                while keys.peek().is_some() {
                    self.step(|cache| cache.export(shards[0], &mut keys, 64 << 10, NOW));
                }
                (0..100).for_each(|_| self.fill());
            }
            let shard = all[scramble(number as u64) as usize % all.len()];
            if number % 32 == 0 {
                let body = UpdateBody::Reset { gaps: Vec::new() };
                self.step(|cache| {
                    cache.apply(&[Update { shard, head: cache.position(shard).plus(1), body }], NOW)
                });
            } else if number % 32 == 16 {
                // This call takes every stripe's lock in turn, so it is no single step.
                self.cache
                    .apportion(&Vec::from_iter(all.iter().copied().filter(|it| *it != shard)));
            }
            while self.cache.needs_maintenance() {
                self.step(Cache::maintain);
            }
        }
    }

    fn fill(&mut self) {
        let id = self.ids.next().unwrap_or_default();
        let (query, random) = (query(id), scramble(id));
        let fields = |bytes: u64| Fields::from_encoded(self.fields.slice(..bytes as usize));
        let answer = match query {
            Query::Object(id) => {
                let fields = fields(if random % 300 == 0 { 20_000 } else { random % 1346 });
                Answer::Object(Some(Object {
                    id,
                    otype: Otype(0),
                    version: Version(1),
                    created_ms: 0,
                    fields,
                }))
            }
            Query::Head { .. } => {
                let count = if random % 100 == 0 { 100 } else { 1 + random % 5 };
                let entry = |n: u64| Assoc {
                    id2: Id(id ^ n),
                    time: -n.cast_signed(),
                    fields: fields(random % 120),
                };
                Answer::Head { assocs: (0..count).map(entry).collect(), count }
            }
            _ => Answer::Count(random % 3),
        };
        self.step(|cache| {
            let lease = cache.lease(query.item());
            let position = lease.position();
            cache.fill(lease, query, Reading { answer, position }, true, NOW)
        });
    }

    fn step<R>(&mut self, call: impl FnOnce(&Cache) -> R) -> R {
        let started = Instant::now();
        let result = call(self.cache);
        self.longest = self.longest.max(started.elapsed());
        result
    }
}
