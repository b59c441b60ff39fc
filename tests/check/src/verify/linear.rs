//! Writes and critical reads are linearizable for each object, and for each side of each pair.
//!
//! The search is `todc-utils`' checker (Wing, Gong and Lowe). It goes by what callers saw and by the
//! model below, and takes from the log only which lost writes it need not consider.

use std::collections::BTreeMap;
use std::time::Duration;

use tao_model::{AssocKey, Id, Item, Query, Reason, Schema};
use todc_utils::linearizability::WGLChecker;
use todc_utils::linearizability::history::{Action as Edge, History as Edges};
use todc_utils::specifications::Specification;

use super::{Verdict, Violation};
use crate::op::{Freshness, Op, Outcome, Read, Sight, Stamp, Write};
use crate::workload::register_of;
use crate::{Call, History, Ledger};

/// An object, or one side of a pair under the first of the types that it may be changed between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Object(Id),
    Side(AssocKey),
}

/// The numbers are slots: one for each of those types.
#[derive(Clone, Copy, Debug)]
enum Action {
    Create(Stamp),
    Update {
        stamp: Stamp,
        expected: Option<Stamp>,
    },
    Put(usize, Stamp),
    Delete {
        slot: usize,
    },
    Move {
        from: usize,
        to: usize,
    },
    Saw(usize, Option<Stamp>),
    /// Follows every call that was answered.
    End,
}

#[derive(Clone, Copy, Debug)]
struct Operation {
    action: Action,
    /// `None` if it may take effect at any later time, or never.
    told: Option<Result<bool, Reason>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Register {
    slots: [Option<Stamp>; 2],
    has_ended: bool,
}

impl Register {
    fn act(&mut self, action: Action) -> Result<bool, Reason> {
        let slots = &mut self.slots;
        Ok(match action {
            Action::Create(_) if slots[0].is_some() => return Err(Reason::IdTaken),
            Action::Create(stamp) => slots[0].replace(stamp).is_none(),
            Action::Update { .. } if slots[0].is_none() => return Err(Reason::NoObject),
            Action::Update { expected, .. } if expected.is_some() && expected != slots[0] => {
                return Err(Reason::VersionMismatch);
            }
            Action::Update { stamp, .. } => slots[0].replace(stamp).is_some(),
            Action::Put(slot, stamp) => slots[slot].replace(stamp).is_none(),
            Action::Delete { slot } => slots[slot].take().is_some(),
            Action::Move { from, .. } if slots[from].is_none() => false,
            Action::Move { to, .. } if slots[to].is_some() => return Err(Reason::AssocExists),
            Action::Move { from, to } => {
                slots.swap(from, to);
                true
            }
            Action::Saw(slot, stamp) => slots[slot] == stamp,
            Action::End => !std::mem::replace(&mut self.has_ended, true),
        })
    }
}

impl Specification for Register {
    type State = Self;
    type Operation = Operation;

    fn init() -> Self {
        Self::default()
    }

