//! Follows the region's copy of one database, for what this leader did not write itself or did not
//! hear the end of. Its polls also decide whether the copy is up, and what its role is.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tao_link::{Backoff, Deadline};
use tao_model::{Mark, Shard};
use tao_node::Membership;
use tao_store::{Standing, StoreError, Term};
use tokio::time::{Instant, sleep};

use crate::database::Database;
use crate::databases::LeaderMirror;
use crate::role::{Duty, Role};

pub const INTERVAL: Duration = Duration::from_millis(100);
/// A replica is where all of another region's writes come from, so it is looked at more often.
const REPLICA_INTERVAL: Duration = Duration::from_millis(20);
/// While the database is idle, the pause between polls is this many times as long.
const IDLE_FACTOR: u32 = 4;
/// Time for this leader's own commits to be published, so that they are not read back from the log.
const GRACE: Duration = Duration::from_millis(10);
/// One failure may be no more than a connection that had died in the pool.
const FAILURES_UNTIL_DOWN: u32 = 2;

pub struct Tailer {
    mirror: LeaderMirror,
    database: Arc<Database>,
    membership: Membership,
    has_started: bool,
    failures: u32,
    /// The term in which a replica was last found to have only its primary's history.
    trusted_term: Option<Term>,
    /// The last that was logged.
    role: Role,
}

/// Brings the mirror to `heads`, which hold every write acknowledged before `complete_until`. If
/// that takes long the caller must look again, since its source may have failed.
pub async fn follow(
    mirror: &LeaderMirror,
    heads: &[Mark],
    complete_until: Option<Instant>,
    patience: Duration,
) {
    let behind = heads.iter().filter(|head| !mirror.has_reached(**head));
    match Deadline::after(patience)
        .bound(try_join_all(behind.map(|head| mirror.require(*head))))
        .await
    {
        Ok(_) => complete_until.into_iter().for_each(|at| mirror.source().feed.confirm(heads, at)),
        Err(error) => tracing::debug!("cannot follow the log: {error}"),
    }
}

