//! `Query`: a page's dependent reads in one round trip.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use tao_proto::v1::query_service_client::QueryServiceClient;
use tao_proto::v1::step::Read;
use tao_proto::{PEER_MESSAGE_BYTES, features, v1};

use crate::reads::inclusive;
use crate::retry::CallKind;
use crate::{Association, Client, Error, Object, Result, Value};

/// Up to 32 named steps. A step takes ids, reads something for each, and yields ids to later steps.
///
/// ```no_run
/// # async fn example(client: tao_client::Client) -> tao_client::Result<()> {
/// use tao_client::{Paging, Query, Step};
///
/// let feed = Query::new()
///     .step("friends", Step::range(Paging::new("friend", 100)).ids([1]).omit())
///     .step("feed", Step::merge(Paging::new("authored", 10)).ids_from("friends"))
///     .step("posts", Step::objects().ids_from("feed"));
/// let page = client.query(feed).await?;
/// for id in &page["feed"].ids {
///     println!("{:?}", page["posts"].objects.get(id));
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query(Vec<v1::Step>);

/// One step of a [`Query`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Step(v1::Step);

/// The part of a list that a step reads.
#[derive(Clone, Debug)]
#[must_use]
pub struct Paging(v1::ReadPage);

/// A list, used as the set of its `id2`s.
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter(v1::Filter);

/// A place among merged lists, which run by time, `id2` and `id1`, all descending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct PageCursor {
    pub time: i64,
    pub id2: u64,
    pub id1: u64,
}

/// What one step has found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepResult {
    /// The ids that the step yields, in order and without repeats.
    pub ids: Vec<u64>,
    /// From [`Step::objects`] and [`Step::lookup`].
    pub objects: BTreeMap<u64, Object>,
    /// From [`Step::count`] and [`Step::rank`].
    pub counts: BTreeMap<u64, u64>,
    /// From [`Step::get`] and [`Step::range`], list by list, or from [`Step::merge`], by time.
    pub assocs: Vec<Association>,
    /// Where the next page begins: one cursor for a merge that has more, or one for each list of a
    /// range that has more.
    pub next: Vec<PageCursor>,
}

impl Query {
    /// A query without steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a step. Later steps and the results refer to it by its name.
    pub fn step(mut self, name: &str, step: Step) -> Self {
        self.0.push(v1::Step { name: name.into(), ..step.0 });
        self
    }
}

impl Step {
    fn of(read: Read) -> Self {
        Self(v1::Step { read: Some(read), ..Default::default() })
    }

    /// Reads nothing, and only gathers and filters ids.
    pub fn gather() -> Self {
        Self(v1::Step::default())
    }

    /// Reads the object of each id, and yields the ids that have one.
    pub fn objects() -> Self {
        Self::of(Read::Objects(v1::ReadObjects {}))
    }

    /// Reads the objects that have these values in a unique field, and yields their ids. It takes no ids.
    pub fn lookup(
        otype: &str,
        field: &str,
        values: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Self {
        let values = values.into_iter().map(|value| value.into().into_wire()).collect();
        Self::of(Read::Lookup(v1::ReadLookup { otype: otype.into(), field: field.into(), values }))
    }

    /// Reads the length of each id's list, and yields the ids.
    pub fn count(atype: &str) -> Self {
        Self::of(Read::Count(v1::ReadCounts { atype: atype.into() }))
    }

    /// Reads particular associations in each id's list, and yields the `id2`s that are there.
    pub fn get(atype: &str, id2s: impl IntoIterator<Item = u64>) -> Self {
        Self::of(Read::Get(v1::ReadAssocs { atype: atype.into(), id2s: Vec::from_iter(id2s) }))
    }

    /// Reads a page of each id's list, and yields the `id2`s.
    pub fn range(paging: Paging) -> Self {
        Self::of(Read::Range(paging.0))
    }

    /// Reads one page of all the ids' lists, merged by time, and yields the `id2`s.
    pub fn merge(paging: Paging) -> Self {
        Self::of(Read::Merge(paging.0))
    }

    /// Takes these ids.
    pub fn ids(mut self, ids: impl IntoIterator<Item = u64>) -> Self {
        self.0.ids.extend(ids);
        self
    }

    /// Takes the ids that an earlier step yields.
    pub fn ids_from(mut self, step: &str) -> Self {
        self.0.ids_from.push(step.into());
        self
    }

    /// Takes the ids stored in this int field of the earlier steps' objects or associations.
    pub fn id_field(mut self, field: &str) -> Self {
        self.0.id_field = field.into();
        self
    }

    /// Yields only the ids that are in this list.
    pub fn intersect(mut self, filter: Filter) -> Self {
        self.0.intersect.push(filter.0);
        self
    }

    /// Yields only the ids that are not in this list.
    pub fn exclude(mut self, filter: Filter) -> Self {
        self.0.exclude.push(filter.0);
        self
    }

    /// Keeps only the objects or associations that have this value in a field.
    pub fn where_equal(self, field: &str, value: impl Into<Value>) -> Self {
        self.test(field, value.into(), false)
    }

    /// Keeps only the objects or associations that do not have this value in a field.
    pub fn where_not_equal(self, field: &str, value: impl Into<Value>) -> Self {
        self.test(field, value.into(), true)
    }

    fn test(mut self, field: &str, value: Value, negate: bool) -> Self {
        self.0.r#where.push(v1::FieldFilter {
            field: field.into(),
            equals: Some(value.into_wire()),
            negate,
        });
        self
    }

    /// Yields only this many ids: those that the most of the step's lists hold. The result has their
    /// numbers of lists as its counts.
    pub fn rank(mut self, ids: u32) -> Self {
        self.0.rank = ids;
        self
    }

    /// Leaves the step out of the results, so that it only feeds other steps. If the step is cut
    /// short, it has a result with nothing but [`next`](StepResult::next).
    pub fn omit(mut self) -> Self {
        self.0.omit = true;
        self
    }
}

