//! Holds a history to the promises. It is pure.

mod linear;
mod reads;
#[cfg(test)]
mod tests;
mod writes;

use std::fmt::Write;
use std::time::Duration;

use tao_model::{Item, Reason};

use crate::history::in_order;
use crate::op::{Op, Outcome};
use crate::workload::whole;
use crate::{Call, History, Ledger};

/// The most calls, and the most states, that an account shows.
const SHOWN: usize = 14;

#[derive(Debug)]
pub struct Violation {
    pub promise: &'static str,
    pub message: String,
    pub item: Option<Item>,
    pub at: Duration,
}

type Verdict = Result<(), Violation>;

/// Returns the first violation that it finds.
pub fn verify(history: &History, ledger: &Ledger) -> Verdict {
    history.calls.iter().try_for_each(has_a_fair_reason)?;
    writes::verify(history, ledger)?;
    reads::verify(history, ledger)?;
    linear::verify(history, ledger)
}

fn has_a_fair_reason(call: &Call) -> Verdict {
    use Reason::{AssocExists, IdTaken, NoObject, TokenLost, VersionMismatch};
    match (&call.op, &call.outcome) {
        (Op::Write(_), Outcome::Failed(NoObject | IdTaken | AssocExists | VersionMismatch))
        | (Op::Read(_), Outcome::Failed(TokenLost)) => Ok(()),
        (op, Outcome::Failed(_)) if !call.was_cut_off() => {
            let promise = if let Op::Write(_) = op { "P1" } else { "P7" };
            Err(Violation::by(call, None, promise, "no fault calls for this error"))
        }
        _ => Ok(()),
    }
}

impl Violation {
    fn by(call: &Call, item: Option<Item>, promise: &'static str, why: &str) -> Self {
        Self { promise, message: format!("{why}: {call}"), item, at: call.span.end }
    }

    /// With the faults before it, and the last calls and states of its item.
    pub fn account(&self, history: &History, ledger: &Ledger) -> String {
        let mut lines: Vec<_> =
            history.events.iter().filter(|(at, _)| *at < self.at).cloned().collect();
        lines.drain(..lines.len().saturating_sub(2 * SHOWN));
        let mut text = format!("{} is broken: {}\n", self.promise, self.message);
        if let Some(item) = self.item {
            let schema = &ledger.catalog.schema;
            let concerns = |call: &&Call| match &call.op {
                Op::Read(read) => read.query.item() == item,
                Op::Write(write) => write.items(schema).contains(&item),
            };
            let calls = history.calls.iter().filter(concerns).filter(|it| it.span.start < self.at);
            lines.extend(calls.rev().take(SHOWN).map(|call| (call.span.start, call.to_string())));
            let whole = whole(item);
            let states = ledger.timeline(item).iter().filter(|state| state.since < self.at);
            lines.extend(states.rev().take(SHOWN).map(|state| {
                (state.since, format!("  log {}: {}", state.position.0, state.answer(&whole)))
            }));
            _ = writeln!(text, "{item:?}, on shard {}:", ledger.catalog.shard(item.id()).0);
        }
        text + &in_order(lines)
    }
}
