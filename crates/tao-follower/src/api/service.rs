//! `TaoService`: the reads and writes of the public API.

#![deny(clippy::wildcard_enum_match_arm)]

use std::sync::Arc;

use futures_util::StreamExt;

use tao_cache::View;
use tao_model::{Error, Result, Schema, limits};
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::tao_service_server::TaoService;
use tao_proto::{Encoded, Frames, to_status, v1};
use tao_rpc::budget::Account;
use tao_rpc::{Deadline, Multiplexer, Stop};
use tao_server::{CallContext, ReplyStream};
use tokio::sync::Semaphore;

use tonic::{Request, Response, Status, Streaming};

use super::call::{Unary, deadline, respond, timeout};
use super::operation::RequestContext;
use super::reply_memory::NoRoom;
use super::{batch, new_ids, object_list, reply_memory};
use crate::parts::{Parts, WhenReady};
use crate::read::lookup::Lookup;
use crate::read::render;
use crate::read::request::{Read, ReadRequest};

const MAX_PIPELINES: usize = 4096;

pub struct Service {
    parts: WhenReady,
    stop: Stop,
    pipelines: Arc<Semaphore>,
}

impl Service {
    pub fn new(parts: WhenReady, stop: Stop) -> Self {
        Self { parts, stop, pipelines: Arc::new(Semaphore::new(MAX_PIPELINES)) }
    }

    fn context<T>(
        &self,
        request: &Request<T>,
        deadline: Deadline,
    ) -> Result<RequestContext, Status> {
        let Parts { cache, local, reader, writer, .. } = self.parts.get().map_err(to_status)?;
        Ok(RequestContext {
            cache: Arc::clone(cache),
            local: Arc::clone(local),
            reader: Arc::clone(reader),
            writer: Arc::clone(writer),
            call: CallContext::of(request.extensions()),
            read_only: request.extensions().get().copied(),
            deadline,
        })
    }

    async fn read(&self, request: Request<impl ReadRequest>) -> Result<Encoded> {
        let (headers, extensions, request) = request.into_parts();
        let (Parts { cache, reader, .. }, context) =
            (self.parts.get()?, CallContext::of(&extensions));
        let read = request.parse(&cache.catalog())?;
        let show =
            |schema: &Schema, view: View<'_>| response(&context.account, schema, &read, view);
        let hit = {
            let catalog = cache.catalog();
            reader.try_read(&catalog, &read, cache.now(), |view| show(&catalog.schema, view))
        };
        match hit {
            Some(Ok(response)) => response,
            // Boxed, so that a hit does not pay for the size of this future.
            _ => {
                let deadline = context.deadline(timeout(&headers));
                Box::pin(reply_memory::read(reader, &read, (&context.account, deadline), show))
                    .await?
            }
        }
    }

    async fn look_up(&self, request: Request<v1::ObjLookupRequest>) -> Result<Encoded> {
        let (deadline, account) =
            (deadline(&request), CallContext::of(request.extensions()).account);
        let Parts { cache, reader, .. } = self.parts.get()?;
        let catalog = Arc::clone(&cache.catalog());
        let lookup = Lookup::parse(request.into_inner(), &catalog)?;
        let show =
            |schema: &Schema, read: &Read, view: View<'_>| response(&account, schema, read, view);
        reply_memory::look_up((reader, &catalog), &lookup, (&account, deadline), show).await?
    }

    async fn write(&self, request: Request<Call>) -> Result<Encoded> {
        let deadline = deadline(&request);
        match self.parts.get()?.writer.write(request.into_inner(), deadline).await {
            Reply::ObjAdd(response) => Ok(Encoded::of(&response)),
            Reply::ObjUpdate(response) => Ok(Encoded::of(&response)),
            Reply::ObjDelete(response) => Ok(Encoded::of(&response)),
            Reply::AssocAdd(response) => Ok(Encoded::of(&response)),
            Reply::AssocDelete(response) => Ok(Encoded::of(&response)),
            Reply::AssocChangeType(response) => Ok(Encoded::of(&response)),
            Reply::AssocUpdate(response) => Ok(Encoded::of(&response)),
            Reply::Commit(response) => Ok(Encoded::of(&response)),
            Reply::Error(error) => Err(error.into()),
            Reply::ObjGet(_)
            | Reply::ObjLookup(_)
            | Reply::AssocGet(_)
            | Reply::AssocCount(_)
            | Reply::AssocRange(_)
            | Reply::AssocTimeRange(_) => Err(Error::wrong_reply()),
        }
    }
}

#[inline]
fn response(
    account: &Account,
    schema: &Schema,
    read: &Read,
    view: View<'_>,
) -> Result<Result<Encoded>, NoRoom> {
    let (mut out, expected_bytes) = (Vec::with_capacity(256), render::expected_bytes(&view));
    let render = |out: &mut _| render::response(out, schema, read, view, limits::REPLY_BYTES);
    Ok(reply_memory::append(account, &mut out, expected_bytes, render)?.map(|()| Encoded(out)))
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

    async fn obj_lookup(&self, request: Request<v1::ObjLookupRequest>) -> Unary {
        respond(self.look_up(request).await)
    }

    async fn obj_list(&self, request: Request<v1::ObjListRequest>) -> Unary {
        let list = async {
            let (deadline, Parts { cache, leaders, .. }) = (deadline(&request), self.parts.get()?);
            let (catalog, account) =
                (Arc::clone(&cache.catalog()), CallContext::of(request.extensions()).account);
            let _memory = account.reserve(limits::REPLY_BYTES).await?;
            deadline.bound(object_list::page(request.into_inner(), &catalog, leaders)).await
        };
        respond(list.await)
    }

    async fn commit(&self, request: Request<v1::CommitRequest>) -> Unary {
        respond(self.write(request.map(Call::Commit)).await)
    }

    async fn new_ids(&self, request: Request<v1::NewIdsRequest>) -> Unary {
        let draw =
            |it: &Parts| new_ids::draw(request.into_inner(), &it.cache.catalog(), &it.leaders);
        respond(self.parts.get().and_then(draw).map(|ids| Encoded::of(&ids)))
    }

    async fn assoc_update(&self, request: Request<v1::AssocUpdateRequest>) -> Unary {
        respond(self.write(request.map(Call::AssocUpdate)).await)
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
        let context = self.context(&request, deadline(&request))?;
        respond(batch::run(&context, request.into_inner()).await)
    }

    async fn pipeline(
        &self,
        request: Request<Streaming<Frames>>,
    ) -> Result<Response<Self::PipelineStream>, Status> {
        let context = self.context(&request, Deadline::NONE)?;
        let full = |_| to_status(Error::overloaded("this follower has too many open pipelines"));
        let permit = Arc::clone(&self.pipelines).try_acquire_owned().map_err(full)?;
        let call = context.call.clone();
        let operations = self.stop.ends(call.requests(request.into_inner()));
        let outcomes = Multiplexer::new(Arc::new(context), call.account.clone(), operations);
        // The closure holds the permit until the stream is dropped.
        Ok(call.respond_with(outcomes.inspect(move |_| {
            let _held = &permit;
        })))
    }
}
