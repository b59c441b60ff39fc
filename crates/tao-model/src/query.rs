//! Reads and their answers. Followers, leaders and stores all take the same queries.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::{Assoc, Cursor, Id, Item, ListKey, Object, Position};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Object(Id),
    Count(ListKey),
    /// The first `len` entries with the count: what a cache keeps of a list. The answer stops
    /// early once its fields reach [`Query::HEAD_BYTES`].
    Head {
        list: ListKey,
        len: u32,
    },
    /// A page. The answer stops early once its fields reach the size of a reply.
    Range {
        list: ListKey,
        window: Window,
    },
    /// Particular entries. `id2s` is sorted and has no repeats.
    Assocs {
        list: ListKey,
        id2s: SmallVec<[Id; 2]>,
        span: TimeSpan,
    },
}

/// Of the entries that follow `after` and lie in `span`, skips `skip` and takes up to `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub after: Option<Cursor>,
    pub span: TimeSpan,
    pub skip: u64,
    pub limit: u32,
    /// Reads the list in the opposite order, which `after`, `skip` and the answer follow.
    pub oldest_first: bool,
}

/// Inclusive bounds on an association's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimeSpan {
    pub low: i64,
    pub high: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Object(Option<Object>),
    Count(u64),
    Head {
        assocs: Vec<Assoc>,
        count: u64,
    },
    /// Answers [`Query::Range`] and [`Query::Assocs`], in list order unless the window reverses it.
    Page {
        assocs: Vec<Assoc>,
        more: bool,
    },
}

/// An answer, and a position of its shard at which it is exactly right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub answer: Answer,
    pub position: Position,
}

/// Everything that a cache holds of one item, and the position at which it should be correct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub position: Position,
    /// An [`Answer::Object`] or an [`Answer::Head`].
    pub whole: Option<Answer>,
    /// Single associations by id2. `None` means that the association is cached as absent.
    pub singles: BTreeMap<Id, Option<Assoc>>,
}

impl Query {
    pub const HEAD_BYTES: usize = 3 << 19;

    #[inline]
    pub fn assocs(list: ListKey, id2s: impl IntoIterator<Item = u64>, span: TimeSpan) -> Self {
        let mut id2s: SmallVec<_> = id2s.into_iter().map(Id).collect();
        id2s.sort_unstable();
        id2s.dedup();
        id2s.shrink_to_fit();
        Self::Assocs { list, id2s, span }
    }

    /// Looks up the sorted `id2s` whatever their time, so that the answer holds for any bounds.
    pub fn any_time(list: ListKey, id2s: &[Id]) -> Self {
        Self::Assocs { list, id2s: id2s.into(), span: TimeSpan::ALL }
    }

    #[inline]
    pub fn item(&self) -> Item {
        match self {
            Self::Object(id) => Item::Object(*id),
            Self::Count(list)
            | Self::Head { list, .. }
            | Self::Range { list, .. }
            | Self::Assocs { list, .. } => Item::List(*list),
        }
    }
}

impl Answer {
    /// Roughly the memory that this takes.
    pub fn weight_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Object(object) => object.as_ref().map_or(0, |object| object.fields.len()),
                Self::Count(_) => 0,
                Self::Head { assocs, .. } | Self::Page { assocs, .. } => {
                    assocs.iter().map(|it| size_of::<Assoc>() + it.fields.len()).sum()
                }
            }
    }
}

impl Window {
    pub fn first(limit: u32) -> Self {
        Self { after: None, span: TimeSpan::ALL, skip: 0, limit, oldest_first: false }
    }

    pub fn oldest(limit: u32) -> Self {
        Self { oldest_first: true, ..Self::first(limit) }
    }

    /// The same entries in a list whose cursors are all [mirrored](Cursor::mirrored).
    #[must_use]
    pub fn mirrored(self) -> Self {
        let (after, span) = (
            self.after.map(Cursor::mirrored),
            TimeSpan { low: !self.span.high, high: !self.span.low },
        );
        Self { after, span, oldest_first: !self.oldest_first, ..self }
    }

    /// Whether an entry lies in the span and follows the cursor.
    pub fn admits(&self, entry: Cursor) -> bool {
        let follows = |after| if self.oldest_first { entry > after } else { entry < after };
        self.span.contains(entry.time) && self.after.is_none_or(follows)
    }

    /// The page of a whole list, whose entries are given newest first.
    pub fn page_of(&self, list: &[Assoc]) -> Answer {
        let mut inside: Vec<_> = list.iter().filter(|it| self.admits(it.cursor())).collect();
        if self.oldest_first {
            inside.reverse();
        }
        let mut rest = inside.into_iter().skip(self.skip.try_into().unwrap_or(usize::MAX));
        let assocs = rest.by_ref().take(self.limit as usize).cloned().collect();
        Answer::Page { assocs, more: rest.next().is_some() }
    }
}

impl TimeSpan {
    pub const ALL: Self = Self { low: i64::MIN, high: i64::MAX };

    pub fn new(low: Option<i64>, high: Option<i64>) -> Self {
        Self { low: low.unwrap_or(i64::MIN), high: high.unwrap_or(i64::MAX) }
    }

    pub fn contains(self, time: i64) -> bool {
        self.low <= time && time <= self.high
    }
}
