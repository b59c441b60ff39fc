//! Who may call: [keys](keys) with roles, what each [route](routes) needs, [TLS](tls), and
//! which pages [browsers](browsers) may call from.

pub(crate) mod browsers;
mod keys;
mod keys_file;
pub mod routes;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use hyper::Request;
use hyper::header::HeaderValue;
pub use keys::{Grant, Keys, Need, ReadOnly};
use tao_rpc::{Bearer, Network};
pub use tls::{Acceptors, TlsSettings};

use crate::context::DEFAULT_MAX_CALL_TIME;
use crate::listen::OpenCalls;
use tao_model::{Reason, parse_period};
use tao_rpc::budget::Budget;

/// Unless `--call-memory` is given, calls may hold this and a sixteenth of `--memory`.
pub(crate) const BASE_CALL_BYTES: usize = 40 << 20;

#[derive(clap::Args)]
pub struct AccessSettings {
    /// File with one `ROLE KEY` a line: read, write, admin or peer. It is read again when it changes
    #[arg(long, env = "TAO_KEYS_FILE", value_name = "FILE", hide_env_values = true)]
    keys_file: Option<PathBuf>,

    /// Listen beyond loopback without keys, so that all who can connect may do anything
    #[arg(long, env = "TAO_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,

    #[command(flatten)]
    tls: TlsSettings,

    /// PEM file of the authorities from which callers must have a certificate
    #[arg(long, env = "TAO_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Origin of web pages that may call over HTTP, such as https://app.example.com, or several with commas between them
    #[arg(long, env = "TAO_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', value_parser = browsers::parse_origin)]
    cors_origin: Vec<HeaderValue>,

    /// The most connections at once on a port. At the limit, those that have shown no valid key are closed first
    #[arg(long, env = "TAO_MAX_CONNECTIONS", value_name = "COUNT", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_connections: u32,

    /// A connection is closed once it has made no call and read no reply for this long
    #[arg(long, env = "TAO_IDLE_TIMEOUT", value_name = "TIME", default_value = "5m", value_parser = parse_period)]
    idle_timeout: Duration,

    /// The longest that a call may take, whatever its caller's deadline
    #[arg(long, env = "TAO_MAX_CALL_TIME", value_name = "TIME", default_value = "1m", value_parser = parse_period)]
    max_call_time: Duration,
}

/// The default lets anyone in, and so listens on loopback only.
#[derive(Clone)]
pub struct Access {
    pub(crate) keys: Option<Keys>,
    pub(crate) is_insecure: bool,
    pub(crate) tls: Option<Acceptors>,
    pub(crate) cors_origins: Vec<HeaderValue>,
    pub(crate) max_connections: u32,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_call_time: Duration,
    /// Shared by all servers of the process.
    pub(crate) calls: Arc<OpenCalls>,
    /// How this server calls others.
    pub network: Network,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            keys: None,
            is_insecure: false,
            tls: None,
            cors_origins: Vec::new(),
            max_connections: 10_000,
            idle_timeout: Duration::from_mins(5),
            max_call_time: DEFAULT_MAX_CALL_TIME,
            calls: OpenCalls::new(Budget::new(BASE_CALL_BYTES)),
            network: Network::default(),
        }
    }
}

impl AccessSettings {
    pub(crate) fn load(&self, call_bytes: usize) -> anyhow::Result<Access> {
        let network = Network { tls: self.tls.client(false)?, ..Network::default() };
        Ok(Access {
            keys: self
                .keys_file
                .as_ref()
                .map(|path| Keys::follow(path, network.bearer.clone()))
                .transpose()?,
            is_insecure: self.insecure,
            tls: self.tls.acceptors(self.tls_client_ca.as_deref())?,
            cors_origins: self.cors_origin.clone(),
            max_connections: self.max_connections,
            idle_timeout: self.idle_timeout,
            max_call_time: self.max_call_time,
            calls: OpenCalls::new(Budget::new(call_bytes)),
            network,
        })
    }
}

impl Access {
    pub fn has_keys(&self) -> bool {
        self.keys.is_some()
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// A server that relies on loopback alone must not answer under a name that a web page controls.
    pub(crate) fn check_host<B>(
        &self,
        request: &Request<B>,
        has_certificate: bool,
    ) -> tao_model::Result<()> {
        let relies_on_loopback = self.keys.is_none() && !self.is_insecure && !has_certificate;
        if relies_on_loopback && !browsers::host_is_ip_or_localhost(request) {
            return Err(Reason::PermissionDenied.because(
                "without keys, this port answers only as localhost or by its IP address",
            ));
        }
        Ok(())
    }

    /// Access for an embedded server on loopback. It accepts a peer key that only this process
    /// knows.
    pub fn inner(&self) -> anyhow::Result<Self> {
        let key = uuid::Uuid::new_v4().to_string();
        let network = Network { bearer: Bearer::of(&key)?, ..Network::default() };
        Ok(Self {
            keys: self.keys.as_ref().map(|keys| keys.with_peer(&key)),
            calls: Arc::clone(&self.calls),
            network,
            ..Self::default()
        })
    }
}
