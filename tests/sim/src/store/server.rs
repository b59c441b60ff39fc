//! One SQL server: its tables, its binary log, its row locks, and what ails it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tao_check::{Fork, Record};
use tao_model::{Gap, Position, Shard};
use tao_store::{Lock, ReplicationStatus, Result, StoreError, Term};
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::Instant;

use super::tables::{Event, Tables};

const LOCK_WAIT: Duration = Duration::from_secs(2);

pub struct Server {
    pub host: String,
    id: u64,
    state: Mutex<State>,
    /// Told of each change to the state.
    pub changed: watch::Sender<()>,
    chronicle: Arc<Chronicle>,
}

pub struct State {
    pub tables: Tables,
    pub binlog: Vec<Event>,
    pub is_read_only: bool,
    pub ailments: Ailments,
    /// Counts its crashes, each of which ends every transaction.
    pub boot: u64,
    locks: BTreeMap<Shard, Arc<tokio::sync::Mutex<()>>>,
}

/// Each counts the faults of its kind that are under way.
#[derive(Default)]
pub struct Ailments {
    pub is_down: u32,
    pub drops_connections: u32,
    pub hides_commits: u32,
    /// A read takes its snapshot at once, but is slow to return.
    pub delays_reads: u32,
    /// It turns batches away as too large, or answers only part of them.
    pub is_cramped: u32,
    pub stops_replicating: u32,
}

/// All that any primary has committed, which no trimming or promotion takes back.
pub struct Chronicle {
    pub started: Instant,
    pub records: Mutex<Vec<Record>>,
    pub forks: Mutex<Vec<Fork>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Succession {
    Lossless,
    Forked,
    /// Forked if another server was the primary.
    Unknown,
}

pub fn unavailable<T>(cause: &str) -> Result<T> {
    Err(StoreError::Unavailable(cause.into()))
}

impl Server {
    pub fn new(host: &str, id: u64, tables: Tables, chronicle: &Arc<Chronicle>) -> Self {
        let (binlog, is_read_only, ailments, boot, locks) = Default::default();
        let state = Mutex::new(State { tables, binlog, is_read_only, ailments, boot, locks });
        Self {
            host: host.into(),
            id,
            state,
            changed: Default::default(),
            chronicle: Arc::clone(chronicle),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.send_replace(());
    }

    pub async fn until(&self, is_true: impl Fn(&State) -> bool) {
        _ = self.changed.subscribe().wait_for(|()| is_true(&self.state())).await;
    }

    pub fn crash(&self) {
        self.change(|state| {
            state.ailments.is_down += 1;
            state.boot += 1;
            state.locks.clear();
        });
    }

    pub fn replication_status(&self) -> ReplicationStatus {
        let State { is_read_only, tables: Tables { server_id, term, heartbeat_ms, .. }, .. } =
            *self.state();
        ReplicationStatus {
            is_read_only,
            is_primary_on_record: server_id == self.id,
            term,
            heartbeat_ms,
        }
    }

    pub async fn lock(&self, shards: &BTreeSet<Shard>) -> Result<Vec<OwnedMutexGuard<()>>> {
        let mut held = Vec::new();
        for shard in shards {
            let lock = Arc::clone(self.state().locks.entry(*shard).or_default());
            let guard = tokio::time::timeout(LOCK_WAIT, lock.lock_owned()).await;
            held.push(guard.map_err(|_| StoreError::Conflict("lock wait timeout".into()))?);
        }
        Ok(held)
    }

    /// Waits for all of the shards together, and then names those that others still hold.
    pub async fn try_lock(
        &self,
        shards: &BTreeSet<Shard>,
        wait: Duration,
    ) -> Result<Vec<OwnedMutexGuard<()>>> {
        let (deadline, mut held, mut locked) = (Instant::now() + wait, Vec::new(), Vec::new());
        for shard in shards {
            let lock = Arc::clone(self.state().locks.entry(*shard).or_default());
            match tokio::time::timeout_at(deadline, lock.lock_owned()).await {
                Ok(guard) => held.push(guard),
                Err(_) => locked.push(Lock::Shard(*shard)),
            }
        }
        if locked.is_empty() {
            Ok(held)
        } else {
            Err(StoreError::locked("a shard is locked".into(), locked))
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.state().is_read_only { unavailable("it is read-only") } else { Ok(()) }
    }

    /// As an administrator, whom `is_read_only` does not stop.
    pub fn commit(&self, event: Event) {
        let at = self.chronicle.started.elapsed();
        match &event {
            Event::Write(effects) => {
                let records =
                    effects.log.iter().cloned().map(|(mark, change)| Record { mark, change, at });
                self.chronicle.records.lock().extend(records);
            }
            &Event::Succession { epoch: Some(until), .. } => {
                let fork = |(&shard, &after)| Fork { shard, gap: Gap { after, until }, at };
                self.chronicle.forks.lock().extend(self.state().tables.positions.iter().map(fork));
            }
            _ => {}
        }
        self.change(|state| state.apply(event));
    }

    /// Records this server as the primary.
    pub async fn succeed(&self, how: Succession, now_us: u64) -> Result<()> {
        let shards = self.state().tables.positions.keys().copied().collect();
        let _held = self.lock(&shards).await?;
        let ReplicationStatus { is_primary_on_record, term: old, heartbeat_ms, .. } =
            self.replication_status();
        let (term, epoch) = match how {
            Succession::Unknown if is_primary_on_record => return Ok(()),
            Succession::Unknown if old.number == 0 => (Term { number: 1, forked_ms: 0 }, None),
            Succession::Lossless => (old.next(now_us, None), None),
            Succession::Forked | Succession::Unknown => {
                let last =
                    self.state().tables.positions.values().copied().max().unwrap_or_default();
                (old.next(now_us, Some(heartbeat_ms)), Some(last.plus(1).max(Position(now_us))))
            }
        };
        self.commit(Event::Succession { server_id: self.id, term, epoch });
        Ok(())
    }
}

impl State {
    pub fn is_up(&self) -> bool {
        self.ailments.is_down == 0
    }

    pub fn apply(&mut self, event: Event) {
        self.tables.apply(&event);
        self.binlog.push(event);
    }
}
