//! Connections, with the time-outs that tonic leaves off, and the causes for which they end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tao_model::{Address, Error, Reason, Result};
use tonic::transport::{self, Channel, Endpoint};
use tonic::{Code, Status, Streaming};

const KEEP_ALIVE: Duration = Duration::from_secs(5);

type Dial = dyn Fn(Endpoint) -> BoxFuture<'static, Result<Channel, transport::Error>> + Send + Sync;

/// The way to other servers: TCP, unless a simulation has put its own in place.
#[derive(Clone)]
pub struct Network(pub Arc<Dial>);

impl Default for Network {
    fn default() -> Self {
        Self(Arc::new(|endpoint| Box::pin(async move { endpoint.connect().await })))
    }
}

impl Network {
    pub async fn connect(&self, address: &Address) -> Result<Channel> {
        self.0(endpoint(address)?).await.map_err(lost)
    }
}

pub fn endpoint(address: &Address) -> Result<Endpoint> {
    Ok(Endpoint::from_shared(format!("http://{address}"))
        .map_err(lost)?
        .connect_timeout(Duration::from_secs(2))
        .http2_keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE)
        // Each frame costs its sender a system call.
        .max_frame_size(1 << 20)
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(16 << 20))
}

/// The innermost cause, which is the one that tells an operator something.
pub fn lost(error: impl std::error::Error + 'static) -> Error {
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    let root = chain.last().unwrap_or(&error);
    Reason::Unreachable.because(match root.downcast_ref::<Status>() {
        Some(status) if status.code() == Code::Unimplemented => {
            "it is another kind of server".to_owned()
        }
        Some(status) => status.message().to_owned(),
        None => root.to_string(),
    })
}

pub async fn next_message<T>(stream: &mut Streaming<T>) -> Result<T> {
    let message = stream.message().await.map_err(lost)?;
    message.ok_or_else(|| Reason::Unreachable.because("it ended the stream"))
}
