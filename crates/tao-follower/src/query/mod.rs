//! `Query`: a request is checked and becomes a [plan](plan), whose steps [run](run) concurrently.
//! Pages come from a [merge](merge) of lists.

mod merge;
mod plan;
mod reader;
mod response;
mod run;

use std::sync::Arc;

use tao_link::Deadline;
use tao_model::Result;
use tao_node::CallContext;
use tao_node::budget::Account;
use tao_proto::v1::query_service_server::QueryService;
use tao_proto::{Encoded, FramedQuery};
use tonic::Request;

use self::reader::{READ_BYTES, Reader};
use crate::Follower;
use crate::read::Options;
use crate::service::{Unary, deadline, respond};

/// An id is in the plan, and in its step's input and result.
const ID_BYTES: usize = 32;
/// The most room that a query must find before it starts.
const MAX_FIRST_READS_BYTES: usize = 8 << 20;

pub struct Queries(pub Arc<Follower>);

#[tonic::async_trait]
impl QueryService for Queries {
    async fn query(&self, request: Request<FramedQuery>) -> Unary {
        let (deadline, account) =
            (deadline(&request), CallContext::of(request.extensions()).account);
        respond(self.answer(request.into_inner(), account, deadline).await)
    }
}

impl Queries {
    async fn answer(
        &self,
        request: FramedQuery,
        account: Account,
        deadline: Deadline,
    ) -> Result<Encoded> {
        let graph = self.0.graph()?;
        let catalog = Arc::clone(&graph.mirror.catalog());
        let mut steps = plan::parse(&catalog.schema, &request.steps)?;
        let ids: usize = steps.iter().map(|step| step.ids.len()).sum();
        let first_reads = MAX_FIRST_READS_BYTES.min(ids * READ_BYTES);
        if !account.has_room_for_work(first_reads) {
            // A plan is several times the size of its request, so the query waits without it.
            drop(steps);
            drop(account.reserve_work(first_reads).await?);
            steps = plan::parse(&catalog.schema, &request.steps)?;
        }
        let _plan = account.charge(ids * ID_BYTES);
        let reader = Reader::new(
            graph,
            &catalog,
            Options::parse(&catalog, request.options)?,
            account,
            deadline,
        );
        let results = run::run(&reader, &steps).await?;
        response::encode(&graph.mirror.catalog().schema, &steps, &results)
    }
}
