//! Failure detection: a silent server is marked down, and dialled again until it answers again.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tao_model::{Address, Cause, Result};
use tokio::time::sleep;

use crate::{Backoff, Calls, Health};

/// The timeout is split into this many ticks, so that a pause of this process costs only one tick.
const TICKS: u32 = 4;

impl<C, R> Calls<C, R> {
    /// Reruns `session` whenever it fails. A session must call `open` and then `set_up`.
    pub async fn stay_connected<F>(&self, address: &Address, mut session: impl FnMut() -> F)
    where
        F: Future<Output = Result<Infallible>>,
    {
        let _closed_at_last = Closer(self);
        let (mut backoff, mut last_cause) = (Backoff::default(), String::new());
        loop {
            let Err(error) = session().await;
            if self.health() == Health::Up {
                backoff = Backoff::default();
                last_cause.clear();
            }
            self.close();
            if error.message != last_cause {
                tracing::warn!("the {} at {address} is down: {error}", self.role);
                last_cause = error.message;
            }
            sleep(backoff.pause(None)).await;
        }
    }

    /// Waits for `answer`, unless nothing at all comes from the server for as long as `timeout`.
    pub async fn unless_silent<T>(
        &self,
        timeout: Duration,
        answer: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut answer, mut silent_ticks) = (pin!(answer), 0);
        while silent_ticks < TICKS {
            let before = self.deliveries.load(Ordering::Relaxed);
            if let Ok(answer) = tokio::time::timeout(timeout / TICKS, &mut answer).await {
                return answer;
            }
            let is_silent = self.deliveries.load(Ordering::Relaxed) == before;
            silent_ticks = if is_silent { silent_ticks + 1 } else { 0 };
        }
        Err(Cause::Timeout.because("it does not answer"))
    }
}

struct Closer<'a, C, R>(&'a Calls<C, R>);

impl<C, R> Drop for Closer<'_, C, R> {
    fn drop(&mut self) {
        self.0.close();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::StreamExt;
    use tokio::time::Instant;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn only_a_silent_server_is_given_up() {
        let (calls, started) = (Calls::<(), ()>::new("leader"), Instant::now());
        let busy_for_three_seconds = async {
            for _ in 0..5 {
                sleep(SECOND * 3 / 5).await;
                calls.deliver([]);
            }
        };
        let wait = calls.unless_silent(SECOND, pending::<Result<()>>());
        assert!(tokio::join!(wait, busy_for_three_seconds).0.is_err());
        assert!((4 * SECOND..=SECOND * 17 / 4).contains(&started.elapsed()));
    }

    #[tokio::test]
    async fn p8_calls_share_messages_and_are_refused_when_too_many_wait() {
        let calls = Calls::<u32, u32>::new("leader");
        assert!(calls.send(0, 1).err().unwrap().is_caused_by(Cause::Connection));
        let mut messages = calls.open();
        let mut sent: Vec<_> = (0..).map_while(|n| calls.send(n, 1).ok()).collect();
        assert!(calls.send(0, 1).err().unwrap().retry_after.is_some());
        assert!(sent.len() == 16_384 && calls.send_ping(0).is_ok());

        let message = messages.next().await.unwrap();
        assert_eq!(message.len(), 1000);
        calls.deliver(message.into_iter().rev().map(|(tag, call)| (tag, Some(call * 2))));
        calls.close();
        let lost = sent.remove(1000).reply(crate::Deadline::NONE).await.unwrap_err();
        assert!(lost.is_caused_by(Cause::Connection));
        assert_eq!(sent.remove(7).reply(crate::Deadline::NONE).await, Ok(14));
    }
}
