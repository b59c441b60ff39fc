//! What the listener tells a service about each call.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tao_link::Deadline;
use tao_proto::Encoded;
use tonic::{Extensions, Response, Status};

use crate::budget::Account;

pub const DEFAULT_MAX_CALL_TIME: Duration = Duration::from_mins(1);

pub type ReplyStream = BoxStream<'static, Result<Encoded, Status>>;

#[derive(Clone)]
pub struct CallContext {
    pub account: Account,
    pub max_time: Duration,
    /// For a streaming call: where the listener picks up the replies.
    pub(crate) replies: Option<Arc<Mutex<Option<ReplyStream>>>>,
}

impl CallContext {
    /// A call from inside the process has passed no listener, and gets the defaults.
    pub fn of(extensions: &Extensions) -> Self {
        let default =
            || Self { account: Account::default(), max_time: DEFAULT_MAX_CALL_TIME, replies: None };
        extensions.get().cloned().unwrap_or_else(default)
    }

    /// Answers a streaming call. If it came through the listener, the replies go straight there.
    pub fn respond_with(
        &self,
        replies: impl Stream<Item = Result<Encoded, Status>> + Send + 'static,
    ) -> Response<ReplyStream> {
        let Some(listener) = &self.replies else { return Response::new(replies.boxed()) };
        *listener.lock() = Some(replies.boxed());
        Response::new(stream::empty().boxed())
    }

    /// The deadline of a caller who allows `time`.
    pub fn deadline(&self, time: Option<Duration>) -> Deadline {
        time.map_or(Deadline::NONE, |time| Deadline::after(time.min(self.max_time)))
    }
}
