//! Polls this region's copy of one database for other leaders' writes, and for this leader's writes
//! whose outcome it never learned. The polls also decide the copy's role and whether it is up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tao_model::{Event, Mark, Shard};
use tao_rpc::Backoff;
use tao_server::Membership;
use tao_store::{ReplicationStatus, StoreError, Term};
use tokio::time::{Instant, sleep};

use super::Changelog;
use crate::replication::reopened;
use crate::replication::role::{KnownStatus, Role, RoleChange};
use crate::topology::database::Database;
use crate::topology::databases::Databases;

pub const INTERVAL: Duration = Duration::from_millis(100);
/// A replica is polled more often, because all writes from other regions arrive through it.
const REPLICA_INTERVAL: Duration = Duration::from_millis(20);
/// While the database is idle, the pause between polls is this many times as long.
const IDLE_FACTOR: u32 = 4;
/// Lets this leader publish its own commits first, so that they are not read back from the log.
const GRACE: Duration = Duration::from_millis(10);
/// A single failure may only mean that a pooled connection had died.
const FAILURES_UNTIL_DOWN: u32 = 2;

pub struct Tailer {
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
    database: Arc<Database>,
    membership: Membership,
    has_started: bool,
    failures: u32,
    /// The last term in which the replica was verified to have no writes that its primary lacks.
    trusted_term: Option<Term>,
    /// The last term in which the copy was seen to be a writable primary.
    open_term: Option<Term>,
    /// The role that was last logged.
    role: Role,
}

impl Tailer {
    pub fn new(
        databases: &Arc<Databases>,
        changelog: &Arc<Changelog>,
        database: &Arc<Database>,
        membership: &Membership,
    ) -> Self {
        Self {
            databases: Arc::clone(databases),
            changelog: Arc::clone(changelog),
            database: Arc::clone(database),
            membership: membership.clone(),
            has_started: false,
            failures: 0,
            trusted_term: None,
            open_term: None,
            role: Role::Primary,
        }
    }

    pub async fn run(mut self) {
        let mut backoff = Backoff::default();
        loop {
            if self.poll().await.is_ok() {
                backoff = Backoff::default();
                let pause = if self.role == Role::Replica { REPLICA_INTERVAL } else { INTERVAL };
                self.database.activity.pause(pause, pause * IDLE_FACTOR).await;
            } else {
                sleep(backoff.pause(None)).await;
            }
        }
    }

    /// Fails only if the database fails. A failed pull of changes is left to the next poll.
    pub async fn poll(&mut self) -> Result<(), StoreError> {
        let (started, started_ms) = (Instant::now(), self.database.clock.unix_ms());
        let heads = self.check_database().await;
        self.record_health(heads.as_ref().err());
        let heads = heads?;
        self.database.limiter.set_outage(None);

        let role = self.database.role();
        if std::mem::replace(&mut self.role, role) != role {
            tracing::info!("the copy of {} here is now: {}", self.title(), <&str>::from(role));
        }
        let is_behind = !heads.iter().all(|head| self.changelog.cache.has_reached(*head));
        if is_behind {
            self.database.activity.note();
        }
        let lag = self.database.status.lock().lag(started_ms);
        let complete_until = match role {
            Role::Unusable => return Ok(()),
            Role::Replica | Role::Lagging => started.checked_sub(lag),
            Role::Primary if !is_behind => Some(started),
            Role::Primary => {
                sleep(GRACE).await;
                Some(started)
            }
        };
        self.changelog.follow(&heads, complete_until, self.membership.peer_timeout / 2).await;
        Ok(())
    }

    /// Settles the copy's role, and returns the heads of the shards that this database holds.
    async fn check_database(&mut self) -> Result<Vec<Mark>, StoreError> {
        let (status, heads) = self.settle_role().await?;
        self.record_status(status).await.map(|()| heads)
    }

    async fn settle_role(&self) -> Result<(ReplicationStatus, Vec<Mark>), StoreError> {
        let Database { store, limiter, status: known_status, clock, .. } = &*self.database;
        let seen = self.changelog.feed.seen(self.databases.sharding().shards());
        let (status, heads) = self.read_and_confirm().await?;
        let mut known = *known_status.lock();
        known.local = status;
        let has_remote_primary = self.databases.remote_primary(&self.database, Shard(0)).is_some();
        let has_gone_back = known.is_primary()
            && heads.iter().any(|head| head.position < seen[head.shard.index()].position);
        let timeout = self.membership.silence_timeout(1);
        match known.needed_change(clock.unix_ms(), has_remote_primary) {
            Some(RoleChange::TakeOver) => {
                if status.term.number > 0 {
                    tracing::warn!(name: Event::PrimaryTakenOver.into_str(), "taking over as the primary of {}", self.title());
                }
                limiter.run_health_check(timeout, store.take_over(clock.unix_us())).await?;
            }
            Some(RoleChange::Fence) => {
                known_status.lock().local = status;
                let is_fenced = limiter
                    .run_health_check(timeout, store.fence(status.term))
                    .await
                    .map_err(|error| {
                    let cause = error.cause();
                    StoreError::Unavailable(format!(
                        "it is no longer the primary; make it read-only ({cause})"
                    ))
                })?;
                if is_fenced {
                    tracing::warn!(name: Event::PrimaryFenced.into_str(), "fenced a replaced primary of {}", self.title());
                }
            }
            // This copy may have been replaced, and a new epoch would depose the true primary.
            None if has_gone_back && known.is_replicated => {
                let cause = "it lacks writes that caches have seen; if it was restored, run `tao cluster restore`";
                return Err(StoreError::Unavailable(cause.into()));
            }
            None if has_gone_back => {
                tracing::warn!("{} has gone back in time; starting a new epoch", self.title());
                limiter.run_health_check(timeout, store.start_epoch(clock.unix_us())).await?;
            }
            None => return Ok((status, heads)),
        }
        self.read().await
    }

