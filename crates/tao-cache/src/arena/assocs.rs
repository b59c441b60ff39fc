//! The arena of one association type: list heads, counts without a head, and single associations.

use std::collections::BTreeMap;

use tao_model::schema::ArenaPolicy;
use tao_model::{Answer, Assoc, AssocChange, AssocRef, Atype, Id, ListKey, Query};

use super::{Counters, Found, Room};
use crate::expiry::{Expiry, Lifetime};
use crate::list::Head;
use crate::share::{self, Claim, allocated};
use crate::table::{QueuedTable, SmallTable, Weighed};
use crate::{ArenaStats, Key, Now, View, Visit};

const HEADS: usize = 0;
const COUNTS: usize = 1;

pub struct AssocArena {
    pub policy: ArenaPolicy,
    pub counters: Counters,
    heads: QueuedTable<Id, Head>,
    /// Counts of lists that have no head here. A zero answers every query on its list.
    counts: SmallTable,
    /// What `AssocGet` learned about entries beyond the head of a very long list, by id1 and id2.
    singles: QueuedTable<(Id, Id), Single>,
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

impl AssocArena {
    pub fn new(seed: u64) -> Self {
        Self {
            policy: ArenaPolicy::default(),
            counters: Counters::default(),
            heads: QueuedTable::default(),
            counts: SmallTable::new(seed),
            singles: QueuedTable::default(),
        }
    }

    pub fn stats(&self) -> ArenaStats {
        let Counters { hits, misses } = self.counters;
        let items = (self.heads.len() + self.counts.len() + self.singles.len()) as u64;
        let evictions = self.heads.evictions + self.counts.evictions + self.singles.evictions;
        ArenaStats { hits, misses, evictions, items, bytes: self.claim().used_bytes as u64 }
    }

    pub fn claim(&self) -> Claim {
        let used_bytes = self.claims().iter().map(|claim| claim.used_bytes).sum();
        Claim { share: self.policy.share, used_bytes }
    }

