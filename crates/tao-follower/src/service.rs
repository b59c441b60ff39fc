//! The public gRPC service.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;

use tao_cache::View;
use tao_link::Deadline;
use tao_model::{Error, Reason, Result, Schema, limits};
use tao_node::{CallContext, Multiplexer, ReplyStream};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::tao_service_server::TaoService;
use tao_proto::{Encoded, Frames, to_status, v1};
use tokio::sync::Semaphore;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use crate::operation::Carrier;
use crate::read::ReadRequest;
use crate::{Follower, batch, render, room};

const MAX_PIPELINES: usize = 4096;

pub type Unary = Result<Response<Encoded>, Status>;

pub struct Service {
    follower: Arc<Follower>,
    pipelines: Arc<Semaphore>,
}

impl Service {
    pub fn new(follower: Arc<Follower>) -> Self {
        Self { follower, pipelines: Arc::new(Semaphore::new(MAX_PIPELINES)) }
    }

    fn carrier<T>(&self, request: &Request<T>, deadline: Deadline) -> Result<Carrier, Status> {
        let graph = Arc::clone(self.follower.graph().map_err(to_status)?);
        let (context, read_only) =
            (CallContext::of(request.extensions()), request.extensions().get().copied());
        Ok(Carrier { graph, context, deadline, read_only })
    }

    async fn read(&self, request: Request<impl ReadRequest>) -> Result<Encoded> {
        let (headers, extensions, request) = request.into_parts();
        let (graph, context) = (self.follower.graph()?, CallContext::of(&extensions));
        let read = request.parse(&graph.mirror.catalog())?;
        let show = |schema: &Schema, view: View<'_>| {
            let (mut out, expected_bytes) =
                (Vec::with_capacity(256), render::expected_bytes(&view));
            let render =
                |out: &mut _| render::response(out, schema, &read, view, limits::REPLY_BYTES);
            Ok(room::append(&context.account, &mut out, expected_bytes, render)?
                .map(|()| Encoded(out)))
        };
        let hit = {
            let catalog = graph.mirror.catalog();
            graph.try_read(&catalog, &read, graph.mirror.now(), |view| show(&catalog.schema, view))
        };
        match hit {
            Some(Ok(response)) => response,
            // Boxed, so that a hit does not pay for the size of this future.
            _ => {
                let deadline = context.deadline(timeout(&headers));
                Box::pin(room::read(graph, &read, (&context.account, deadline), show)).await?
            }
        }
    }

    async fn write(&self, request: Request<Call>) -> Result<Encoded> {
        let deadline = deadline(&request);
        match self.follower.write(request.into_inner(), deadline).await {
            Reply::ObjAdd(response) => Ok(Encoded::of(&response)),
            Reply::ObjUpdate(response) => Ok(Encoded::of(&response)),
            Reply::ObjDelete(response) => Ok(Encoded::of(&response)),
            Reply::AssocAdd(response) => Ok(Encoded::of(&response)),
            Reply::AssocDelete(response) => Ok(Encoded::of(&response)),
            Reply::AssocChangeType(response) => Ok(Encoded::of(&response)),
            Reply::Error(error) => Err(error.into()),
            _ => {
                Err(Reason::Unreachable.because("the leader answered a write as if it were a read"))
            }
        }
    }
}

/// From the header in which gRPC sends it.
pub fn timeout(headers: &MetadataMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

pub fn deadline<T>(request: &Request<T>) -> Deadline {
    CallContext::of(request.extensions()).deadline(timeout(request.metadata()))
}

pub fn respond(result: Result<Encoded>) -> Unary {
    result.map(Response::new).map_err(to_status)
}

#[tonic::async_trait]
impl TaoService for Service {
    type PipelineStream = ReplyStream;

    async fn obj_add(&self, request: Request<v1::ObjAddRequest>) -> Unary {
        respond(self.write(request.map(Call::ObjAdd)).await)
    }

    async fn obj_get(&self, request: Request<v1::ObjGetRequest>) -> Unary {
        respond(self.read(request).await)
    }

    async fn obj_update(&self, request: Request<v1::ObjUpdateRequest>) -> Unary {
        respond(self.write(request.map(Call::ObjUpdate)).await)
    }

    async fn obj_delete(&self, request: Request<v1::ObjDeleteRequest>) -> Unary {
        respond(self.write(request.map(Call::ObjDelete)).await)
    }

    async fn assoc_add(&self, request: Request<v1::AssocAddRequest>) -> Unary {
        respond(self.write(request.map(Call::AssocAdd)).await)
    }

    async fn assoc_delete(&self, request: Request<v1::AssocDeleteRequest>) -> Unary {
        respond(self.write(request.map(Call::AssocDelete)).await)
    }

    async fn assoc_change_type(&self, request: Request<v1::AssocChangeTypeRequest>) -> Unary {
        respond(self.write(request.map(Call::AssocChangeType)).await)
    }

    async fn assoc_get(&self, request: Request<v1::AssocGetRequest>) -> Unary {
        respond(self.read(request).await)
    }

    async fn assoc_count(&self, request: Request<v1::AssocCountRequest>) -> Unary {
        respond(self.read(request).await)
    }

    async fn assoc_range(&self, request: Request<v1::AssocRangeRequest>) -> Unary {
        respond(self.read(request).await)
    }

    async fn assoc_time_range(&self, request: Request<v1::AssocTimeRangeRequest>) -> Unary {
        respond(self.read(request).await)
    }

    async fn batch(&self, request: Request<Frames>) -> Unary {
        let carrier = self.carrier(&request, deadline(&request))?;
        respond(batch::run(&carrier, request.into_inner()).await)
    }

    async fn pipeline(
        &self,
        request: Request<Streaming<Frames>>,
    ) -> Result<Response<Self::PipelineStream>, Status> {
        let carrier = self.carrier(&request, Deadline::NONE)?;
        let full = |_| to_status(Error::overloaded("this follower has too many open pipelines"));
        let place = Arc::clone(&self.pipelines).try_acquire_owned().map_err(full)?;
        let context = carrier.context.clone();
        let outcomes = Multiplexer::new(
            Arc::new(carrier),
            context.account.clone(),
            self.follower.stop.ends(context.requests(request.into_inner())),
        );
        // The closure keeps the place until the stream is dropped.
        Ok(context.respond_with(outcomes.inspect(move |_| {
            let _held = &place;
        })))
    }
}
