//! Tells a server's listener and streams to stop.

use std::task::Context;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tao_model::{Cause, Error};
use tao_proto::to_status;
use tokio::sync::watch;
use tonic::Status;

#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    /// Resolves once a stop is requested, to the error that callers should get.
    pub fn requested(&self) -> impl Future<Output = Error> + use<> {
        let stop = self.0.clone();
        async move {
            _ = stop.subscribe().wait_for(|is_requested| *is_requested).await;
            Cause::NotServing.because("this server is shutting down; call another")
        }
    }

    /// Ends the stream with an error on stop. Otherwise the listener would wait for it for ever.
    pub fn ends<T: Send + 'static>(
        &self,
        messages: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Status>> {
        let mut messages = messages.boxed().take_until(self.requested().boxed());
        let next = move |cx: &mut Context<'_>| {
            let last = |error| Err(to_status(error));
            messages
                .poll_next_unpin(cx)
                .map(|next| next.or_else(|| messages.take_result().map(last)))
        };
        stream::poll_fn(next).boxed()
    }
}