    fn apply(operation: &Operation, before: &Self) -> (bool, Self) {
        let mut after = before.clone();
        let result = after.act(operation.action);
        // One that does nothing can wait until the end, which spares the search most of its choices.
        (operation.told.map_or(before.has_ended || after != *before, |told| told == result), after)
    }
}

type Timed = (Duration, Duration, Operation);

pub fn verify(history: &History, ledger: &Ledger) -> Verdict {
    let (catalog, mut registers) = (&ledger.catalog, BTreeMap::<Key, Vec<Timed>>::new());
    let written: Vec<_> =
        history.calls.iter().flat_map(|call| writes(call, &catalog.schema)).collect();
    registers.extend(written.iter().map(|(key, ..)| (*key, Vec::new())));
    let fork_time = |key: Key| {
        let ids = match key {
            Key::Object(id) => [id, id],
            Key::Side(side) => [side.list.id1, side.id2],
        };
        let forks = ids.into_iter().filter_map(|id| ledger.forks.get(&catalog.shard(id)));
        forks.map(|fork| fork.at).min().unwrap_or(Duration::MAX)
    };
    let seen = history.calls.iter().flat_map(|call| sights(call, &catalog.schema, &registers));
    for (key, call, action) in written.into_iter().chain(seen.collect::<Vec<_>>()) {
        // What a fork has dropped, no order can explain.
        let is_sound = call.span.end < fork_time(key);
        let told = match call.outcome {
            Outcome::Wrote { flag, .. } => Some(Ok(flag)),
            Outcome::Saw(_) => Some(Ok(true)),
            Outcome::Failed(reason) => Some(Err(reason)).filter(|_| !call.was_cut_off()),
        };
        let operations = registers.entry(key).or_default();
        let told = told.filter(|_| is_sound);
        operations
            .extend(told.map(|_| (call.span.start, call.span.end, Operation { action, told })));
        if let Op::Write(write) = call.op
            && call.span.start < fork_time(key)
            && (!is_sound || call.has_stray_attempt && !matches!(told, Some(Ok(_))))
            && (!write.is_stamped() || ledger.stamps.contains(&call.stamp))
        {
            operations.push((call.span.start, Duration::MAX, Operation { action, told: None }));
        }
    }
    registers.into_iter().try_for_each(|(key, operations)| judge(key, &operations))
}

fn judge(key: Key, operations: &[Timed]) -> Verdict {
    let mut ends: Vec<_> =
        operations.iter().filter(|it| it.2.told.is_some()).map(|it| it.1).collect();
    ends.sort_unstable();
    if ends.last().is_none_or(|last| is_linearizable(operations, *last)) {
        return Ok(());
    }
    let at = ends[ends.partition_point(|end| is_linearizable(operations, *end))];
    let item = match key {
        Key::Object(id) => Item::Object(id),
        Key::Side(side) => Item::List(side.list),
    };
    let message =
        format!("no order of the writes and critical reads of {key:?} gives their results");
    Err(Violation { promise: "P1 or P4", message, item: Some(item), at })
}

/// As the history stood at a time.
fn is_linearizable(operations: &[Timed], until: Duration) -> bool {
    let end = Operation { action: Action::End, told: Some(Ok(true)) };
    let begun =
        operations.iter().filter(|(start, ..)| *start < until).map(|&(start, end, operation)| {
            if end <= until {
                (start, end, operation)
            } else {
                (start, Duration::MAX, Operation { told: None, ..operation })
            }
        });
    let just = |nanos| until + Duration::from_nanos(nanos);
    let mut edges = Vec::new();
    for (process, (start, end, operation)) in begun.chain([(just(1), just(2), end)]).enumerate() {
        edges.extend([
            (start, process, Edge::Call(operation)),
            (end, process, Edge::Response(operation)),
        ]);
    }
    edges.sort_by_key(|(at, ..)| *at);
    let edges = edges.into_iter().map(|(_, process, edge)| (process, edge)).collect();
    WGLChecker::<Register>::is_linearizable(Edges::from_actions(edges))
}

fn writes<'a>(call: &'a Call, schema: &Schema) -> Vec<(Key, &'a Call, Action)> {
    let (Op::Write(write), stamp) = (&call.op, call.stamp) else { return Vec::new() };
    let of_object = |id, action| vec![(Key::Object(id), call, action)];
    let of_sides = |key, action: fn(usize, Stamp) -> Action| {
        let registers = schema.sides(key).filter_map(|side| register_of(side, schema));
        registers.map(|(side, slot)| (Key::Side(side), call, action(slot, stamp))).collect()
    };
    match *write {
        Write::Allocate => Vec::new(),
        Write::AddObject(id) => of_object(id, Action::Create(stamp)),
        Write::Update { id, expected } => {
            of_object(id, Action::Update { stamp, expected: expected.map(|seen| seen.stamp) })
        }
        Write::DeleteObject(id) => of_object(id, Action::Delete { slot: 0 }),
        Write::AddAssoc { key, .. } => of_sides(key, Action::Put),
        Write::DeleteAssoc(key) => of_sides(key, |slot, _| Action::Delete { slot }),
        Write::ChangeType(key, _) => of_sides(key, |from, _| Action::Move { from, to: 1 - from }),
    }
}

/// What a critical read tells of each register that was ever written.
fn sights<'a>(
    call: &'a Call,
    schema: &Schema,
    registers: &BTreeMap<Key, Vec<Timed>>,
) -> Vec<(Key, &'a Call, Action)> {
    let (Op::Read(Read { query, freshness: Freshness::Critical, .. }), Outcome::Saw(sight)) =
        (&call.op, &call.outcome)
    else {
        return Vec::new();
    };
    let (list, entries, more) = match (query.item(), sight) {
        (Item::Object(id), Sight::Object(seen)) => {
            return vec![(Key::Object(id), call, Action::Saw(0, seen.map(|seen| seen.stamp)))];
        }
        (Item::List(list), Sight::Page { entries, more }) => (list, entries, *more),
        _ => return Vec::new(),
    };
    let Some((first, slot)) = register_of(AssocKey { list, id2: Id(0) }, schema) else {
        return Vec::new();
    };
    let would_show = |id2: Id| match query {
        Query::Assocs { id2s, .. } => id2s.contains(&id2),
        Query::Range { window, .. } => window.skip == 0 && !more,
        _ => false,
    };
    let sides =
        registers.range(Key::Side(first)..=Key::Side(AssocKey { id2: Id(u64::MAX), ..first }));
    let sight = |(&key, _): (&Key, _)| {
        let Key::Side(AssocKey { id2, .. }) = key else { return None };
        let stamp = entries.iter().find(|entry| entry.id2 == id2).map(|entry| entry.stamp);
        (stamp.is_some() || would_show(id2)).then_some((key, call, Action::Saw(slot, stamp)))
    };
    sides.filter_map(sight).collect()
}
