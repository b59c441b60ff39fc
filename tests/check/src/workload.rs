//! Random calls on a few ids at a time, so that they collide. The ids drift, so that even a roomy
//! cache keeps missing, and most reads chase a write, since that is where races are.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use rand::{random_bool, random_range};
use tao_model::{
    AssocKey, Atype, Catalog, Change, Id, Item, ListKey, ObjectState, Query, Schema, Shard,
    TimeSpan, Token, Window,
};
use tokio::time::{Instant, sleep, sleep_until};

use crate::op::*;
use crate::{Call, Caller, Recorder};

const SCHEMA: &str = "
[objects.thing]
[assocs.friend]
inverse = 'friend'
[assocs.viewed]
[assocs.likes]
inverse = 'liked_by'
[assocs.loves]
inverse = 'loved_by'
[assocs.follows]
inverse = 'followed_by'
[assocs.muted]
max_staleness = '400ms'
";
pub(crate) const OTYPE: &str = "thing";

/// An association is only ever changed to the other type of its row.
const SWAPS: [[&str; 2]; 3] = [["likes", "loves"], ["liked_by", "loved_by"], MIXED];
/// Only one of these has an inverse, so a change between them is ordered in two places.
const MIXED: [&str; 2] = ["follows", "muted"];
/// The types that the writes of one run name.
const FAMILIES: [&[&str]; 4] =
    [&["friend"], &["viewed"], &["likes", "loves", "liked_by"], &["follows", "muted"]];

const ACTIVE_IDS: usize = 4;
const DRIFT: Duration = Duration::from_millis(700);
const MAX_UNDER_WAY: usize = 48;

/// The types of the workload, of the [application](crate::App) and of the [jobs](crate::LifeCycle).
pub fn schema() -> String {
    [SCHEMA, crate::app::SCHEMA, crate::life_cycle::SCHEMA].concat()
}

/// Starts something every `pause` on average, and returns once all of it has ended.
pub(crate) async fn at_random_times<F: Future<Output = ()>>(
    duration: Duration,
    pause: Duration,
    start: impl Fn() -> F,
) {
    let (end, mut next) = (Instant::now() + duration, Instant::now());
    let mut under_way = FuturesUnordered::new();
    while next < end {
        tokio::select! {
            Some(()) = under_way.next() => {}
            () = sleep_until(next) => {
                next += pause.mul_f64(random_range(0.0..2.0));
                under_way.extend((under_way.len() < MAX_UNDER_WAY).then(&start));
            }
        }
    }
    under_way.count().await;
}

/// Whether a change in the log is one of the workload's.
pub(crate) fn has_made(schema: &Schema, change: &Change) -> bool {
    match (change, change.item()) {
        (Change::Object { otype, state, .. }, _) => {
            *state == ObjectState::Invalidated
                || schema.object_type(*otype).is_ok_and(|it| it.name == OTYPE)
        }
        (_, Item::List(list)) => schema.assoc_type(list.atype).is_ok_and(|it| {
            SCHEMA.contains(&format!(".{}]", it.name)) || SCHEMA.contains(&format!("'{}'", it.name))
        }),
        (_, Item::Object(_)) => false,
    }
}

fn name(atype: Atype, schema: &Schema) -> &str {
    &schema.assoc_types()[usize::from(atype.0)].name
}

fn number(name: &str, schema: &Schema) -> Atype {
    schema.assoc_type_named("", name).map_or(Atype(0), |atype| atype.number)
}

pub(crate) fn is_movable(atype: Atype, schema: &Schema) -> bool {
    !["friend", "viewed"].contains(&name(atype, schema))
}

/// The side under the first of the types that it may be changed between, and which of them it has.
/// `None` if it is not linearizable.
pub(crate) fn register_of(side: AssocKey, schema: &Schema) -> Option<(AssocKey, usize)> {
    let own = name(side.list.atype, schema);
    match SWAPS.iter().find(|types| types.contains(&own)) {
        _ if MIXED.contains(&own) || own == "followed_by" => None,
        Some([first, _]) => Some((side.with_type(number(first, schema)), (own != *first).into())),
        None => Some((side, 0)),
    }
}

