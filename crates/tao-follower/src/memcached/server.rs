//! The memcached port's setting, and its connections.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tao_rpc::budget::Budget;
use tao_server::{Connection, Listeners, Protocol};

use super::session::Session;
use super::shared::Shared;
use super::socket::Socket;
use super::writes::Writes;
use crate::parts::WhenReady;

#[derive(clap::Args)]
pub struct MemcachedSettings {
    /// Address on which to speak the memcached text protocol, such as 127.0.0.1:11211
    #[arg(long, env = "TAO_MEMCACHED", value_name = "ADDR")]
    memcached: Option<String>,
}

impl MemcachedSettings {
    pub async fn bind(&self, listeners: &mut Listeners) -> anyhow::Result<()> {
        let Some(address) = &self.memcached else { return Ok(()) };
        listeners.bind_memcached(address).await
    }
}

pub struct Memcached {
    shared: Shared,
    budget: Arc<Budget>,
}

impl Memcached {
    pub fn new(parts: WhenReady, budget: Arc<Budget>) -> Arc<Self> {
        let (stats, flush_at_ms) = Default::default();
        let writes = Writes::new(parts.clone(), Arc::clone(&budget));
        Arc::new(Self { shared: Shared { parts, writes, stats, flush_at_ms }, budget })
    }
}

impl Protocol for Memcached {
    fn serve(self: Arc<Self>, connection: Connection) -> BoxFuture<'static, ()> {
        // There are no keys to show, so every connection keeps its place at the limit.
        connection.caller.note_activity();
        let socket = Socket::new(connection, self.budget.open(false));
        async move { Session::run(&self.shared, socket).await }.boxed()
    }
}
