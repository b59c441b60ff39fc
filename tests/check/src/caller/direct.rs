//! Calls one follower by plain gRPC, and retries a write with its request id as the API tells.

use std::cell::RefCell;
use std::collections::BTreeMap;

use std::time::Duration;

use tao_model::{
    Address, AssocKey, Catalog, FeatureLevel, Id, ListKey, Query, Reason, Result, Token, Value,
};
use tao_proto::v1;
use tao_proto::v1::obj_add_request::Placement;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_rpc::{Channel, Deadline, Network, connection_error};

use crate::op::*;
use crate::workload::OTYPE;

const TIMEOUT: Duration = Duration::from_millis(1500);
/// Some writes are given up, so that what they leave half done must be finished without them.
const MAX_ATTEMPTS: u32 = 4;

pub struct Direct {
    pub follower: Address,
    pub tier: String,
    network: Network,
    catalog: Box<Catalog>,
    channel: RefCell<Option<Channel>>,
}

impl Direct {
    pub fn new(network: Network, follower: Address, tier: &str, catalog: &Catalog) -> Self {
        Self {
            follower,
            tier: tier.into(),
            network,
            catalog: catalog.clone().into(),
            channel: None.into(),
        }
    }

    pub(crate) async fn call(&self, op: &Op, stamp: Stamp) -> (Outcome, bool) {
        let (call, attempts) = match op {
            Op::Read(read) => (self.read(read), 1),
            Op::Write(write) => (
                self.maybe_in_commit(self.write(*write, stamp)),
                rand::random_range(1..=MAX_ATTEMPTS),
            ),
        };
        let mut has_stray_attempt = false;
        for _ in 0..attempts {
            let outcome = self.send(vec![call.clone()], matches!(op, Op::Read(_))).await.remove(0);
            match outcome {
                Outcome::Failed(reason) if reason.is_in_doubt() => has_stray_attempt = true,
                outcome => return (outcome, has_stray_attempt),
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..200))).await;
        }
        (Outcome::Failed(Reason::Unreachable(Default::default())), has_stray_attempt)
    }

    /// Plain reads in one batch, of which no history is kept.
    pub(crate) async fn read_all(&self, queries: &[Query]) -> Vec<Outcome> {
        let plain = |query: &Query| Read {
            query: query.clone(),
            freshness: Freshness::Plain,
            no_fill: false,
        };
        self.send(queries.iter().map(|query| self.read(&plain(query))).collect(), true).await
    }

    async fn send(&self, calls: Vec<Call>, are_reads: bool) -> Vec<Outcome> {
        let count = calls.len();
        match Deadline::after(TIMEOUT * 2).bound(self.batch(calls)).await {
            Ok(replies) if replies.len() == count => {
                replies.into_iter().map(|reply| outcome(reply, are_reads)).collect()
            }
            _ => {
                self.channel.take();
                vec![Outcome::Failed(Reason::Unreachable(Default::default())); count]
            }
        }
    }

    async fn batch(&self, calls: Vec<Call>) -> Result<Vec<Reply>> {
        let known = self.channel.borrow().clone();
        let channel = match known {
            Some(channel) => channel,
            None => self.network.connect(&self.follower).await?,
        };
        self.channel.replace(Some(channel.clone()));
        let timeout_ms = TIMEOUT.as_millis() as u32;
        let operation = |call| v1::Operation { tag: 0, call: Some(call), timeout_ms };
        let request = v1::BatchRequest { operations: calls.into_iter().map(operation).collect() };
        let response =
            TaoServiceClient::new(channel).batch(request).await.map_err(connection_error)?;
        Ok(response.into_inner().outcomes.into_iter().filter_map(|it| it.reply).collect())
    }

    fn name(&self, list: ListKey) -> String {
        self.catalog.schema.assoc_types()[usize::from(list.atype.0)].name.clone()
    }

    fn read(&self, Read { query, freshness, no_fill }: &Read) -> Call {
        let mut options = v1::ReadOptions { no_fill: *no_fill, ..Default::default() };
        match freshness {
            Freshness::Plain => {}
            Freshness::AtLeast(token) => options.at_least.push(token.encode()),
            Freshness::Within(bound) => options.max_staleness = (*bound).try_into().ok(),
            Freshness::Critical => options.critical = true,
        }
        let (id1, options) = (Some(query.item().id().0), Some(options));
        match query {
            Query::Object(_) => {
                Call::ObjGet(v1::ObjGetRequest { id: id1, options, known_version: 0 })
            }
            Query::Count(list) | Query::Head { list, .. } => {
                Call::AssocCount(v1::AssocCountRequest { id1, atype: self.name(*list), options })
            }
            Query::Range { list, window } => {
                let (atype, pos, limit) = (self.name(*list), window.skip, window.limit);
                Call::AssocRange(v1::AssocRangeRequest {
                    id1,
                    atype,
                    pos,
                    limit,
                    options,
                    ..Default::default()
                })
            }
            Query::Assocs { list, id2s, .. } => {
                let (atype, id2s) = (self.name(*list), id2s.iter().map(|id| id.0).collect());
                Call::AssocGet(v1::AssocGetRequest {
                    id1,
                    atype,
                    id2s,
                    options,
                    ..Default::default()
                })
            }
        }
    }

    /// Some writes go as commits, with a condition that always holds on some shard.
    fn maybe_in_commit(&self, mut call: Call) -> Call {
        if self.catalog.level < FeatureLevel::COMMITS || !rand::random_bool(0.2) {
            return call;
        }
        let request_id =
            tao_proto::routing::request_id_of(&mut call).map(std::mem::take).unwrap_or_default();
        let unused = v1::ObjectCondition { id: Some(rand::random()), absent: true, version: 0 };
        let require = vec![v1::Condition { kind: Some(v1::condition::Kind::Object(unused)) }];
        Call::Commit(v1::CommitRequest {
            require,
            writes: vec![call.into()],
            request_id,
            by_sync: false,
        })
    }

    fn write(&self, write: Write, stamp: Stamp) -> Call {
        let fields = BTreeMap::from([(STAMP.into(), Value::Int(stamp).into())]);
        let request_id = uuid::Uuid::new_v4().to_string();
        let parts = |key: AssocKey| (Some(key.list.id1.0), self.name(key.list), Some(key.id2.0));
        match write {
            Write::AddObject(_) | Write::Allocate => {
                let placement =
                    if let Write::AddObject(id) = write { Some(Placement::Id(id.0)) } else { None };
                let otype = OTYPE.into();
                Call::ObjAdd(v1::ObjAddRequest {
                    replace: false,
                    otype,
                    fields,
                    placement,
                    request_id,
                    created: None,
                })
            }
            Write::Update { id, expected } => {
                let (id, if_version) = (Some(id.0), expected.map_or(0, |seen| seen.version));
                Call::ObjUpdate(v1::ObjUpdateRequest {
                    id,
                    fields,
                    if_version,
                    request_id,
                    ..Default::default()
                })
            }
            Write::DeleteObject(id) => Call::ObjDelete(v1::ObjDeleteRequest {
                id: Some(id.0),
                request_id,
                ..Default::default()
            }),
            Write::AddAssoc { key, time } => {
                let ((id1, atype, id2), time) = (parts(key), Some(time));
                Call::AssocAdd(v1::AssocAddRequest {
                    id1,
                    atype,
                    id2,
                    time,
                    fields,
                    request_id,
                    if_absent: false,
                })
            }
            Write::DeleteAssoc(key) => {
                let (id1, atype, id2) = parts(key);
                Call::AssocDelete(v1::AssocDeleteRequest { id1, atype, id2, request_id })
            }
            Write::ChangeType(key, new) => {
                let ((id1, atype, id2), new_atype) =
                    (parts(key), self.name(key.with_type(new).list));
                Call::AssocChangeType(v1::AssocChangeTypeRequest {
                    id1,
                    atype,
                    id2,
                    new_atype,
                    request_id,
                })
            }
        }
    }
}

