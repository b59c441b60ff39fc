//! The one process that may write. It holds the checkpoint by writing it, and others wait while it does.
//!
//! A process that only seemed dead does no harm when it wakes, since its commits name an old version.

use std::time::Duration;

use anyhow::{Context, anyhow};
use tao_client::{Commit, Condition, Patch, Reason, WriteResult};
use tokio::time::{Instant, sleep};

use crate::checkpoint::{Checkpoint, Phase};
use crate::failure::{self, Again};
use crate::item::Item;
use crate::job::Job;
use crate::mapping::Mapping;

/// The checkpoint is written at least this often.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// The checkpoint takes the hundredth write.
pub const COMMIT_ITEMS: usize = 99;
pub const COMMIT_BYTES: usize = 3 << 19;
const TAKEOVER: Duration = Duration::from_secs(2);
/// A copy has longer steps, and a takeover makes it begin again.
const COPY_TAKEOVER: Duration = Duration::from_secs(10);
const MAX_DOUBLINGS: u32 = 4;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Writer<'a> {
    pub job: &'a Job,
    /// As it is stored, if this process holds it. `sync back` advances its position here between saves.
    pub checkpoint: Checkpoint,
    written_at: Instant,
    is_holding: bool,
    /// How often this process has taken the checkpoint from one that seemed dead. Each time doubles its next
    /// wait, or two processes on a slow machine would take it from each other for ever.
    takeovers: u32,
}

