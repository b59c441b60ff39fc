//! The object arena: objects, and the ids that are known to have none.

use std::sync::atomic::Ordering::Relaxed;

use tao_model::schema::ArenaPolicy;
use tao_model::{Answer, Id, Object, ObjectState, Query};

use super::{Counters, Found, PageNumber, Room, small_object};
use crate::expiry::{Expiry, Lifetime};
use crate::heat::Heat;
use crate::share::{self, Claim};
use crate::table::{Addresses, CountTable, LargeTable, RecordTable};
use crate::{ArenaStats, Key, Now, View};

const SMALL: usize = 0;
const LARGE: usize = 1;
const ABSENT: usize = 2;

const MAX_SMALL_FIELD_BYTES: usize =
    RecordTable::MAX_PAYLOAD_BYTES - small_object::MAX_PREFIX_BYTES;

/// An id is in at most one of the three tables.
pub struct ObjectArena {
    pub policy: ArenaPolicy,
    pub counters: Counters,
    small: RecordTable,
    large: LargeTable,
    absent: CountTable,
}

impl ObjectArena {
    pub fn new(seed: u64) -> Self {
        Self {
            policy: ArenaPolicy::default(),
            counters: Counters::default(),
            small: RecordTable::new(seed),
            large: LargeTable::default(),
            absent: CountTable::new(seed),
        }
    }

    pub fn stats(&self) -> ArenaStats {
        let Counters { hits, misses } = self.counters;
        let items = (self.small.len() + self.large.len() + self.absent.len()) as u64;
        let evictions = self.small.evictions + self.large.evictions + self.absent.evictions;
        ArenaStats { hits, misses, evictions, items, bytes: self.claim().used_bytes as u64 }
    }

    pub fn claim(&self) -> Claim {
        let used_bytes = self.claims().iter().map(|claim| claim.used_bytes).sum();
        Claim { share: self.policy.share, used_bytes }
    }

    fn claims(&self) -> [Claim; 3] {
        [
            Claim { share: 5.0, used_bytes: self.small.bytes() },
            Claim { share: 3.0, used_bytes: self.large.bytes() },
            Claim { share: 1.0, used_bytes: self.absent.bytes() },
        ]
    }

    #[inline]
    fn lifetime(&self) -> Lifetime {
        Lifetime::new(self.policy.lifetime)
    }

