//! tao as the server under load.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use tao_model::Value;
use tao_proto::v1::obj_add_request::Placement;
use tao_proto::v1::operation::Call;

use tao_proto::v1;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tao_rpc::Channel;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;
use uuid::Uuid;

use crate::outcomes::{self, FIELD, Outcomes};
use crate::{Connection, Dataset, Digest, Done, Op, Pace, drive, payload};

const PIPELINE: &str = "/tao.v1.TaoService/Pipeline";

/// The types that operations use. They must accept a bytes field named `data`.
#[derive(Clone)]
pub struct Types {
    pub otype: String,
    pub atype: String,
    /// What `AssocChangeType` moves edges to.
    pub other_atype: String,
}

impl Default for Types {
    fn default() -> Self {
        Self {
            otype: "bench_node".into(),
            atype: "bench_link".into(),
            other_atype: "bench_other".into(),
        }
    }
}

#[derive(Clone)]
pub struct Tao {
    pub channel: Channel,
    pub types: Types,
    pub options: Option<v1::ReadOptions>,
    /// Whether each added association has a request id.
    pub has_request_ids: bool,
}

impl Tao {
    pub async fn pipeline(&self) -> anyhow::Result<TaoPipeline> {
        let (requests, stream) = mpsc::unbounded_channel();
        let (mut grpc, stream) =
            (tonic::client::Grpc::new(self.channel.clone()), UnboundedReceiverStream::new(stream));
        grpc.ready().await.map_err(|error| anyhow!("{error}"))?;
        let path = PathAndQuery::from_static(PIPELINE);
        let opened = grpc.streaming(Request::new(stream), path, ProstCodec::default()).await;
        let responses = opened.map_err(|status| anyhow!("{}", status.message()))?.into_inner();
        Ok(TaoPipeline { tao: self.clone(), requests, responses })
    }

    /// The server's counters, summed over its arenas.
    pub async fn stats(&self) -> anyhow::Result<v1::ArenaStats> {
        let stats =
            StatsServiceClient::new(self.channel.clone()).get_stats(v1::GetStatsRequest {}).await?;
        Ok(stats.into_inner().arenas.into_iter().fold(v1::ArenaStats::default(), |sum, arena| {
            v1::ArenaStats {
                hits: sum.hits + arena.hits,
                misses: sum.misses + arena.misses,
                items: sum.items + arena.items,
                bytes: sum.bytes + arena.bytes,
                ..sum
            }
        }))
    }

    /// Runs `work`, and returns with its result the share of reads that were hits meanwhile.
    pub async fn with_hit_rate<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<(T, f64)> {
        let (before, result, after) = (self.stats().await?, work.await?, self.stats().await?);
        let (hits, misses) =
            (after.hits.saturating_sub(before.hits), after.misses.saturating_sub(before.misses));
        Ok((result, hits as f64 / (hits + misses).max(1) as f64))
    }

    /// Writes the dataset, unless it is there already. `on_write` is called for each write done.
    pub async fn load(&self, dataset: Dataset, mut on_write: impl FnMut()) -> anyhow::Result<()> {
        let (mut pipeline, id, pace) =
            (self.pipeline().await?, dataset.marker_id(), Pace::flat_out(256, 2048));
        let mut is_loaded = false;
        let note = |done: &Done| {
            is_loaded = done.answer != Ok(Digest::default());
            false
        };
        drive(&mut pipeline, [Op::ObjGet { id }].into_iter(), pace, note).await?.flawless()?;
        if !is_loaded {
            let count = |_: &Done| {
                on_write();
                false
            };
            drive(&mut pipeline, dataset.writes(), pace, count).await?.flawless()?;
            drive(&mut pipeline, [Op::ObjAdd { id, payload_bytes: 0 }].into_iter(), pace, |_| {
                false
            })
            .await?
            .flawless()?;
        }
        Ok(())
    }