impl<'a> Writer<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self {
            job,
            checkpoint: Checkpoint::default(),
            written_at: Instant::now(),
            is_holding: false,
            takeovers: 0,
        }
    }

    /// Runs `work` again after each failure that may pass. Any other failure is noted in the checkpoint.
    pub async fn persist(
        &mut self,
        mut work: impl AsyncFnMut(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        loop {
            let result = work(self).await;
            if let Some(error) = result.as_ref().err().filter(|it| failure::is_temporary(it)) {
                tracing::warn!("trying again: {error:#}");
                sleep(RETRY_PAUSE).await;
                continue;
            }
            if self.is_holding {
                let problem =
                    result.as_ref().err().map_or(String::new(), |error| format!("{error:#}"));
                _ = self
                    .save(Checkpoint { problem, is_held: false, ..self.checkpoint.clone() })
                    .await;
            }
            return result;
        }
    }

    /// Returns the stored checkpoint once no other process holds it, or as soon as `ends_wait` holds for it.
    pub async fn wait_for_turn(
        &mut self,
        ends_wait: impl Fn(&Checkpoint) -> bool,
    ) -> anyhow::Result<Checkpoint> {
        let (mut seen, mut since, mut has_said) = (None, Instant::now(), false);
        loop {
            let stored = self.job.checkpoint().await?;
            let silence = if stored.phase == Phase::Copying { COPY_TAKEOVER } else { TAKEOVER };
            let is_silent =
                seen == Some(stored.version) && since.elapsed() > silence * (1 << self.takeovers);
            self.takeovers = MAX_DOUBLINGS.min(self.takeovers + u32::from(is_silent));
            if is_silent
                || !stored.is_held
                || stored.version == self.checkpoint.version
                || ends_wait(&stored)
            {
                return Ok(stored);
            } else if let Some(earlier) = seen.replace(stored.version)
                && earlier != stored.version
            {
                since = Instant::now();
                if !std::mem::replace(&mut has_said, true) {
                    tracing::info!("another process is syncing; standing by");
                }
            }
            sleep(HEARTBEAT / 5).await;
        }
    }

    /// Fails the next commit of the process that holds the checkpoint. A busy one would otherwise win every race for it.
    pub async fn interrupt(&self) -> anyhow::Result<()> {
        match self
            .job
            .client
            .write(Patch::new().increment("replaces", 1).of(self.job.config.checkpoint_id))
            .await
        {
            Err(error) if error.reason != Reason::NoObject => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Stores a checkpoint that has been read and changed, and holds it from then on.
    pub async fn take(&mut self, stored: Checkpoint) -> anyhow::Result<()> {
        self.save(Checkpoint { problem: String::new(), is_held: true, ..stored }).await
    }

    pub async fn save(&mut self, next: Checkpoint) -> anyhow::Result<()> {
        let results = self
            .job
            .client
            .commit(self.commit_of(&next)?)
            .await
            .map_err(|error| self.explain(error, None))?;
        self.adopt(next, &results)
    }

    pub fn is_due(&self) -> bool {
        self.written_at.elapsed() >= HEARTBEAT
    }

    /// Commits the items together with the next checkpoint.
    pub async fn advance(
        &mut self,
        mapping: &Mapping,
        items: &[Item],
        next: Checkpoint,
    ) -> anyhow::Result<()> {
        match self.commit(mapping, self.commit_of(&next)?, items).await? {
            Some(results) => self.adopt(next, &results),
            None => {
                self.write(mapping, items).await?;
                self.save(next).await
            }
        }
    }

    /// Commits the items if the checkpoint is unchanged, in several commits if they must be.
    pub async fn write(&self, mapping: &Mapping, items: &[Item]) -> anyhow::Result<()> {
        let mut parts = vec![items];
        while let Some(part) = parts.pop() {
            if self.commit(mapping, self.guarded(self.checkpoint.version), part).await?.is_none() {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
        }
        Ok(())
    }

    fn guarded(&self, version: u64) -> Commit {
        let id = self.job.config.checkpoint_id;
        Commit::new().by_sync().require(if version == 0 {
            Condition::no_object(id)
        } else {
            Condition::version(id, version)
        })
    }

    fn commit_of(&self, next: &Checkpoint) -> anyhow::Result<Commit> {
        Ok(self.guarded(next.version).write(next.write(self.job.config.checkpoint_id)?))
    }

    fn adopt(&mut self, next: Checkpoint, results: &[WriteResult]) -> anyhow::Result<()> {
        let Some(WriteResult::AddedObject(added)) = results.first() else {
            anyhow::bail!("the checkpoint was not written")
        };
        (self.checkpoint, self.written_at, self.is_holding) =
            (Checkpoint { version: added.version, ..next }, Instant::now(), true);
        self.job.observe(&self.checkpoint);
        Ok(())
    }

    /// Adds the items to a commit, and makes it. `None` if several items are too large together.
    async fn commit(
        &self,
        mapping: &Mapping,
        base: Commit,
        items: &[Item],
    ) -> anyhow::Result<Option<Vec<WriteResult>>> {
        let has_checkpoint = base != self.guarded(self.checkpoint.version);
        // A repeat of a commit without the checkpoint changes nothing, so it needs no receipt.
        let client = if has_checkpoint {
            self.job.client.clone()
        } else {
            self.job.client.without_request_ids()
        };
        let mut clashes = 0;
        loop {
            let commit = items
                .iter()
                .fold(base.clone(), |commit, item| commit.write(mapping.write(item.clone())));
            let error = match client.commit(commit).await {
                Ok(results) => return Ok(Some(results)),
                Err(error) => error,
            };
            let item = error
                .write()
                .and_then(|index| items.get(index.checked_sub(has_checkpoint.into())?));
            match (error.reason, item, error.field()) {
                (Reason::OverLimit, ..) if items.len() > 1 => return Ok(None),
                (Reason::NotUnique, Some(item), Some(field)) if clashes < 3 * items.len() => {
                    self.release(mapping, item, field).await?
                }
                _ => {
                    let item = item.or(items.first().filter(|_| items.len() == 1));
                    return Err(self.explain(
                        error,
                        item.map(|it| mapping.tables[it.key.table].describe(it.key.row())),
                    ));
                }
            }
            clashes += 1;
        }
    }

    /// Takes a unique value from the object that has it. The source's unique index shows that this object
    /// is behind or ahead, so the copy or the log is going to write it again.
    async fn release(&self, mapping: &Mapping, item: &Item, field: &str) -> anyhow::Result<()> {
        let value = item
            .content
            .as_ref()
            .and_then(|it| it.fields.get(field))
            .context("a value that is not set has clashed")?;
        let Some(holder) = self
            .job
            .client
            .obj_lookup(&mapping.tables[item.key.table].type_name, field, value.clone())
            .await?
        else {
            return Ok(());
        };
        let patch = Patch::new().remove(field).if_version(holder.version).of(holder.id);
        match self.job.client.commit(self.guarded(self.checkpoint.version).write(patch)).await {
            Err(error) if !matches!(error.reason, Reason::VersionMismatch | Reason::NoObject) => {
                Err(self.explain(error, None))
            }
            _ => Ok(()),
        }
    }

    fn explain(&self, error: tao_client::Error, row: Option<String>) -> anyhow::Error {
        let remedy = match error.reason {
            Reason::ConditionFailed => {
                return Again("another process has taken the checkpoint").into();
            }
            _ if error.is_retryable() => return error.into(),
            Reason::IdTaken => "; give the table an id_offset of its own",
            Reason::OverLimit => "; leave its large column out",
            _ => "",
        };
        let cause = error
            .message
            .split_once(": ")
            .filter(|_| error.write().is_some())
            .map_or(&*error.message, |(_, cause)| cause);
        anyhow!("{}: {cause}{remedy}", row.unwrap_or("the cluster refuses a commit".into()))
    }
}
