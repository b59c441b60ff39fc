//! The arena of one association type: short lists, the heads and tails of other lists, counts without
//! any entries, and single associations.

use std::collections::BTreeMap;

use tao_model::schema::ArenaPolicy;
use tao_model::{Answer, Assoc, AssocChange, AssocRef, Atype, Id, ListKey, Query};

use super::{Counters, Found, PageNumber, Room};
use crate::expiry::{Expiry, Lifetime};
use crate::list::{Head, Short, Tail};
use crate::share::{self, Claim, allocated};
use crate::table::{Addresses, CountTable, QueuedTable, RecordTable, Weighed};
use crate::{ArenaStats, Key, Now, View, Visit};

const SHORT: usize = 0;
const HEADS: usize = 1;
const COUNTS: usize = 2;
const SINGLES: usize = 3;

/// A list is in at most one of `short`, `heads` and `counts`.
pub struct AssocArena {
    pub policy: ArenaPolicy,
    pub counters: Counters,
    short: RecordTable,
    heads: QueuedTable<Id, Head>,
    /// A zero answers every query on its list.
    counts: CountTable,
    /// What `AssocGet` learned about entries beyond the head of a very long list, by id1 and id2.
    singles: QueuedTable<(Id, Id), Single>,
    /// They are left out of snapshots and audits.
    tails: QueuedTable<Id, Tail>,
}

/// The time and fields of an association, or `None` if it does not exist.
struct Single(Option<(i64, Box<[u8]>)>);

impl Single {
    fn new(assoc: Option<&Assoc>) -> Self {
        Self(assoc.map(|assoc| (assoc.time, assoc.fields.as_bytes().into())))
    }

    fn entry(&self, id2: Id) -> Option<AssocRef<'_>> {
        self.0.as_ref().map(|(time, fields)| AssocRef { id2, time: *time, fields })
    }
}

impl Weighed for Single {
    fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, fields)| allocated(fields.len()))
    }
}

impl Weighed for Head {
    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }
}

impl Weighed for Tail {
    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }
}

impl AssocArena {
    pub fn new(seed: u64) -> Self {
        Self {
            policy: ArenaPolicy::default(),
            counters: Counters::default(),
            short: RecordTable::new(seed),
            heads: QueuedTable::new(),
            counts: CountTable::new(seed),
            singles: QueuedTable::new(),
            tails: QueuedTable::new(),
        }
    }

    pub fn stats(&self) -> ArenaStats {
        let Counters { hits, misses } = self.counters;
        let Self { short, heads, counts, singles, tails, .. } = self;
        let items = (short.len() + heads.len() + counts.len() + singles.len() + tails.len()) as u64;
        let evictions = short.evictions
            + heads.evictions
            + counts.evictions
            + singles.evictions
            + tails.evictions;
        ArenaStats { hits, misses, evictions, items, bytes: self.claim().used_bytes as u64 }
    }

    pub fn claim(&self) -> Claim {
        let used_bytes = self.claims().iter().map(|claim| claim.used_bytes).sum();
        Claim { share: self.policy.share, used_bytes }
    }

    fn claims(&self) -> [Claim; 5] {
        [
            Claim { share: 4.0, used_bytes: self.short.bytes() },
            Claim { share: 4.0, used_bytes: self.heads.bytes() },
            Claim { share: 4.0, used_bytes: self.counts.bytes() },
            Claim { share: 1.0, used_bytes: self.singles.bytes() },
            Claim { share: 2.0, used_bytes: self.tails.bytes() },
        ]
    }

    #[inline]
    fn lifetime(&self) -> Lifetime {
        Lifetime::new(self.policy.lifetime)
    }

