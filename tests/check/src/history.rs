//! What happened in a run: the calls, the faults, and what those excuse.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use tao_model::{Address, Catalog, Shard, owner};
use tokio::time::Instant;

use crate::op::{Op, Outcome, Stamp};

/// Times count from the start of the run. No two of them are equal.
#[derive(Default)]
pub struct History {
    /// In the order of their ends.
    pub calls: Vec<Call>,
    pub events: Vec<(Duration, String)>,
    pub excuses: BTreeMap<Excuse, Vec<Range<Duration>>>,
    /// How far two leaders' clocks may differ.
    pub skew: Duration,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub stamp: Stamp,
    pub origin: Origin,
    pub span: Range<Duration>,
    pub op: Op,
    pub outcome: Outcome,
    /// An attempt may have been left on its way, and so may take effect at any later time.
    pub has_stray_attempt: bool,
}

/// Where a call went in.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub tier: String,
    /// `None` where `tao-client` chooses.
    pub follower: Option<Address>,
}

/// The cases that the promises leave out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// One of this tier's followers may be taken for down, so P2 takes a token.
    Failure(String),
    /// P3 is about one running follower.
    Restart(Address),
    /// P3 is about the shards that it serves, and it may not serve this one.
    NotServed(Address, Shard),
    /// A primary that was replaced by force is still answering for this shard.
    TwoPrimaries(Shard),
}

impl History {
    pub fn is_excused(&self, excuse: &Excuse, span: Range<Duration>) -> bool {
        let overlaps = |other: &Range<Duration>| other.start < span.end && span.start < other.end;
        self.excuses.get(excuse).is_some_and(|spans| spans.iter().any(overlaps))
    }

    /// How many calls were answered, if only with a refusal.
    pub fn answered(&self) -> usize {
        self.calls.iter().filter(|call| !call.was_cut_off()).count()
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = self.calls.iter().map(|call| (call.span.start, call.to_string()));
        f.write_str(&in_order(calls.chain(self.events.iter().cloned()).collect()))
    }
}

/// One line for each, with its time.
pub fn in_order(mut lines: Vec<(Duration, String)>) -> String {
    lines.sort_by_key(|(at, _)| *at);
    lines.iter().map(|(at, line)| format!("{:8.3} {line}\n", at.as_secs_f64())).collect()
}

impl Call {
    pub fn was_cut_off(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(reason) if reason.is_retryable())
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stamp, origin, span, op, outcome, .. } = self;
        let place = origin.follower.as_ref().map_or(origin.tier.as_str(), Address::as_str);
        write!(f, "#{stamp} at {place}: {op} = {outcome} (until {:.3})", span.end.as_secs_f64())
    }
}

pub struct Recorder {
    started: Instant,
    last: Cell<Duration>,
    history: RefCell<History>,
}

impl Recorder {
    pub fn new(started: Instant, skew: Duration) -> Self {
        Self {
            started,
            last: Cell::default(),
            history: History { skew, ..History::default() }.into(),
        }
    }

    /// Later than any time before, since virtual time stands still while things happen.
    pub fn now(&self) -> Duration {
        self.last.set(self.started.elapsed().max(self.last.get() + Duration::from_nanos(1)));
        self.last.get()
    }

    pub fn note(&self, event: impl Into<String>) {
        self.history.borrow_mut().events.push((self.now(), event.into()));
    }

    pub fn excuse(&self, span: Range<Duration>, excuse: Excuse) {
        self.history.borrow_mut().excuses.entry(excuse).or_default().push(span);
    }

    /// From now on, each follower is held to P3 only for shards that it owns by this layout too.
    pub fn excuse_unserved(&self, Catalog { layout, sharding, .. }: &Catalog) {
        for tier in &layout.tiers {
            for follower in tier.followers.iter().chain(&tier.gutter) {
                let others =
                    sharding.shards().filter(|it| owner(&tier.followers, *it) != Some(follower));
                for shard in others {
                    self.excuse(
                        self.now()..Duration::MAX,
                        Excuse::NotServed(follower.clone(), shard),
                    );
                }
            }
        }
    }

    pub(crate) fn record(&self, call: Call) {
        self.history.borrow_mut().calls.push(call);
    }

    pub fn finish(&self) -> History {
        self.history.take()
    }
}
