//! A client with stock limits, whose errors look the same on every route.

use std::net::SocketAddr;

use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_rpc::{Bearer, Channel};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{ClientTlsConfig, Endpoint};
use tonic::{Status, Streaming};

use super::calls::*;

#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
}

pub trait Request: Clone {
    type Response;

    fn call(self) -> Call;
    fn response(reply: Reply) -> Self::Response;
}

macro_rules! calls {
    ($($method:ident $variant:ident $request:ident $response:ident,)*) => {
        $(impl Request for $request {
            type Response = $response;

            fn call(self) -> Call {
                Call::$variant(self)
            }

            fn response(reply: Reply) -> $response {
                let Reply::$variant(response) = reply else { panic!("unexpected {reply:?}") };
                response
            }
        })*

        impl Client {
            /// Makes the call by its own RPC.
            pub async fn unary(&self, call: Call) -> Reply {
                let reply = match call {
                    $(Call::$variant(request) => {
                        self.stub().$method(request).await.map(|reply| Reply::$variant(reply.into_inner()))
                    })*
                };
                reply.unwrap_or_else(|status| Reply::Error(error_of(&status)))
            }
        }
    };
}

calls! {
    obj_add ObjAdd ObjAddRequest ObjAddResponse,
    obj_get ObjGet ObjGetRequest ObjGetResponse,
    obj_update ObjUpdate ObjUpdateRequest ObjUpdateResponse,
    obj_delete ObjDelete ObjDeleteRequest ObjDeleteResponse,
    assoc_add AssocAdd AssocAddRequest AssocAddResponse,
    assoc_delete AssocDelete AssocDeleteRequest AssocDeleteResponse,
    assoc_change_type AssocChangeType AssocChangeTypeRequest AssocChangeTypeResponse,
    assoc_update AssocUpdate AssocUpdateRequest AssocUpdateResponse,
    commit Commit CommitRequest CommitResponse,
    obj_lookup ObjLookup ObjLookupRequest ObjLookupResponse,
    assoc_get AssocGet AssocGetRequest AssocGetResponse,
    assoc_count AssocCount AssocCountRequest AssocCountResponse,
    assoc_range AssocRange AssocRangeRequest AssocRangeResponse,
    assoc_time_range AssocTimeRange AssocTimeRangeRequest AssocTimeRangeResponse,
}

pub fn error_of(status: &Status) -> Error {
    Error { code: status.code().into(), ..tao_proto::from_status(status).into() }
}