/// One of some choices, at random.
pub fn pick<T>(choices: &[T]) -> &T {
    &choices[random_range(..choices.len())]
}

pub struct Workload<'a> {
    catalog: &'a Catalog,
    recorder: &'a Recorder,
    pub(crate) callers: &'a [Caller],
    ids: Vec<Id>,
    atypes: Vec<Atype>,
    started: Instant,
    calls: Cell<Stamp>,
    tokens: RefCell<BTreeMap<Item, Token>>,
    seen: RefCell<BTreeMap<Id, Seen>>,
    pub(crate) touched: RefCell<BTreeSet<Item>>,
}

impl<'a> Workload<'a> {
    /// Its ids are spread over `shards`.
    pub fn new(
        catalog: &'a Catalog,
        shards: &[Shard],
        recorder: &'a Recorder,
        callers: &'a [Caller],
    ) -> Self {
        let count = catalog.sharding.count() as u64;
        let id_on = |block: u64, shard: Shard| {
            (block * count..).map(Id).find(|id| catalog.shard(*id) == shard).unwrap_or(Id(0))
        };
        let families = FAMILIES.iter().filter(|_| random_bool(0.4)).chain([pick(&FAMILIES)]);
        Self {
            catalog,
            recorder,
            callers,
            ids: (0..500).map(|block| id_on(block, *pick(shards))).collect(),
            atypes: families.copied().flatten().map(|name| number(name, &catalog.schema)).collect(),
            started: Instant::now(),
            calls: Cell::new(0),
            tokens: RefCell::default(),
            seen: RefCell::default(),
            touched: RefCell::default(),
        }
    }

    /// Starts something every `pause` on average, and returns once all of it has ended.
    pub async fn run(&self, duration: Duration, pause: Duration) {
        at_random_times(duration, pause, || self.episode()).await;
    }

    /// Reads an active object so often that its shard turns hot.
    pub async fn hammer(&self, duration: Duration) {
        let (queries, end) = (vec![Query::Object(self.id()); 200], Instant::now() + duration);
        let Caller::Direct(caller) = pick(self.callers) else { return };
        while Instant::now() < end {
            join(caller.read_all(&queries), sleep(Duration::from_millis(200))).await;
        }
    }

    /// An item that an operator may invalidate. That changes an object's version, so those with
    /// conditional updates are spared.
    pub fn spare_item(&self) -> Item {
        match self.item() {
            Item::Object(id) if self.is_conditional(id) => Item::List(self.key().list),
            item => item,
        }
    }

    fn is_conditional(&self, id: Id) -> bool {
        (id.0 / self.catalog.sharding.count() as u64).is_multiple_of(2)
    }

    /// A read; or a write with a read that races it and reads that follow it.
    async fn episode(&self) {
        let caller = pick(self.callers);
        if random_bool(0.4) {
            return self.read(caller, self.item()).await;
        }
        let write = self.write();
        let items = write.items(&self.catalog.schema);
        if items.is_empty() {
            self.call(caller, Op::Write(write)).await;
            return;
        }
        let race = async {
            sleep(Duration::from_millis(random_range(0..8))).await;
            self.read(pick(self.callers), *pick(&items)).await;
        };
        let follow = async {
            self.call(caller, Op::Write(write)).await;
            let reader = if random_bool(0.5) { caller } else { pick(self.callers) };
            let item = *pick(&items);
            for _ in 0..random_range(0..3) {
                self.read(reader, item).await;
            }
        };
        join(race, follow).await;
    }

