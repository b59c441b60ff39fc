//! The handle that applications hold, and the options of the calls made through it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tao_model::{Address, Id, Reason, limits};
use tao_proto::v1;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_rpc::{Bearer, Channel, Network};
use tonic::{Request, Response, Status};
use tower::retry::budget::TpsBudget;

use crate::hot::HotObjects;
use crate::retry::{self, CallKind, Limits, Retry};
use crate::tier::Tier;
use crate::tokens::Tokens;
use crate::{Error, Result, Tls};

/// A connection to one tier of followers. Clones are cheap and share it.
///
/// Methods such as [`critical`](Self::critical) return a clone whose calls have that option:
/// `client.critical().obj_get(1)`.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    /// The session's tokens. `None` outside a session.
    pub(crate) tokens: Option<Arc<Mutex<Tokens>>>,
    max_staleness: Option<Duration>,
    no_fill: bool,
    pub(crate) oldest_first: bool,
    pub(crate) draws_request_ids: bool,
    pub(crate) limits: Limits,
}

pub struct Shared {
    pub tier: Arc<Tier>,
    pub hot: HotObjects,
    retry_budget: TpsBudget,
}

/// The settings of a [`Client`] that must be made before it connects.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    peer_timeout: Duration,
    hot_object_bytes: u64,
    retries_per_second: u32,
    is_pinned: bool,
    key: Option<String>,
    tls: Option<Tls>,
}

impl Builder {
    /// How long a follower may be silent before calls go elsewhere. One second by default.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }

    /// The memory for copies of hot objects. 16 MiB by default.
    pub fn hot_object_bytes(self, hot_object_bytes: u64) -> Self {
        Self { hot_object_bytes, ..self }
    }

    /// How many retries a second the client may make, on top of a tenth of its calls. The default
    /// is 100, which covers the writes that are under way when a leader dies. A bulk loader with
    /// thousands of calls in flight needs more.
    pub fn retries_per_second(self, retries_per_second: u32) -> Self {
        Self { retries_per_second, ..self }
    }

    /// Sends calls only to the followers passed to `connect`, and not to the rest of their tier.
    /// Use this behind a load balancer or a tunnel. Reads may then take one more hop.
    pub fn only_named_followers(self) -> Self {
        Self { is_pinned: true, ..self }
    }

    /// The key that goes with every call, from the servers' `--keys-file`.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Connects with TLS.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// As [`Client::connect`].
    pub async fn connect(
        self,
        followers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Client> {
        let bearer = self
            .key
            .as_deref()
            .map(Bearer::of)
            .transpose()
            .map_err(Error::new)?
            .unwrap_or_default();
        let network =
            Network { bearer, tls: self.tls.clone().map(|tls| tls.0), ..Network::default() };
        self.connect_over(network, followers).await
    }

    /// Internal, for tao's command line and simulation: it may change in any release.
    #[doc(hidden)]
    pub async fn connect_over(
        self,
        network: Network,
        followers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Client> {
        let seeds: Result<Vec<Address>, _> =
            followers.into_iter().map(|text| text.as_ref().parse()).collect();
        let seeds = seeds.map_err(|problem| Error::new(Reason::Malformed.because(problem)))?;
        let tier = Tier::connect(seeds, network, self.peer_timeout, self.is_pinned)
            .await
            .map_err(Error::new)?;
        let hot = HotObjects::new(self.hot_object_bytes);
        Ok(Client {
            shared: Arc::new(Shared {
                tier,
                hot,
                retry_budget: retry::budget(self.retries_per_second),
            }),
            tokens: None,
            max_staleness: None,
            no_fill: false,
            oldest_first: false,
            draws_request_ids: true,
            limits: Limits::default(),
        })
    }
}

impl Client {
    /// Connects to a tier, given some of its followers as `HOST:PORT`, and discovers the rest.
    /// Fails if none of them answers. Afterwards the client reconnects by itself.
    pub async fn connect(followers: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::builder().connect(followers).await
    }

    /// Starts building a client with non-default settings.
    pub fn builder() -> Builder {
        Builder {
            peer_timeout: Duration::from_secs(1),
            hot_object_bytes: 16 << 20,
            retries_per_second: 100,
            is_pinned: false,
            key: None,
            tls: None,
        }
    }

    /// Reads see every write that was acknowledged anywhere. Each costs a trip to the database.
    #[must_use]
    pub fn critical(&self) -> Self {
        self.max_staleness(Duration::ZERO)
    }

    /// Reads see every write that was acknowledged longer ago than this, or fail.
    #[must_use]
    pub fn max_staleness(&self, bound: Duration) -> Self {
        Self { max_staleness: Some(bound), ..self.clone() }
    }

    /// Misses leave the servers' caches as they are. Meant for scans.
    #[must_use]
    pub fn no_fill(&self) -> Self {
        Self { no_fill: true, ..self.clone() }
    }

    /// [`assoc_range`](Self::assoc_range), [`assoc_time_range`](Self::assoc_time_range) and
    /// [`assoc_stream`](Self::assoc_stream) read lists in the opposite order.
    #[must_use]
    pub fn oldest_first(&self) -> Self {
        Self { oldest_first: true, ..self.clone() }
    }

    /// The time limit for one call, including its retries. Servers are told the deadline too. With
    /// the default of ten seconds or less, a call makes at most six attempts. With a longer limit,
    /// a call retries until its time is up, except that a write stops after nine minutes.
    #[must_use]
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { limits: Limits { timeout, ..self.limits }, ..self.clone() }
    }

    /// A call retries as often as it can for this long, and starts no attempt after that. An
    /// attempt that has started still has the whole time-out. Zero means that nothing is retried.
    #[must_use]
    pub fn retry_for(&self, time: Duration) -> Self {
        Self { limits: Limits { retry_for: Some(time), ..self.limits }, ..self.clone() }
    }

    /// Writes carry no request id unless they are given one, so a retry may apply a write twice.
    /// This saves the database a receipt per write. Use it for bulk loads that are safe to repeat.
    #[must_use]
    pub fn without_request_ids(&self) -> Self {
        Self { draws_request_ids: false, ..self.clone() }
    }

    /// Internal, for tao's command line: it may change in any release. Reads and writes do not tell
    /// the servers their deadline, so the servers give up after their own time-outs.
    #[doc(hidden)]
    #[must_use]
    pub fn with_server_timeouts(&self) -> Self {
        Self { limits: Limits { sends_deadline: false, ..self.limits }, ..self.clone() }
    }

    pub(crate) fn retry(&self, kind: CallKind) -> Retry<'_> {
        Retry::new(&self.shared.retry_budget, kind, self.limits)
    }

