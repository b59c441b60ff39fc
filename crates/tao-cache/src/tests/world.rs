//! A one-shard database in a few maps, with a cache that follows it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use tao_model::*;

use crate::{Cache, Lookup, Now, Visit};

const SCHEMA: &str = "[objects.o]\n[assocs.a]\nlifetime = '100s'\n[assocs.b]";
pub const SHARD: Shard = Shard(0);

pub struct World {
    pub cache: Cache,
    pub now: Now,
    pub fetches: Vec<Query>,
    position: Position,
    objects: HashMap<Id, Object>,
    lists: HashMap<ListKey, BTreeMap<Id, Assoc>>,
}

pub fn list(id1: u64, atype: u16) -> ListKey {
    ListKey { id1: Id(id1), atype: Atype(atype) }
}

pub fn first(list: ListKey, limit: u32) -> Query {
    Query::Range { list, window: Window::first(limit) }
}

impl World {
    pub fn new(memory_bytes: usize) -> Self {
        let schema = Schema::default().evolve(SCHEMA).unwrap();
        let cache = Cache::new(Sharding::new(1).unwrap(), &schema, memory_bytes, 7);
        let (now, fetches, position, objects, lists) = Default::default();
        Self { cache, now, fetches, position, objects, lists }
    }

    fn log(&mut self, change: Change) {
        let after = Mark { shard: SHARD, position: self.position };
        self.position = self.position.plus(1);
        self.cache.apply(&[Update::complete(after, vec![change])], self.now);
    }

    /// Moves the shard on without telling the cache what changed.
    pub fn reset(&mut self) {
        self.position = self.position.plus(10);
        let body = UpdateBody::Reset { gaps: vec![] };
        self.cache.apply(&[Update { shard: SHARD, head: self.position, body }], self.now);
    }

    pub fn put_object(&mut self, id: u64, bytes: Option<usize>) {
        let (id, otype) = (Id(id), Otype(0));
        let Some(bytes) = bytes else {
            self.objects.remove(&id);
            return self.log(Change::Object {
                id,
                otype,
                state: ObjectState::Deleted,
                commit: None,
            });
        };
        let (version, fields) =
            (Version(self.position.0 + 1), Fields::from_encoded(vec![7; bytes]));
        let object = Object { id, otype, version, created_ms: 0, fields };
        self.objects.insert(id, object.clone());
        self.log(Change::written(object));
    }

    /// Sets an association to a time and a number of field bytes, or deletes it.
    pub fn put_assoc(&mut self, list: ListKey, id2: u64, new: Option<(i64, usize)>) {
        let id2 = Id(id2);
        let fields = |bytes| Fields::from_encoded(vec![self.position.0 as u8; bytes]);
        let new = new.map(|(time, bytes)| Assoc { id2, time, fields: fields(bytes) });
        let entries = self.lists.entry(list).or_default();
        let old_time = entries.remove(&id2).map(|old| old.time);
        entries.extend(new.clone().map(|new| (id2, new)));
        let count = entries.len() as u64;
        self.log(Change::Assoc(AssocChange {
            key: AssocKey { list, id2 },
            old_time,
            new,
            count,
            commit: None,
        }));
    }

    pub fn grow_list(&mut self, list: ListKey, len: u64) {
        (0..len).for_each(|n| self.put_assoc(list, n, Some((n as i64, 0))));
    }

    pub fn truth(&self, query: &Query) -> Reading {
        let mut all: Vec<Assoc> = match query.item() {
            Item::List(list) => {
                self.lists.get(&list).into_iter().flat_map(|l| l.values().cloned()).collect()
            }
            Item::Object(_) => vec![],
        };
        all.sort_by_key(|assoc| Reverse(assoc.cursor()));
        let count = all.len() as u64;
        let answer = match query {
            Query::Object(id) => Answer::Object(self.objects.get(id).cloned()),
            Query::Count(_) => Answer::Count(count),
            Query::Head { len, .. } => {
                all.truncate(*len as usize);
                Answer::Head { assocs: all, count }
            }
            Query::Range { window, .. } => window.page_of(&all),
            Query::Assocs { id2s, span, .. } => {
                all.retain(|a| span.contains(a.time) && id2s.contains(&a.id2));
                Answer::Page { assocs: all, more: false }
            }
        };
        Reading { answer, position: self.position }
    }

    pub fn lookup(&self, query: &Query) -> Lookup<Answer> {
        self.cache.read(query, self.now, Visit::First, |view, _| view.into_answer())
    }

    /// Whether the cache answers by itself. Any answer must be the true one.
    #[track_caller]
    pub fn hits(&self, query: &Query) -> bool {
        let Lookup::Hit { value, .. } = self.lookup(query) else { return false };
        assert_eq!(value, self.truth(query).answer, "{query:?}");
        true
    }

    pub fn fetch(&mut self, fetch: Query) -> crate::Fetched {
        self.fetches.push(fetch.clone());
        let (lease, reading) = (self.cache.lease(fetch.item()), self.truth(&fetch));
        self.cache.fill(lease, fetch, reading, true, self.now)
    }

    /// Reads as a server would, checks the answer, and tells whether it was a hit.
    #[track_caller]
    pub fn read(&mut self, query: &Query) -> bool {
        let (answer, is_hit) = match self.lookup(query) {
            Lookup::Hit { value, .. } => (Some(value), true),
            Lookup::Miss { fetch, .. } => {
                (self.fetch(fetch).answer(query).map(|v| v.into_answer()), false)
            }
            Lookup::Behind(floor) => panic!("behind {floor:?}"),
        };
        assert!(answer.is_none_or(|answer| answer == self.truth(query).answer), "{query:?}");
        is_hit
    }

    pub fn used_bytes(&self) -> u64 {
        self.cache.stats().iter().map(|arena| arena.bytes).sum()
    }
}
