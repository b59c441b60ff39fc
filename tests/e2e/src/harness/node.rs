//! One server in this process, on a runtime of its own, so that it can crash.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tao_follower::{Follower, FollowerOptions};
use tao_leader::{Leader, LeaderOptions};
use tao_server::{Listeners, Membership};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::hooks::{Hooked, Hooks};

/// Long enough that a busy machine is never taken for a failure.
pub const LONG_TIMEOUT: Duration = Duration::from_mins(1);

pub fn long_timeout_options(memory_bytes: usize) -> LeaderOptions {
    let membership = Membership { peer_timeout: LONG_TIMEOUT, ..Membership::default() };
    LeaderOptions { membership, max_wait: LONG_TIMEOUT, ..LeaderOptions::new(memory_bytes) }
}

pub struct Node {
    runtime: Option<Runtime>,
    pub address: SocketAddr,
}

impl Node {
    pub async fn leader(
        url: &str,
        schema: &str,
        hooks: &Arc<Hooks>,
        options: LeaderOptions,
    ) -> Self {
        let (url, schema, hooks) = (url.parse().unwrap(), schema.to_owned(), Arc::clone(hooks));
        let start = async move |listeners| {
            let inner = Arc::new(tao_store::SqlStore::open(&url, Some(&schema)).await.unwrap());
            let leader = Leader::start(Hooked::store(inner, hooks), options).await.unwrap();
            tokio::spawn(leader.serve(listeners));
        };
        Self::start(start).await
    }

    pub async fn follower(options: FollowerOptions) -> Self {
        let (node, ready) = Self::joining_follower(options).await;
        ready.await.unwrap();
        node
    }

    /// It listens already, and is ready when the task has ended.
    pub async fn joining_follower(options: FollowerOptions) -> (Self, JoinHandle<()>) {
        let follower = Follower::new().await;
        let serving = Arc::clone(&follower);
        let node = Self::start(async |listeners| _ = tokio::spawn(serving.serve(listeners))).await;
        let join = async move { follower.join(options).await.unwrap() };
        let ready = node.runtime.as_ref().unwrap().spawn(join);
        (node, ready)
    }

    async fn start<F>(start: impl FnOnce(Listeners) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send,
    {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let started = runtime.spawn(async {
            let listeners =
                Listeners::bind("127.0.0.1:0", None, &Default::default()).await.unwrap();
            let address = listeners.address();
            start(listeners).await;
            address
        });
        let mut node = Self { runtime: Some(runtime), address: ([0; 4], 0).into() };
        node.address = started.await.unwrap();
        node
    }

    pub fn crash(&mut self) {
        // On another thread, because a runtime may not be dropped inside one.
        let runtime = self.runtime.take();
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.crash();
    }
}
