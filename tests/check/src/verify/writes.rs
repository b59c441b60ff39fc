//! P1 and P6: what writes were told, against what the logs have.

use std::collections::BTreeSet;
use std::time::Duration;

use tao_model::{AssocKey, Item, Mark};

use super::{Verdict, Violation};
use crate::ledger::State;
use crate::op::{Op, Outcome, Write, position_in};
use crate::workload::is_movable;
use crate::{Call, History, Ledger};

/// The log has whole milliseconds.
const LOG_TICK: Duration = Duration::from_millis(1);

pub fn verify(history: &History, ledger: &Ledger) -> Verdict {
    for call in &history.calls {
        if let Op::Write(write) = call.op {
            is_logged_as_told(call, write, ledger)?;
            removes_as_told(call, write, history, ledger)?;
        }
    }
    is_applied_once(ledger)?;
    counts_are_lengths(ledger)
}

fn is_logged_as_told(call: &Call, write: Write, ledger: &Ledger) -> Verdict {
    let (new_id, token) = match &call.outcome {
        Outcome::Wrote { new_id, token, .. } => (new_id, token),
        Outcome::Failed(reason) if reason.is_in_doubt() => return Ok(()),
        _ if call.has_stray_attempt || !ledger.stamps.contains(&call.stamp) => return Ok(()),
        _ => return Err(Violation::by(call, None, "P1", "a refused write took effect")),
    };
    let is_lost = token.marks.iter().any(|mark| ledger.is_lost(*mark));
    let items = write.items(&ledger.catalog.schema).into_iter().chain(new_id.map(Item::Object));
    for (side, item) in items.enumerate() {
        let covered = position_in(token, ledger.catalog.shard(item.id()));
        let states =
            covered.map(|covered| &ledger.timeline(item)[..=ledger.index_at(item, covered)]);
        let has_stamp = states.is_some_and(|states| {
            !write.is_stamped()
                || states.iter().rev().any(|it| it.stamps().any(|it| it == call.stamp))
        });
        // The far shard may turn away what a replaced primary sends.
        if !has_stamp && (side == 0 && !matches!(write, Write::AddAssoc { .. }) || !is_lost) {
            let promise = if side == 0 { "P1" } else { "P6" };
            let why = "an acknowledged write is not in the log by its token";
            return Err(Violation::by(call, Some(item), promise, why));
        }
    }
    Ok(())
}

/// A delete or a type change has no stamp, so it is known in the log by its time.
fn removes_as_told(call: &Call, write: Write, history: &History, ledger: &Ledger) -> Verdict {
    let (Write::DeleteAssoc(key) | Write::ChangeType(key, _), Outcome::Wrote { flag: true, .. }) =
        (write, &call.outcome)
    else {
        return Ok(());
    };
    let is_removed = |side: AssocKey| {
        let states = ledger.timeline(Item::List(side.list));
        let has_it = |state: &State| state.entries.iter().any(|entry| entry.id2 == side.id2);
        states.iter().zip(&states[1..]).any(|(old, new)| {
            call.span.start <= new.since + history.skew + LOG_TICK
                && new.since <= call.span.end
                && has_it(old)
                && !has_it(new)
        })
    };
    if ledger.catalog.schema.sides(key).any(is_removed) {
        return Ok(());
    }
    Err(Violation::by(
        call,
        Some(Item::List(key.list)),
        "P1",
        "an acknowledged removal is not in the log",
    ))
}

/// A stamp comes back by right when a type is changed back, or when a far side is reconciled.
fn is_applied_once(ledger: &Ledger) -> Verdict {
    let mut applied = BTreeSet::new();
    for (&item, states) in &ledger.timelines {
        let (shard, schema) = (ledger.catalog.shard(item.id()), &ledger.catalog.schema);
        let fork = ledger.forks.get(&shard).map(|fork| fork.gap.until);
        for (old, new) in states.iter().zip(&states[1..]) {
            let position = new.position;
            if ledger.is_lost(Mark { shard, position }) || fork == Some(position) {
                continue;
            }
            let stamp = match item {
                Item::Object(_) => new.object.map(|seen| seen.stamp),
                Item::List(list) if is_movable(list.atype, schema) => None,
                Item::List(list) => {
                    let is_home = |id2| list.id1 <= id2;
                    let added = new.entries.iter().find(|entry| !old.entries.contains(entry));
                    added.filter(|entry| is_home(entry.id2)).map(|entry| entry.stamp)
                }
            };
            let stamp = stamp.filter(|stamp| !old.stamps().any(|old| old == *stamp));
            if let Some(stamp) = stamp.filter(|stamp| !applied.insert(*stamp)) {
                let message = format!("#{stamp} was applied again at position {}", position.0);
                return Err(Violation {
                    promise: "P1",
                    message,
                    item: Some(item),
                    at: new.since + LOG_TICK,
                });
            }
        }
    }
    Ok(())
}

fn counts_are_lengths(ledger: &Ledger) -> Verdict {
    for (&item, states) in &ledger.timelines {
        if let Some(state) = states.iter().find(|state| state.count != state.entries.len() as u64) {
            let message = format!("the count at position {} is {}", state.position.0, state.count);
            return Err(Violation {
                promise: "P6",
                message,
                item: Some(item),
                at: state.since + LOG_TICK,
            });
        }
    }
    Ok(())
}
