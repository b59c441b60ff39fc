//! This region's copy of one database, and all the state that a leader keeps for it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tao_model::{Catalog, Cause, Error, Result};
use tao_rpc::Deadline;
use tao_store::{Store, Term};
use tokio::sync::{oneshot, watch};

use super::limiter::Limiter;
use crate::changelog::activity::Activity;
use crate::pending_reply::PendingReply;
use crate::read::readers::Readers;
use crate::replication::role::{KnownStatus, Role};
use crate::write::health::WriteHealth;
use crate::write::lanes::Lanes;
use crate::write::outbox::Outbox;
use crate::{Clock, LeaderOptions};

/// The time that a call may spend in a queue, on top of its work or its wait for a lock.
const QUEUE_TIME: Duration = Duration::from_secs(3);

pub struct Database {
    /// The URL in the cluster file. `None` for the catalog's database, whose URL is `--db`.
    pub url: Option<String>,
    pub store: Arc<dyn Store>,
    pub limiter: Arc<Limiter>,
    pub clock: Clock,
    pub readers: Readers,
    pub lanes: Mutex<Lanes>,
    pub outbox: Outbox,
    pub status: Mutex<KnownStatus>,
    pub activity: Activity,
    pub write_health: Mutex<WriteHealth>,
    pub relayed_calls: AtomicU64,
    /// The newest schema version that the leader adopted without having created its tables here.
    pub missed_schema_version: AtomicU64,
    max_lag: Duration,
    lock_timeout: Duration,
    answer_timeout: Duration,
}

impl Database {
    pub fn new(
        url: Option<String>,
        store: Arc<dyn Store>,
        catalog: watch::Receiver<Arc<Catalog>>,
        options: &LeaderOptions,
    ) -> Self {
        let limiter = Arc::new(Limiter::new(1, options.db_timeout));
        let answer_timeout = options.db_timeout.max(options.lock_timeout) + QUEUE_TIME;
        Self {
            readers: Readers::new(&store, &limiter, catalog, options.max_wait, answer_timeout),
            url,
            store,
            limiter,
            clock: options.clock.clone(),
            lanes: Mutex::default(),
            outbox: Outbox::default(),
            status: Mutex::default(),
            activity: Activity::default(),
            write_health: Mutex::default(),
            relayed_calls: AtomicU64::new(0),
            missed_schema_version: AtomicU64::new(0),
            max_lag: options.max_lag,
            lock_timeout: options.lock_timeout,
            answer_timeout,
        }
    }

    /// The most work that one leader can have under way: reads, writes, a health check and one
    /// background job.
    pub fn natural_cap(&self) -> usize {
        self.store.max_readers() + self.store.max_writers() + 2
    }

    pub fn role(&self) -> Role {
        match self.limiter.check() {
            Ok(()) => self.status.lock().role(self.clock.unix_ms(), self.max_lag),
            Err(_) => Role::Unusable,
        }
    }

    /// Fails unless this copy was the primary at the last poll.
    pub fn check_primary(&self) -> Result<()> {
        self.limiter.check().map_err(|error| Error::from(&error))?;
        self.status.lock().is_primary().then_some(()).ok_or_else(no_primary)
    }

    /// The error for a call that needs the primary, when no region is known to have the primary.
    pub fn why_not_primary(&self) -> Error {
        self.check_primary().err().unwrap_or_else(no_primary)
    }

    /// Asks the server itself whether it is still the primary in `term`, since a promotion or a
    /// switch-over may have replaced it since the last poll.
    pub async fn confirm_primary(&self, term: Term) -> Result<()> {
        let found = self.readers.term_as_primary().await?;
        (found == Some(term)).then_some(()).ok_or_else(no_primary)
    }

    /// The term as of the last poll.
    pub fn term(&self) -> Term {
        self.status.lock().local.term
    }

    pub fn pending_reply<T>(
        &self,
        deadline: Deadline,
    ) -> (oneshot::Sender<Result<T>>, PendingReply<T>) {
        PendingReply::new(self.answer_timeout, deadline)
    }

    /// How long a write waits for another session's lock. A later deadline extends the wait.
    pub fn lock_timeout(&self, deadline: Deadline) -> Duration {
        deadline.stretch(self.lock_timeout, QUEUE_TIME * 2)
    }

    /// Makes one call of the store, with a permit from the limiter.
    pub async fn run<T>(&self, call: impl Future<Output = tao_store::Result<T>>) -> Result<T> {
        self.limiter.run(call).await.map_err(|error| Error::from(&error))
    }
}

pub fn no_primary() -> Error {
    Cause::NoPrimary.because("the database's primary cannot be reached from here; retry")
}
