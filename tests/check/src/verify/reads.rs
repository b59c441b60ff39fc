//! P2, P3, P4 and P7: each read must show a state that its item has had, and no older one than its
//! promises allow. An error that was cached, or taken for an absence, shows as such a state.
//!
//! Where several states give the same answer, the oldest that is allowed is taken as the one seen,
//! which binds later reads least.

use std::collections::BTreeMap;
use std::time::Duration;

use tao_model::{Item, Mark, Position, Reason, Shard};

use super::{Verdict, Violation};
use crate::op::{Freshness, Op, Outcome, Read, Sight, position_in};
use crate::{Call, Excuse, History, Ledger};

pub fn verify(history: &History, ledger: &Ledger) -> Verdict {
    let mut items = BTreeMap::<Item, Vec<&Call>>::new();
    for call in &history.calls {
        let touched = match &call.op {
            Op::Write(write) => write.items(&ledger.catalog.schema),
            Op::Read(read) => vec![read.query.item()],
        };
        touched.into_iter().for_each(|item| items.entry(item).or_default().push(call));
    }
    items.into_iter().try_for_each(|(item, calls)| {
        let shard = ledger.catalog.shard(item.id());
        let mut judge =
            Judge { history, ledger, item, shard, writes: Vec::new(), reads: Vec::new() };
        calls.into_iter().try_for_each(|call| judge.take(call))
    })
}

/// Takes one item's calls in the order of their ends.
struct Judge<'a> {
    history: &'a History,
    ledger: &'a Ledger,
    item: Item,
    shard: Shard,
    /// Each with the index of the state that it left, or saw.
    writes: Vec<(&'a Call, usize)>,
    reads: Vec<(&'a Call, usize)>,
}

/// The index of the oldest state that a promise allows, and why.
type Floor = (usize, &'static str, String);

impl<'a> Judge<'a> {
    fn take(&mut self, call: &'a Call) -> Verdict {
        match (&call.op, &call.outcome) {
            (Op::Write(_), Outcome::Wrote { token, .. }) => {
                let position = position_in(token, self.shard).unwrap_or_default();
                self.writes.push((call, self.ledger.index_at(self.item, position)));
            }
            (Op::Read(read), Outcome::Saw(sight)) => {
                self.reads.push((call, self.place(call, read, sight)?));
            }
            (Op::Read(read), Outcome::Failed(Reason::TokenLost)) => {
                let is_lost = self.token_position(read).is_some_and(|at| self.is_lost(at));
                if !is_lost && !self.has_two_primaries(call) {
                    return Err(self.violation(call, "P4", "a sound token was called lost"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn place(&self, call: &Call, read: &Read, sight: &Sight) -> Result<usize, Violation> {
        let states = self.ledger.timeline(self.item);
        let is_shown = |index: &usize| {
            states[*index].since <= call.span.end && states[*index].answer(&read.query) == *sight
        };
        let floor = self.floors(call, read).into_iter().max_by_key(|(index, ..)| *index);
        let (oldest, promise, why) = floor.unwrap_or_default();
        let Some(index) = (oldest..states.len()).find(is_shown) else {
            return Err(match (0..oldest).any(|index| is_shown(&index)) {
                true => self.violation(call, promise, &why),
                false => self.violation(call, "P7", "a read shows what never was"),
            });
        };
        if self.token_position(read).is_some_and(|at| self.is_lost(at))
            && self
                .ledger
                .forks
                .get(&self.shard)
                .is_some_and(|it| states[index].position >= it.gap.until)
        {
            return Err(self.violation(call, "P4", "a read went ahead without its token's write"));
        }
        Ok(index)
    }

    fn floors(&self, call: &Call, read: &Read) -> Vec<Floor> {
        let (history, started) = (self.history, call.span.start);
        let newest = |calls: &[(&Call, usize)],
                      promise,
                      verb: &str,
                      binds: &dyn Fn(&Call) -> bool| {
            let earlier =
                calls.iter().filter(|(other, _)| other.span.end < started && binds(other));
            let (other, index) = earlier.max_by_key(|(_, index)| *index)?;
            Some((*index, promise, format!("a read is older than what #{} {verb}", other.stamp)))
        };
        let since = |other: &Call| other.span.start..call.span.end;
        let failure = Excuse::Failure(call.origin.tier.clone());
        let own_tier = newest(&self.writes, "P2", "wrote", &|write| {
            write.origin.tier == call.origin.tier && !history.is_excused(&failure, since(write))
        });
        let own_follower = call.origin.follower.as_ref().and_then(|follower| {
            let excuses = [
                Excuse::Restart(follower.clone()),
                Excuse::NotServed(follower.clone(), self.shard),
            ];
            let is_unbroken = |other: &Call| {
                other.origin == call.origin
                    && !excuses.iter().any(|excuse| history.is_excused(excuse, since(other)))
            };
            let (read, written) = (
                newest(&self.reads, "P3", "saw", &is_unbroken),
                newest(&self.writes, "P2", "wrote", &is_unbroken),
            );
            read.max(written)
        });
        let asked = self.bound(read).filter(|_| !self.has_two_primaries(call)).and_then(|bound| {
            newest(&self.writes, "P4", "wrote", &|write| write.span.end + bound < started)
        });
        let token = self.token_position(read).map(|position| {
            (
                self.ledger.index_at(self.item, position),
                "P4",
                "a read is older than its token".into(),
            )
        });
        [own_tier, own_follower, asked, token].into_iter().flatten().collect()
    }

    /// How long ago a write may have been acknowledged, and yet be missed.
    fn bound(&self, read: &Read) -> Option<Duration> {
        let of_type = match self.item {
            Item::List(list) => {
                self.ledger.catalog.schema.assoc_type(list.atype).ok()?.max_staleness
            }
            Item::Object(_) => None,
        };
        let asked = match read.freshness {
            Freshness::Critical => return Some(Duration::ZERO),
            Freshness::Within(bound) => Some(bound),
            Freshness::Plain | Freshness::AtLeast(_) => None,
        };
        asked.into_iter().chain(of_type).min().map(|bound| bound + self.history.skew)
    }

    fn token_position(&self, read: &Read) -> Option<Position> {
        let Freshness::AtLeast(token) = &read.freshness else { return None };
        position_in(token, self.shard)
    }

    fn is_lost(&self, position: Position) -> bool {
        self.ledger.is_lost(Mark { shard: self.shard, position })
    }

    fn has_two_primaries(&self, call: &Call) -> bool {
        self.history.is_excused(&Excuse::TwoPrimaries(self.shard), call.span.clone())
    }

    fn violation(&self, call: &Call, promise: &'static str, why: &str) -> Violation {
        Violation::by(call, Some(self.item), promise, why)
    }
}
