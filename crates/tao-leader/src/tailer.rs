//! Follows one database, for what this leader did not write itself or did not hear the end of. Its
//! polls also decide whether the database is up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tao_link::{Backoff, Deadline};
use tao_model::{Error, Mark, Result, Update};
use tao_node::Membership;
use tao_store::StoreError;
use tokio::time::{Instant, sleep};

use crate::clock;
use crate::database::Database;
use crate::databases::LeaderMirror;

const INTERVAL: Duration = Duration::from_millis(100);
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
}

impl Tailer {
    pub fn new(mirror: &LeaderMirror, database: &Arc<Database>, membership: &Membership) -> Self {
        let (mirror, database) = (Arc::clone(mirror), Arc::clone(database));
        Self { mirror, database, membership: membership.clone(), has_started: false, failures: 0 }
    }

    pub async fn run(mut self) {
        let mut backoff = Backoff::default();
        loop {
            if self.poll().await.is_ok() {
                backoff = Backoff::default();
                sleep(INTERVAL).await;
            } else {
                sleep(backoff.pause(None)).await;
            }
        }
    }

    /// Fails only if the database itself does.
    pub async fn poll(&mut self) -> Result<(), StoreError> {
        let source = self.mirror.source();
        let witnessed = source.feed.witnessed(self.mirror.catalog().sharding.shards());
        let started = Instant::now();
        let heads = self.heads().await;
        self.judge(heads.as_ref().err());
        let heads = heads?;

        if !std::mem::replace(&mut self.has_started, true) {
            self.start_at(&heads);
        }
        self.database.gate.set_outage(None);
        if let Err(error) = self.follow(&heads, &witnessed, started).await {
            tracing::debug!("cannot follow the log: {error}");
        }
        Ok(())
    }

    /// Of the shards that the layout puts here.
    async fn heads(&self) -> Result<Vec<Update>, StoreError> {
        let placement = Arc::clone(&self.mirror.source().placement());
        let Database { url, store, gate, .. } = &*self.database;
        let patience = self.membership.patience(placement.databases.len());
        let mut heads = gate.probe(patience, store.heads()).await?;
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
            gate.probe(self.membership.patience(1), is_ours).await?;
        }
        heads.retain(|head| placement.catalog.sharding.contains(head.shard));
        heads.retain(|head| placement.holds(&self.database, head.shard));
        Ok(heads)
    }

    fn judge(&mut self, error: Option<&StoreError>) {
        let title = || self.mirror.source().placement().title(&self.database);
        let Some(error) = error else {
            if std::mem::take(&mut self.failures) >= FAILURES_UNTIL_DOWN {
                tracing::info!("{} is up", title());
            }
            return;
        };
        self.failures = self.failures.saturating_add(1);
        if self.failures == FAILURES_UNTIL_DOWN {
            tracing::warn!("{} is down: {}", title(), error.cause());
        }
        if self.failures >= FAILURES_UNTIL_DOWN {
            self.database.gate.set_outage(Some(error.cause()));
        }
    }

    fn start_at(&self, heads: &[Update]) {
        self.mirror.source().feed.record(heads);
        self.mirror.apply(heads);
    }

    /// `witnessed` is by shard, and from before the heads were read.
    async fn follow(&self, heads: &[Update], witnessed: &[Mark], started: Instant) -> Result<()> {
        if heads.iter().any(|update| update.head < witnessed[update.shard.index()].position) {
            return self.start_epoch().await.map_err(|error| Error::from(&error));
        }
        let mut behind: Vec<_> = heads.iter().map(Update::head_mark).collect();
        behind.retain(|head| !self.mirror.has_reached(*head));
        if !behind.is_empty() {
            sleep(GRACE).await;
            let pulls = try_join_all(behind.into_iter().map(|head| self.mirror.require(head)));
            // If the database hangs now, the next poll must not wait for it. That one carries on.
            Deadline::after(self.membership.peer_timeout / 2).bound(pulls).await?;
        }
        self.mirror.source().feed.confirm(heads, started);
        Ok(())
    }

    /// Called on proof that the database has lost changes which a cache has seen. Its shards all
    /// jump ahead of them, so every cache finds the log broken and starts afresh.
    async fn start_epoch(&self) -> Result<(), StoreError> {
        let title = self.mirror.source().placement().title(&self.database);
        tracing::warn!("{title} has gone back in time; starting a new epoch, which empties caches");
        self.database.gate.run(self.database.store.start_epoch(clock::unix_us())).await?;
        self.heads().await.map(|heads| self.start_at(&heads))
    }
}
