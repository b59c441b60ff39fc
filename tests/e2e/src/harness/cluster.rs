//! A cluster without a file: one database, a leader, and followers that each stand alone.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tao_follower::FollowerOptions;
use tao_leader::LeaderOptions;

use super::hooks::Hooks;
use super::node::{Node, long_timeout_options};
use super::proxy::Proxy;
use super::{Backend, Client, Database};

pub const SCHEMA: &str = include_str!("schema.toml");
pub const ROOMY: usize = 64 << 20;
/// Too little for any entry.
pub const NO_CACHE: usize = 1;

pub struct FollowerNode {
    pub client: Client,
    pub link: Proxy,
    pub node: Node,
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
            (Database::new(backend), Arc::default(), long_timeout_options(memory_bytes));
        let leader = Node::leader(&database.url, SCHEMA, &hooks, options.clone()).await;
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
        let LeaderOptions { memory_bytes, membership, warm, .. } = self.options.clone();
        let leaders = vec![link.name()];
        let node =
            Node::follower(FollowerOptions { leaders, memory_bytes, membership, warm }).await;
        let client = Client::new(node.address);
        self.followers.push(FollowerNode { client: client.clone(), link, node });
        client
    }

    pub async fn another_leader(&self) -> Node {
        Node::leader(&self.database.url, SCHEMA, &Arc::default(), self.options.clone()).await
    }

    pub fn crash_leader(&mut self) {
        self.leader.crash();
    }

    pub async fn restart_leader(&mut self, schema: &str) {
        self.crash_leader();
        self.leader =
            Node::leader(&self.database.url, schema, &self.hooks, self.options.clone()).await;
        self.followers.iter().for_each(|follower| follower.link.point_at(self.leader.address));
    }

    /// Replaces every server with one whose cache is empty, and returns the new follower's client.
    pub async fn go_cold(&mut self) -> Client {
        self.followers.clear();
        self.restart_leader(SCHEMA).await;
        self.add_follower().await
    }
}