impl Paging {
    /// The newest entries. A limit of 0 means 100.
    pub fn new(atype: &str, limit: u32) -> Self {
        Self(v1::ReadPage { atype: atype.into(), limit, ..Default::default() })
    }

    /// Starts after a cursor from [`StepResult::next`].
    pub fn after(mut self, PageCursor { time, id2, id1 }: PageCursor) -> Self {
        self.0.after = Some(v1::PageCursor { time, id2, id1 });
        self
    }

    /// Reads in the opposite order.
    pub fn oldest_first(mut self) -> Self {
        self.0.oldest_first = true;
        self
    }

    /// Reads only the entries whose time is in this range.
    pub fn times(mut self, times: impl RangeBounds<i64>) -> Self {
        (self.0.low, self.0.high) = inclusive(&times);
        self
    }
}

impl Filter {
    /// The list of `id1` of this type.
    pub fn new(id1: u64, atype: &str) -> Self {
        Self(v1::Filter { id1: Some(id1), atype: atype.into(), via: String::new() })
    }

    /// Tests the newest `id2` in each id's list of this type, such as a post's author, instead of
    /// the id itself.
    pub fn via(mut self, atype: &str) -> Self {
        self.0.via = atype.into();
        self
    }
}

impl PageCursor {
    /// Rebuilds a cursor from its parts, for example after passing them through a URL or a form.
    pub fn new(time: i64, id2: u64, id1: u64) -> Self {
        Self { time, id2, id1 }
    }
}

impl Client {
    /// Runs a query, and returns the results by the names of their steps. A query is not a
    /// snapshot: each read is as fresh as if it had been a call of its own.
    ///
    /// In a session, a query fails as [`TokenLost`](crate::Reason::TokenLost) if a shard that it
    /// reads has lost one of the session's writes. The session keeps that token until a plain read
    /// of the shard reports it, so start a new session.
    pub async fn query(&self, query: Query) -> Result<BTreeMap<String, StepResult>> {
        let level = self.shared.tier.map().level();
        query
            .0
            .iter()
            .try_for_each(|step| features::check_step(step, level))
            .map_err(Error::new)?;
        let options = self.options_for_any_shard();
        let request = v1::QueryRequest { steps: query.0, options: Some(options) };
        let send = |channel, request| async move {
            let service = QueryServiceClient::new(channel);
            service.max_decoding_message_size(PEER_MESSAGE_BYTES).query(request).await
        };
        let results = self.unary(CallKind::Read, request, send).await?.results;
        Ok(results
            .into_iter()
            .map(|(name, result)| (name, StepResult::from_wire(result)))
            .collect())
    }
}

impl StepResult {
    fn from_wire(
        v1::StepResult { ids, objects, counts, assocs, next, .. }: v1::StepResult,
    ) -> Self {
        Self {
            ids,
            objects: objects.into_iter().map(|(id, it)| (id, Object::from_wire(it))).collect(),
            counts,
            assocs: assocs.into_iter().map(Association::from_wire).collect(),
            next: next.into_iter().map(|it| PageCursor::new(it.time, it.id2, it.id1)).collect(),
        }
    }
}
