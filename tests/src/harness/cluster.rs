//! A leader and its followers in this process, each on a runtime of its own, so each can crash.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tao_follower::Follower;
use tao_leader::{Leader, LeaderOptions};
use tao_node::{Listeners, channel_to};
use tokio::runtime::{Builder, Runtime};

use super::hooks::{Hooked, Hooks};
use super::proxy::Proxy;
use super::{Backend, Client, Database};

pub const SCHEMA: &str = include_str!("schema.toml");
pub const ROOMY: usize = 64 << 20;
/// Too little for any entry.
pub const NO_CACHE: usize = 1;

pub struct Node {
    runtime: Option<Runtime>,
    pub address: SocketAddr,
}

impl Node {
    async fn start<F>(start: impl FnOnce(Listeners) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send,
    {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let started = runtime.spawn(async {
            let listeners = Listeners::bind("127.0.0.1:0", None).await.unwrap();
            let address = listeners.address();
            start(listeners).await;
            address
        });
        let mut node = Self { runtime: Some(runtime), address: ([0; 4], 0).into() };
        node.address = started.await.unwrap();
        node
    }

    fn crash(&mut self) {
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

pub struct FollowerNode {
    pub client: Client,
    pub link: Proxy,
    node: Node,
}

pub struct Cluster {
    pub followers: Vec<FollowerNode>,
    pub leader: Node,
    pub hooks: Arc<Hooks>,
    pub options: LeaderOptions,
    pub database: Database,
}

impl Cluster {
    /// A leader and one follower, each with this much memory.
    pub async fn start(backend: Backend, memory_bytes: usize) -> Self {
        let (database, hooks, options) =
            (Database::new(backend), Arc::default(), LeaderOptions::new(memory_bytes));
        let leader = start_leader(&database, SCHEMA, &hooks, options).await;
        let mut cluster = Self { followers: Vec::new(), leader, hooks, options, database };
        cluster.add_follower().await;
        cluster
    }

    /// Of the first follower.
    pub fn client(&self) -> Client {
        self.followers[0].client.clone()
    }

    pub fn new_connection(&self) -> Client {
        Client::new(self.followers[0].node.address)
    }

    pub fn link(&self) -> &Proxy {
        &self.followers[0].link
    }

    pub fn queries(&self) -> usize {
        self.hooks.queries.load(SeqCst)
    }

    pub async fn add_follower(&mut self) -> Client {
        self.add_follower_of(self.leader.address).await
    }

    pub async fn add_follower_of(&mut self, leader: SocketAddr) -> Client {
        let link = Proxy::start(leader).await;
        let (endpoint, memory_bytes) =
            (channel_to("", &link.address.to_string()).unwrap(), self.options.memory_bytes);
        let node = Node::start(async move |listeners| {
            let follower = Follower::start(endpoint, memory_bytes).await;
            follower.ready().await;
            tokio::spawn(follower.serve(listeners));
        });
        let node = node.await;
        let client = Client::new(node.address);
        self.followers.push(FollowerNode { client: client.clone(), link, node });
        client
    }

    pub async fn another_leader(&self) -> Node {
        start_leader(&self.database, SCHEMA, &Arc::default(), self.options).await
    }

    pub fn crash_leader(&mut self) {
        self.leader.crash();
    }

    pub async fn restart_leader(&mut self, schema: &str) {
        self.crash_leader();
        self.leader = start_leader(&self.database, schema, &self.hooks, self.options).await;
        self.followers.iter().for_each(|follower| follower.link.point_at(self.leader.address));
    }

    /// Replaces every server with one whose cache is empty, and returns the new follower's client.
    pub async fn go_cold(&mut self) -> Client {
        self.followers.clear();
        self.restart_leader(SCHEMA).await;
        self.add_follower().await
    }
}

async fn start_leader(
    database: &Database,
    schema: &str,
    hooks: &Arc<Hooks>,
    options: LeaderOptions,
) -> Node {
    let (url, schema, hooks) =
        (database.url.parse().unwrap(), schema.to_owned(), Arc::clone(hooks));
    let start = async move |listeners| {
        let inner = tao_store::SqlStore::open(&url, Some(&schema)).await.unwrap();
        let leader = Leader::start(Arc::new(Hooked { inner, hooks }), options).await.unwrap();
        tokio::spawn(leader.serve(listeners));
    };
    Node::start(start).await
}
