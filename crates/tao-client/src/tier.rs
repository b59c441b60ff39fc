//! Keeps a connection to every follower that the tier's routes name, and sends calls over them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tao_model::{Address, Cause, ClusterId, Error, Id, Reason, Result, Shard, Sharding};
use tao_proto::request::check_size;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::{features, from_status, v1};
use tao_rpc::{Channel, Deadline, Health, Network};
use tokio::task::JoinSet;
use tonic::{Request, Response, Status, Streaming};

use crate::connection::Connection;
use crate::map::Map;
use crate::retry::{CallKind, Retry};

/// The connection to each follower, with the task that keeps it connected.
type Connections = BTreeMap<Address, (Arc<Connection>, JoinSet<()>)>;

pub struct Tier {
    map: ArcSwap<Map>,
    /// Held while the map is replaced.
    connections: Mutex<Connections>,
    network: Network,
    peer_timeout: Duration,
    /// Whether to call only the followers that the application named.
    is_pinned: bool,
}

/// A stream of responses from one follower.
pub struct Messages<T> {
    follower: Arc<Connection>,
    stream: Streaming<T>,
}

impl<T> Messages<T> {
    /// Waits until the stream's own connection delivers a message or breaks.
    pub async fn next(&mut self) -> Result<Option<T>> {
        self.stream.message().await.map_err(|status| from_status(&status))
    }

    /// Also fails once the follower is marked down. That suits a stream that can resume elsewhere.
    pub async fn next_while_up(&mut self) -> Result<Option<T>> {
        Arc::clone(&self.follower).while_up(self.next()).await
    }
}

impl Tier {
    /// Connects to the tier. Returns once every follower is known to be up or down.
    pub async fn connect(
        seeds: Vec<Address>,
        network: Network,
        peer_timeout: Duration,
        is_pinned: bool,
    ) -> Result<Arc<Self>> {
        if seeds.is_empty() {
            return Err(Reason::Malformed.because("name at least one follower, as HOST:PORT"));
        }
        let map = |seeds| Map {
            cluster: ClusterId(Default::default()),
            sharding: Sharding::default(),
            routes: Default::default(),
            followers: Vec::new(),
            backup: Vec::new(),
            gutter: Vec::new(),
            seeds,
        };
        let (empty, connections) = (ArcSwap::from_pointee(map(Vec::new())), Mutex::default());
        let tier = Arc::new(Self { map: empty, connections, network, peer_timeout, is_pinned });
        {
            let mut connections = tier.connections.lock();
            let seeds =
                seeds.into_iter().map(|seed| tier.connection(&mut connections, seed)).collect();
            tier.map.store(Arc::new(map(seeds)));
        }
        while !tier.has_tried_all() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let is_up = tier.map().connections().any(|connection| connection.calls.is_up());
        if is_up { Ok(tier) } else { Err(tier.all_down()) }
    }

    fn has_tried_all(&self) -> bool {
        let map = self.map();
        // The last follower to answer may have added more followers to the map.
        map.connections().all(|connection| connection.calls.health() != Health::Untried)
            && Arc::ptr_eq(&map, &self.map())
    }

    pub fn map(&self) -> Guard<Arc<Map>> {
        self.map.load()
    }

    /// Sends a read or write through the stream of the follower that serves the shard.
    pub async fn call(&self, shard: Shard, call: Call, retry: &mut Retry<'_>) -> Result<Reply> {
        // Too large a message would end the stream for every call on it.
        check_size(call.encoded_len())?;
        features::check(&call, self.map().level())?;
        let sends_deadline = retry.sends_deadline;
        let send = |follower: Arc<Connection>, deadline| {
            let (call, deadline) =
                (call.clone(), if sends_deadline { deadline } else { Deadline::NONE });
            async move { follower.call(call, deadline).await }
        };
        self.attempt(|| shard, send, retry).await
    }

