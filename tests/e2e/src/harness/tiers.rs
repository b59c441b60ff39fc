//! A cluster with a file. Each server is named by a wire that leads to it, so that it can crash and
//! come back under the same name.

use std::mem::discriminant;
use std::sync::Arc;

use tao_follower::FollowerOptions;
use tao_leader::LeaderOptions;
use tao_model::{Address, Id, Shard, Sharding, owner};
use tao_server::Membership;
use tokio::task::JoinHandle;

use super::hooks::Hooks;
use super::node::{Node, long_timeout_options};
use super::proxy::Proxy;
use super::{Backend, Client, Database, ROOMY, SCHEMA, eventually};

/// The first database holds the shards below this one, and the second holds the rest. So the first
/// few ids lie on both sides.
const SPLIT: Shard = Shard(4);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Leader(usize),
    Follower(usize),
    Gutter,
    /// The only follower of the backup tier.
    Backup,
}

pub struct Shape {
    pub leaders: usize,
    pub followers: usize,
    pub has_gutter: bool,
    pub has_backup: bool,
    pub max_queries: usize,
    pub options: LeaderOptions,
    pub schema: &'static str,
}

impl Default for Shape {
    fn default() -> Self {
        let (options, has_gutter, has_backup) = (long_timeout_options(ROOMY), false, false);
        Self {
            leaders: 2,
            followers: 3,
            has_gutter,
            has_backup,
            max_queries: 16,
            options,
            schema: SCHEMA,
        }
    }
}

struct Server {
    role: Role,
    wire: Proxy,
    node: Option<Node>,
    is_listed: bool,
}

pub struct Tiers {
    servers: Vec<Server>,
    pub shape: Shape,
    /// For each database, and shared by the leaders.
    pub hooks: [Arc<Hooks>; 2],
    pub databases: [Database; 2],
}

impl Tiers {
    pub async fn start(backend: Backend, shape: Shape) -> Self {
        let mut tiers = Self::plan(backend, shape).await;
        tiers.apply(&tiers.file()).await;
        for role in tiers.servers.iter().map(|server| server.role).collect::<Vec<_>>() {
            tiers.launch(role).await;
        }
        tiers.settle().await;
        tiers
    }

    /// Names every server, but starts none.
    pub async fn plan(backend: Backend, shape: Shape) -> Self {
        let (databases, home) = ([backend; 2].map(Database::new), Arc::<Hooks>::default());
        let hooks = [Arc::clone(&home), home.sibling(&databases[1].url_without_user())];
        let roles = (0..shape.leaders).map(Role::Leader);
        let roles = roles.chain((0..shape.followers).map(Role::Follower));
        let roles = roles.chain(shape.has_gutter.then_some(Role::Gutter));
        let roles = roles.chain(shape.has_backup.then_some(Role::Backup));
        let mut tiers = Self { servers: Vec::new(), shape, hooks, databases };
        for role in roles {
            tiers.add(role).await;
        }
        tiers
    }

    pub async fn add(&mut self, role: Role) {
        let wire = Proxy::start(([127, 0, 0, 1], 0).into()).await;
        wire.cut();
        self.servers.push(Server { role, wire, node: None, is_listed: true });
    }

    /// Gives a server another role in the files that follow.
    pub fn recast(&mut self, old: Role, new: Role) {
        self.server_mut(old).role = new;
    }

    /// Leaves a server running, but out of the files that follow.
    pub fn unlist(&mut self, role: Role) {
        self.server_mut(role).is_listed = false;
    }

    /// The part of the file that stays the same whatever the servers are.
    pub fn database_sections(&self) -> String {
        let section = |(name, shards, database): (&str, String, &Database)| {
            let (url, max_queries) = (database.url_without_user(), self.shape.max_queries);
            format!(
                "[databases.{name}]\nregion = 'east'\nurl = '{url}'\nshards = '{shards}'\n\
                 max_queries = {max_queries}\n"
            )
        };
        let [a, b] = &self.databases;
        [("a", format!("0-{}", SPLIT.0 - 1), a), ("b", format!("{}-1023", SPLIT.0), b)]
            .map(section)
            .concat()
    }

    pub fn file(&self) -> String {
        let list = |is_it: fn(Role) -> bool| {
            format!("{:?}", self.names(is_it).iter().map(Address::as_str).collect::<Vec<_>>())
        };
        let mut file = format!(
            "[regions.east]\nleaders = {}\n{}[tiers.web]\nregion = 'east'\nfollowers = {}\ngutter = {}\n",
            list(|role| matches!(role, Role::Leader(_))),
            self.database_sections(),
            list(|role| matches!(role, Role::Follower(_))),
            list(|role| role == Role::Gutter),
        );
        if self.shape.has_backup {
            let followers = list(|role| role == Role::Backup);
            file += &format!(
                "backup = 'jobs'\n[tiers.jobs]\nregion = 'east'\nfollowers = {followers}\n"
            );
        }
        file
    }

    pub async fn apply(&self, file: &str) {
        tao_admin::apply_layout(
            &self.databases[0].open(Some(self.shape.schema)).await.unwrap(),
            file,
        )
        .await
        .unwrap();
    }

    pub async fn launch(&mut self, role: Role) {
        self.launch_with(role, &Arc::clone(&self.hooks[0])).await;
    }

