//! Answers the calls on a follower's exchange: fetches, pulls and writes.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use prost::Message;
use tao_cache::{Now, View};
use tao_model::{Mark, Position, Query, Reading, Reason, Result};
use tao_node::{Deferred, Handler};
use tao_proto::peer::{call, reply};
use tao_proto::request::malformed;
use tao_proto::{peer, v1, wire};

use crate::Leader;
use crate::write::{Write, Written};

impl Handler for Leader {
    /// No less than a follower ever sends, so that its writes cannot hold up its reads.
    const MAX_WAITING: (usize, usize) = (32_768, 64 << 20);

    fn now(&self) -> Now {
        self.mirror.now()
    }

    fn start(self: &Arc<Self>, encoded: &Bytes, now: Now, out: &mut Vec<u8>) -> Option<Deferred> {
        let mut call = peer::Call::default();
        let decoded = call.merge(encoded.clone()).map_err(malformed);
        let tag = call.tag;
        let answer = match decoded.and_then(|()| self.dispatch(call, now)) {
            Ok(Step::Later(deferred)) => return Some(deferred),
            Ok(Step::Now(kind)) => Ok(kind),
            Err(error) => Err(error),
        };
        append(out, tag, answer);
        None
    }
}

enum Step {
    Now(reply::Kind),
    Later(Deferred),
}

fn append(out: &mut Vec<u8>, tag: u64, answer: Result<reply::Kind>) {
    let kind = answer.unwrap_or_else(|error| reply::Kind::Error(error.into()));
    wire::message(out, 1, &peer::Reply { tag, kind: Some(kind) });
}

fn later(
    tag: u64,
    is_repeatable: bool,
    answer: impl Future<Output = Result<reply::Kind>> + Send + 'static,
) -> Step {
    let reply = answer.map(move |answer| {
        let mut out = Vec::new();
        append(&mut out, tag, answer);
        out
    });
    Step::Later(Deferred { reply: reply.boxed(), is_repeatable })
}

fn reading(view: View<'_>, position: Position) -> reply::Kind {
    reply::Kind::Reading(Reading { answer: view.into_answer(), position }.into())
}

impl Leader {
    fn dispatch(self: &Arc<Self>, call: peer::Call, now: Now) -> Result<Step> {
        let catalog = self.mirror.catalog();
        match call
            .kind
            .ok_or_else(|| Reason::Malformed.because("the leader does not know this call"))?
        {
            call::Kind::Fetch(fetch) => {
                let (position, no_fill) = (Position(fetch.at_least), fetch.no_fill);
                let query = fetch.into_query()?;
                let at_least = Mark { shard: catalog.shard(query.item().id()), position };
                if self.mirror.has_reached(at_least)
                    && let Some(hit) = self.mirror.try_read(&query, now, reading)
                {
                    return Ok(Step::Now(hit));
                }
                Ok(later(call.tag, true, Arc::clone(self).fetch(query, at_least, no_fill)))
            }
            call::Kind::Pull(pull) => {
                let after = pull.after.unwrap_or_default().within(catalog.sharding)?;
                Ok(later(call.tag, true, Arc::clone(self).pull(after, pull.until.map(Position))))
            }
            // Queued here and not in the task, so that writes to a shard keep the stream's order.
            call::Kind::Write(operation) => {
                let written =
                    self.writer.submit(Write::parse(operation, &catalog, rand::random())?)?;
                Ok(later(call.tag, false, written.map(|written| written.map(written_reply))))
            }
        }
    }

    async fn fetch(
        self: Arc<Self>,
        query: Query,
        at_least: Mark,
        no_fill: bool,
    ) -> Result<reply::Kind> {
        self.mirror.require(at_least).await?;
        self.mirror.read(&query, no_fill, reading).await
    }

    async fn pull(self: Arc<Self>, after: Mark, until: Option<Position>) -> Result<reply::Kind> {
        match until {
            Some(position) => _ = self.mirror.reach(Mark { position, ..after }).await?,
            None => self.mirror.catch_up(after.shard).await?,
        }
        Ok(reply::Kind::Update((&self.mirror.source().changes_after(after).await?).into()))
    }
}

fn written_reply(written: Written) -> reply::Kind {
    let outcome = Some(v1::Outcome { tag: 0, reply: Some(written.reply) });
    reply::Kind::Written(peer::Written {
        outcome,
        updates: written.updates.iter().map(Into::into).collect(),
    })
}
