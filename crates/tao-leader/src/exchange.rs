//! Answers the calls on a follower's exchange: fetches, pulls, writes and pings.

use std::sync::Arc;

use futures_util::FutureExt;
use tao_cache::{Now, View};
use tao_link::Deadline;
use tao_model::{Mark, Position, Query, Reading, Result};
use tao_node::exchange::{self, Dispatch, Step};
use tao_node::{Fill, Source};
use tao_proto::peer::{call, reply};

use crate::write::{self, Intention};
use crate::{Leader, history, scan, schema};

fn reading(view: View<'_>, position: Position) -> reply::Kind {
    reply::Kind::Reading(Reading { answer: view.into_answer(), position }.into())
}

impl Dispatch for Leader {
    fn now(&self) -> Now {
        self.mirror.now()
    }

    fn dispatch(self: &Arc<Self>, call: call::Kind, deadline: Deadline, now: Now) -> Result<Step> {
        let catalog = self.mirror.catalog();
        match call {
            call::Kind::Fetch(fetch) => {
                let (position, fill) = (Position(fetch.at_least), Fill::unless(fetch.no_fill));
                let query = fetch.into_query()?;
                let at_least = Mark { shard: catalog.shard(query.item().id()), position };
                if self.mirror.has_reached(at_least)
                    && let Some(hit) = self.mirror.try_read(&query, now, reading)
                {
                    return Ok(Step::Now(hit));
                }
                Ok(Step::Read(Arc::clone(self).fetch(query, at_least, fill, deadline).boxed()))
            }
            call::Kind::Pull(pull) => {
                let after = pull.after.unwrap_or_default().within(catalog.sharding)?;
                let pulled = Arc::clone(self).pull(after, pull.until.map(Position), pull.may_reset);
                Ok(Step::Read(pulled.boxed()))
            }
            // Queued here and not in the task, so that writes to a shard keep the stream's order.
            call::Kind::Write(operation) => {
                let written = write::start(&self.mirror, operation, Intention::AsAsked, deadline)?;
                Ok(Step::Write(written.map(|written| written.map(Into::into)).boxed()))
            }
            call::Kind::Relay(relay) => self.take_relayed(relay, deadline, now),
            call::Kind::Scan(scan) => {
                Ok(Step::Read(scan::page(Arc::clone(&self.mirror), scan).boxed()))
            }
            call::Kind::Recall(recall) => {
                Ok(Step::Read(history::recall(Arc::clone(&self.mirror), recall).boxed()))
            }
            call::Kind::ApplySchema(request) => {
                Ok(Step::Write(schema::apply(Arc::clone(&self.mirror), request, deadline).boxed()))
            }
            call::Kind::Ping(_) => {
                Ok(Step::Now(reply::Kind::Pong(self.mirror.source().placement().pong())))
            }
            call::Kind::Witness(seen) => {
                let marks = seen.marks.into_iter().map(|mark| mark.within(catalog.sharding));
                let (marks, mirror) =
                    (marks.collect::<Result<Vec<_>>>()?, Arc::clone(&self.mirror));
                Ok(Step::Write(Box::pin(async move {
                    mirror.source().witness(&marks).await;
                    Ok(reply::Kind::Pong(mirror.source().placement().pong()))
                })))
            }
            call::Kind::Read(_) | call::Kind::Sync(_) | call::Kind::Cancel(_) => {
                Err(exchange::unknown_call())
            }
        }
    }
}

impl Leader {
    async fn fetch(
        self: Arc<Self>,
        query: Query,
        at_least: Mark,
        fill: Fill,
        deadline: Deadline,
    ) -> Result<reply::Kind> {
        self.mirror.require(at_least).await?;
        self.mirror.read(&query, fill, deadline, reading).await
    }

    async fn pull(
        self: Arc<Self>,
        after: Mark,
        until: Option<Position>,
        may_reset: bool,
    ) -> Result<reply::Kind> {
        match until {
            Some(position) => _ = self.mirror.reach(Mark { position, ..after }).await?,
            None => self.mirror.catch_up(after.shard).await?,
        }
        let source = self.mirror.source();
        let update = if may_reset {
            let whole = source.feed.after(after).filter(|update| update.end() >= update.head);
            whole.unwrap_or_else(|| source.feed.start(after.shard))
        } else {
            source.changes_after(after).await?
        };
        Ok(reply::Kind::Update((&update).into()))
    }
}
