//! Visits each list of jobs when it is due, on the shards whose primary no leader is nearer to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tao_model::{Address, JobKind, ListKey, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::worker::Worker;
use super::{backfill, listing, purge, timers};
use crate::changelog::Changelog;
use crate::topology::databases::Databases;
use crate::topology::schema_change;
use crate::write::router::Router;

/// What falls due within this time starts together, and so shares statements.
const TICK: Duration = Duration::from_millis(20);
/// A new primary or schema is noticed within this time.
const LONGEST_SLEEP_MS: i64 = 250;
const RETRY_MS: i64 = 250;
/// A step that only a person can put right is tried, and logged, this often.
const REFUSED_RETRY_MS: i64 = 5000;
/// Lets every leader hear of a schema before its backfill begins.
const BACKFILL_DELAY_MS: i64 = 300;
const BACKFILL_POLL: Duration = Duration::from_millis(500);

struct Scheduler {
    worker: Arc<Worker>,
    tasks: JoinSet<()>,
    /// The lists that may be visited at once. Each kind has its own, so that none starves another.
    purges: Arc<Semaphore>,
    backfills: Arc<Semaphore>,
    timers: Arc<Semaphore>,
    schema_version: u64,
}

pub async fn run(
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
    router: Router,
    address: Option<Address>,
) {
    let worker = Arc::new(Worker::new(&databases, &changelog, &router, address));
    let [purges, backfills, timers] = [64, 4, 256].map(|lists| Arc::new(Semaphore::new(lists)));
    let mut tasks = JoinSet::new();
    tasks.spawn(finish_backfills(Arc::clone(&worker)));
    let mut scheduler = Scheduler { worker, tasks, purges, backfills, timers, schema_version: 0 };
    loop {
        while scheduler.tasks.try_join_next().is_some() {}
        scheduler.follow_schema();
        scheduler.discover();
        let idle = scheduler.start_due();
        sleep(TICK).await;
        _ = timeout(idle.saturating_sub(TICK), changelog.feed.agenda.changed.notified()).await;
    }
}

impl Scheduler {
    fn follow_schema(&mut self) {
        let (catalog, agenda) = (self.worker.catalog(), &self.worker.changelog.feed.agenda);
        if std::mem::replace(&mut self.schema_version, catalog.schema_version())
            == catalog.schema_version()
        {
            return;
        }
        if catalog.schema.backfill().types.is_empty() {
            // A backfill that has just ended has left rows to delete.
            return agenda.forget(catalog.sharding.shards());
        }
        for shard in catalog.sharding.shards() {
            agenda.schedule(
                JobKind::Backfill.list(shard, catalog.sharding),
                self.worker.now_ms() + BACKFILL_DELAY_MS,
            );
        }
    }

    /// Asks the databases which lists of jobs the shards have whose changes were not all seen.
    fn discover(&mut self) {
        let (catalog, mut by_database) = (self.worker.catalog(), BTreeMap::<_, Vec<_>>::new());
        for shard in self
            .worker
            .changelog
            .feed
            .agenda
            .take_unknown(|shard| self.worker.databases.is_nearest_primary(shard))
        {
            by_database.entry(catalog.layout.database_of(shard)).or_default().push(shard);
        }
        for shards in by_database.into_values() {
            let (worker, catalog) = (Arc::clone(&self.worker), Arc::clone(&catalog));
            self.tasks.spawn(async move {
                let agenda = &worker.changelog.feed.agenda;
                let Ok(lists) = listing::job_lists(&worker.databases, &shards).await else {
                    sleep(Duration::from_millis(RETRY_MS as u64)).await;
                    return agenda.forget(shards);
                };
                lists.into_keys().for_each(|list| agenda.schedule(list, worker.now_ms()));
                // A database that has lost writes may have lost the record of a backfill.
                for shard in
                    shards.into_iter().filter(|_| !catalog.schema.backfill().types.is_empty())
                {
                    agenda.schedule(
                        JobKind::Backfill.list(shard, catalog.sharding),
                        worker.now_ms() + BACKFILL_DELAY_MS,
                    );
                }
            });
        }
    }

    /// Starts visits to the lists that are due, the longest overdue first. Returns the time until the next.
    fn start_due(&mut self) -> Duration {
        let (worker, mut due) = (Arc::clone(&self.worker), Vec::new());
        let (now_ms, sharding, mut idle_ms) =
            (worker.now_ms(), worker.databases.sharding(), LONGEST_SLEEP_MS);
        for (due_ms, list) in worker.changelog.feed.agenda.waiting() {
            let (shard, mut left_ms) = (sharding.shard(list.id1), due_ms.saturating_sub(now_ms));
            if left_ms < idle_ms && worker.databases.is_nearest_primary(shard) {
                left_ms = left_ms.saturating_add(worker.delay_ms(shard));
                if left_ms <= 0 {
                    due.push((left_ms, list))
                } else {
                    idle_ms = idle_ms.min(left_ms)
                }
            }
        }
        due.sort_unstable();
        for (_, list) in due {
            let slots = match JobKind::of(list.atype) {
                Some(JobKind::Purge) => &self.purges,
                Some(JobKind::Backfill) => &self.backfills,
                Some(JobKind::ObjectTimer | JobKind::ListTimer(_)) | None => &self.timers,
            };
            let Ok(slot) = Arc::clone(slots).try_acquire_owned() else { continue };
            worker.changelog.feed.agenda.take(list);
            let worker = Arc::clone(&worker);
            self.tasks.spawn(async move {
                let next_ms = visit(&worker, list).await;
                drop(slot);
                worker.changelog.feed.agenda.give_back(list, next_ms);
            });
        }
        Duration::from_millis(idle_ms as u64)
    }
}

/// Returns when to visit the list again.
async fn visit(worker: &Worker, list: ListKey) -> Option<i64> {
    let visited = match JobKind::of(list.atype)? {
        JobKind::Purge => purge::visit(worker, list).await,
        JobKind::Backfill => backfill::visit(worker, list).await,
        JobKind::ObjectTimer | JobKind::ListTimer(_) => timers::visit(worker, list).await,
    };
    visited.unwrap_or_else(|error| {
        if error.reason.is_retryable() || error.reason == tao_model::Reason::ConditionFailed {
            tracing::debug!("a job must wait: {error}");
            return Some(worker.now_ms() + RETRY_MS);
        }
        tracing::warn!(
            "a job on shard {} cannot go on: {error}",
            worker.databases.sharding().shard(list.id1).0
        );
        Some(worker.now_ms() + REFUSED_RETRY_MS)
    })
}

/// Stores the schema that follows a backfill, once every shard is done.
async fn finish_backfills(worker: Arc<Worker>) {
    let finish = async || -> Result<()> {
        let placement = Arc::clone(&worker.databases.placement());
        let backfill = placement.catalog.schema.backfill();
        if !backfill.types.is_empty()
            && placement.catalog_database().check_primary().is_ok()
            && listing::is_backfilled(&worker.databases, backfill.round).await?
        {
            schema_change::finish_backfill(&worker.router.executor, backfill.round).await?;
        }
        Ok(())
    };
    loop {
        sleep(BACKFILL_POLL).await;
        if let Err(error) = finish().await {
            tracing::debug!("cannot finish the backfill yet: {error}");
        }
    }
}