    #[inline]
    pub fn read<R>(&mut self, id: Id, now: Now, show: impl FnOnce(View<'_>) -> R) -> Found<R> {
        let (lifetime, large) = (self.lifetime(), &mut None);
        let (object, is_hot, expiry) = if let Some((payload, expiry)) = self.small.get(id, now) {
            let is_hot = small_object::count_read(payload, now);
            (Some(small_object::decode(id, payload)), is_hot, expiry)
        } else if let Some((_, expiry)) = self.absent.get(id, now) {
            (None, false, expiry)
        } else if let Some(found) = self.large.get(id, now) {
            let found = large.insert(found);
            let mut heat = Heat(found.heat.load(Relaxed).to_le_bytes());
            heat.count_read(now);
            found.heat.store(u16::from_le_bytes(heat.0), Relaxed);
            (Some(found.object.borrowed()), heat.is_hot(), found.expiry)
        } else {
            return Found::Miss { fetch: Query::Object(id) };
        };
        let refresh = lifetime.is_due(expiry, now).then_some(Query::Object(id));
        Found::Hit { value: show(View::Object { object, is_hot }), refresh }
    }

    #[inline]
    pub fn locate_index(&self, id: Id, wanted: &mut Addresses) {
        self.small.locate_index(id, wanted);
    }

    #[inline]
    pub fn locate_entry(&self, id: Id, wanted: &mut Addresses) {
        self.small.locate_record(id, wanted);
    }

    /// What a read would find. The lookup does not count as a use.
    pub fn holding(&self, id: Id, now: Now) -> Option<Answer> {
        self.expiry(id).filter(|expiry| !expiry.has_passed(now))?;
        let small =
            self.small.peek(id).map(|(payload, _)| small_object::decode(id, payload).owned());
        Some(Answer::Object(small.or_else(|| Some(self.large.peek(id)?.object.clone()))))
    }

    /// `None` if the arena has no entry for the id.
    pub fn expiry(&self, id: Id) -> Option<Expiry> {
        let small = self.small.peek(id).map(|(_, expiry)| expiry);
        small
            .or_else(|| Some(self.absent.peek(id)?.1))
            .or_else(|| Some(self.large.peek(id)?.expiry))
    }

    pub fn fill(&mut self, id: Id, object: Option<&Object>, room: Room) {
        self.store(id, object, self.lifetime().expiry(id, room.now), room);
    }

    /// Applies a change to an id whose entry has this [expiry](Self::expiry).
    pub fn apply(&mut self, id: Id, state: &ObjectState, expiry: Expiry, room: Room) {
        match state {
            ObjectState::Written(object) => self.store(id, Some(object), expiry, room),
            ObjectState::Deleted => self.fill(id, None, room),
            ObjectState::Invalidated => self.remove_except(id, None),
        }
    }

    fn store(&mut self, id: Id, object: Option<&Object>, expiry: Expiry, room: Room) {
        let allowance =
            |this: &Self, table| share::allowance(room.arena_bytes, &this.claims(), table);
        match object {
            Some(object) if object.fields.len() > room.item_bytes => self.remove_except(id, None),
            Some(object) if object.fields.len() > MAX_SMALL_FIELD_BYTES => {
                self.remove_except(id, Some(LARGE));
                self.large.insert(object, expiry, allowance(self, LARGE));
            }
            Some(object) => {
                self.remove_except(id, Some(SMALL));
                let heat = self.small.peek(id).map(|(payload, _)| small_object::heat(payload));
                let (prefix, len) = small_object::prefix(object, heat.unwrap_or_default());
                self.small.insert(id, &[&prefix[..len], object.fields.as_bytes()], expiry);
            }
            None => {
                self.remove_except(id, Some(ABSENT));
                self.absent.insert(id, 0, expiry, room.now, allowance(self, ABSENT));
            }
        }
    }

    fn remove_except(&mut self, id: Id, table: Option<usize>) {
        if table != Some(SMALL) {
            self.small.remove(id);
        }
        if table != Some(LARGE) {
            self.large.remove(id);
        }
        if table != Some(ABSENT) {
            self.absent.remove(id);
        }
    }

    /// `None` if there is no such table.
    pub fn pages(&self, table: usize) -> Option<usize> {
        [self.small.pages(), self.large.pages(), self.absent.pages()].get(table).copied()
    }

    pub fn keys(&self, PageNumber { table, page }: PageNumber, now: Now, found: &mut Vec<Key>) {
        let key = |(id, expiry, rank)| Key {
            query: Query::Object(id),
            age_s: self.lifetime().age_s(expiry, now),
            rank,
        };
        match table {
            SMALL => {
                found.extend(self.small.ranked(page).map(|(id, _, at, rank)| key((id, at, rank))))
            }
            LARGE => found.extend(self.large.ranked(page).map(key)),
            _ => found.extend(self.absent.ranked(page).map(key)),
        }
    }

    /// Filters a page, and returns how many entries it had.
    pub fn retain(
        &mut self,
        PageNumber { table, page }: PageNumber,
        keep: impl Fn(Id) -> bool,
    ) -> usize {
        match table {
            SMALL => self.small.retain(page, keep),
            LARGE => self.large.retain(page, keep),
            _ => self.absent.retain(page, keep),
        }
    }

    /// See [`RecordTable::shrink`].
    pub fn shrink(&mut self, passed_bytes: &mut usize) {
        match share::greediest(self.claims()) {
            Some(SMALL) => self.small.shrink(passed_bytes),
            Some(LARGE) => self.large.shrink(),
            _ => self.absent.shrink(),
        }
    }
}
