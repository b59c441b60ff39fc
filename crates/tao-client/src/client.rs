//! The handle that applications hold, and the options of the calls made through it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tao_link::{Bearer, Network};
use tao_model::{Address, Id, Reason};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::{routing, v1};
use uuid::Uuid;

use crate::hot::HotObjects;
use crate::retry::{DEFAULT_TIMEOUT, Retrier};
use crate::session::Tokens;
use crate::tier::Tier;
use crate::{Error, Result, Tls};

/// A connection to one tier of followers. Clones are cheap and share it.
///
/// Methods such as [`critical`](Self::critical) return a clone whose calls have that option:
/// `client.critical().obj_get(1)`.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    /// Set in a session.
    pub(crate) tokens: Option<Arc<Mutex<Tokens>>>,
    max_staleness: Option<Duration>,
    no_fill: bool,
    timeout: Duration,
}

pub struct Shared {
    pub tier: Arc<Tier>,
    pub hot: HotObjects,
    retrier: Retrier,
}

/// The settings of a [`Client`] that must be made before it connects.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    peer_timeout: Duration,
    hot_object_bytes: u64,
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

    /// Internal, for tao's simulation: it may change in any release.
    #[doc(hidden)]
    pub async fn connect_over(
        self,
        network: Network,
        followers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Client> {
        let seeds: Result<Vec<Address>, _> =
            followers.into_iter().map(|text| text.as_ref().parse()).collect();
        let seeds = seeds.map_err(|problem| Error::new(Reason::Malformed.because(problem)))?;
        let tier = Tier::connect(seeds, network, self.peer_timeout).await.map_err(Error::new)?;
        let hot = HotObjects::new(self.hot_object_bytes);
        Ok(Client {
            shared: Arc::new(Shared { tier, hot, retrier: Retrier::default() }),
            tokens: None,
            max_staleness: None,
            no_fill: false,
            timeout: DEFAULT_TIMEOUT,
        })
    }
}

impl Client {
    /// Connects through any of some followers of one tier, as `HOST:PORT`, and learns of the others
    /// from them. It fails if none answers. From then on it reconnects by itself.
    pub async fn connect(followers: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::builder().connect(followers).await
    }

    /// For a client with other settings than the defaults.
    pub fn builder() -> Builder {
        Builder {
            peer_timeout: Duration::from_secs(1),
            hot_object_bytes: 16 << 20,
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

    /// The time for one call with its retries, which servers hear of too. Ten seconds by default.
    /// Up to that, a call makes six attempts at most. With more, it goes on until its time is up,
    /// and a write for nine minutes at most.
    #[must_use]
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Reads from the shard of `id`, with the options and the token that apply.
    pub(crate) async fn read(
        &self,
        id: u64,
        call: impl FnOnce(Option<v1::ReadOptions>) -> Call,
    ) -> Result<Reply> {
        let Shared { tier, retrier, .. } = &*self.shared;
        let shard = tier.map().shard(Id(id));
        let token = self.tokens.as_ref().and_then(|tokens| tokens.lock().of(shard));
        let options = v1::ReadOptions {
            critical: self.max_staleness == Some(Duration::ZERO),
            max_staleness: self.max_staleness.and_then(|bound| bound.try_into().ok()),
            at_least: token.iter().map(ToString::to_string).collect(),
            no_fill: self.no_fill,
        };
        let call = call(Some(options).filter(|options| *options != Default::default()));
        let reply = retrier.call(tier, shard, call, self.timeout).await;
        if let (Err(error), Some(tokens), Some(token)) = (&reply, &self.tokens, token)
            && error.reason == Reason::TokenLost
        {
            tokens.lock().forget(shard, &token);
        }
        reply.map_err(Error::new)
    }

    pub(crate) async fn write(&self, mut call: Call) -> Result<Reply> {
        let Shared { tier, retrier, .. } = &*self.shared;
        if let Some(request_id) = routing::request_id_of(&mut call).filter(|id| id.is_empty()) {
            *request_id = Uuid::new_v4().to_string();
        }
        let shard = tier.map().home(&call);
        let reply = retrier.call(tier, shard, call, self.timeout).await;
        let mut reply = reply.map_err(Error::new)?;
        if let (Some(tokens), Some(token)) = (&self.tokens, routing::token_of(&mut reply)) {
            tokens.lock().keep(token, tier.map().cluster).map_err(Error::new)?;
        }
        Ok(reply)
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