    async fn read(&self, caller: &Caller, item: Item) {
        let query = match (item, random_range(0..6)) {
            (Item::Object(id), _) => Query::Object(id),
            (Item::List(list), 0) => Query::Count(list),
            (Item::List(list), 1) => {
                Query::assocs(list, vec![self.id().0, self.id().0], TimeSpan::ALL)
            }
            (Item::List(list), 2) => {
                let window =
                    Window { skip: random_range(0..3), ..Window::first(random_range(1..3)) };
                Query::Range { list, window }
            }
            (Item::List(_), _) => whole(item),
        };
        let token = self.tokens.borrow().get(&item).cloned();
        let freshness = match (random_range(0..10), token) {
            (0 | 1, _) => Freshness::Critical,
            (2, _) => Freshness::Within(Duration::from_millis(*pick(&[20, 300, 1000]))),
            (3 | 4, Some(token)) => Freshness::AtLeast(token),
            _ => Freshness::Plain,
        };
        self.call(caller, Op::Read(Read { query, freshness, no_fill: random_bool(0.1) })).await;
    }

    pub(crate) async fn call(&self, caller: &Caller, op: Op) -> Outcome {
        let items = match &op {
            Op::Write(write) => write.items(&self.catalog.schema),
            Op::Read(read) => vec![read.query.item()],
        };
        self.touched.borrow_mut().extend(&items);
        self.calls.update(|calls| calls + 1);
        let (stamp, start) = (self.calls.get(), self.recorder.now());
        let (outcome, has_stray_attempt) = caller.call(&op, stamp).await;
        match &outcome {
            Outcome::Wrote { token, .. } => {
                self.tokens.borrow_mut().extend(items.iter().map(|item| (*item, token.clone())));
            }
            Outcome::Saw(Sight::Object(Some(seen))) => {
                self.seen.borrow_mut().insert(items[0].id(), *seen);
            }
            _ => {}
        }
        let (origin, span) = (caller.origin(), start..self.recorder.now());
        let call = Call { stamp, origin, span, op, outcome: outcome.clone(), has_stray_attempt };
        self.recorder.record(call);
        outcome
    }

    fn write(&self) -> Write {
        let (id, key, schema) = (self.id(), self.key(), &self.catalog.schema);
        let own = name(key.list.atype, schema);
        let swap = SWAPS.iter().find(|types| types.contains(&own));
        match (random_range(0..20), swap) {
            (0, _) => Write::Allocate,
            (1..=3, _) => Write::AddObject(id),
            (4..=7, _) => {
                let seen = self.seen.borrow().get(&id).copied();
                Write::Update {
                    id,
                    expected: seen.filter(|_| self.is_conditional(id) && random_bool(0.6)),
                }
            }
            (8, _) => Write::DeleteObject(id),
            (9..=11, _) => Write::DeleteAssoc(key),
            (12..=14, Some(types)) => {
                Write::ChangeType(key, number(types[usize::from(types[0] == own)], schema))
            }
            _ => Write::AddAssoc { key, time: random_range(0..4) },
        }
    }

    /// Mostly an active one.
    fn id(&self) -> Id {
        let first = self.started.elapsed().div_duration_f64(DRIFT) as usize;
        let index = random_range(if random_bool(0.1) { 0 } else { first }..first + ACTIVE_IDS);
        self.ids[index % self.ids.len()]
    }

    /// Only a symmetric association leads from an id to itself.
    fn key(&self) -> AssocKey {
        let (list, id2) = (ListKey { id1: self.id(), atype: *pick(&self.atypes) }, self.id());
        let is_loop = list.id1 == id2 && is_movable(list.atype, &self.catalog.schema);
        if is_loop { self.key() } else { AssocKey { list, id2 } }
    }

    fn item(&self) -> Item {
        let sides: Vec<_> = self.catalog.schema.sides(self.key()).collect();
        if random_bool(0.4) { Item::Object(self.id()) } else { Item::List(pick(&sides).list) }
    }
}

pub(crate) fn whole(item: Item) -> Query {
    match item {
        Item::Object(id) => Query::Object(id),
        Item::List(list) => Query::Range { list, window: Window::first(1000) },
    }
}
