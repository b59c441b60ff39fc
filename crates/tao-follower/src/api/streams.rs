//! Response streams that a task fills, no faster than the caller reads.

use std::sync::Arc;

use futures_util::StreamExt;

use tao_model::{Error, Result};
use tao_proto::{Encoded, to_status};
use tao_rpc::Stop;
use tao_rpc::budget::{Account, Charge};
use tao_server::{CallContext, ReplyStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

const MESSAGE_BYTES: usize = 1 << 20;

/// Caps the open streams of one kind.
pub struct StreamLimiter {
    kind: &'static str,
    permits: Arc<Semaphore>,
}

pub struct StreamPermit(OwnedSemaphorePermit, CallContext);

pub struct StreamSender {
    messages: mpsc::Sender<Result<(Encoded, Charge), Status>>,
    account: Account,
}

impl StreamSender {
    pub async fn send(&self, message: Vec<u8>) {
        // Charge double, since the task holds about as much data again for the next message.
        let charge = self.account.charge(2 * message.len());
        // If the caller has gone, the task is about to be ended.
        _ = self.messages.send(Ok((Encoded(message), charge))).await;
    }

    /// Waits until the server has room for another message. A stream can afford to fall behind.
    pub async fn room(&self) {
        while !self.account.has_room(MESSAGE_BYTES) {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
}

impl StreamLimiter {
    pub fn new(kind: &'static str, max_open: usize) -> Self {
        Self { kind, permits: Arc::new(Semaphore::new(max_open)) }
    }

    pub fn reserve(&self, context: CallContext) -> Result<StreamPermit> {
        let full = |_| Error::overloaded(&format!("this follower has too many open {}", self.kind));
        Arc::clone(&self.permits)
            .try_acquire_owned()
            .map(|permit| StreamPermit(permit, context))
            .map_err(full)
    }
}

impl StreamPermit {
    /// Runs `fill` until it ends, the caller goes or the server stops.
    pub fn open<F>(self, stop: &Stop, fill: impl FnOnce(StreamSender) -> F) -> Response<ReplyStream>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (Self(permit, context), (sender, receiver)) = (self, mpsc::channel(1));
        let filling =
            fill(StreamSender { messages: sender.clone(), account: context.account.clone() });
        tokio::spawn(async move {
            let _held = permit;
            tokio::select! {
                () = sender.closed() => {}
                ended = filling => if let Err(error) = ended {
                    _ = sender.send(Err(to_status(error))).await;
                }
            }
        });
        let messages = ReceiverStream::new(receiver).map(|sent| sent.map(|(message, _)| message));
        context.respond_with(stop.ends(messages))
    }
}
