//! What the listener tells a service about each call.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tao_proto::{Encoded, Frames};
use tao_rpc::Deadline;
use tonic::{Extensions, Response, Status, Streaming};

use tao_rpc::budget::Account;

pub const DEFAULT_MAX_CALL_TIME: Duration = Duration::from_mins(1);

pub type RequestStream = BoxStream<'static, Result<Frames, Status>>;
pub type ReplyStream = BoxStream<'static, Result<Encoded, Status>>;

#[derive(Clone)]
pub struct CallContext {
    pub account: Account,
    pub max_time: Duration,
    /// Only for a streaming call.
    pub(crate) streams: Option<Arc<Mutex<Streams>>>,
}

/// Messages that go between the listener and a service without passing through tonic.
#[derive(Default)]
pub(crate) struct Streams {
    pub requests: Option<RequestStream>,
    pub replies: Option<ReplyStream>,
}

impl CallContext {
    /// A call from inside the process has passed no listener, and gets the defaults.
    pub fn of(extensions: &Extensions) -> Self {
        let default =
            || Self { account: Account::default(), max_time: DEFAULT_MAX_CALL_TIME, streams: None };
        extensions.get().cloned().unwrap_or_else(default)
    }

    /// The messages of a `Pipeline`, straight from the listener if it bypassed tonic's decoder.
    pub fn requests(&self, otherwise: Streaming<Frames>) -> RequestStream {
        let kept = self.streams.as_ref().and_then(|streams| streams.lock().requests.take());
        kept.unwrap_or_else(|| otherwise.boxed())
    }

    /// Answers a streaming call. If it came through the listener, the replies go straight there.
    pub fn respond_with(
        &self,
        replies: impl Stream<Item = Result<Encoded, Status>> + Send + 'static,
    ) -> Response<ReplyStream> {
        let Some(streams) = &self.streams else { return Response::new(replies.boxed()) };
        streams.lock().replies = Some(replies.boxed());
        Response::new(stream::empty().boxed())
    }

    /// The deadline of a caller who allows `time`.
    pub fn deadline(&self, time: Option<Duration>) -> Deadline {
        time.map_or(Deadline::NONE, |time| Deadline::after(time.min(self.max_time)))
    }
}