impl Tailer {
    pub fn new(mirror: &LeaderMirror, database: &Arc<Database>, membership: &Membership) -> Self {
        let (mirror, database, membership) =
            (Arc::clone(mirror), Arc::clone(database), membership.clone());
        Self {
            mirror,
            database,
            membership,
            has_started: false,
            failures: 0,
            trusted_term: None,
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

    /// Fails only if the database itself does.
    pub async fn poll(&mut self) -> Result<(), StoreError> {
        let (started, started_ms) = (Instant::now(), self.database.clock.unix_ms());
        let heads = self.look().await;
        self.judge(heads.as_ref().err());
        let heads = heads?;
        self.database.gate.set_outage(None);

        let role = self.database.role();
        if std::mem::replace(&mut self.role, role) != role {
            tracing::info!("the copy of {} here is now: {}", self.title(), <&str>::from(role));
        }
        let is_behind = !heads.iter().all(|head| self.mirror.has_reached(*head));
        if is_behind {
            self.database.activity.note();
        }
        let lag = self.database.knowledge.lock().lag(started_ms);
        let complete_until = match role {
            Role::Unusable => return Ok(()),
            Role::Replica | Role::Lagging => started.checked_sub(lag),
            Role::Primary if !is_behind => Some(started),
            Role::Primary => {
                sleep(GRACE).await;
                Some(started)
            }
        };
        follow(&self.mirror, &heads, complete_until, self.membership.peer_timeout / 2).await;
        Ok(())
    }

    /// The heads of the shards that the layout puts here, once the copy's role has been settled.
    async fn look(&mut self) -> Result<Vec<Mark>, StoreError> {
        let (standing, heads) = self.settle_role().await?;
        self.adopt(standing).await.map(|()| heads)
    }

    async fn settle_role(&self) -> Result<(Standing, Vec<Mark>), StoreError> {
        let (source, Database { store, gate, knowledge, clock, .. }) =
            (self.mirror.source(), &*self.database);
        let witnessed = source.feed.witnessed(self.mirror.catalog().sharding.shards());
        let (standing, heads) = self.read().await?;
        let mut known = *knowledge.lock();
        known.standing = standing;
        let has_master = source.master(&self.database, Shard(0)).is_some();
        let has_gone_back = known.is_primary()
            && heads.iter().any(|head| head.position < witnessed[head.shard.index()].position);
        let patience = self.membership.patience(1);
        match known.duty(clock.unix_ms(), has_master) {
            Some(Duty::TakeOver) => {
                if standing.term.number > 0 {
                    tracing::warn!("taking over as the primary of {}", self.title());
                }
                gate.probe(patience, store.take_over(clock.unix_us())).await?;
            }
            Some(Duty::Fence) => {
                knowledge.lock().standing = standing;
                let is_shut =
                    gate.probe(patience, store.fence(standing.term)).await.map_err(|error| {
                        let cause = error.cause();
                        StoreError::Unavailable(format!(
                            "it is no longer the primary; make it read-only ({cause})"
                        ))
                    })?;
                if is_shut {
                    tracing::warn!("shut a replaced primary of {}", self.title());
                }
            }
            // It may have been replaced, and a new epoch would then depose the true primary.
            None if has_gone_back && known.is_replicated => {
                let cause = "it lacks writes that caches have seen; if it was restored, run `tao cluster restore`";
                return Err(StoreError::Unavailable(cause.into()));
            }
            None if has_gone_back => {
                tracing::warn!("{} has gone back in time; starting a new epoch", self.title());
                gate.probe(patience, store.start_epoch(clock.unix_us())).await?;
            }
            None => return Ok((standing, heads)),
        }
        self.read().await
    }

    /// At the start and after a fork, one reset of all shards is quicker than pulls. Only then are
    /// the gaps between epochs read, so a poll costs the same however many there have been.
    async fn adopt(&mut self, standing: Standing) -> Result<(), StoreError> {
        let Database { store, gate, knowledge, .. } = &*self.database;
        let patience = self.membership.patience(1);
        if !standing.is_named && self.trusted_term != Some(standing.term) {
            if gate.probe(patience, store.has_lost_history()).await? {
                let cause = "it has writes that its primary lost in a restore; replace it with a fresh copy";
                // At once, since a second failure would confirm nothing.
                gate.set_outage(Some(cause.into()));
                return Err(StoreError::Unavailable(cause.into()));
            }
            self.trusted_term = Some(standing.term);
        }
        let is_new_epoch = standing.term > self.database.term() && standing.term.forked_ms > 0;
        let mut starts = Vec::new();
        if is_new_epoch || !self.has_started {
            starts = gate.probe(patience, store.heads()).await?;
            starts.retain(|start| self.is_here(start.shard));
        }
        knowledge.lock().standing = standing;
        self.mirror.source().feed.record(&starts);
        self.mirror.apply(&starts);
        self.has_started = true;
        Ok(())
    }

    fn is_here(&self, shard: Shard) -> bool {
        let placement = self.mirror.source().placement();
        placement.catalog.sharding.contains(shard) && placement.holds(&self.database, shard)
    }

    /// The standing first, so that the heads are at least as new as its heartbeat.
    async fn read(&self) -> Result<(Standing, Vec<Mark>), StoreError> {
        let placement = Arc::clone(&self.mirror.source().placement());
        let Database { url, store, gate, .. } = &*self.database;
        let patience =
            self.membership.patience(if placement.catalog.layout.has_choices() { 2 } else { 1 });
        // What comes back at a URL need not be what went away.
        if self.failures > 0 || gate.check().is_err() {
            let is_ours = async {
                if url.is_some() {
                    return store.join(&placement.catalog).await;
                }
                let found = store.catalog(None).await?.map(|catalog| catalog.cluster);
                let foreign = || StoreError::Refused("it belongs to another cluster".into());
                (found == Some(placement.catalog.cluster)).then_some(()).ok_or_else(foreign)
            };
            // A hung database must not get the longer time that tables may take to create.
            let time = if gate.check().is_ok() { patience } else { self.membership.patience(1) };
            gate.probe(time, is_ours).await?;
        }
        let standing = gate.probe(patience, store.standing()).await?;
        let mut heads = gate.probe(patience, store.positions()).await?;
        heads.retain(|head| self.is_here(head.shard));
        Ok((standing, heads))
    }

    fn title(&self) -> String {
        self.mirror.source().placement().title(&self.database)
    }

    fn judge(&mut self, error: Option<&StoreError>) {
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
            self.database.gate.set_outage(Some(error.cause()));
        }
    }
}
