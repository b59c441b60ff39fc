//! Asks a leader or follower what its cache holds.

use std::time::Duration;

use anyhow::{Context, ensure};
use tao_model::{Address, ClusterId, Holding, Item, Result, Shard};
use tao_proto::peer::inspection_service_client::InspectionServiceClient;
use tao_proto::{CLUSTER_HEADER, peer};
use tao_rpc::{Channel, Deadline, Network, connection_error};
use tonic::{Request, Response, Status};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server {
    pub address: Address,
    cluster: ClusterId,
    client: InspectionServiceClient<Channel>,
}

async fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
    Deadline::after(TIMEOUT)
        .bound(async { Ok(call.await.map_err(connection_error)?.into_inner()) })
        .await
}

impl Server {
    pub async fn connect(
        network: &Network,
        address: Address,
        cluster: ClusterId,
    ) -> anyhow::Result<Self> {
        let channel = network.connect(&address).await.with_context(|| cannot(&address))?;
        // A shard's items come in one message, whose size only the server's memory limits.
        let client = InspectionServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        let server = Self { address, cluster, client };
        server.holdings(&[Item::Object(tao_model::Id(0))]).await.map(|_| server)
    }

    fn request<T>(&self, message: T) -> anyhow::Result<Request<T>> {
        let mut request = Request::new(message);
        request.metadata_mut().insert(CLUSTER_HEADER, self.cluster.to_string().parse()?);
        Ok(request)
    }

    pub(crate) async fn items(&self, shard: Shard) -> anyhow::Result<Vec<Item>> {
        let request = self.request(peer::ListItemsRequest { shard: shard.0.into() })?;
        let listed = answer(self.client.clone().list_items(request)).await;
        let items = listed.with_context(|| cannot(&self.address))?.items.into_iter();
        Ok(items.map(Item::try_from).collect::<Result<_>>()?)
    }

    /// Returns what the cache holds of each item, in order.
    pub(crate) async fn holdings(&self, items: &[Item]) -> anyhow::Result<Vec<Option<Holding>>> {
        let mut holdings = Vec::new();
        while holdings.len() < items.len() {
            let items = items[holdings.len()..].iter().copied().map(Into::into).collect();
            let request = self.request(peer::InspectRequest { items })?;
            let found = answer(self.client.clone().inspect(request)).await;
            let found = found.with_context(|| cannot(&self.address))?.holdings;
            ensure!(!found.is_empty(), cannot(&self.address));
            for holding in found {
                holdings.push(holding.unless_empty()?);
            }
        }
        Ok(holdings)
    }
}

fn cannot(address: &Address) -> String {
    format!("cannot inspect the cache at {address}")
}
