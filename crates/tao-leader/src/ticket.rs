//! The wait for queued work. Giving up drops the ticket, which tells the worker to skip the work.

use std::time::Duration;

use tao_link::Deadline;
use tao_model::{Reason, Result};
use tokio::sync::oneshot;

/// We give up this long before the caller does, so that it hears the real cause.
const MARGIN: Duration = Duration::from_secs(2);

pub struct Ticket<T> {
    receiver: oneshot::Receiver<Result<T>>,
    timeout: Duration,
}

impl<T> Ticket<T> {
    /// It waits for `timeout`, or longer if the caller's deadline allows that.
    pub fn new(timeout: Duration, deadline: Deadline) -> (oneshot::Sender<Result<T>>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self { receiver, timeout: deadline.stretch(timeout, MARGIN) })
    }

    pub async fn answer(self) -> Result<T> {
        let answer =
            tokio::time::timeout(self.timeout, self.receiver).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| {
            Err(Reason::Unreachable.because("the database did not answer in time; retry"))
        })
    }
}
