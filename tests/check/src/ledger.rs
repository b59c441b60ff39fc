//! Every state that each item has had, replayed from the databases' logs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tao_model::{
    AssocChange, Catalog, Change, Gap, Item, Mark, ObjectState, Position, Query, Shard,
};

use crate::op::{Entry, Seen, Sight, Stamp};

/// One record of a log, also of a primary that was lost.
#[derive(Clone)]
pub struct Record {
    pub mark: Mark,
    pub change: Change,
    /// It was not committed before this.
    pub at: Duration,
}

/// A forced promotion, which drops the records in its gap.
#[derive(Clone, Copy)]
pub struct Fork {
    pub shard: Shard,
    pub gap: Gap,
    pub at: Duration,
}

#[derive(Clone, Default)]
pub struct State {
    pub position: Position,
    pub since: Duration,
    pub object: Option<Seen>,
    /// In list order.
    pub entries: Vec<Entry>,
    pub count: u64,
}

pub struct Ledger {
    pub(crate) catalog: Catalog,
    /// By position, from the empty state on. After a fork comes the state that it went back to.
    pub(crate) timelines: BTreeMap<Item, Vec<State>>,
    pub(crate) forks: BTreeMap<Shard, Fork>,
    pub(crate) stamps: BTreeSet<Stamp>,
    unwritten: [State; 1],
}

impl Ledger {
    /// A shard may have one fork.
    pub fn new(catalog: Catalog, mut records: Vec<Record>, forks: &[Fork]) -> Self {
        records.retain(|record| crate::workload::has_made(&catalog.schema, &record.change));
        records.sort_by_key(|record| record.mark.position);
        let forks: BTreeMap<_, _> = forks.iter().map(|fork| (fork.shard, *fork)).collect();
        let mut by_item = BTreeMap::<Item, Vec<Record>>::new();
        records.into_iter().for_each(|it| by_item.entry(it.change.item()).or_default().push(it));
        let timelines: BTreeMap<_, _> = by_item
            .into_iter()
            .map(|(item, records)| (item, replay(&records, forks.get(&catalog.shard(item.id())))))
            .collect();
        let stamps = timelines.values().flatten().flat_map(State::stamps).collect();
        Self { catalog, timelines, forks, stamps, unwritten: Default::default() }
    }

    pub(crate) fn timeline(&self, item: Item) -> &[State] {
        self.timelines.get(&item).map_or(&self.unwritten, Vec::as_slice)
    }

    /// The index of the state that an item had at a position.
    pub(crate) fn index_at(&self, item: Item, position: Position) -> usize {
        self.timeline(item).partition_point(|state| state.position <= position).saturating_sub(1)
    }

    pub(crate) fn is_lost(&self, mark: Mark) -> bool {
        self.forks.get(&mark.shard).is_some_and(|fork| fork.gap.contains(mark.position))
    }
}

fn replay(records: &[Record], fork: Option<&Fork>) -> Vec<State> {
    let extend = |states: &mut Vec<State>, records: &[Record]| {
        for record in records {
            states.push(states[states.len() - 1].after(record));
        }
    };
    let is_before = |it: &Record| fork.is_none_or(|fork| it.mark.position < fork.gap.until);
    let ((before, after), mut states) =
        (records.split_at(records.partition_point(is_before)), vec![State::default()]);
    extend(&mut states, before);
    if let Some(Fork { gap, at, .. }) = fork {
        let kept = states.partition_point(|state| state.position <= gap.after);
        if kept < states.len() {
            states.push(State { position: gap.until, since: *at, ..states[kept - 1].clone() });
        }
    }
    extend(&mut states, after);
    states
}

impl State {
    fn after(&self, record: &Record) -> Self {
        let mut next = Self { position: record.mark.position, since: record.at, ..self.clone() };
        match &record.change {
            Change::Object { state, .. } => {
                next.object = match state {
                    ObjectState::Written(object) => Some(object.into()),
                    ObjectState::Deleted => None,
                    // The workload writes no large objects, so this is an operator's doing.
                    ObjectState::Invalidated => {
                        self.object.map(|seen| Seen { version: next.position.0, ..seen })
                    }
                }
            }
            Change::Assoc(AssocChange { key, new, count, .. }) => {
                next.entries.retain(|entry| entry.id2 != key.id2);
                next.entries.extend(new.as_ref().map(Entry::from));
                next.entries.sort_unstable_by_key(|entry| Reverse(*entry));
                next.count = *count;
            }
            Change::Recounted { count, .. } => next.count = *count,
        }
        next
    }

    pub fn stamps(&self) -> impl Iterator<Item = Stamp> {
        self.entries.iter().map(|entry| entry.stamp).chain(self.object.map(|seen| seen.stamp))
    }

    /// What a read must show, if it shows this state.
    pub fn answer(&self, query: &Query) -> Sight {
        let entries = self.entries.iter().copied();
        match query {
            Query::Object(_) => Sight::Object(self.object),
            Query::Count(_) | Query::Head { .. } => Sight::Count(self.entries.len() as u64),
            Query::Assocs { id2s, .. } => {
                let entries = entries.filter(|entry| id2s.contains(&entry.id2)).collect();
                Sight::Page { entries, more: false }
            }
            Query::Range { window, .. } => {
                let mut rest = entries.skip(window.skip as usize);
                let entries = rest.by_ref().take(window.limit as usize).collect();
                Sight::Page { entries, more: rest.next().is_some() }
            }
        }
    }
}
