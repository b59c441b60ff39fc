//! The client's calls on the services beside `TaoService`.

use std::collections::BTreeMap;

use tao_proto::v1::export_service_client::ExportServiceClient;
use tao_proto::v1::query_service_client::QueryServiceClient;
use tao_proto::v1::routing_service_client::RoutingServiceClient;
use tao_proto::v1::schema_service_client::SchemaServiceClient;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::v1::watch_service_client::WatchServiceClient;
use tonic::{Response, Status, Streaming};

use super::calls::*;
use super::client::error_of;
use super::{Client, LONG_TIMEOUT};

fn inner<T>(result: Result<Response<T>, Status>) -> Result<T, Error> {
    result.map(Response::into_inner).map_err(|status| error_of(&status))
}

impl Client {
    pub async fn query(
        &self,
        steps: Vec<Step>,
        options: Option<ReadOptions>,
    ) -> Result<BTreeMap<String, StepResult>, Error> {
        let request = QueryRequest { steps, options };
        Ok(inner(QueryServiceClient::new(self.channel.clone()).query(request).await)?.results)
    }

    pub async fn routes(&self) -> GetRoutesResponse {
        inner(RoutingServiceClient::new(self.channel.clone()).get_routes(GetRoutesRequest {}).await)
            .unwrap()
    }

    /// Those of the newest file that this server has heard of.
    pub async fn servers(&self) -> Vec<ServerStats> {
        let mut service = StatsServiceClient::new(self.channel.clone());
        inner(service.get_cluster_stats(GetClusterStatsRequest::default()).await).unwrap().servers
    }

    pub async fn schema(&self) -> GetSchemaResponse {
        inner(SchemaServiceClient::new(self.channel.clone()).get_schema(GetSchemaRequest {}).await)
            .unwrap()
    }

    pub async fn apply_schema(&self, source: &str) -> Result<ApplySchemaResponse, Error> {
        let request = ApplySchemaRequest { source: source.into(), ..Default::default() };
        inner(SchemaServiceClient::new(self.channel.clone()).apply_schema(request).await)
    }

    /// All of it, as one response.
    pub async fn export(&self) -> ExportResponse {
        let mut service = ExportServiceClient::new(self.channel.clone());
        let (mut pages, mut all) = (
            inner(service.export(ExportRequest::default()).await).unwrap(),
            ExportResponse::default(),
        );
        while let Some(page) = pages.message().await.unwrap() {
            all.objects.extend(page.objects);
            all.assocs.extend(page.assocs);
        }
        all
    }

    /// Returns once the first response has come.
    pub async fn watch(&self, request: WatchRequest) -> Result<Watch, Error> {
        let responses = inner(WatchServiceClient::new(self.channel.clone()).watch(request).await)?;
        let mut watch = Watch { responses, checkpoint: String::new() };
        assert_eq!(watch.next().await?, []);
        Ok(watch)
    }

    pub async fn watch_from(&self, checkpoint: &str) -> Watch {
        self.watch(WatchRequest { checkpoint: checkpoint.into(), ..Default::default() })
            .await
            .unwrap()
    }
}

pub struct Watch {
    responses: Streaming<WatchResponse>,
    pub checkpoint: String,
}

impl Watch {
    pub async fn next(&mut self) -> Result<Vec<Change>, Error> {
        let response = tokio::time::timeout(LONG_TIMEOUT, self.responses.message()).await.unwrap();
        let response = response.map_err(|status| error_of(&status))?.unwrap();
        self.checkpoint = response.checkpoint;
        Ok(response.changes)
    }

    /// Whole responses, until they have at least this many changes.
    pub async fn take(&mut self, count: usize) -> Vec<Change> {
        let mut changes = Vec::new();
        while changes.len() < count {
            changes.extend(self.next().await.unwrap());
        }
        changes
    }

    /// The error with which it ends, before any change.
    pub async fn failure(&mut self) -> Error {
        loop {
            match self.next().await {
                Ok(changes) => assert_eq!(changes, []),
                Err(error) => return error,
            }
        }
    }
}
