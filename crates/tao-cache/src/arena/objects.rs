//! The object arena: objects, and the ids that are known to have none.

use tao_model::schema::ArenaPolicy;
use tao_model::{Answer, Id, Object, ObjectState, Query};

use super::{Counters, Found, Room};
use crate::expiry::{Expiry, Lifetime};
use crate::share::{self, Claim};
use crate::table::{ObjectTable, SmallTable};
use crate::{ArenaStats, Key, Now, View};

const PRESENT: usize = 0;
const ABSENT: usize = 1;

/// An id is in at most one of the two tables.
pub struct ObjectArena {
    pub policy: ArenaPolicy,
    pub counters: Counters,
    present: ObjectTable,
    absent: SmallTable,
}

impl ObjectArena {
    pub fn new(budget_bytes: usize, seed: u64) -> Self {
        Self {
            policy: ArenaPolicy::default(),
            counters: Counters::default(),
            present: ObjectTable::new(budget_bytes),
            absent: SmallTable::new(seed),
        }
    }

    pub fn set_budget(&mut self, budget_bytes: usize) {
        self.present.set_budget(budget_bytes);
    }

    pub fn stats(&self) -> ArenaStats {
        let Counters { hits, misses } = self.counters;
        let items = (self.present.len() + self.absent.len()) as u64;
        ArenaStats {
            hits,
            misses,
            evictions: self.present.evictions + self.absent.evictions,
            items,
            bytes: self.claim().used_bytes as u64,
        }
    }

    pub fn claim(&self) -> Claim {
        Claim { share: self.policy.share, used_bytes: self.present.bytes() + self.absent.bytes() }
    }

    fn claims(&self) -> [Claim; 2] {
        [
            Claim { share: 7.0, used_bytes: self.present.bytes() },
            Claim { share: 1.0, used_bytes: self.absent.bytes() },
        ]
    }

    #[inline]
    pub fn read<R>(&mut self, id: Id, now: Now, show: impl FnOnce(View<'_>) -> R) -> Found<R> {
        let lifetime = Lifetime::new(self.policy.lifetime);
        let refresh = |expiry| lifetime.is_due(expiry, now).then_some(Query::Object(id));
        if let Some(cached) = self.present.get(id, now) {
            let value =
                show(View::Object { object: Some(&cached.object), is_hot: cached.heat.is_hot() });
            return Found::Hit { value, refresh: refresh(cached.expiry) };
        }
        match self.absent.get(id, now) {
            Some((_, expiry)) => {
                Found::Hit { value: show(View::object(None)), refresh: refresh(expiry) }
            }
            None => Found::Miss { fetch: Query::Object(id) },
        }
    }

    #[inline]
    pub fn peek(&self, id: Id) -> Option<&Object> {
        self.present.peek(id)
    }

    /// What a read would find. The lookup does not count as a use.
    pub fn holding(&self, id: Id, now: Now) -> Option<Answer> {
        let expiry = self.present.expiry(id).or_else(|| Some(self.absent.peek(id)?.1))?;
        (!expiry.has_passed(now)).then(|| Answer::Object(self.present.peek(id).cloned()))
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.present.ids().chain(self.absent.ids())
    }

    pub fn keys(&self, now: Now) -> impl Iterator<Item = Key> {
        let lifetime = Lifetime::new(self.policy.lifetime);
        let all = self.present.ranked().chain(self.absent.ranked());
        all.map(move |(id, expiry, rank)| Key {
            query: Query::Object(id),
            age_s: lifetime.age_s(expiry, now),
            rank,
        })
    }

    pub fn fill(&mut self, id: Id, object: Option<&Object>, room: Room) {
        self.store(id, object, Lifetime::new(self.policy.lifetime).expiry(id, room.now), room);
    }

    pub fn holds(&self, id: Id) -> bool {
        self.present.expiry(id).is_some() || self.absent.peek(id).is_some()
    }

    /// Applies a change to an id that the arena [holds](Self::holds).
    pub fn apply(&mut self, id: Id, state: &ObjectState, room: Room) {
        let expiry = self.absent.remove(id).or_else(|| self.present.expiry(id));
        match (state, expiry) {
            (ObjectState::Written(object), Some(expiry)) => {
                self.store(id, Some(object), expiry, room)
            }
            (ObjectState::Deleted, Some(_)) => self.fill(id, None, room),
            _ => self.present.remove(id),
        }
    }

    fn store(&mut self, id: Id, object: Option<&Object>, expiry: Expiry, room: Room) {
        let allowance = |table| share::allowance(room.arena_bytes, &self.claims(), table);
        match object {
            Some(object) => {
                let max_bytes = allowance(PRESENT);
                self.absent.remove(id);
                if object.fields.len() <= room.item_bytes {
                    self.present.insert(object, expiry, max_bytes);
                } else {
                    self.present.remove(id);
                }
            }
            None => {
                let max_bytes = allowance(ABSENT);
                self.present.remove(id);
                self.absent.insert(id, 0, expiry, room.now, max_bytes);
            }
        }
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.present.retain(&keep);
        self.absent.retain(&keep);
    }

    pub fn shrink(&mut self) {
        match share::greediest(self.claims()) {
            Some(PRESENT) => self.present.shrink(),
            _ => self.absent.shrink(),
        }
    }
}
