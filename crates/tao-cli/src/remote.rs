//! The follower that a command talks to.

use std::time::Duration;

use tao_link::{Deadline, lost};
use tao_model::{Error, Reason, Schema};
use tao_proto::v1::schema_service_client::SchemaServiceClient;
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_proto::{from_status, v1};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use crate::exit;

/// Longer than any wait between servers, so that their own errors are heard.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Remote(pub Channel);

impl Remote {
    pub async fn connect(address: &str) -> anyhow::Result<Self> {
        let connected =
            tao_node::channel_to("--addr", address).map_err(exit::invalid)?.connect().await;
        connected.map(Self).map_err(|error| {
            let message = format!(
                "cannot reach {address}: {}; start `tao dev`, or give --addr a follower",
                lost(error)
            );
            exit::failed(Reason::Unreachable.because(message))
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
        (_, Some(_)) => Reason::Unreachable
            .because(format!("the connection to the follower failed: {}", lost(status))),
        _ => from_status(&status),
    }
}