fn stamp_in(fields: &BTreeMap<String, v1::Value>) -> Stamp {
    let kind = fields.get(STAMP).and_then(|value| value.kind.as_ref());
    stamp_of(if let Some(v1::value::Kind::IntValue(stamp)) = kind { Some(*stamp) } else { None })
}

fn outcome(reply: Reply, is_read: bool) -> Outcome {
    let wrote = |flag, new_id, token: &str| match Token::decode(token) {
        Some(token) => Outcome::Wrote { flag, new_id, token },
        None => Outcome::Failed(Reason::Malformed),
    };
    let page = |assocs: Vec<v1::Assoc>, more| {
        let entry =
            |it: v1::Assoc| Entry { time: it.time, id2: Id(it.id2), stamp: stamp_in(&it.fields) };
        Outcome::Saw(Sight::Page { entries: assocs.into_iter().map(entry).collect(), more })
    };
    match reply {
        Reply::ObjAdd(it) => wrote(true, Some(Id(it.id)), &it.token),
        Reply::ObjUpdate(it) => wrote(true, None, &it.token),
        Reply::ObjDelete(it) => wrote(it.deleted, None, &it.token),
        Reply::AssocAdd(it) => wrote(it.created, None, &it.token),
        Reply::AssocDelete(it) => wrote(it.deleted, None, &it.token),
        Reply::AssocChangeType(it) => wrote(it.changed, None, &it.token),
        Reply::Commit(mut commit) => {
            match commit.results.pop().and_then(|it| it.reply).map(Reply::from) {
                Some(mut only) => {
                    tao_proto::routing::token_of(&mut only)
                        .into_iter()
                        .for_each(|it| it.clone_from(&commit.token));
                    outcome(only, is_read)
                }
                None => Outcome::Failed(Reason::Malformed),
            }
        }
        Reply::AssocUpdate(_) | Reply::ObjLookup(_) => Outcome::Failed(Reason::Malformed),
        Reply::ObjGet(it) => {
            let seen =
                it.object.map(|it| Seen { stamp: stamp_in(&it.fields), version: it.version });
            Outcome::Saw(Sight::Object(seen))
        }
        Reply::AssocCount(it) => Outcome::Saw(Sight::Count(it.count)),
        Reply::AssocGet(it) => page(it.assocs, false),
        Reply::AssocRange(it) => page(it.assocs, it.has_more),
        Reply::AssocTimeRange(it) => page(it.assocs, it.has_more),
        Reply::Error(error) => match tao_model::Error::from(error).reason {
            Reason::NoObject if is_read => Outcome::Saw(Sight::Object(None)),
            reason => Outcome::Failed(reason),
        },
    }
}
