//! Calls a tier through `tao-client`, with its routing, retries and sessions.

use std::rc::Rc;
use std::time::Duration;

use tao_client::{Assoc, Client, Fields, NewAssoc, NewObject, Patch, Result, Value};
use tao_model::{Atype, Id, Query, Reason, Schema, Token};

use crate::op::*;
use crate::workload::OTYPE;

const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Library {
    pub tier: String,
    pub(crate) client: Client,
    schema: Rc<Schema>,
}

impl Library {
    pub fn new(client: &Client, tier: &str, schema: &Rc<Schema>) -> Self {
        Self { tier: tier.into(), client: client.timeout(TIMEOUT), schema: Rc::clone(schema) }
    }

    /// The client does not tell whether it has retried, so any write may have left an attempt.
    pub(crate) async fn call(&self, op: &Op, stamp: Stamp) -> (Outcome, bool) {
        let outcome = match op {
            Op::Read(read) => self.read(read).await.map(Outcome::Saw),
            Op::Write(write) => self.write(*write, stamp).await,
        };
        let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(reason(error.reason)));
        (outcome.clone(), outcome != Outcome::Failed(Reason::Overloaded))
    }

    fn name(&self, atype: Atype) -> &str {
        &self.schema.assoc_types()[usize::from(atype.0)].name
    }

    async fn read(&self, Read { query, freshness, no_fill }: &Read) -> Result<Sight> {
        let session = self.client.session();
        let client = if *no_fill { session.no_fill() } else { Client::clone(&session) };
        let client = match freshness {
            Freshness::Plain => client,
            Freshness::AtLeast(token) => session.add_token(&token.encode()).map(|()| client)?,
            Freshness::Within(bound) => client.max_staleness(*bound),
            Freshness::Critical => client.critical(),
        };
        let id = query.item().id().0;
        Ok(match query {
            Query::Object(_) => {
                let object = client.obj_get(id).await?;
                Sight::Object(
                    object.map(|it| Seen { stamp: stamp_in(&it.fields), version: it.version }),
                )
            }
            Query::Count(list) | Query::Head { list, .. } => {
                Sight::Count(client.assoc_count(id, self.name(list.atype)).await?)
            }
            Query::Range { list, window } => {
                let found = client
                    .assoc_range(id, self.name(list.atype), window.skip, window.limit)
                    .await?;
                page(&found.assocs, found.has_more)
            }
            Query::Assocs { list, id2s, .. } => {
                let id2s: Vec<_> = id2s.iter().map(|id2| id2.0).collect();
                page(&client.assoc_get(id, self.name(list.atype), &id2s, ..).await?, false)
            }
        })
    }

    async fn write(&self, write: Write, stamp: Stamp) -> Result<Outcome> {
        let (session, mut new_id) = (self.client.session(), None);
        let flag = match write {
            Write::AddObject(_) | Write::Allocate => {
                let object = NewObject::new(OTYPE).set(STAMP, stamp);
                let object =
                    if let Write::AddObject(id) = write { object.id(id.0) } else { object };
                new_id = Some(Id(session.obj_add(object).await?.id));
                true
            }
            Write::Update { id, expected } => {
                let patch = Patch::new().set(STAMP, stamp);
                let patch =
                    expected.iter().fold(patch, |patch, seen| patch.if_version(seen.version));
                session.obj_update(id.0, patch).await.map(|_| true)?
            }
            Write::DeleteObject(id) => session.obj_delete(id.0).await?,
            Write::AddAssoc { key, time } => {
                let assoc = NewAssoc::new(key.list.id1.0, self.name(key.list.atype), key.id2.0);
                session.assoc_add(assoc.time(time).set(STAMP, stamp)).await?.created
            }
            Write::DeleteAssoc(key) => {
                session.assoc_delete(key.list.id1.0, self.name(key.list.atype), key.id2.0).await?
            }
            Write::ChangeType(key, new) => {
                let (old, new) = (self.name(key.list.atype), self.name(new));
                session.assoc_change_type(key.list.id1.0, old, key.id2.0, new).await?
            }
        };
        let token = session.tokens().first().and_then(|token| Token::decode(token));
        Ok(token.map_or(Outcome::Failed(Reason::Malformed), |token| Outcome::Wrote {
            flag,
            new_id,
            token,
        }))
    }
}

fn stamp_in(fields: &Fields) -> Stamp {
    stamp_of(fields.get(STAMP).and_then(Value::as_int))
}

fn page(assocs: &[Assoc], more: bool) -> Sight {
    let entry = |it: &Assoc| Entry { time: it.time, id2: Id(it.id2), stamp: stamp_in(&it.fields) };
    Sight::Page { entries: assocs.iter().map(entry).collect(), more }
}

fn reason(reason: tao_client::Reason) -> Reason {
    use tao_client::Reason as Theirs;
    match reason {
        Theirs::NoObject => Reason::NoObject,
        Theirs::IdTaken => Reason::IdTaken,
        Theirs::AssocExists => Reason::AssocExists,
        Theirs::VersionMismatch => Reason::VersionMismatch,
        Theirs::TokenLost => Reason::TokenLost,
        Theirs::Overloaded => Reason::Overloaded,
        Theirs::Unreachable => Reason::Unreachable(Default::default()),
        Theirs::TooStale => Reason::TooStale,
        Theirs::Expired => Reason::Expired,
        Theirs::StoreFault => Reason::StoreFault,
        _ => Reason::Malformed,
    }
}
