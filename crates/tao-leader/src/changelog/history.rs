//! Serves a watcher the changes after its positions. It fails rather than skip a change.
//!
//! A watcher's positions come from outside the cluster. So, unlike a follower's positions, they
//! never prove that the database has lost writes, and nothing read for them enters the feed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tao_model::{
    Cause, Change, Error, Gap, Mark, Reason, Result, Shard, Update, UpdateBody, within_bytes,
};
use tao_proto::peer::reply;
use tao_proto::{marks_within, peer, shard_within};
use tokio::time::Instant;

use super::Changelog;
use super::feed::UPDATE_BYTES;
use crate::replication::role::Role;
use crate::topology::database::Database;
use crate::topology::databases::Databases;

/// Each shard's update may be large, so this bounds memory.
const SHARDS_AT_ONCE: usize = 8;
/// After this long, the reply is sent without looking up further shards.
const TIME_LIMIT: Duration = Duration::from_millis(500);

pub struct History {
    databases: Arc<Databases>,
    changelog: Arc<Changelog>,
}

impl History {
    pub fn new(databases: &Arc<Databases>, changelog: &Arc<Changelog>) -> Self {
        Self { databases: Arc::clone(databases), changelog: Arc::clone(changelog) }
    }

    pub async fn answer(self, request: peer::Recall) -> Result<reply::Kind> {
        let sharding = self.databases.sharding();
        let marks = marks_within(request.after, sharding)?;
        let starting = request.starting.into_iter().map(|shard| shard_within(shard, sharding));
        let mut updates = self.starts(starting.collect::<Result<_>>()?).await?;

        let (mut stall, started, mut room) = (self.outage(&marks), Instant::now(), UPDATE_BYTES);
        let heads = self.changelog.feed.heads();
        let moved: Vec<_> =
            marks.iter().filter(|mark| mark.position != heads[mark.shard.index()]).collect();
        for some in moved.chunks(SHARDS_AT_ONCE) {
            for found in join_all(some.iter().map(|mark| self.after(**mark))).await {
                match found {
                    Ok((mark, changes)) => {
                        let changes: Vec<_> =
                            within_bytes(changes, room, Change::weight_bytes).collect();
                        room = room.saturating_sub(changes.iter().map(Change::weight_bytes).sum());
                        updates.push(Update::complete(mark, changes));
                    }
                    Err(error)
                        if matches!(error.reason, Reason::HistoryLost | Reason::StoreFault) =>
                    {
                        return Err(error);
                    }
                    Err(error) => stall = Some(error),
                }
            }
            if room == 0 || started.elapsed() > TIME_LIMIT {
                break;
            }
        }
        let (updates, stall) = (updates.iter().map(Into::into).collect(), stall.map(Into::into));
        Ok(reply::Kind::History(peer::History { updates, stall }))
    }

    /// The shards' present positions, as updates without changes.
    async fn starts(&self, shards: Vec<Shard>) -> Result<Vec<Update>> {
        let placement = Arc::clone(&self.databases.placement());
        let mut heads = self.changelog.feed.heads();
        for database in &placement.databases {
            if shards.iter().any(|shard| placement.holds(database, *shard)) {
                check_usable(database)?;
                let found = database.run(database.store.heads()).await?;
                for update in found.iter().filter(|it| placement.holds(database, it.shard)) {
                    if let Some(head) = heads.get_mut(update.shard.index()) {
                        *head = update.head.max(*head);
                    }
                }
            }
        }
        let start = |shard: Shard| Mark { shard, position: heads[shard.index()] };
        Ok(shards.into_iter().map(|shard| Update::complete(start(shard), Vec::new())).collect())
    }

    /// Returns the error that keeps changes from reaching any of the shards, so that a watcher can
    /// tell an outage from a quiet shard.
    fn outage(&self, marks: &[Mark]) -> Option<Error> {
        let placement = self.databases.placement();
        let is_cut_off = |database: &&Arc<Database>| {
            matches!(database.role(), Role::Lagging | Role::Unusable)
                && self.databases.remote_primary(database, Shard(0)).is_none()
                && marks.iter().any(|mark| placement.holds(database, mark.shard))
        };
        Some(placement.databases.iter().find(is_cut_off)?.why_not_primary())
    }

    /// Returns the next changes and the mark they follow: `mark`, unless an epoch begins there.
    async fn after(&self, mark: Mark) -> Result<(Mark, Vec<Change>)> {
        if !self.changelog.cache.reach(mark).await? {
            return Err(forked(mark));
        }
        if let Some(update) = self.changelog.feed.after(mark) {
            return Ok((mark, update.changes().to_vec()));
        }
        let database = self.databases.of(mark.shard);
        check_usable(&database)?;
        let gaps = match database.readers.tail(mark).await?.body {
            UpdateBody::Changes { changes, .. } if changes.is_empty() => {
                return Err(
                    Cause::LogBehind.because("the log here does not have the next changes yet")
                );
            }
            UpdateBody::Changes { changes, .. } => return Ok((mark, changes)),
            UpdateBody::Reset { gaps } => gaps,
        };
        if gaps.iter().any(|gap| gap.contains(mark.position)) {
            return Err(forked(mark));
        }
        if let Some(Gap { until, .. }) = gaps.iter().find(|gap| gap.after == mark.position) {
            return Ok((Mark { position: *until, ..mark }, Vec::new()));
        }
        // The store also answers with a reset when a cache would take longer to replay the changes.
        // So the log may still have them.
        let logged = database.run(database.store.logged_since(mark, i64::MIN)).await?;
        let run =
            logged.into_iter().zip(1..).take_while(|((at, _), n)| *at == mark.position.plus(*n));
        let changes: Vec<_> = run.map(|((_, change), _)| change).collect();
        if changes.is_empty() {
            return Err(lost(
                mark,
                "were trimmed after --log-retention, or the shard was invalidated",
            ));
        }
        Ok((mark, changes))
    }
}

fn check_usable(database: &Database) -> Result<()> {
    if database.role() == Role::Unusable { database.check_primary() } else { Ok(()) }
}

fn forked(mark: Mark) -> Error {
    lost(mark, "cannot be told: the database has lost writes that the watcher saw")
}

fn lost(Mark { shard, position }: Mark, why: &str) -> Error {
    Reason::HistoryLost.because(format!(
        "the changes to shard {} after position {} {why}; export the graph again, and watch from there",
        shard.0, position.0
    ))
}
