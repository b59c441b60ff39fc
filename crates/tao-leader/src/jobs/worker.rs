//! What all kinds of job share: reading their rows, deciding whose turn it is, and committing a step.

use std::sync::Arc;

use tao_model::{
    Address, Answer, Assoc, AssocKey, Catalog, Condition, Error, Event, ListKey, Mutation,
    Progress, Query, Reason, Result, Shard, Window, Write, owner,
};
use tao_rpc::Deadline;

use super::pacer::Pacer;
use crate::changelog::Changelog;
use crate::topology::databases::Databases;
use crate::write::router::Router;

/// The most rows in one step. A write that arrives during a step waits for it.
pub const STEP_ROWS: u32 = 32;
/// A job is left to its shard's owner, or to the leader that took its last step, for this long.
pub const TAKEOVER_MS: i64 = 800;
/// The pause of a job that cannot go on, such as for a reason that a person must remove.
pub const PROBLEM_PAUSE_MS: i64 = 3000;
/// The rows that timers may delete at once, which is enough for thousands a second.
const TIMER_ROWS: u32 = 256;

pub struct Worker {
    pub databases: Arc<Databases>,
    pub changelog: Arc<Changelog>,
    pub router: Router,
    address: Option<Address>,
    runner: u64,
    /// Timers have deadlines, so they neither rest nor wait for other jobs.
    pub timer_pacer: Pacer,
    pacer: Pacer,
}

/// A purge or a backfill, as this leader last saw or stored it.
pub struct Job {
    pub key: AssocKey,
    /// `None` if the job has no row yet.
    stored: Option<Progress>,
    pub due_ms: i64,
    /// The rows to take in the next step.
    pub step_rows: u32,
}

/// What one step changes.
#[derive(Default)]
pub struct Step {
    pub conditions: Vec<Condition>,
    pub mutations: Vec<Mutation>,
    /// `None` deletes the job's row.
    pub progress: Option<Progress>,
    /// Whether the row is to stay as a record that the job is done.
    pub is_last: bool,
}

impl Job {
    pub fn new(key: AssocKey, row: Option<&Assoc>) -> Result<Self> {
        let stored = row.map(|it| Progress::decode(&it.fields)).transpose()?;
        Ok(Self { key, stored, due_ms: row.map_or(i64::MIN, |it| it.time), step_rows: STEP_ROWS })
    }

    pub fn exists(&self) -> bool {
        self.stored.is_some()
    }

    pub fn progress(&self) -> Progress {
        self.stored.clone().unwrap_or_default()
    }
}

impl Worker {
    pub fn new(
        databases: &Arc<Databases>,
        changelog: &Arc<Changelog>,
        router: &Router,
        address: Option<Address>,
    ) -> Self {
        Self {
            databases: Arc::clone(databases),
            changelog: Arc::clone(changelog),
            router: router.clone(),
            address,
            runner: rand::random_range(1..=u64::MAX),
            timer_pacer: Pacer::new(TIMER_ROWS, 0),
            pacer: Pacer::new(STEP_ROWS, 1),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.databases.placement().catalog)
    }

    pub fn now_ms(&self) -> i64 {
        self.databases.placement().catalog_database().clock.unix_ms()
    }

    /// How long this leader leaves what is due on a shard to the shard's owner.
    pub fn delay_ms(&self, shard: Shard) -> i64 {
        let (placement, me) = (self.databases.placement(), self.address.as_ref());
        let region = me.and_then(|me| placement.catalog.layout.region_of(me));
        if region.is_none_or(|region| owner(&region.leaders, shard) == me) {
            0
        } else {
            TAKEOVER_MS
        }
    }

    /// Whether this leader should take a job's next step now.
    pub fn is_my_turn(&self, job: &Job) -> bool {
        let shard = self.databases.sharding().shard(job.key.list.id1);
        let delay_ms = match job.progress().runner {
            0 => self.delay_ms(shard),
            runner if runner == self.runner => 0,
            _ => TAKEOVER_MS,
        };
        job.due_ms.saturating_add(delay_ms) <= self.now_ms()
            && self.databases.is_nearest_primary(shard)
    }

    /// Reads a page from the database, past the cache.
    pub async fn page(&self, list: ListKey, window: Window) -> Result<Vec<Assoc>> {
        let database = self.databases.of(self.databases.sharding().shard(list.id1));
        entries(database.readers.read(&Query::Range { list, window }, Deadline::NONE).await?.answer)
    }

    /// Commits a step unless the job's row has changed, and returns whether it did. A step that is
    /// refused is tried again with fewer rows, until the one row at fault is recorded as the problem.
    pub async fn commit(&self, job: &mut Job, step: Step, catalog: &Arc<Catalog>) -> Result<bool> {
        let rows = step.mutations.len();
        let due_ms = |now_ms| if step.is_last { i64::MAX } else { now_ms };
        let progress = step.progress.map(|it| Progress { problem: String::new(), ..it });
        let write =
            Write { conditions: step.conditions, mutations: step.mutations, ..Write::default() };
        let error = match self
            .pacer
            .run(rows, async {
                self.store(job, write, progress, due_ms(self.now_ms()), catalog).await
            })
            .await
        {
            Ok(()) => {
                job.step_rows = STEP_ROWS.min(job.step_rows * 2);
                return Ok(true);
            }
            Err(error)
                if error.reason.is_retryable() || error.reason == Reason::ConditionFailed =>
            {
                return Err(error);
            }
            Err(error) => error,
        };
        if job.step_rows > 1 {
            job.step_rows /= 2;
        } else {
            let problem =
                error.message.split_once(": ").filter(|_| error.metadata.contains_key("write"));
            let problem = problem.map_or(&*error.message, |(_, cause)| cause).to_owned();
            self.pause(job, problem, catalog).await?;
        }
        Ok(false)
    }

    /// Moves a job behind the others of its shard for a while.
    pub async fn pause(
        &self,
        job: &mut Job,
        problem: String,
        catalog: &Arc<Catalog>,
    ) -> Result<()> {
        let (progress, due_ms) =
            (Progress { problem, ..job.progress() }, self.now_ms() + PROBLEM_PAUSE_MS);
        self.pacer.run(1, self.store(job, Write::default(), Some(progress), due_ms, catalog)).await
    }

    async fn store(
        &self,
        job: &mut Job,
        mut write: Write,
        progress: Option<Progress>,
        due_ms: i64,
        catalog: &Arc<Catalog>,
    ) -> Result<()> {
        let (key, old) = (job.key, job.progress());
        let progress = progress
            .map(|it| Progress { runner: self.runner, step: old.step, ..it }.next(self.now_ms()));
        write.conditions.push(if job.exists() {
            Condition::Assoc { key, fields: old.guard() }
        } else {
            Condition::NoAssoc { key }
        });
        // The first mutation makes the job's own database decide the commit.
        write.mutations.insert(
            0,
            progress.as_ref().map_or(Mutation::DeleteAssoc { key }, |it| Mutation::AddAssoc {
                key,
                time: Some(due_ms),
                fields: it.encode(),
                if_absent: false,
            }),
        );
        self.router.write_for_job(write, catalog).await?;
        if ![0, self.runner].contains(&old.runner) {
            tracing::debug!(name: Event::JobTakenOver.into_str(), "a job was taken over from another leader");
        }
        (job.stored, job.due_ms) = (progress, due_ms);
        Ok(())
    }
}

pub fn entries(answer: Answer) -> Result<Vec<Assoc>> {
    if let Answer::Page { assocs, .. } = answer { Ok(assocs) } else { Err(Error::wrong_reply()) }
}
