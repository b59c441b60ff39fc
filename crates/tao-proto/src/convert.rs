//! Conversions between the model and the messages that servers exchange.

use tao_model::schema::Numbering;
use tao_model::{
    Answer, Assoc, Atype, Catalog, Cause, Change, Cursor, Error, Fields, Gap, Id, Item, Layout,
    ListKey, Mark, Object, Otype, Position, Query, Reading, Result, Schema, Shard, Sharding,
    TimeSpan, Update, UpdateBody, Version, Window,
};

use crate::{peer, v1};

fn bad(what: impl std::fmt::Display) -> Error {
    Cause::BadReply.because(format!("a peer sent a message that cannot be read: {what}"))
}

pub(crate) fn small(number: u32) -> Result<u16> {
    number.try_into().map_err(bad)
}

impl From<v1::Cursor> for Cursor {
    fn from(cursor: v1::Cursor) -> Self {
        Self { time: cursor.time, id2: Id(cursor.id2) }
    }
}

impl From<&Catalog> for peer::Catalog {
    fn from(catalog: &Catalog) -> Self {
        let Numbering { objects: otypes, assocs: atypes, history } = catalog.schema.numbering();
        Self {
            cluster_id: catalog.cluster.to_string(),
            shard_count: catalog.sharding.count() as u64,
            version: catalog.version,
            schema: catalog.schema.source().to_owned(),
            otypes,
            atypes,
            layout: catalog.layout.source().to_owned(),
            layout_version: catalog.layout.version,
            feature_level: catalog.level.0,
            schema_history: tao_model::encode(&history).into(),
        }
    }
}

impl TryFrom<peer::Catalog> for Catalog {
    type Error = Error;

    fn try_from(catalog: peer::Catalog) -> Result<Self> {
        let history = Some(&catalog.schema_history)
            .filter(|it| !it.is_empty())
            .map(|it| tao_model::decode(it));
        let history = history.transpose().map_err(bad)?.unwrap_or_default();
        let numbering = Numbering { objects: catalog.otypes, assocs: catalog.atypes, history };
        let sharding = Sharding::new(catalog.shard_count).ok_or_else(|| bad("its shard count"))?;
        let mut layout = match catalog.layout_version {
            0 => Layout::default(),
            _ => Layout::parse(&catalog.layout, sharding).map_err(bad)?,
        };
        layout.version = catalog.layout_version;
        Ok(Self {
            cluster: catalog.cluster_id.parse().map_err(bad)?,
            sharding,
            layout,
            version: catalog.version,
            level: tao_model::FeatureLevel(catalog.feature_level),
            schema: Schema::parse(&catalog.schema, &numbering).map_err(bad)?,
        })
    }
}

impl From<Mark> for peer::Mark {
    fn from(mark: Mark) -> Self {
        Self { shard: mark.shard.0.into(), position: mark.position.0 }
    }
}

impl peer::Mark {
    pub fn within(self, sharding: Sharding) -> Result<Mark> {
        Ok(Mark { shard: shard_within(self.shard, sharding)?, position: Position(self.position) })
    }
}

pub fn shard_within(shard: u32, sharding: Sharding) -> Result<Shard> {
    let shard = Shard(small(shard)?);
    if sharding.contains(shard) { Ok(shard) } else { Err(bad("a shard that does not exist")) }
}

impl From<&Update> for peer::Update {
    fn from(update: &Update) -> Self {
        let body = match &update.body {
            UpdateBody::Changes { after, changes } => peer::update::Body::Changes(peer::Changes {
                after: after.0,
                records: changes.iter().map(|change| change.encode().into()).collect(),
            }),
            UpdateBody::Reset { gaps } => {
                let gaps = gaps.iter().map(|g| peer::Gap { after: g.after.0, until: g.until.0 });
                peer::update::Body::Reset(peer::Reset { gaps: gaps.collect() })
            }
        };
        Self { shard: update.shard.0.into(), head: update.head.0, body: Some(body) }
    }
}

impl peer::Update {
    pub fn within(self, sharding: Sharding) -> Result<Update> {
        let body = match self.body.ok_or_else(|| bad("an update of an unknown kind"))? {
            peer::update::Body::Changes(peer::Changes { after, records }) => {
                let changes = records.iter().map(|record| Change::decode(record).map_err(bad));
                UpdateBody::Changes {
                    after: Position(after),
                    changes: changes.collect::<Result<_>>()?,
                }
            }
            peer::update::Body::Reset(peer::Reset { gaps }) => {
                let gap = |g: peer::Gap| Gap { after: Position(g.after), until: Position(g.until) };
                UpdateBody::Reset { gaps: gaps.into_iter().map(gap).collect() }
            }
        };
        Ok(Update { shard: shard_within(self.shard, sharding)?, head: Position(self.head), body })
    }
}

pub fn marks_within(marks: Vec<peer::Mark>, sharding: Sharding) -> Result<Vec<Mark>> {
    marks.into_iter().map(|mark| mark.within(sharding)).collect()
}

