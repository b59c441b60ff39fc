//! The caller's end of queued work. Dropping it tells the worker to skip the work.

use std::time::Duration;

use tao_model::{Cause, Result};
use tao_rpc::Deadline;
use tokio::sync::oneshot;

/// The leader gives up this long before its caller does, so that the caller gets the real cause.
const MARGIN: Duration = Duration::from_secs(2);

pub struct PendingReply<T> {
    receiver: oneshot::Receiver<Result<T>>,
    timeout: Duration,
}

impl<T> PendingReply<T> {
    /// The reply is awaited for `timeout`, or for longer if the caller's deadline allows.
    pub fn new(timeout: Duration, deadline: Deadline) -> (oneshot::Sender<Result<T>>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self { receiver, timeout: deadline.stretch(timeout, MARGIN) })
    }

    pub async fn wait(self) -> Result<T> {
        let reply = tokio::time::timeout(self.timeout, self.receiver).await.ok();
        reply.and_then(Result::ok).unwrap_or_else(|| {
            Err(Cause::Timeout.because("the database did not answer in time; retry"))
        })
    }
}
