//! The follower that a command talks to.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use tao_client::{Builder, Client};

use tao_model::{Address, Cause, Error, Layout, Reason, Schema};
use tao_proto::from_status;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::v1::{GetStatsRequest, GetStatsResponse};
use tao_rpc::{Bearer, Channel, Deadline, Network, connection_error};
use tao_server::access::TlsSettings;
use tonic::{Code, Response, Status};

use crate::exit;

/// Where `tao dev` listens, and where the other commands look for it.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7070";

/// Longer than any time-out between servers, so that the servers' own errors reach the user.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// A command rides out a short failure, but does not keep a person waiting through an outage.
const RETRY_TIME: Duration = Duration::from_secs(1);

/// Where the follower is, and what is shown to it.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Address of the follower that commands talk to
    #[arg(long, global = true, env = "TAO_ADDR", value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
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

    /// A client for a command that makes a few calls.
    pub async fn client(&self) -> anyhow::Result<Client> {
        Ok(self.client_from(Client::builder()).await?.retry_for(RETRY_TIME))
    }

    /// The client calls only the follower at `--addr`, since the others may be out of reach from
    /// here. It retries a call until the call's time is up.
    pub async fn client_from(&self, builder: Builder) -> anyhow::Result<Client> {
        let (address, network) = (self.address()?, self.network()?);
        let (has_tls, builder) =
            (network.tls.is_some(), builder.only_named_followers().peer_timeout(TIMEOUT));
        let client = builder.connect_over(network, [address.as_str()]).await;
        let client = client.map_err(|error| with_remedy(error.into_model(), has_tls))?;
        Ok(client.timeout(TIMEOUT).with_server_timeouts())
    }

    /// A plain gRPC channel, for `tao status`, which may ask a leader, and for `tao bench`, which
    /// measures the server without a client's batching.
    pub async fn channel(&self) -> anyhow::Result<Channel> {
        let (address, network) = (self.address()?, self.network()?);
        network.connect(&address).await.map_err(|error| {
            let error = error.reason.because(format!("cannot reach {address}: {error}"));
            with_remedy(error, network.tls.is_some())
        })
    }

    /// The servers of the cluster file, or else the follower at `--addr` and its leaders.
    pub async fn servers(&self, layout: &Layout) -> anyhow::Result<Vec<Address>> {
        if layout.has_file() {
            return Ok(layout.servers().cloned().collect());
        }
        let follower = self.address()?;
        let leaders = self.stats(&follower).await?.follower.into_iter().flat_map(|it| it.leaders);
        Ok(leaders.filter_map(|leader| leader.address.parse().ok()).chain([follower]).collect())
    }

    pub async fn stats(&self, server: &Address) -> anyhow::Result<GetStatsResponse> {
        let network = self.network()?;
        let ask = async {
            let mut service = StatsServiceClient::new(network.connect(server).await?);
            service
                .get_stats(GetStatsRequest {})
                .await
                .map(Response::into_inner)
                .map_err(connection_error)
        };
        Deadline::after(TIMEOUT / 3)
            .bound(ask)
            .await
            .with_context(|| format!("cannot reach the server at {server}"))
    }

    /// Waits for a call on a [plain channel](Self::channel).
    pub async fn answer<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> anyhow::Result<T> {
        let error_of = |status: Status| match (status.code(), std::error::Error::source(&status)) {
            (Code::Unimplemented, _) | (_, Some(_)) => connection_error(status),
            _ => from_status(&status),
        };
        let answered = async { call.await.map(Response::into_inner).map_err(error_of) };
        let has_tls = self.network()?.tls.is_some();
        Deadline::after(TIMEOUT).bound(answered).await.map_err(|error| with_remedy(error, has_tls))
    }
}

/// Adds what to do about a failure to connect.
fn with_remedy(error: Error, has_tls: bool) -> anyhow::Error {
    let remedy = match error.reason {
        Reason::Unreachable(Cause::WrongServer) => {
            return exit::invalid("the server at --addr is no follower; give --addr a follower");
        }
        Reason::Unauthenticated => "give --key or TAO_KEY",
        Reason::Unreachable(_) if has_tls => {
            "check --addr, --tls-ca and --tls-cert, and that the follower has TLS"
        }
        Reason::Unreachable(_) => {
            "start `tao dev`, or give --addr a follower, with --tls-ca if it has TLS"
        }
        _ => return exit::failed(error),
    };
    exit::failed(error.reason.because(format!("{error}; {remedy}")))
}

/// The cluster's schema, for checking fields and rows before they are sent.
pub async fn schema(client: &Client) -> anyhow::Result<Schema> {
    Ok(Schema::default().evolve(&client.schema().await.map_err(exit::refused)?.source)?)
}
