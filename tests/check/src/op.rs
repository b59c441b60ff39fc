//! What callers ask, and what they are told.

use std::fmt;
use std::time::Duration;

use tao_model::{
    Answer, Assoc, AssocKey, Atype, Fields, Id, Item, Object, Position, Query, Reason, Schema,
    Shard, Token, Value,
};

pub const STAMP: &str = "stamp";

/// The number of the call that wrote a value.
pub type Stamp = i64;

#[derive(Clone, Debug)]
pub enum Op {
    Write(Write),
    Read(Read),
}

#[derive(Clone, Copy, Debug)]
pub enum Write {
    AddObject(Id),
    /// Adds an object with an id of the cluster's choice.
    Allocate,
    Update {
        id: Id,
        expected: Option<Seen>,
    },
    DeleteObject(Id),
    AddAssoc {
        key: AssocKey,
        time: i64,
    },
    DeleteAssoc(AssocKey),
    ChangeType(AssocKey, Atype),
}

#[derive(Clone, Debug)]
pub struct Read {
    pub query: Query,
    pub freshness: Freshness,
    pub no_fill: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Freshness {
    Plain,
    AtLeast(Token),
    Within(Duration),
    Critical,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// `flag` is `created`, `deleted` or `changed`, and true for a write that has none of them.
    Wrote {
        flag: bool,
        new_id: Option<Id>,
        token: Token,
    },
    Saw(Sight),
    Failed(Reason),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sight {
    Object(Option<Seen>),
    Count(u64),
    Page { entries: Vec<Entry>, more: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seen {
    pub stamp: Stamp,
    pub version: u64,
}

/// Ordered as a list is, from its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub time: i64,
    pub id2: Id,
    pub stamp: Stamp,
}

/// A value without one gets a stamp that no write has.
pub fn stamp_of(value: Option<i64>) -> Stamp {
    value.unwrap_or(-1)
}

fn stamp_in(fields: &Fields) -> Stamp {
    let value = fields.decode().ok().and_then(|mut fields| fields.remove(STAMP));
    stamp_of(if let Some(Value::Int(stamp)) = value { Some(stamp) } else { None })
}

pub fn position_in(token: &Token, shard: Shard) -> Option<Position> {
    token.marks.iter().find(|mark| mark.shard == shard).map(|mark| mark.position)
}

impl Write {
    pub fn is_stamped(self) -> bool {
        !matches!(self, Self::DeleteObject(_) | Self::DeleteAssoc(_) | Self::ChangeType(..))
    }

    /// Every association that it may change, inverses included.
    pub fn sides(self, schema: &Schema) -> Vec<AssocKey> {
        let named = match self {
            Self::AddAssoc { key, .. } | Self::DeleteAssoc(key) => vec![key],
            Self::ChangeType(key, new) => vec![key, key.with_type(new)],
            _ => Vec::new(),
        };
        named.into_iter().flat_map(|key| schema.sides(key)).collect()
    }

    pub fn items(self, schema: &Schema) -> Vec<Item> {
        match self {
            Self::AddObject(id) | Self::Update { id, .. } | Self::DeleteObject(id) => {
                vec![Item::Object(id)]
            }
            _ => self.sides(schema).into_iter().map(|key| Item::List(key.list)).collect(),
        }
    }
}

impl From<&Object> for Seen {
    fn from(object: &Object) -> Self {
        Self { stamp: stamp_in(&object.fields), version: object.version.0 }
    }
}

impl From<&Assoc> for Entry {
    fn from(assoc: &Assoc) -> Self {
        Self { time: assoc.time, id2: assoc.id2, stamp: stamp_in(&assoc.fields) }
    }
}

impl From<Answer> for Sight {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Object(object) => Self::Object(object.as_ref().map(Seen::from)),
            Answer::Count(count) | Answer::Head { count, .. } => Self::Count(count),
            Answer::Page { assocs, more } => {
                Self::Page { entries: assocs.iter().map(Entry::from).collect(), more }
            }
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |key: &AssocKey| format!("{} -{}-> {}", key.list.id1, key.list.atype.0, key.id2);
        let Read { query, freshness, no_fill } = match self {
            Self::Read(read) => read,
            Self::Write(write) => {
                return match write {
                    Write::AddAssoc { key, time } => write!(f, "add {} at {time}", name(key)),
                    Write::DeleteAssoc(key) => write!(f, "delete {}", name(key)),
                    Write::ChangeType(key, new) => write!(f, "change {} to {}", name(key), new.0),
                    other => write!(f, "{other:?}"),
                };
            }
        };
        match query {
            Query::Range { window, .. } => write!(f, "range {}+{}", window.skip, window.limit),
            Query::Assocs { id2s, .. } => write!(f, "get {id2s:?}"),
            Query::Count(_) => write!(f, "count"),
            _ => write!(f, "get"),
        }?;
        match freshness {
            Freshness::AtLeast(token) => write!(f, ", at least {}", Marks(token)),
            other => write!(f, ", {other:?}"),
        }?;
        f.write_str(if *no_fill { ", no fill" } else { "" })
    }
}

struct Marks<'a>(&'a Token);

impl fmt::Display for Marks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.marks.iter().try_for_each(|mark| write!(f, "[{}:{}]", mark.shard.0, mark.position.0))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wrote { flag, token, .. } => write!(f, "{flag} {}", Marks(token)),
            Self::Saw(sight) => sight.fmt(f),
            Self::Failed(reason) => f.write_str(reason.into()),
        }
    }
}

impl fmt::Display for Sight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(None) => write!(f, "no object"),
            Self::Object(Some(Seen { stamp, version })) => write!(f, "#{stamp} version {version}"),
            Self::Count(count) => count.fmt(f),
            Self::Page { entries, more } => {
                let entries = entries.iter().map(|it| format!("{} #{}", it.id2, it.stamp));
                let all: Vec<_> = entries.chain(more.then(|| "...".into())).collect();
                write!(f, "[{}]", all.join(", "))
            }
        }
    }
}