    pub(crate) fn read_options(&self, at_least: Vec<String>) -> v1::ReadOptions {
        v1::ReadOptions {
            critical: self.max_staleness == Some(Duration::ZERO),
            max_staleness: self.max_staleness.and_then(|bound| bound.try_into().ok()),
            at_least,
            no_fill: self.no_fill,
        }
    }

    /// The options for a read whose shards only the follower can tell.
    pub(crate) fn options_for_any_shard(&self) -> v1::ReadOptions {
        let mut options =
            self.read_options(self.tokens.iter().flat_map(|it| it.lock().all()).collect());
        // A critical read sees every acknowledged write, so it can replace tokens that do not fit.
        if options.at_least.len() > limits::TOKENS {
            options.critical = true;
            options.at_least.truncate(limits::TOKENS);
        }
        options
    }

    /// Reads from the shard of `id`, with the options and the token that apply.
    pub(crate) async fn read(
        &self,
        id: u64,
        call: impl FnOnce(Option<v1::ReadOptions>) -> Call,
    ) -> Result<Reply> {
        let tier = &self.shared.tier;
        let shard = tier.map().shard(Id(id));
        let token = self.tokens.as_ref().and_then(|tokens| tokens.lock().of(shard));
        let options = self.read_options(token.iter().map(ToString::to_string).collect());
        let call = call(Some(options).filter(|options| *options != Default::default()));
        let reply = tier.call(shard, call, &mut self.retry(CallKind::Read)).await;
        if let (Err(error), Some(tokens), Some(token)) = (&reply, &self.tokens, token)
            && error.reason == Reason::TokenLost
        {
            tokens.lock().forget(shard, &token);
        }
        reply.map_err(Error::new)
    }

    pub(crate) async fn unary<Q: Clone, R, F>(
        &self,
        kind: CallKind,
        message: Q,
        send: impl Fn(Channel, Request<Q>) -> F + Copy,
    ) -> Result<R>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        self.shared.tier.unary(message, send, &mut self.retry(kind)).await.map_err(Error::new)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("peer_timeout", &self.peer_timeout)
            .field("hot_object_bytes", &self.hot_object_bytes)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let map = self.shared.tier.map();
        f.debug_struct("Client").field("cluster", &map.cluster.0).finish_non_exhaustive()
    }
}