    fn claims(&self) -> [Claim; 3] {
        [
            Claim { share: 6.0, used_bytes: self.heads.bytes() },
            Claim { share: 1.0, used_bytes: self.counts.bytes() },
            Claim { share: 1.0, used_bytes: self.singles.bytes() },
        ]
    }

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
        let is_due = |expiry| lifetime.is_due(expiry, now);
        // Try the single associations first, since finding an id2 in the head is a linear search.
        if let Query::Assocs { id2s, span, .. } = query
            && let &[id2] = id2s.as_slice()
            && let Some((single, expiry)) = self.singles.get((list.id1, id2), now, true)
        {
            let view = View::picked(single.entry(id2).into_iter().collect(), *span);
            let refresh = is_due(expiry).then(|| Query::any_time(list, id2s));
            return Found::Hit { value: show(view), refresh };
        }
        let head = self.heads.get(list.id1, now, visit == Visit::First);
        if let Some((head, expiry)) = head {
            if let Some(view) = head.answer(query) {
                return Found::Hit {
                    value: show(view),
                    refresh: is_due(expiry).then(|| head.refresh(list)),
                };
            }
        } else if let Some((count, expiry)) = self.counts.get(list.id1, now)
            && (count == 0 || matches!(query, Query::Count(_)))
        {
            let view = if count == 0 { View::nothing(query) } else { View::Count(count.into()) };
            return Found::Hit {
                value: show(view),
                refresh: is_due(expiry).then_some(Query::Count(list)),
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
    pub fn peek_head(&self, id1: Id) -> Option<&Head> {
        self.heads.peek(id1)
    }

    #[inline]
    pub fn touch_count(&self, id1: Id) -> u64 {
        self.counts.touch(id1)
    }

    /// The head or the count that a read would find. The lookup does not count as a use.
    pub fn holding(&mut self, id1: Id, now: Now) -> Option<Answer> {
        if let Some((head, _)) = self.heads.get(id1, now, false) {
            return Some(head.whole().into_answer());
        }
        let (count, _) = self.counts.peek(id1).filter(|(_, expiry)| !expiry.has_passed(now))?;
        Some(Answer::Head { assocs: Vec::new(), count: count.into() })
    }

    /// The cached single associations of a list. This scans the whole `singles` table.
    pub fn singles(&self, id1: Id, now: Now) -> BTreeMap<Id, Option<Assoc>> {
        let singles =
            self.singles.iter().filter(|(key, _, expiry)| key.0 == id1 && !expiry.has_passed(now));
        singles
            .map(|((_, id2), single, _)| (id2, single.entry(id2).map(|entry| entry.owned())))
            .collect()
    }

    /// The id1 of every list that has an entry here. An id may appear more than once.
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        let single = self.singles.iter().map(|((id1, _), ..)| id1);
        self.heads.iter().map(|(id1, ..)| id1).chain(self.counts.ids()).chain(single)
    }

    pub fn keys(&self, atype: Atype, now: Now) -> impl Iterator<Item = Key> {
        let list = move |id1| ListKey { id1, atype };
        let heads = self.heads.ranked().map(move |(id1, head, expiry, rank)| {
            let query = match head.len() {
                0 => Query::Count(list(id1)),
                len => Query::Head { list: list(id1), len: len as u32 },
            };
            (query, expiry, rank)
        });
        let counts = self
            .counts
            .ranked()
            .map(move |(id1, expiry, rank)| (Query::Count(list(id1)), expiry, rank));
        let singles = self.singles.ranked().map(move |((id1, id2), _, expiry, rank)| {
            (Query::any_time(list(id1), &[id2]), expiry, rank)
        });
        heads.chain(counts).chain(singles).map(move |(query, expiry, rank)| Key {
            query,
            age_s: self.lifetime().age_s(expiry, now),
            rank,
        })
    }

    /// The entry for a key from [`Self::keys`], as a query and its answer.
    pub fn copy(&mut self, list: ListKey, key: Query, now: Now) -> Option<(Query, Answer)> {
        if let Query::Assocs { id2s, span, .. } = &key {
            let id2 = *id2s.first()?;
            let (single, _) = self.singles.get((list.id1, id2), now, false)?;
            let answer = View::picked(single.entry(id2).into_iter().collect(), *span).into_answer();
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
                let max_bytes = share::allowance(room.arena_bytes, &self.claims(), COUNTS);
                self.counts.insert(id1, count, expiry, room.now, max_bytes);
            }
            _ => self.store_head(id1, head, expiry),
        }
    }

    pub fn fill_count(&mut self, id1: Id, count: u64, room: Room) {
        // Keep a head that was stored during the fetch: it already includes the count.
        if self.heads.get(id1, room.now, false).is_none() {
            self.fill_head(id1, Head::new(&[], count), room);
        }
    }

    pub fn fill_single(&mut self, id1: Id, id2: Id, assoc: Option<&Assoc>, room: Room) {
        self.singles.insert((id1, id2), Single::new(assoc), self.lifetime().expiry(id2, room.now));
    }

    fn store_head(&mut self, id1: Id, head: Head, expiry: Expiry) {
        self.counts.remove(id1);
        self.heads.insert(id1, head, expiry);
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
        match (self.counts.peek(id1), u16::try_from(change.count)) {
            (None, _) => {}
            (Some((1.., _)), Ok(count)) => self.counts.update(id1, count),
            // An empty list gains its first entry, or a count outgrows its slot.
            (Some((count, expiry)), _) => {
                let mut head = Head::new(&[], count.into());
                patch(&mut head);
                self.store_head(id1, head, expiry);
            }
        }
    }

    /// Drops a list's cached associations. A cached head keeps only the new count.
    pub fn recount(&mut self, id1: Id, count: u64) {
        self.heads.update(id1, |head| *head = Head::new(&[], count));
        self.counts.remove(id1);
        self.singles.retain(|key| key.0 != id1);
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.heads.retain(&keep);
        self.counts.retain(&keep);
        self.singles.retain(|(id1, _)| keep(id1));
    }

    pub fn shrink(&mut self) {
        match share::greediest(self.claims()) {
            Some(HEADS) => self.heads.shrink(),
            Some(COUNTS) => self.counts.shrink(),
            _ => self.singles.shrink(),
        }
    }
}
