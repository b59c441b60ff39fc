//! Where the leader's mirror gets what it lacks: from its region's copy of the database whenever
//! that will do, and else from the region with the primary.
//!
//! The mirror may be ahead of a replica, since it takes in its own region's writes at once. The feed
//! then serves as the markers that close this race:
//!
//! 1. A write through this region is acknowledged at position 8. The replica stands at 7.
//! 2. Its item is evicted, and read again.
//! 3. The replica answers with the old value. The feed has a change to that item after 7, so the
//!    master is asked instead. For any other item, the answer at 7 is also the answer at 8.

use tao_link::Deadline;
use tao_model::{Error, Mark, Position, Query, Reading, Reason, Result, Update};
use tao_node::{Source, unexpected};
use tao_proto::peer;
use tao_proto::peer::{relay, reply};

use crate::database::{Database, MOVING_PATIENCE, MOVING_PAUSE, no_primary};
use crate::databases::Databases;
use crate::role::Role;

fn without_master(database: &Database) -> Error {
    database.check_primary().err().unwrap_or_else(no_primary)
}

impl Source for Databases {
    async fn fetch(
        &self,
        query: &Query,
        at_least: Position,
        no_fill: bool,
        deadline: Deadline,
    ) -> Result<Reading> {
        while_moving(|| self.fetch_once(query, at_least, no_fill, deadline)).await
    }

    async fn pull(&self, after: Mark, until: Option<Position>) -> Result<Update> {
        while_moving(|| self.pull_once(after, until)).await
    }

    async fn witness(&self, marks: &[Mark]) {
        self.feed.witness(marks);
        marks.iter().for_each(|mark| self.of(mark.shard).activity.note());
    }
}

/// Tries again until the layout that names the shard's new database has arrived.
async fn while_moving<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let deadline = Deadline::after(MOVING_PATIENCE);
    loop {
        match attempt().await {
            Err(error) if error.is_moving() && !deadline.has_passed() => {
                tokio::time::sleep(MOVING_PAUSE).await
            }
            result => return result,
        }
    }
}

impl Databases {
    async fn fetch_once(
        &self,
        query: &Query,
        at_least: Position,
        no_fill: bool,
        deadline: Deadline,
    ) -> Result<Reading> {
        let shard = self.placement().catalog.shard(query.item().id());
        let (_place, database) = (self.pending_reads.enter(shard)?, self.of(shard));
        let role = database.role();
        if role == Role::Primary {
            return database.read(query, deadline).await;
        }
        let master = self.master(&database, shard);
        if role == Role::Replica || (role == Role::Lagging && master.is_none()) {
            match database.read(query, deadline).await {
                Ok(Reading { answer, position })
                    if self.feed.is_unchanged(query.item(), Mark { shard, position }, at_least) =>
                {
                    if position < at_least {
                        tracing::debug!("a replica's older answer still holds");
                    }
                    return Ok(Reading { answer, position: position.max(at_least) });
                }
                Ok(_) => tracing::debug!("a replica's answer is outdated"),
                Err(error) if error.reason != Reason::Unreachable => return Err(error),
                Err(error) if error.is_moving() && master.is_none() => return Err(error),
                Err(_) => {}
            }
        }
        let master = master.ok_or_else(|| without_master(&database))?;
        let fetch = relay::Kind::Fetch(peer::Fetch::new(query, at_least, no_fill));
        match master.relay(fetch, Vec::new(), deadline).await? {
            reply::Kind::Reading(reading) => reading.try_into(),
            _ => unexpected(),
        }
    }

    async fn pull_once(&self, after: Mark, until: Option<Position>) -> Result<Update> {
        let database = self.of(after.shard);
        let term = database.term();
        database.activity.note();
        let near = match (database.role(), until) {
            (Role::Primary, Some(until)) => {
                let update = database.tail(after).await?;
                // Only the primary may say that a position does not exist.
                if update.head < until {
                    database.confirm_primary(term).await?;
                }
                Some(update)
            }
            (Role::Primary, None) => {
                Some(tokio::try_join!(database.tail(after), database.confirm_primary(term))?.0)
            }
            (Role::Replica | Role::Lagging, Some(until)) => {
                database.tail(after).await.ok().filter(|update| update.head >= until)
            }
            _ => None,
        };
        let update = match near {
            Some(update) => update,
            None => {
                let master = self.master(&database, after.shard);
                let master = master.ok_or_else(|| without_master(&database))?;
                let (after, until) = (Some(after.into()), until.map(|until| until.0));
                let pull = relay::Kind::Pull(peer::Pull { after, until, may_reset: false });
                let reply = master.relay(pull, Vec::new(), Deadline::NONE).await?;
                let reply::Kind::Update(update) = reply else { return unexpected() };
                update.within(self.placement().catalog.sharding)?
            }
        };
        self.feed.record(std::slice::from_ref(&update));
        Ok(update)
    }
}
