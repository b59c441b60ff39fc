//! Response streams that a task fills, no faster than the caller reads.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use tao_model::{Error, Result};
use tao_node::Stop;
use tao_proto::{Encoded, to_status};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

pub type Responses = BoxStream<'static, Result<Encoded, Status>>;

/// Caps the open streams of one kind.
pub struct Streams {
    kind: &'static str,
    places: Arc<Semaphore>,
}

pub struct Reserved(OwnedSemaphorePermit);

pub struct Outlet(mpsc::Sender<Result<Encoded, Status>>);

impl Outlet {
    pub async fn send(&self, message: Vec<u8>) {
        // If the caller has gone, the task is about to be ended.
        _ = self.0.send(Ok(Encoded(message))).await;
    }
}

impl Streams {
    pub fn new(kind: &'static str, max_open: usize) -> Self {
        Self { kind, places: Arc::new(Semaphore::new(max_open)) }
    }

    pub fn reserve(&self) -> Result<Reserved> {
        let full = |_| Error::overloaded(&format!("this follower has too many open {}", self.kind));
        Arc::clone(&self.places).try_acquire_owned().map(Reserved).map_err(full)
    }
}

impl Reserved {
    /// Runs `fill` until it ends, the caller goes or the server stops.
    pub fn open<F>(self, stop: &Stop, fill: impl FnOnce(Outlet) -> F) -> Response<Responses>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (Self(place), (sender, receiver)) = (self, mpsc::channel(1));
        let filling = fill(Outlet(sender.clone()));
        tokio::spawn(async move {
            let _held = place;
            tokio::select! {
                () = sender.closed() => {}
                ended = filling => if let Err(error) = ended {
                    _ = sender.send(Err(to_status(error))).await;
                }
            }
        });
        Response::new(stop.ends(ReceiverStream::new(receiver)))
    }
}
