//! The rows of background jobs.
//!
//! A job is stored as an association of a type that callers cannot name, on the shard that it works
//! on. Each shard has one list for each kind of job. A job's `id2` is the id that it works on, and
//! its time is when it is due. So the index on time finds what is due, the log tells every leader of
//! a new job, and a rebalance moves jobs like any other rows.

use std::time::Duration;

use crate::{AssocKey, Atype, Corrupt, FieldMap, Fields, Id, ListKey, Shard, Sharding, Value};

/// The stored type numbers. Those of the schema stay below [`TYPE_NUMBERS`].
const PURGE: u16 = 0x4000;
const BACKFILL: u16 = 0x4001;
const OBJECT_TIMER: u16 = 0x4002;
const FIRST_LIST_TIMER: u16 = 0x5000;

/// How many types of one kind a cluster can have over its whole life, dropped ones included.
pub const TYPE_NUMBERS: u16 = 0x1000;

/// When an item of this age limit expires, in Unix milliseconds.
pub fn expiry_ms(time_ms: i64, expires_after: Duration) -> i64 {
    time_ms.saturating_add(expires_after.as_millis() as i64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// Deletes every list of an id.
    Purge,
    /// Brings a shard's rows in line with a new schema.
    Backfill,
    /// Is due when an object expires.
    ObjectTimer,
    /// Is due when a list's oldest entry expires, or at once if the list is over its cap.
    ListTimer(Atype),
}

impl JobKind {
    pub fn of(Atype(number): Atype) -> Option<Self> {
        match number {
            PURGE => Some(Self::Purge),
            BACKFILL => Some(Self::Backfill),
            OBJECT_TIMER => Some(Self::ObjectTimer),
            _ => number.checked_sub(FIRST_LIST_TIMER).map(|it| Self::ListTimer(Atype(it))),
        }
    }

    /// The list of a shard's jobs of this kind.
    pub fn list(self, shard: Shard, sharding: Sharding) -> ListKey {
        let number = match self {
            Self::Purge => PURGE,
            Self::Backfill => BACKFILL,
            Self::ObjectTimer => OBJECT_TIMER,
            Self::ListTimer(atype) => FIRST_LIST_TIMER.saturating_add(atype.0),
        };
        ListKey { id1: Self::list_id(shard, sharding), atype: Atype(number) }
    }

    /// The `id1` of all of a shard's lists of jobs.
    pub fn list_id(shard: Shard, sharding: Sharding) -> Id {
        sharding.allocate(shard, 0)
    }

    /// The row of the job that works on `id`.
    pub fn row(self, id: Id, sharding: Sharding) -> AssocKey {
        AssocKey { list: self.list(sharding.shard(id), sharding), id2: id }
    }
}

/// The fields of a purge or a backfill. They are stored by name, so a release may add more.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    /// Grows with every write to the row. A step commits only if it is unchanged.
    pub step: i64,
    /// The rows that the job has dealt with.
    pub rows: u64,
    /// The random number of the leader that took the last step.
    pub runner: u64,
    /// Why the last step was refused, or empty.
    pub problem: String,
    /// For a backfill: its [round](crate::schema::Backfill::round), how many of the round's types
    /// are done, and the ids of the last row that it has dealt with in the next type.
    pub round: u64,
    pub types_done: u64,
    pub after: Option<(Id, Id)>,
}

impl Progress {
    /// The progress to store next. The step follows the clock, so that a later job for the same id
    /// does not repeat the steps of an earlier one.
    #[must_use]
    pub fn next(self, now_ms: i64) -> Self {
        Self { step: self.step.saturating_add(1).max(now_ms), ..self }
    }

    /// The field that a step requires to be unchanged.
    pub fn guard(&self) -> FieldMap {
        [("step".into(), Value::Int(self.step))].into()
    }

    pub fn encode(&self) -> Fields {
        let after = self.after.into_iter().flat_map(|(id1, id2)| [("id1", id1.0), ("id2", id2.0)]);
        let numbers = [
            ("rows", self.rows),
            ("runner", self.runner),
            ("round", self.round),
            ("types", self.types_done),
        ];
        let mut fields = self.guard();
        let numbers = numbers.into_iter().chain(after);
        fields.extend(numbers.map(|(name, it)| (name.into(), Value::Int(it.cast_signed()))));
        fields.insert("problem".into(), Value::String(self.problem.clone()));
        Fields::encode(fields)
    }

    pub fn decode(fields: &Fields) -> Result<Self, Corrupt> {
        let fields = fields.decode()?;
        let number = |name| {
            if let Some(Value::Int(it)) = fields.get(name) {
                Some(it.cast_unsigned())
            } else {
                None
            }
        };
        let [step, rows, runner, round, types_done] =
            ["step", "rows", "runner", "round", "types"].map(|name| number(name).unwrap_or(0));
        let problem = if let Some(Value::String(it)) = fields.get("problem") {
            it.clone()
        } else {
            String::new()
        };
        let after = number("id1").map(Id).zip(number("id2").map(Id));
        Ok(Self { step: step.cast_signed(), rows, runner, problem, round, types_done, after })
    }
}
