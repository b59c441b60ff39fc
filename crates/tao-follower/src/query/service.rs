//! `QueryService`: admits a query within the memory budget, and runs it.

use std::sync::Arc;

use tao_model::Result;
use tao_proto::v1::query_service_server::QueryService;
use tao_proto::{Encoded, FramedQuery};
use tao_rpc::Deadline;
use tao_rpc::budget::Account;
use tao_server::CallContext;
use tonic::Request;

use super::reads::{QueryReads, READ_BYTES};
use super::{plan, response, run};
use crate::api::call::{Unary, deadline, respond};
use crate::parts::{Parts, WhenReady};
use crate::read::request::Options;

/// The memory per id, which is stored in the plan and in its step's input and result.
const ID_BYTES: usize = 32;
/// The most room that a query must find before it starts.
const MAX_FIRST_READS_BYTES: usize = 8 << 20;

pub struct Queries(pub WhenReady);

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
        let Parts { cache, reader, .. } = self.0.get()?;
        let catalog = Arc::clone(&cache.catalog());
        let mut steps = plan::parse(&catalog, &request.steps)?;

        let ids: usize = steps.iter().map(|step| step.ids.len()).sum();
        let first_reads = MAX_FIRST_READS_BYTES.min(ids * READ_BYTES);
        if !account.has_room_for_work(first_reads) {
            // A plan is several times the size of its request, so free it while waiting for room.
            drop(steps);
            drop(account.reserve_work(first_reads).await?);
            steps = plan::parse(&catalog, &request.steps)?;
        }
        let _plan = account.charge(ids * ID_BYTES);
        let reads = QueryReads::new(
            reader,
            &catalog,
            Options::parse(&catalog, request.options)?,
            account,
            deadline,
        );
        let results = run::run(&reads, &steps).await?;
        response::encode(&cache.catalog().schema, &steps, &results)
    }
}
