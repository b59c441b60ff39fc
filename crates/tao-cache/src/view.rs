//! An answer that borrows from the cache, so that a hit is copied once: into its reply.

use std::cmp::Reverse;
use std::{slice, vec};

use tao_model::{Answer, Assoc, AssocRef, Object, ObjectRef, Query, TimeSpan};

use crate::list::{EncodedAssocs, Entries};

/// The borrowed form of [`Answer`].
pub enum View<'a> {
    Object { object: Option<ObjectRef<'a>>, is_hot: bool },
    Count(u64),
    Head { assocs: Assocs<'a>, count: u64 },
    Page { assocs: Assocs<'a>, more: bool },
}

/// Entries in the order that the query asks for.
pub enum Assocs<'a> {
    Encoded(EncodedAssocs<'a>),
    Packed(Entries<'a>),
    /// The entries of a tail.
    Mirrored(Entries<'a>),
    Single(Option<AssocRef<'a>>),
    Picked(vec::IntoIter<AssocRef<'a>>),
    Fetched(slice::Iter<'a, Assoc>),
}

impl<'a> Iterator for Assocs<'a> {
    type Item = AssocRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<AssocRef<'a>> {
        match self {
            Self::Encoded(entries) => entries.next(),
            Self::Packed(entries) => entries.next(),
            Self::Mirrored(entries) => entries.next().map(AssocRef::mirrored),
            Self::Single(entry) => entry.take(),
            Self::Picked(entries) => entries.next(),
            Self::Fetched(entries) => entries.next().map(Assoc::borrowed),
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        match self {
            Self::Encoded(entries) => entries.size_hint(),
            Self::Packed(entries) | Self::Mirrored(entries) => entries.size_hint(),
            Self::Single(entry) => entry.iter().size_hint(),
            Self::Picked(entries) => entries.size_hint(),
            Self::Fetched(entries) => entries.size_hint(),
        }
    }
}

impl<'a> View<'a> {
    /// Borrows an answer that did not come from this cache.
    pub fn of(answer: &'a Answer, is_hot: bool) -> Self {
        let fetched = |assocs: &'a [Assoc]| Assocs::Fetched(assocs.iter());
        match answer {
            Answer::Object(object) => {
                Self::Object { object: object.as_ref().map(Object::borrowed), is_hot }
            }
            Answer::Count(count) => Self::Count(*count),
            Answer::Head { assocs, count } => Self::Head { assocs: fetched(assocs), count: *count },
            Answer::Page { assocs, more } => Self::Page { assocs: fetched(assocs), more: *more },
        }
    }

    #[inline]
    pub(crate) fn object(object: Option<&'a Object>) -> Self {
        Self::Object { object: object.map(Object::borrowed), is_hot: false }
    }

    /// The answer to any query on an empty list, or on an absent object.
    #[inline]
    pub(crate) fn nothing(query: &Query) -> Self {
        let assocs = Assocs::Single(None);
        match query {
            Query::Object(_) => Self::object(None),
            Query::Count(_) => Self::Count(0),
            Query::Head { .. } => Self::Head { assocs, count: 0 },
            Query::Range { .. } | Query::Assocs { .. } => Self::Page { assocs, more: false },
        }
    }

    #[inline]
    pub(crate) fn single(found: Option<AssocRef<'a>>, span: TimeSpan) -> Self {
        let assocs = Assocs::Single(found.filter(|entry| span.contains(entry.time)));
        Self::Page { assocs, more: false }
    }

    pub(crate) fn picked(mut found: Vec<AssocRef<'a>>, span: TimeSpan) -> Self {
        found.retain(|entry| span.contains(entry.time));
        found.sort_unstable_by_key(|entry| Reverse(entry.cursor()));
        Self::Page { assocs: Assocs::Picked(found.into_iter()), more: false }
    }

    pub fn into_answer(self) -> Answer {
        let owned = |assocs: Assocs<'_>| assocs.map(|entry| entry.owned()).collect();
        match self {
            Self::Object { object, .. } => Answer::Object(object.map(|object| object.owned())),
            Self::Count(count) => Answer::Count(count),
            Self::Head { assocs, count } => Answer::Head { assocs: owned(assocs), count },
            Self::Page { assocs, more } => Answer::Page { assocs: owned(assocs), more },
        }
    }
}