    #[inline]
    pub fn read<R>(
        &mut self,
        list: ListKey,
        query: &Query,
        now: Now,
        visit: Visit,
        show: impl FnOnce(View<'_>) -> R,
    ) -> Found<R> {
        let lifetime = self.lifetime();
        let (view, expiry, len) = match self.short.get(list.id1, now) {
            Some((payload, expiry)) => (Short(payload).answer(query), expiry, Short(payload).len()),
            None => match (self.counts.get(list.id1, now), query) {
                (Some((0, expiry)), _) => (Some(View::nothing(query)), expiry, 0),
                (Some((count, expiry)), Query::Count(_)) => {
                    (Some(View::Count(count.into())), expiry, 0)
                }
                _ => (None, Expiry(0), 0),
            },
        };
        let Some(view) = view else { return self.read_long(list, query, now, visit, show) };
        let refresh = || if len == 0 { Query::Count(list) } else { Head::refresh(list, len) };
        Found::Hit { value: show(view), refresh: lifetime.is_due(expiry, now).then(refresh) }
    }

    #[inline(never)]
    fn read_long<R>(
        &mut self,
        list: ListKey,
        query: &Query,
        now: Now,
        visit: Visit,
        show: impl FnOnce(View<'_>) -> R,
    ) -> Found<R> {
        let lifetime = self.lifetime();
        let is_due = |expiry| lifetime.is_due(expiry, now);
        // Try the single associations first, since finding an id2 in the head is a linear search.
        if let Query::Assocs { id2s, span, .. } = query
            && let &[id2] = id2s.as_slice()
            && let Some((single, expiry)) = self.singles.get((list.id1, id2), now, true)
        {
            let refresh = is_due(expiry).then(|| Query::any_time(list, id2s));
            return Found::Hit { value: show(View::single(single.entry(id2), *span)), refresh };
        }
        let head = self.heads.get(list.id1, now, visit == Visit::First);
        if let Some((head, expiry)) = head
            && let Some(view) = head.answer(query)
        {
            let refresh = is_due(expiry).then(|| Head::refresh(list, head.len()));
            return Found::Hit { value: show(view), refresh };
        }

        if let Query::Range { window, .. } = query
            && window.oldest_first
        {
            let tail = self.tails.get(list.id1, now, visit == Visit::First);
            return match tail.and_then(|(tail, expiry)| {
                Some((tail.page(window)?, is_due(expiry).then(|| tail.refresh(list))))
            }) {
                Some((view, refresh)) => Found::Hit { value: show(view), refresh },
                None => Found::Miss { fetch: Tail::plan(tail.map(|(tail, _)| tail), list, window) },
            };
        }
        let head = head.map(|(head, _)| head);
        if let Query::Assocs { id2s, span, .. } = query {
            let mut found = head.map_or_else(Vec::new, |head| head.find(id2s));
            let mut in_head: Vec<_> = found.iter().map(|entry| entry.id2).collect();
            in_head.sort_unstable();
            let beyond = || id2s.iter().copied().filter(|id2| in_head.binary_search(id2).is_err());
            let mut expiries =
                beyond().map(|id2| Some(self.singles.get((list.id1, id2), now, true)?.1));
            if let Some(due) = expiries.try_fold(false, |due, expiry| Some(due || is_due(expiry?)))
            {
                let single = |id2| self.singles.peek((list.id1, id2))?.entry(id2);
                found.extend(beyond().filter_map(single));
                let refresh = due.then(|| Query::any_time(list, id2s));
                return Found::Hit { value: show(View::picked(found, *span)), refresh };
            }
        }
        Found::Miss { fetch: Head::plan(head, list, query) }
    }

    #[inline]
    pub fn locate_index(&self, id1: Id, wanted: &mut Addresses) {
        self.short.locate_index(id1, wanted);
        self.counts.locate(id1, wanted);
    }

    #[inline]
    pub fn locate_entry(&self, id1: Id, wanted: &mut Addresses) {
        self.short.locate_record(id1, wanted);
    }

    /// The head or the count that a read would find. The lookup does not count as a use.
    pub fn holding(&mut self, id1: Id, now: Now) -> Option<Answer> {
        if let Some((payload, expiry)) = self.short.peek(id1) {
            return (!expiry.has_passed(now))
                .then(|| Short(payload).to_head().whole().into_answer());
        }
        if let Some((head, _)) = self.heads.get(id1, now, false) {
            return Some(head.whole().into_answer());
        }
        let (count, _) = self.counts.peek(id1).filter(|(_, expiry)| !expiry.has_passed(now))?;
        Some(Answer::Head { assocs: Vec::new(), count: count.into() })
    }

    /// The cached single associations of a list. This scans the whole `singles` table.
    pub fn singles(&self, id1: Id, now: Now) -> BTreeMap<Id, Option<Assoc>> {
        let all = (0..self.singles.pages()).flat_map(|page| self.singles.ranked(page));
        all.filter(|(key, _, expiry, _)| key.0 == id1 && !expiry.has_passed(now))
            .map(|((_, id2), single, ..)| (id2, single.entry(id2).map(|entry| entry.owned())))
            .collect()
    }

    /// `None` if there is no such table.
    pub fn pages(&self, table: usize) -> Option<usize> {
        let Self { short, heads, counts, singles, tails, .. } = self;
        [short.pages(), heads.pages(), counts.pages(), singles.pages(), tails.pages()]
            .get(table)
            .copied()
    }

    pub fn keys(&self, atype: Atype, at: PageNumber, now: Now, found: &mut Vec<Key>) {
        let (list, PageNumber { table, page }) = (|id1| ListKey { id1, atype }, at);
        let key =
            |query, expiry, rank| Key { query, age_s: self.lifetime().age_s(expiry, now), rank };
        let first = |id1, len| match len {
            0 => Query::Count(list(id1)),
            len => Query::Head { list: list(id1), len: len as u32 },
        };
        match table {
            SHORT => found.extend(self.short.ranked(page).map(|(id1, payload, expiry, rank)| {
                key(first(id1, Short(payload).len()), expiry, rank)
            })),
            HEADS => found.extend(
                self.heads
                    .ranked(page)
                    .map(|(id1, head, expiry, rank)| key(first(id1, head.len()), expiry, rank)),
            ),
            COUNTS => found.extend(
                self.counts
                    .ranked(page)
                    .map(|(id1, expiry, rank)| key(first(id1, 0), expiry, rank)),
            ),
            SINGLES => {
                found.extend(self.singles.ranked(page).map(|((id1, id2), _, expiry, rank)| {
                    key(Query::any_time(list(id1), &[id2]), expiry, rank)
                }))
            }
            _ => {}
        }
    }

    /// The entry for a key from [`Self::keys`], as a query and its answer.
    pub fn copy(&mut self, list: ListKey, key: Query, now: Now) -> Option<(Query, Answer)> {
        if let Query::Assocs { id2s, span, .. } = &key {
            let id2 = *id2s.first()?;
            let (single, _) = self.singles.get((list.id1, id2), now, false)?;
            let answer = View::single(single.entry(id2), *span).into_answer();
            return Some((key, answer));
        }
        Some(match (self.holding(list.id1, now)?, &key) {
            (Answer::Head { count: count @ 1.., .. }, Query::Count(_)) => {
                (key, Answer::Count(count))
            }
            // Export an empty list as a head, so that the importer can replay later adds onto it.
            (whole, Query::Count(_)) => (Query::Head { list, len: 1 }, whole),
            (whole, _) => (key, whole),
        })
    }

    pub fn fill_head(&mut self, id1: Id, mut head: Head, room: Room) {
        let expiry = self.lifetime().expiry(id1, room.now);
        head.trim(room.item_bytes);
        match u16::try_from(head.count()) {
            Ok(count) if head.len() == 0 && self.heads.peek(id1).is_none() => {
                self.short.remove(id1);
                let max_bytes = share::allowance(room.arena_bytes, &self.claims(), COUNTS);
                self.counts.insert(id1, count, expiry, room.now, max_bytes);
            }
            _ => self.store_head(id1, head, expiry),
        }
    }

    /// A tail that has the whole list is kept as a head, which answers every query.
    pub fn fill_tail(&mut self, id1: Id, mut tail: Tail, room: Room) {
        tail.trim(room.item_bytes);
        match tail.as_whole_list() {
            Some(head) => self.fill_head(id1, head, room),
            None => self.tails.insert(id1, tail, self.lifetime().expiry(id1, room.now)),
        }
    }

    pub fn fill_count(&mut self, id1: Id, count: u64, room: Room) {
        // Keep entries that were stored during the fetch: they already include the count.
        let has_short = self.short.peek(id1).is_some_and(|(payload, expiry)| {
            Short(payload).len() > 0 && !expiry.has_passed(room.now)
        });
        if !has_short && self.heads.get(id1, room.now, false).is_none() {
            self.fill_head(id1, Head::new(&[], count), room);
        }
    }

    pub fn fill_single(&mut self, id1: Id, id2: Id, assoc: Option<&Assoc>, room: Room) {
        self.singles.insert((id1, id2), Single::new(assoc), self.lifetime().expiry(id2, room.now));
    }

    /// A list that has become short stays in `heads` until it is evicted.
    fn store_head(&mut self, id1: Id, head: Head, expiry: Expiry) {
        self.counts.remove(id1);
        if let Some(short) = Short::encode(&head).filter(|_| self.heads.peek(id1).is_none()) {
            self.short.insert(id1, &[&short], expiry);
        } else {
            self.short.remove(id1);
            self.heads.insert(id1, head, expiry);
        }
    }

    /// Applies a change to every entry that the arena holds for the change's list.
    pub fn apply(&mut self, change: &AssocChange, item_bytes: usize) {
        let id1 = change.key.list.id1;
        let patch = |head: &mut Head| {
            head.apply(change);
            head.trim(item_bytes);
        };
        self.singles
            .update((id1, change.key.id2), |single| *single = Single::new(change.new.as_ref()));
        self.heads.update(id1, patch);
        self.tails.update(id1, |tail| {
            tail.apply(change);
            tail.trim(item_bytes);
        });
        let short =
            self.short.peek(id1).map(|(payload, expiry)| (Short(payload).to_head(), expiry));
        let (mut head, expiry) = match (short, self.counts.peek(id1), u16::try_from(change.count)) {
            (Some(short), ..) => short,
            (None, None, _) => return,
            (None, Some((1.., _)), Ok(count)) => return self.counts.update(id1, count),
            // An empty list gains its first entry, or a count outgrows its slot.
            (None, Some((count, expiry)), _) => (Head::new(&[], count.into()), expiry),
        };
        patch(&mut head);
        self.store_head(id1, head, expiry);
    }

    /// Drops a list's cached associations. A cached head keeps only the new count.
    pub fn recount(&mut self, id1: Id, count: u64) {
        self.heads.update(id1, |head| *head = Head::new(&[], count));
        self.short.remove(id1);
        self.counts.remove(id1);
        self.tails.update(id1, |tail| *tail = Tail::new(&[], true));
        (0..self.singles.pages())
            .for_each(|page| _ = self.singles.retain(page, |key| key.0 != id1));
    }

    /// Filters a page, and returns how many entries it had.
    pub fn retain(
        &mut self,
        PageNumber { table, page }: PageNumber,
        keep: impl Fn(Id) -> bool,
    ) -> usize {
        match table {
            SHORT => self.short.retain(page, keep),
            HEADS => self.heads.retain(page, keep),
            COUNTS => self.counts.retain(page, keep),
            SINGLES => self.singles.retain(page, |(id1, _)| keep(id1)),
            _ => self.tails.retain(page, keep),
        }
    }

    /// See [`RecordTable::shrink`].
    pub fn shrink(&mut self, passed_bytes: &mut usize) {
        match share::greediest(self.claims()) {
            Some(SHORT) => self.short.shrink(passed_bytes),
            Some(HEADS) => self.heads.shrink(),
            Some(COUNTS) => self.counts.shrink(),
            Some(SINGLES) => self.singles.shrink(),
            _ => self.tails.shrink(),
        }
    }
}