    /// Reads the copy. A [`reopened`] primary takes no writes until the other regions have confirmed
    /// its term. If they cannot be asked, it begins an epoch, as after a forced promotion.
    async fn read_and_confirm(&self) -> Result<(ReplicationStatus, Vec<Mark>), StoreError> {
        let Database { store, limiter, status: known_status, clock, .. } = &*self.database;
        let is_reopened = |local: ReplicationStatus| {
            let before = *known_status.lock();
            before.is_replicated
                && before.local.is_read_only
                && self.open_term == Some(local.term)
                && KnownStatus { local, ..before }.is_primary()
        };
        let found = self.read().await?;
        if !is_reopened(found.0) {
            return Ok(found);
        }
        let is_confirmed = reopened::learn_remote_terms(&self.databases).await;
        let found = self.read().await?;
        if is_confirmed || !is_reopened(found.0) {
            return Ok(found);
        }
        tracing::warn!(
            "{} is writable again, but another region may have replaced it; starting a new epoch",
            self.title()
        );
        let timeout = self.membership.silence_timeout(1);
        limiter.run_health_check(timeout, store.start_epoch(clock.unix_us())).await?;
        self.read().await
    }

    /// Records the status. At startup and in a new epoch it also resets all shards, which is faster
    /// than pulling. Only a reset reads the gaps between epochs, so polls stay cheap.
    async fn record_status(&mut self, status: ReplicationStatus) -> Result<(), StoreError> {
        let Database { store, limiter, status: known_status, .. } = &*self.database;
        let timeout = self.membership.silence_timeout(1);
        if !status.is_primary_on_record && self.trusted_term != Some(status.term) {
            if limiter.run_health_check(timeout, store.has_lost_history()).await? {
                let cause = "it has writes that its primary lost in a restore; replace it with a fresh copy";
                // Mark the database down at once: this failure needs no second poll to confirm it.
                limiter.set_outage(Some(cause.into()));
                return Err(StoreError::Unavailable(cause.into()));
            }
            self.trusted_term = Some(status.term);
        }
        let is_new_epoch = status.term > self.database.term() && status.term.forked_ms > 0;
        let mut starts = Vec::new();
        if is_new_epoch || !self.has_started {
            starts = limiter.run_health_check(timeout, store.heads()).await?;
            starts.retain(|start| self.is_here(start.shard));
        }
        known_status.lock().local = status;
        self.changelog.reset(&starts);
        self.has_started = true;
        if status.is_writable_primary() {
            self.open_term = Some(status.term);
        }
        Ok(())
    }

    fn is_here(&self, shard: Shard) -> bool {
        let placement = self.databases.placement();
        placement.catalog.sharding.contains(shard) && placement.holds(&self.database, shard)
    }

    /// Reads the status first, so that the heads are at least as new as the status's heartbeat.
    async fn read(&self) -> Result<(ReplicationStatus, Vec<Mark>), StoreError> {
        let placement = Arc::clone(&self.databases.placement());
        let Database { url, store, limiter, missed_schema_version, .. } = &*self.database;
        let timeout = self
            .membership
            .silence_timeout(if placement.catalog.layout.has_several_copies() { 2 } else { 1 });
        // After a failure, a different database may answer at the same URL, so check its cluster.
        // The check also creates the tables that the database lacks.
        let missed = missed_schema_version.load(Relaxed);
        let has_missed_schema = (1..=placement.catalog.schema_version()).contains(&missed);
        if self.failures > 0 || limiter.check().is_err() || has_missed_schema {
            let is_ours = async {
                if url.is_some() {
                    return store.verify_member(&placement.catalog).await;
                }
                let found = store.catalog(None).await?.map(|catalog| catalog.cluster);
                let foreign = || StoreError::Refused("it belongs to another cluster".into());
                (found == Some(placement.catalog.cluster)).then_some(()).ok_or_else(foreign)
            };
            // Creating tables may be slow, but extra time must not delay marking a database down.
            let time =
                if limiter.check().is_ok() { timeout } else { self.membership.silence_timeout(1) };
            limiter.run_health_check(time, is_ours).await?;
            if has_missed_schema {
                _ = missed_schema_version.compare_exchange(missed, 0, Relaxed, Relaxed);
            }
        }
        let status = limiter.run_health_check(timeout, store.replication_status()).await?;
        let mut heads = limiter.run_health_check(timeout, store.positions()).await?;
        heads.retain(|head| self.is_here(head.shard));
        Ok((status, heads))
    }

    fn title(&self) -> String {
        self.databases.placement().title(&self.database)
    }

    fn record_health(&mut self, error: Option<&StoreError>) {
        let Some(error) = error else {
            if std::mem::take(&mut self.failures) >= FAILURES_UNTIL_DOWN {
                tracing::info!("{} is up", self.title());
            }
            return;
        };
        self.failures = self.failures.saturating_add(1);
        if self.failures == FAILURES_UNTIL_DOWN {
            tracing::warn!("{} is down: {}", self.title(), error.cause());
        }
        if self.failures >= FAILURES_UNTIL_DOWN {
            self.database.limiter.set_outage(Some(error.cause()));
        }
    }
}
