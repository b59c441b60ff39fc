//! Opens connections, with timeouts that tonic leaves off by default, and converts their errors.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tao_model::{Address, Cause, Error, Reason, Result};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{self, ClientTlsConfig, Endpoint};
use tonic::{Code, Status, Streaming};

use crate::Bearer;

const KEEP_ALIVE: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub type Channel = InterceptedService<transport::Channel, Bearer>;

type Dial = dyn Fn(Endpoint) -> BoxFuture<'static, Result<transport::Channel, transport::Error>>
    + Send
    + Sync;

/// How to connect to other servers, and which credentials to present.
#[derive(Clone)]
pub struct Network {
    /// Dials TCP, unless a simulation has replaced it.
    pub dial: Arc<Dial>,
    pub tls: Option<ClientTlsConfig>,
    pub bearer: Bearer,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            dial: Arc::new(|endpoint| Box::pin(async move { endpoint.connect().await })),
            tls: None,
            bearer: Bearer::default(),
        }
    }
}

impl Network {
    pub async fn connect(&self, address: &Address) -> Result<Channel> {
        let channel = (self.dial)(self.endpoint(address)?).await.map_err(connection_error)?;
        Ok(Channel::new(channel, self.bearer.clone()))
    }

    /// Returns a channel that connects over TCP on first use.
    pub fn connect_lazy(&self, address: &Address) -> Result<Channel> {
        Ok(Channel::new(self.endpoint(address)?.connect_lazy(), self.bearer.clone()))
    }

    fn endpoint(&self, address: &Address) -> Result<Endpoint> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(connection_error)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            // Large frames, since each frame costs its sender a system call.
            .max_frame_size(1 << 20)
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(16 << 20);
        let Some(tls) = self.tls.clone() else { return Ok(endpoint) };
        endpoint
            .tls_config(tls.domain_name(address.host()).timeout(CONNECT_TIMEOUT))
            .map_err(connection_error)
    }
}

/// Converts a failure to connect or to keep a stream open. The message is the innermost cause,
/// since the outer ones tell an operator nothing.
pub fn connection_error(error: impl std::error::Error + 'static) -> Error {
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    let root = chain.last().unwrap_or(&error);
    let Some(status) = root.downcast_ref::<Status>() else {
        return Cause::Connection.because(root.to_string());
    };
    match status.code() {
        Code::Unimplemented => Cause::WrongServer.because("it is another kind of server"),
        Code::Unauthenticated => Reason::Unauthenticated.because(status.message()),
        Code::PermissionDenied => Reason::PermissionDenied.because(status.message()),
        _ => Cause::Connection.because(status.message()),
    }
}

pub async fn next_message<T>(stream: &mut Streaming<T>) -> Result<T> {
    let message = stream.message().await.map_err(connection_error)?;
    message.ok_or_else(|| Cause::Connection.because("it ended the stream"))
}
