//! Hands each call on an `Exchange` stream to the part of the leader that answers it.

use std::sync::Arc;

use futures_util::FutureExt;
use tao_cache::{Now, View};
use tao_coherence::Fill;
use tao_model::{Error, Mark, Position, Reading, Result};
use tao_proto::peer::{call, reply};
use tao_proto::{marks_within, peer};
use tao_rpc::{Deadline, Dispatch, Handling, unknown_call};
use tao_server::telemetry::metrics;

use super::relay::{self, Relayed};
use crate::changelog::{Changelog, history};
use crate::jobs::listing;
use crate::read::scan;
use crate::topology::databases::Databases;
use crate::topology::schema_change;
use crate::write::router::Router;

pub struct Calls {
    pub databases: Arc<Databases>,
    pub changelog: Arc<Changelog>,
    pub router: Router,
}

fn reading(view: View<'_>, position: Position) -> reply::Kind {
    reply::Kind::Reading(Reading { answer: view.into_answer(), position }.into())
}

impl Dispatch for Calls {
    type Now = Now;

    fn now(&self) -> Now {
        self.changelog.cache.now()
    }

    fn dispatch(
        self: &Arc<Self>,
        call: call::Kind,
        deadline: Deadline,
        now: Now,
    ) -> Result<Handling> {
        let Self { databases, changelog, router } = &**self;
        Ok(match call {
            call::Kind::Fetch(fetch) => self.fetch(fetch, deadline, now)?,
            call::Kind::Pull(pull) => Handling::Read(Arc::clone(self).pull(pull).boxed()),
            // The write is queued here, not in its task, so that writes keep the stream's order.
            call::Kind::Write(operation) => {
                let written = router.write(operation, deadline)?;
                Handling::Write(written.map(|written| written.map(Into::into)).boxed())
            }
            call::Kind::Relay(call) => {
                match relay::accept(databases, changelog, router, call, deadline)? {
                    Relayed::Handled(handling) => handling,
                    Relayed::AsIfLocal(call) => self.dispatch(call, deadline, now)?,
                }
            }
            call::Kind::Scan(scan) => {
                Handling::Read(scan::answer(Arc::clone(databases), scan).boxed())
            }
            call::Kind::Recall(request) => {
                let history = history::History::new(databases, changelog);
                Handling::Read(history.answer(request).boxed())
            }
            call::Kind::ApplySchema(request) => Handling::Write(
                schema_change::apply(Arc::clone(&router.executor), request, deadline).boxed(),
            ),
            call::Kind::ListJobs(request) => {
                Handling::Read(listing::answer(Arc::clone(databases), request).boxed())
            }
            call::Kind::Ping(_) => {
                Handling::Answered(reply::Kind::Pong(databases.placement().pong()))
            }
            call::Kind::Witness(seen) => {
                let (marks, calls) =
                    (marks_within(seen.marks, databases.sharding())?, Arc::clone(self));
                Handling::Write(Box::pin(async move {
                    calls.changelog.cache.report_seen(&marks).await;
                    Ok(reply::Kind::Pong(calls.databases.placement().pong()))
                }))
            }
            call::Kind::Read(_) | call::Kind::Sync(_) | call::Kind::Cancel(_) => {
                return Err(unknown_call());
            }
        })
    }

    fn count_refusal(error: &Error) {
        metrics::count_refusal(error);
    }
}

impl Calls {
    fn fetch(&self, fetch: peer::Fetch, deadline: Deadline, now: Now) -> Result<Handling> {
        let (position, fill) = (Position(fetch.at_least), Fill::unless(fetch.no_fill));
        let (cache, query) = (&self.changelog.cache, fetch.into_query()?);
        let at_least = Mark { shard: cache.catalog().shard(query.item().id()), position };
        if cache.has_reached(at_least)
            && let Some(hit) = cache.try_read(&query, now, reading)
        {
            return Ok(Handling::Answered(hit));
        }
        let cache = Arc::clone(cache);
        Ok(Handling::Read(Box::pin(async move {
            cache.require(at_least).await?;
            cache.read(&query, fill, deadline, reading).await
        })))
    }

    async fn pull(self: Arc<Self>, pull: peer::Pull) -> Result<reply::Kind> {
        let Changelog { cache, feed, .. } = &*self.changelog;
        let after = pull.after.unwrap_or_default().within(self.databases.sharding())?;
        match pull.until.map(Position) {
            Some(position) => _ = cache.reach(Mark { position, ..after }).await?,
            None => cache.catch_up(after.shard).await?,
        }
        let update = if pull.may_reset {
            let whole = feed.after(after).filter(|update| update.end() >= update.head);
            whole.unwrap_or_else(|| feed.start(after.shard))
        } else {
            self.changelog.changes_after(after).await?
        };
        Ok(reply::Kind::Update((&update).into()))
    }
}
