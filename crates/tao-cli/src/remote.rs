//! The follower that a command talks to.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use tao_link::{Bearer, Channel, Deadline, Network, lost};
use tao_model::{Address, Error, Reason, Schema};
use tao_node::access::TlsSettings;
use tao_proto::v1::schema_service_client::SchemaServiceClient;
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_proto::{from_status, v1};
use tonic::{Code, Response, Status};

use crate::{dev, exit};

/// Longer than any wait between servers, so that their own errors are heard.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Where the follower is, and what is shown to it.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Address of the follower that commands talk to
    #[arg(long, global = true, env = "TAO_ADDR", value_name = "ADDR", default_value = dev::DEFAULT_LISTEN)]
    pub addr: String,

    /// A key from the servers' --keys-file. The variable keeps it out of process lists
    #[arg(
        long,
        global = true,
        env = "TAO_KEY",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub key: Option<String>,

    /// Connect with TLS, and trust the system's authorities
    #[arg(long, global = true, env = "TAO_TLS", value_parser = BoolishValueParser::new())]
    pub tls: bool,

    /// Connect with TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "TAO_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// PEM file of the certificate to show, where servers ask for one
    #[arg(long, global = true, env = "TAO_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// PEM file of that certificate's private key
    #[arg(long, global = true, env = "TAO_TLS_KEY", value_name = "FILE", hide_env_values = true)]
    tls_key: Option<PathBuf>,
}

impl Connection {
    pub fn address(&self) -> anyhow::Result<Address> {
        self.addr.parse().map_err(|problem| exit::invalid(format!("--addr {problem}")))
    }

    pub fn network(&self) -> anyhow::Result<Network> {
        let files = TlsSettings {
            tls_cert: self.tls_cert.clone(),
            tls_key: self.tls_key.clone(),
            tls_ca: self.tls_ca.clone(),
        };
        let tls = files.client(self.tls).map_err(|error| exit::invalid(format!("{error:#}")))?;
        let bearer = self
            .key
            .as_deref()
            .filter(|key| !key.is_empty())
            .map(Bearer::of)
            .transpose()
            .map_err(exit::failed)?;
        Ok(Network { tls, bearer: bearer.unwrap_or_default(), ..Network::default() })
    }
}

#[derive(Clone)]
pub struct Remote(pub Channel);

impl Remote {
    pub async fn connect(target: &Connection) -> anyhow::Result<Self> {
        let (address, network) = (target.address()?, target.network()?);
        network.connect(&address).await.map(Self).map_err(|error| {
            let remedy = match network.tls {
                Some(_) => "check --addr, --tls-ca, and that the follower has TLS",
                None => "start `tao dev`, or give --addr a follower",
            };
            exit::failed(
                Reason::Unreachable.because(format!("cannot reach {address}: {error}; {remedy}")),
            )
        })
    }

    pub fn graph(&self) -> TaoServiceClient<Channel> {
        TaoServiceClient::new(self.0.clone())
    }

    pub async fn listing(&self) -> anyhow::Result<v1::GetSchemaResponse> {
        answer(SchemaServiceClient::new(self.0.clone()).get_schema(v1::GetSchemaRequest {})).await
    }

    pub async fn schema(&self) -> anyhow::Result<Schema> {
        Ok(self.listing().await?.schema()?)
    }
}

pub async fn answer<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> anyhow::Result<T> {
    try_answer(call).await.map_err(exit::failed)
}

pub async fn try_answer<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Error> {
    let answered = async { call.await.map(Response::into_inner).map_err(error_of) };
    Deadline::after(TIMEOUT).bound(answered).await
}

pub fn error_of(status: Status) -> Error {
    match (status.code(), std::error::Error::source(&status)) {
        (Code::Unimplemented, _) => Reason::Malformed.because(
            "the server at --addr does not have this call; it is no follower, or an older one",
        ),
        (_, Some(_)) => Reason::Unreachable.because(format!(
            "the connection to the follower failed: {}; if it has TLS, see --tls-ca and --tls-cert",
            lost(status)
        )),
        (Code::Unauthenticated, _) => {
            Reason::Unauthenticated.because(format!("{}; give --key or TAO_KEY", status.message()))
        }
        _ => from_status(&status),
    }
}
