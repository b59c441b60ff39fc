//! The answering end of an exchange between two servers.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;
use tao_link::Deadline;
use tao_model::{ClusterId, Error, Reason, Result};
use tao_proto::peer::{call, reply};
use tao_proto::request::malformed;
use tao_proto::{CLUSTER_HEADER, peer, to_status, wire};
use tonic::{Request, Status};
use tracing::Instrument;

use crate::Deferred;
use crate::telemetry::{metrics, trace};

pub type Later = BoxFuture<'static, Result<reply::Kind>>;

pub enum Step {
    Now(reply::Kind),
    /// A read, whose reply may be thrown away and made again.
    Read(Later),
    Write(Later),
}

/// Another cluster's server may have taken over an address since the caller last looked.
pub fn check_cluster<T>(request: &Request<T>, cluster: ClusterId) -> Result<(), Status> {
    if request.metadata().get(CLUSTER_HEADER).is_none_or(|named| *named != cluster.to_string()) {
        return Err(to_status(Reason::Unreachable.because("it belongs to another cluster")));
    }
    Ok(())
}

pub fn unknown_call() -> Error {
    Reason::Malformed.because("this server does not take calls of that kind")
}

/// Does the work of [`crate::Handler::start`] for a call that `dispatch` knows how to answer.
pub fn start(
    encoded: &Bytes,
    out: &mut Vec<u8>,
    dispatch: impl FnOnce(call::Kind, Deadline) -> Result<Step>,
) -> Option<Deferred> {
    let mut call = peer::Call::default();
    let decoded = call.merge(encoded.clone()).map_err(malformed);
    let (tag, deadline) = (call.tag, Deadline::after_ms(call.timeout_ms));
    let span = trace::resume(name_of(call.kind.as_ref()), &call.traceparent);
    let step = decoded
        .and_then(|()| span.in_scope(|| dispatch(call.kind.ok_or_else(unknown_call)?, deadline)));
    let (answer, is_repeatable) = match step {
        Ok(Step::Read(answer)) => (answer, true),
        Ok(Step::Write(answer)) => (answer, false),
        Ok(Step::Now(kind)) => return append(out, tag, Ok(kind)),
        Err(error) => return append(out, tag, Err(error)),
    };
    let reply = answer.map(move |answer| {
        let mut out = Vec::new();
        append(&mut out, tag, answer);
        out
    });
    Some(Deferred { reply: reply.instrument(span).boxed(), is_repeatable })
}

fn name_of(call: Option<&call::Kind>) -> &'static str {
    match call {
        Some(call::Kind::Fetch(_)) => "fetch",
        Some(call::Kind::Pull(_)) => "pull",
        Some(call::Kind::Write(_)) => "commit",
        Some(call::Kind::Read(_)) => "forwarded read",
        Some(call::Kind::Sync(_)) => "word of a write",
        Some(call::Kind::Relay(_)) => "relayed call",
        _ => "exchange",
    }
}

/// Leaves nothing to defer.
fn append(out: &mut Vec<u8>, tag: u64, answer: Result<reply::Kind>) -> Option<Deferred> {
    let kind = answer
        .inspect_err(metrics::count_refusal)
        .unwrap_or_else(|error| reply::Kind::Error(error.into()));
    wire::message(out, 1, &peer::Reply { tag, kind: Some(kind) });
    None
}
