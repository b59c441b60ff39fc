//! Gives a watcher the changes after its marks: all of them, or else an error.
//!
//! A watcher's marks come from outside. So unlike a follower's, they are never taken as proof that
//! the database has gone back, and nothing that is read for them enters the feed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tao_model::{
    Change, Error, Gap, Mark, Reason, Result, Shard, Update, UpdateBody, within_bytes,
};
use tao_proto::peer::reply;
use tao_proto::{peer, shard_within};
use tokio::time::Instant;

use crate::database::{Database, no_primary};
use crate::databases::LeaderMirror;
use crate::feed::UPDATE_BYTES;
use crate::role::Role;

/// Each shard's update may be large, so this bounds memory.
const SHARDS_AT_ONCE: usize = 8;
/// No further shard is looked up after this long.
const PATIENCE: Duration = Duration::from_millis(500);

pub async fn recall(mirror: LeaderMirror, recall: peer::Recall) -> Result<reply::Kind> {
    let sharding = mirror.catalog().sharding;
    let marks = recall.after.into_iter().map(|mark| mark.within(sharding));
    let marks: Vec<_> = marks.collect::<Result<_>>()?;
    let starting = recall.starting.into_iter().map(|shard| shard_within(shard, sharding));
    let mut updates = starts(&mirror, starting.collect::<Result<_>>()?).await?;

    let (mut stall, started, mut room) = (cut_off(&mirror, &marks), Instant::now(), UPDATE_BYTES);
    let heads = mirror.source().feed.heads();
    let moved: Vec<_> =
        marks.iter().filter(|mark| mark.position != heads[mark.shard.index()]).collect();
    for some in moved.chunks(SHARDS_AT_ONCE) {
        for found in join_all(some.iter().map(|mark| after(&mirror, **mark))).await {
            match found {
                Ok((mark, changes)) => {
                    let changes: Vec<_> =
                        within_bytes(changes, room, Change::weight_bytes).collect();
                    room = room.saturating_sub(changes.iter().map(Change::weight_bytes).sum());
                    updates.push(Update::complete(mark, changes));
                }
                Err(error) if matches!(error.reason, Reason::HistoryLost | Reason::StoreFault) => {
                    return Err(error);
                }
                Err(error) => stall = Some(error),
            }
        }
        if room == 0 || started.elapsed() > PATIENCE {
            break;
        }
    }
    let (updates, stall) = (updates.iter().map(Into::into).collect(), stall.map(Into::into));
    Ok(reply::Kind::History(peer::History { updates, stall }))
}

/// Where the shards stand now, as updates without changes.
async fn starts(mirror: &LeaderMirror, shards: Vec<Shard>) -> Result<Vec<Update>> {
    let placement = Arc::clone(&mirror.source().placement());
    let mut heads = mirror.source().feed.heads();
    for database in &placement.databases {
        if shards.iter().any(|shard| placement.holds(database, *shard)) {
            check_usable(database)?;
            let found = database.run(database.store.heads()).await?;
            for update in found.iter().filter(|update| placement.holds(database, update.shard)) {
                if let Some(head) = heads.get_mut(update.shard.index()) {
                    *head = update.head.max(*head);
                }
            }
        }
    }
    let start = |shard: Shard| Mark { shard, position: heads[shard.index()] };
    Ok(shards.into_iter().map(|shard| Update::complete(start(shard), Vec::new())).collect())
}

fn check_usable(database: &Database) -> Result<()> {
    if database.role() == Role::Unusable { database.check_primary() } else { Ok(()) }
}

/// Why the feed of one of the shards stands still, so that its silence is not taken for calm.
fn cut_off(mirror: &LeaderMirror, marks: &[Mark]) -> Option<Error> {
    let placement = mirror.source().placement();
    let is_cut_off = |database: &&Arc<Database>| {
        matches!(database.role(), Role::Lagging | Role::Unusable)
            && mirror.source().master(database, Shard(0)).is_none()
            && marks.iter().any(|mark| placement.holds(database, mark.shard))
    };
    let database = placement.databases.iter().find(is_cut_off)?;
    Some(database.check_primary().err().unwrap_or_else(no_primary))
}

/// The next changes, and the mark that they follow. That is `mark`, unless an epoch begins there.
async fn after(mirror: &LeaderMirror, mark: Mark) -> Result<(Mark, Vec<Change>)> {
    if !mirror.reach(mark).await? {
        return Err(forked(mark));
    }
    if let Some(update) = mirror.source().feed.after(mark) {
        return Ok((mark, update.changes().to_vec()));
    }
    let database = mirror.source().of(mark.shard);
    check_usable(&database)?;
    let gaps = match database.tail(mark).await?.body {
        UpdateBody::Changes { changes, .. } if changes.is_empty() => {
            return Err(
                Reason::Unreachable.because("the log here does not have the next changes yet")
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
    // A reset may mean no more than that a cache would be quicker to start afresh.
    let logged = database.run(database.store.logged_since(mark, i64::MIN)).await?;
    let run = logged.into_iter().zip(1..).take_while(|((at, _), n)| *at == mark.position.plus(*n));
    let changes: Vec<_> = run.map(|((_, change), _)| change).collect();
    if changes.is_empty() {
        return Err(lost(mark, "were trimmed after --log-retention, or the shard was invalidated"));
    }
    Ok((mark, changes))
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