pub fn updates_within(updates: Vec<peer::Update>, sharding: Sharding) -> Result<Vec<Update>> {
    updates.into_iter().map(|update| update.within(sharding)).collect()
}

impl peer::Fetch {
    pub fn new(query: &Query, at_least: Position, no_fill: bool) -> Self {
        use peer::fetch::Query as Wire;
        let bounds = |span: &TimeSpan| (Some(span.low), Some(span.high));
        let wire = match query {
            Query::Object(_) => Wire::Object(peer::ObjectQuery {}),
            Query::Count(_) => Wire::Count(peer::CountQuery {}),
            Query::Head { len, .. } => Wire::HeadLen(*len),
            Query::Range { window, .. } => {
                let (low, high) = bounds(&window.span);
                let after = window.after.map(|c| v1::Cursor { time: c.time, id2: c.id2.0 });
                Wire::Range(peer::RangeQuery {
                    after,
                    low,
                    high,
                    skip: window.skip,
                    limit: window.limit,
                    oldest_first: window.oldest_first,
                })
            }
            Query::Assocs { id2s, span, .. } => {
                let (low, high) = bounds(span);
                Wire::Assocs(peer::AssocsQuery {
                    id2s: id2s.iter().map(|id| id.0).collect(),
                    low,
                    high,
                })
            }
        };
        let item = query.item();
        let atype = if let Item::List(list) = item { list.atype.0.into() } else { 0 };
        Self { id: item.id().0, atype, at_least: at_least.0, no_fill, query: Some(wire) }
    }

    pub fn into_query(self) -> Result<Query> {
        use peer::fetch::Query as Wire;
        let list = ListKey { id1: Id(self.id), atype: Atype(small(self.atype)?) };
        Ok(match self.query.ok_or_else(|| bad("a query of an unknown kind"))? {
            Wire::Object(_) => Query::Object(Id(self.id)),
            Wire::Count(_) => Query::Count(list),
            Wire::HeadLen(len) => Query::Head { list, len },
            Wire::Range(peer::RangeQuery { after, low, high, skip, limit, oldest_first }) => {
                let span = TimeSpan::new(low, high);
                Query::Range {
                    list,
                    window: Window {
                        after: after.map(Into::into),
                        span,
                        skip,
                        limit,
                        oldest_first,
                    },
                }
            }
            Wire::Assocs(wire) => {
                Query::assocs(list, wire.id2s, TimeSpan::new(wire.low, wire.high))
            }
        })
    }
}

impl From<Object> for peer::Object {
    fn from(object: Object) -> Self {
        Self {
            id: object.id.0,
            otype: object.otype.0.into(),
            version: object.version.0,
            created: object.created_ms,
            fields: object.fields.into_bytes(),
        }
    }
}

impl TryFrom<peer::Object> for Object {
    type Error = Error;

    fn try_from(object: peer::Object) -> Result<Self> {
        Ok(Self {
            id: Id(object.id),
            otype: Otype(small(object.otype)?),
            version: Version(object.version),
            created_ms: object.created,
            fields: Fields::from_encoded(object.fields),
        })
    }
}

impl From<Assoc> for peer::Assoc {
    fn from(Assoc { id2, time, fields }: Assoc) -> Self {
        Self { id2: id2.0, time, fields: fields.into_bytes() }
    }
}

impl From<peer::Assoc> for Assoc {
    fn from(peer::Assoc { id2, time, fields }: peer::Assoc) -> Self {
        Self { id2: Id(id2), time, fields: Fields::from_encoded(fields) }
    }
}

impl From<Reading> for peer::Reading {
    fn from(reading: Reading) -> Self {
        use peer::reading::Answer as Wire;
        let wire = |assocs: Vec<Assoc>| assocs.into_iter().map(Into::into).collect();
        let answer = match reading.answer {
            Answer::Object(None) => Wire::NoObject(peer::NoObject {}),
            Answer::Object(Some(object)) => Wire::Object(object.into()),
            Answer::Count(count) => Wire::Count(count),
            Answer::Head { assocs, count } => {
                Wire::Head(peer::Head { assocs: wire(assocs), count })
            }
            Answer::Page { assocs, more } => Wire::Page(peer::Page { assocs: wire(assocs), more }),
        };
        Self { position: reading.position.0, answer: Some(answer), hot: false }
    }
}

impl TryFrom<peer::Reading> for Reading {
    type Error = Error;

    fn try_from(reading: peer::Reading) -> Result<Self> {
        use peer::reading::Answer as Wire;
        let model = |assocs: Vec<peer::Assoc>| assocs.into_iter().map(Into::into).collect();
        let answer = match reading.answer.ok_or_else(|| bad("an answer of an unknown kind"))? {
            Wire::NoObject(_) => Answer::Object(None),
            Wire::Object(object) => Answer::Object(Some(object.try_into()?)),
            Wire::Count(count) => Answer::Count(count),
            Wire::Head(head) => Answer::Head { assocs: model(head.assocs), count: head.count },
            Wire::Page(page) => Answer::Page { assocs: model(page.assocs), more: page.more },
        };
        Ok(Self { answer, position: Position(reading.position) })
    }
}
