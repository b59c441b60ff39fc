//! The network. A host's name begins with its region and a dash.

mod path;
mod socket;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tao_rpc::Network;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Uri;

pub use self::path::Path;
use self::socket::{Breaker, Socket};

pub struct Net {
    /// One way between two regions.
    wan: Duration,
    paths: Mutex<BTreeMap<(String, String), Arc<Path>>>,
    listeners: Mutex<BTreeMap<String, mpsc::UnboundedSender<Socket>>>,
    /// Each with the path on which it was opened.
    connections: Mutex<Vec<(Arc<Path>, Breaker)>>,
}

/// One run of a program on a host. Once it is killed, whatever tasks it leaves reach nobody.
pub struct Process {
    pub net: Arc<Net>,
    pub host: String,
    is_killed: AtomicBool,
}

pub fn region_of(host: &str) -> &str {
    host.split('-').next().unwrap_or_default()
}

impl Net {
    pub fn new(wan: Duration) -> Arc<Self> {
        let (paths, listeners, connections) = Default::default();
        Arc::new(Self { wan, paths, listeners, connections })
    }

    pub fn path(&self, from: &str, to: &str) -> Arc<Path> {
        let latency = if region_of(from) == region_of(to) { Duration::ZERO } else { self.wan };
        let new = || Arc::new(Path::new(from, to, latency));
        Arc::clone(self.paths.lock().entry((from.into(), to.into())).or_insert_with(new))
    }

    /// Those that have been used.
    pub fn paths(&self) -> Vec<Arc<Path>> {
        self.paths.lock().values().cloned().collect()
    }

    /// Breaks some connections, by the two hosts of each in either order.
    pub fn sever(&self, mut is_hit: impl FnMut(&str, &str) -> bool) {
        let mut connections = self.connections.lock();
        let hit = connections
            .extract_if(.., |(it, _)| is_hit(&it.from, &it.to) || is_hit(&it.to, &it.from));
        hit.for_each(|(_, breaker)| breaker.sever());
    }

    pub fn process(self: &Arc<Self>, host: &str) -> Arc<Process> {
        Arc::new(Process { net: Arc::clone(self), host: host.into(), is_killed: false.into() })
    }
}

impl Process {
    pub fn kill(&self) {
        self.is_killed.store(true, Relaxed);
        self.net.listeners.lock().remove(&self.host);
        self.net.sever(|host, _| host == self.host);
    }

    /// Never returns once the process is killed.
    pub async fn live(&self) {
        if self.is_killed.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    }

    pub fn listen(&self) -> impl Stream<Item = io::Result<Socket>> + use<> {
        let (sender, accepted) = mpsc::unbounded_channel();
        self.net.listeners.lock().insert(self.host.clone(), sender);
        UnboundedReceiverStream::new(accepted).map(Ok)
    }

    pub fn network(self: &Arc<Self>) -> Network {
        let process = Arc::clone(self);
        let connector = tower::service_fn(move |uri: Uri| {
            let process = Arc::clone(&process);
            async move { process.connect(uri.host().unwrap_or_default()).await.map(TokioIo::new) }
        });
        Network {
            dial: Arc::new(move |endpoint| {
                let connector = connector.clone();
                Box::pin(async move { endpoint.connect_with_connector(connector).await })
            }),
            ..Network::default()
        }
    }

    async fn connect(&self, host: &str) -> io::Result<Socket> {
        let (forth, back) = (self.net.path(&self.host, host), self.net.path(host, &self.host));
        forth.cross().await;
        back.cross().await;
        self.live().await;
        let (near, far, breaker) = Socket::pair(Arc::clone(&forth), back);
        let accepted = self.net.listeners.lock().get(host).and_then(|it| it.send(far).ok());
        accepted.ok_or(ErrorKind::ConnectionRefused)?;
        self.net.connections.lock().push((forth, breaker));
        Ok(near)
    }
}
