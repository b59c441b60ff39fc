//! When each list of jobs must be looked at next. It does no I/O.
//!
//! Every change to a job passes through the feed, which reports it here. So a leader reads a list of
//! jobs only when something in it is due, and an idle cluster runs no statement for jobs.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tao_model::{AssocChange, Change, JobKind, ListKey, Shard, Sharding, Update, UpdateBody};
use tokio::sync::Notify;

pub struct Agenda {
    state: Mutex<State>,
    pub changed: Notify,
}

#[derive(Default)]
struct State {
    /// In Unix milliseconds. No job in a list is due earlier.
    due: BTreeMap<ListKey, i64>,
    /// The shards whose changes were not all seen, so that they may have any jobs.
    unknown: BTreeSet<Shard>,
    /// The lists that are being looked at.
    taken: BTreeSet<ListKey>,
}

impl Agenda {
    pub fn new(sharding: Sharding) -> Self {
        let state = State { unknown: sharding.shards().collect(), ..State::default() };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    pub fn note(&self, update: &Update) {
        if let UpdateBody::Reset { .. } = update.body {
            self.forget([update.shard]);
        }
        for change in update.changes() {
            if let Change::Assoc(AssocChange { key, new: Some(new), .. }) = change
                && JobKind::of(key.list.atype).is_some()
            {
                self.schedule(key.list, new.time);
            }
        }
    }

    pub fn schedule(&self, list: ListKey, due_ms: i64) {
        let mut state = self.state.lock();
        if state.due.get(&list).is_none_or(|known| due_ms < *known) {
            state.due.insert(list, due_ms);
            self.changed.notify_one();
        }
    }

    pub fn forget(&self, shards: impl IntoIterator<Item = Shard>) {
        self.state.lock().unknown.extend(shards);
        self.changed.notify_one();
    }

    pub fn take_unknown(&self, is_wanted: impl Fn(Shard) -> bool) -> Vec<Shard> {
        self.state.lock().unknown.extract_if(.., |shard| is_wanted(*shard)).collect()
    }

    /// The lists that are not taken, each with its time.
    pub fn waiting(&self) -> Vec<(i64, ListKey)> {
        let state = self.state.lock();
        let waiting = state.due.iter().filter(|(list, _)| !state.taken.contains(list));
        waiting.map(|(list, due_ms)| (*due_ms, *list)).collect()
    }

    /// Call this before reading the list, so that a change which the read misses is scheduled anew.
    pub fn take(&self, list: ListKey) {
        let mut state = self.state.lock();
        state.due.remove(&list);
        state.taken.insert(list);
    }

    pub fn give_back(&self, list: ListKey, due_ms: Option<i64>) {
        self.state.lock().taken.remove(&list);
        due_ms.into_iter().for_each(|due_ms| self.schedule(list, due_ms));
        self.changed.notify_one();
    }
}