    pub fn call(&self, op: Op) -> Call {
        let (atype, options) = (|| self.types.atype.clone(), self.options.clone());
        match op {
            Op::ObjGet { id } => {
                Call::ObjGet(v1::ObjGetRequest { id: Some(id), options, known_version: 0 })
            }
            Op::Range { id1, limit } => Call::AssocRange(v1::AssocRangeRequest {
                id1: Some(id1),
                atype: atype(),
                limit,
                options,
                ..Default::default()
            }),
            Op::TimeRange { id1, low, limit } => {
                let (id1, low) = (Some(id1), Some(low));
                Call::AssocTimeRange(v1::AssocTimeRangeRequest {
                    id1,
                    atype: atype(),
                    low,
                    limit,
                    options,
                    ..Default::default()
                })
            }
            Op::Get { id1, id2 } => {
                let (id1, id2s) = (Some(id1), vec![id2]);
                Call::AssocGet(v1::AssocGetRequest {
                    id1,
                    atype: atype(),
                    id2s,
                    options,
                    ..Default::default()
                })
            }
            Op::Count { id1 } => {
                Call::AssocCount(v1::AssocCountRequest { id1: Some(id1), atype: atype(), options })
            }
            Op::ObjAdd { id, payload_bytes } => {
                let (otype, placement) = (self.types.otype.clone(), Some(Placement::Id(id)));
                Call::ObjAdd(v1::ObjAddRequest {
                    otype,
                    fields: fields(id, payload_bytes),
                    placement,
                    ..Default::default()
                })
            }
            Op::ObjUpdate { id, payload_bytes } => Call::ObjUpdate(v1::ObjUpdateRequest {
                id: Some(id),
                fields: fields(id, payload_bytes),
                ..Default::default()
            }),
            Op::ObjDelete { id } => {
                Call::ObjDelete(v1::ObjDeleteRequest { id: Some(id), ..Default::default() })
            }
            Op::Add(edge) => Call::AssocAdd(v1::AssocAddRequest {
                if_absent: false,
                id1: Some(edge.id1),
                atype: atype(),
                id2: Some(edge.id2),
                time: Some(edge.time),
                fields: fields(edge.id2, edge.payload_bytes),
                request_id: if self.has_request_ids {
                    Uuid::new_v4().to_string()
                } else {
                    String::new()
                },
            }),
            Op::Delete { id1, id2 } => Call::AssocDelete(v1::AssocDeleteRequest {
                id1: Some(id1),
                atype: atype(),
                id2: Some(id2),
                ..Default::default()
            }),
            Op::ChangeType { id1, id2 } => {
                let (id1, id2, new_atype) = (Some(id1), Some(id2), self.types.other_atype.clone());
                Call::AssocChangeType(v1::AssocChangeTypeRequest {
                    id1,
                    atype: atype(),
                    id2,
                    new_atype,
                    ..Default::default()
                })
            }
        }
    }
}

fn fields(id: u64, bytes: usize) -> BTreeMap<String, v1::Value> {
    (bytes > 0)
        .then(|| (FIELD.to_owned(), Value::Bytes(payload(id, bytes)).into()))
        .into_iter()
        .collect()
}

pub struct TaoPipeline {
    tao: Tao,
    /// Bounded by the driver's limit on operations in flight.
    requests: mpsc::UnboundedSender<v1::PipelineRequest>,
    responses: Streaming<Outcomes>,
}

impl Connection for TaoPipeline {
    fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()> {
        let operations = (first_tag..).zip(ops).map(|(tag, op)| v1::Operation {
            tag,
            call: Some(self.tao.call(*op)),
            timeout_ms: 0,
        });
        self.requests
            .send(v1::PipelineRequest { operations: operations.collect() })
            .ok()
            .context("the stream has closed")
    }

    async fn receive(&mut self) -> anyhow::Result<Vec<Done>> {
        let message =
            self.responses.message().await.map_err(|status| anyhow!("{}", status.message()))?;
        Ok(message
            .context("the stream has ended")?
            .outcomes
            .iter()
            .map(|it| outcomes::done(it))
            .collect())
    }
}