    /// Makes a unary call on any follower.
    pub async fn unary<Q: Clone, R, F>(
        &self,
        message: Q,
        send: impl Fn(Channel, Request<Q>) -> F + Copy,
        retry: &mut Retry<'_>,
    ) -> Result<R>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let send = |follower: Arc<Connection>, deadline: Deadline| {
            let mut request = Request::new(message.clone());
            // The header tells the server to stop when the caller has given up.
            if let left_ms @ 1.. = deadline.left_ms() {
                request.set_timeout(Duration::from_millis(left_ms.into()));
            }
            async move { follower.while_up(answer(send(follower.channel()?, request))).await }
        };
        self.attempt(|| self.any_shard(), send, retry).await
    }

    /// Opens a stream on any follower. It gets a connection of its own, so that a slow reader
    /// cannot use up the flow-control window of the other calls.
    pub async fn open_stream<Q: Clone, R, F>(
        &self,
        message: Q,
        open: impl Fn(Channel, Q) -> F + Copy,
        retry: &mut Retry<'_>,
    ) -> Result<Messages<R>>
    where
        F: Future<Output = Result<Response<Streaming<R>>, Status>>,
    {
        let send = |follower: Arc<Connection>, _| {
            let message = message.clone();
            async move {
                let opened = async {
                    answer(open(self.network.connect(&follower.address).await?, message)).await
                };
                Ok(Messages { stream: follower.while_up(opened).await?, follower })
            }
        };
        self.attempt(|| self.any_shard(), send, retry).await
    }

    /// Calls `send` with the shard's best follower until it succeeds or `retry` gives up.
    async fn attempt<T, F: Future<Output = Result<T>>>(
        &self,
        shard: impl Fn() -> Shard,
        send: impl Fn(Arc<Connection>, Deadline) -> F,
        retry: &mut Retry<'_>,
    ) -> Result<T> {
        loop {
            let follower = self.map().pick(shard(), retry.kind == CallKind::Read).map(Arc::clone);
            let result = match follower.clone() {
                Some(follower) => retry.deadline.bound(send(follower, retry.deadline)).await,
                None => Err(self.all_down()),
            };
            match result {
                Ok(answer) => return Ok(answer),
                Err(error) if retry.kind == CallKind::Read && self.is_replaced() => {
                    return Err(error);
                }
                Err(error) => {
                    retry.after(error, follower.is_some_and(|it| !it.calls.is_up())).await?
                }
            }
        }
    }

    /// Whether every follower now belongs to another cluster, so that no retry can succeed.
    pub fn is_replaced(&self) -> bool {
        self.map().connections().all(|follower| {
            let error = follower.last_error.lock();
            !follower.calls.is_up()
                && error.as_ref().is_some_and(|error| error.is_caused_by(Cause::ClusterReplaced))
        })
    }

    pub fn any_shard(&self) -> Shard {
        self.map().shard(Id(rand::random()))
    }

    /// The error when no follower is up: any seed's access error, else the first seed's reason.
    fn all_down(&self) -> Error {
        let (mut reason, mut causes) = (None, Vec::new());
        for seed in &self.map().seeds {
            let Some(error) = seed.last_error.lock().clone() else { continue };
            if error.reason.is_about_access() {
                return error;
            }
            reason.get_or_insert(error.reason);
            causes.push(format!("{}: {error}", seed.address));
        }
        let reason = reason.unwrap_or(Reason::Unreachable(Cause::Connection));
        reason.because(format!("cannot reach any follower ({})", causes.join("; ")))
    }

    /// Adopts a follower's routes, unless they are older than ours or belong to another tier. A
    /// tier that shares a follower with ours counts as ours, since tiers can be renamed.
    fn learn(self: &Arc<Self>, mut routes: v1::GetRoutesResponse) -> Result<()> {
        let unreadable = || Cause::BadReply.because("its routes cannot be read");
        let (mut connections, old) = (self.connections.lock(), self.map.load_full());
        let cluster: ClusterId = routes.cluster_id.parse().map_err(|_| unreadable())?;
        if !old.cluster.0.is_nil() && cluster != old.cluster {
            return Err(Cause::ClusterReplaced
                .because("it belongs to another cluster than when the client connected"));
        }
        // The level never falls, but one follower may hear of a rise later than another.
        routes.feature_level = routes.feature_level.max(old.routes.feature_level);
        let is_our_tier = old.routes.tier.is_empty()
            || routes.tier == old.routes.tier
            || routes.followers.iter().any(|member| old.routes.followers.contains(member));
        if routes == old.routes || routes.layout_version < old.routes.layout_version || !is_our_tier
        {
            return Ok(());
        }
        let mut pool = |addresses: &[String]| -> Result<Vec<_>> {
            let addresses = addresses
                .iter()
                .filter(|_| !self.is_pinned)
                .map(|text| text.parse().map_err(|_| unreadable()));
            addresses.map(|address| Ok(self.connection(&mut connections, address?))).collect()
        };
        let map = Map {
            cluster,
            sharding: Sharding::new(routes.shard_count).ok_or_else(unreadable)?,
            followers: pool(&routes.followers)?,
            backup: pool(&routes.backup)?,
            gutter: pool(&routes.gutter)?,
            seeds: old.seeds.clone(),
            routes,
        };
        connections.retain(|address, _| {
            map.connections().any(|connection| connection.address == *address)
        });
        self.map.store(Arc::new(map));
        Ok(())
    }

    fn connection(
        self: &Arc<Self>,
        connections: &mut Connections,
        address: Address,
    ) -> Arc<Connection> {
        let (connection, _) = connections.entry(address).or_insert_with_key(|address| {
            let (connection, mut task) =
                (Arc::new(Connection::new(address.clone())), JoinSet::new());
            let (tier, network) = (Arc::downgrade(self), self.network.clone());
            // The tier owns this task, so the task must not keep the tier alive.
            let learn = move |routes| {
                tier.upgrade()
                    .ok_or_else(|| Cause::NotServing.because("the client was dropped"))?
                    .learn(routes)
            };
            task.spawn(Arc::clone(&connection).stay_connected(network, self.peer_timeout, learn));
            (connection, task)
        });
        Arc::clone(connection)
    }
}

async fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
    call.await.map(Response::into_inner).map_err(|status| from_status(&status))
}