    pub async fn launch_with(&mut self, role: Role, hooks: &Arc<Hooks>) {
        let ready = self.begin(role, hooks).await;
        self.wire(role).heal();
        if let Some(ready) = ready {
            ready.await.unwrap();
        }
    }

    /// Leaves its wire cut. For a follower, it returns early, with a task that ends once it is ready.
    pub async fn begin(&mut self, role: Role, hooks: &Arc<Hooks>) -> Option<JoinHandle<()>> {
        let mut options = self.shape.options.clone();
        options.membership = Membership { address: Some(self.name(role)), ..options.membership };
        let (node, ready) = if let Role::Leader(_) = role {
            (Node::leader(&self.databases[0].url, self.shape.schema, hooks, options).await, None)
        } else {
            let LeaderOptions { memory_bytes, membership, warm, .. } = options;
            let leaders = self.names(|role| matches!(role, Role::Leader(_)));
            let options = FollowerOptions { leaders, memory_bytes, membership, warm };
            let (node, ready) = Node::joining_follower(options).await;
            (node, Some(ready))
        };
        self.wire(role).point_at(node.address);
        self.server_mut(role).node = Some(node);
        ready
    }

    pub fn crash(&mut self, role: Role) {
        self.wire(role).cut();
        self.server_mut(role).node = None;
    }

    /// Waits until every running follower knows which servers can be reached, and has each shard
    /// streamed by one leader. The leader that it reached first streams them all for a moment.
    pub async fn settle(&self) {
        let runs = |name: &str| {
            self.servers.iter().any(|s| s.wire.is_open() && s.wire.name().as_str() == name)
        };
        let followers = self.servers.iter().filter(|s| !matches!(s.role, Role::Leader(_)));
        for server in followers.filter(|server| server.node.is_some()) {
            let client = self.client(server.role);
            let knows = async || {
                let stats = client.follower_stats().await;
                let streamed: u32 = stats.leaders.iter().map(|it| it.streamed_shards).sum();
                stats.leaders.iter().chain(&stats.followers).all(|p| p.up == runs(&p.address))
                    && (streamed == stats.served_shards || stats.leaders.iter().all(|p| !p.up))
            };
            eventually("a follower knows who is up", knows).await;
        }
    }

    /// Goes past the wire.
    pub fn client(&self, role: Role) -> Client {
        Client::new(self.server(role).node.as_ref().unwrap().address)
    }

    pub fn follower(&self, index: usize) -> Client {
        self.client(Role::Follower(index))
    }

    /// A `tao-client` that was given the first follower alone.
    pub async fn library(&self) -> tao_client::Client {
        let builder =
            tao_client::Client::builder().peer_timeout(self.shape.options.membership.peer_timeout);
        let client = builder.connect([self.name(Role::Follower(0)).as_str()]).await.unwrap();
        client.timeout(super::LONG_TIMEOUT)
    }

    pub fn wire(&self, role: Role) -> &Proxy {
        &self.server(role).wire
    }

    pub fn name(&self, role: Role) -> Address {
        self.wire(role).name()
    }

    /// The ids, in order, of the shards that a leader or follower owns.
    pub fn ids_of(&self, role: Role) -> impl Iterator<Item = u64> + Clone + use<> {
        let peers = self.names(|other| discriminant(&role) == discriminant(&other));
        let name = self.name(role);
        (0..).filter(move |id| owner(&peers, Sharding::default().shard(Id(*id))) == Some(&name))
    }

    /// Stops both leaders from hearing of each other's writes, unless a follower asks.
    pub async fn stall_polls(&self) {
        for polls in self.hooks.iter().map(|hooks| &hooks.polls) {
            polls.close();
            eventually("both leaders wait", async || polls.arrivals() == 2).await;
        }
    }

    /// Ids of two followers, whose pair is written by one leader and whose second side is led by
    /// the other. With polls stalled, no stream brings that side's changes.
    pub async fn unstreamed_pair(&self, home_follower: usize, far_follower: usize) -> (u64, u64) {
        self.stall_polls().await;
        let id_of = |follower, leader, least| {
            let led = |id| self.ids_of(Role::Leader(leader)).find(|led| *led >= id) == Some(id);
            self.ids_of(Role::Follower(follower)).find(|id| *id >= least && led(*id)).unwrap()
        };
        let home = id_of(home_follower, 0, 0);
        (home, id_of(far_follower, 1, home + 1))
    }

    /// The ids, in order, that a database holds.
    pub fn ids_in(database: usize) -> impl Iterator<Item = u64> + Clone {
        (0..).filter(move |id| usize::from(Sharding::default().shard(Id(*id)) >= SPLIT) == database)
    }

    fn names(&self, is_it: impl Fn(Role) -> bool) -> Vec<Address> {
        self.servers
            .iter()
            .filter(|s| s.is_listed && is_it(s.role))
            .map(|server| server.wire.name())
            .collect()
    }

    fn server(&self, role: Role) -> &Server {
        self.servers.iter().find(|server| server.role == role).unwrap()
    }

    fn server_mut(&mut self, role: Role) -> &mut Server {
        self.servers.iter_mut().find(|server| server.role == role).unwrap()
    }
}