fn tagged(calls: impl IntoIterator<Item = Call>, first_tag: u64) -> Vec<Operation> {
    (first_tag..)
        .zip(calls)
        .map(|(tag, call)| Operation { tag, call: Some(call), timeout_ms: 0 })
        .collect()
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self::over(address, None, Bearer::default())
    }

    pub fn with_key(address: SocketAddr, key: &str) -> Self {
        Self::over(address, None, Bearer::of(key).unwrap())
    }

    /// With none of the keep-alives and larger windows of tao's own connections.
    pub fn over(address: SocketAddr, tls: Option<ClientTlsConfig>, bearer: Bearer) -> Self {
        let endpoint = |scheme| Endpoint::from_shared(format!("{scheme}://{address}")).unwrap();
        let endpoint =
            tls.map_or(endpoint("http"), |tls| endpoint("https").tls_config(tls).unwrap());
        Self { channel: Channel::new(endpoint.connect_lazy(), bearer) }
    }

    pub fn stub(&self) -> TaoServiceClient<Channel> {
        TaoServiceClient::new(self.channel.clone())
    }

    pub async fn try_to<R: Request>(&self, request: R) -> Result<R::Response, Error> {
        match self.unary(request.call()).await {
            Reply::Error(error) => Err(error),
            reply => Ok(R::response(reply)),
        }
    }

    pub async fn ok<R: Request>(&self, request: R) -> R::Response {
        self.try_to(request).await.unwrap()
    }

    /// The reason for which the request fails.
    pub async fn refusal(&self, request: impl Request) -> String {
        self.try_to(request).await.err().expect("a refusal").reason
    }

    pub async fn count(&self, id1: u64, atype: &str) -> u64 {
        self.ok(count(id1, atype)).await.count
    }

    /// `None` if there is no such object.
    pub async fn fields(&self, id: u64) -> Option<FieldMap> {
        match self.try_to(obj_get(id)).await {
            Err(error) if error.reason == "NO_OBJECT" => None,
            found => Some(found.unwrap().object.unwrap().fields),
        }
    }

    /// A whole list, paged by cursor.
    pub async fn list(&self, id1: u64, atype: &str, page_len: u32) -> Vec<Assoc> {
        let mut all: Vec<Assoc> = Vec::new();
        loop {
            let after = all.last().map(|last| Cursor { time: last.time, id2: last.id2 });
            let page = self.ok(AssocRangeRequest { after, ..range(id1, atype, 0, page_len) }).await;
            assert!(!page.has_more || !page.assocs.is_empty());
            all.extend(page.assocs);
            if !page.has_more {
                return all;
            }
        }
    }

    pub async fn batch(&self, calls: impl IntoIterator<Item = Call>) -> Result<Vec<Reply>, Error> {
        let response = self.stub().batch(BatchRequest { operations: tagged(calls, 0) }).await;
        let outcomes = response.map_err(|status| error_of(&status))?.into_inner().outcomes;
        assert!(outcomes.iter().map(|outcome| outcome.tag).eq(0..outcomes.len() as u64));
        Ok(outcomes.into_iter().map(|outcome| outcome.reply.unwrap()).collect())
    }

    /// Makes many writes that must all succeed.
    pub async fn load<R: Request>(&self, batch_len: usize, requests: impl IntoIterator<Item = R>) {
        for batch in requests.into_iter().collect::<Vec<_>>().chunks(batch_len) {
            let replies = self.batch(batch.iter().cloned().map(R::call)).await.unwrap();
            replies.into_iter().for_each(|reply| _ = R::response(reply));
        }
    }

    pub async fn pipeline(&self) -> Pipeline {
        self.try_pipeline().await.unwrap()
    }

    pub async fn try_pipeline(&self) -> Result<Pipeline, Status> {
        let (requests, stream) = mpsc::channel(1);
        let responses = self.stub().pipeline(ReceiverStream::new(stream)).await?.into_inner();
        Ok(Pipeline { requests, responses, sent: 0 })
    }

    pub async fn report(&self) -> GetStatsResponse {
        self.try_report().await.unwrap()
    }

    /// `None` unless the server is ready.
    pub async fn try_report(&self) -> Option<GetStatsResponse> {
        let mut stub = StatsServiceClient::new(self.channel.clone());
        Some(stub.get_stats(GetStatsRequest {}).await.ok()?.into_inner())
    }

    pub async fn follower_stats(&self) -> FollowerStats {
        self.report().await.follower.unwrap()
    }

    /// Summed over the arenas.
    pub async fn stats(&self) -> ArenaStats {
        self.report().await.arenas.into_iter().fold(ArenaStats::default(), |sum, arena| {
            ArenaStats {
                hits: sum.hits + arena.hits,
                misses: sum.misses + arena.misses,
                items: sum.items + arena.items,
                bytes: sum.bytes + arena.bytes,
                ..sum
            }
        })
    }
}

pub struct Pipeline {
    requests: mpsc::Sender<PipelineRequest>,
    pub responses: Streaming<PipelineResponse>,
    sent: u64,
}

impl Pipeline {
    /// Operations are tagged in the order sent, from 0.
    pub async fn send(&mut self, calls: impl IntoIterator<Item = Call>) {
        assert!(self.try_send(calls).await);
    }

    /// False if the stream has ended.
    pub async fn try_send(&mut self, calls: impl IntoIterator<Item = Call>) -> bool {
        let operations = tagged(calls, self.sent);
        self.sent += operations.len() as u64;
        self.requests.send(PipelineRequest { operations }).await.is_ok()
    }

    /// The next `count` outcomes, by tag.
    pub async fn receive(&mut self, count: usize) -> Vec<(u64, Reply)> {
        let mut outcomes = Vec::new();
        while outcomes.len() < count {
            outcomes.extend(self.responses.message().await.unwrap().unwrap().outcomes);
        }
        outcomes.sort_by_key(|outcome| outcome.tag);
        outcomes.into_iter().map(|outcome| (outcome.tag, outcome.reply.unwrap())).collect()
    }
}
