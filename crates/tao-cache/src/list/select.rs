//! Which queries a head can answer, and what to fetch when it cannot.

use tao_model::{AssocRef, Id, ListKey, Query, TimeSpan, Window};

use super::{Entries, Head};
use crate::{Assocs, View};

/// A first fetch brings at least this many entries, which is the whole of nearly every list.
const FIRST_LEN: usize = 128;

impl Head {
    /// The answer to a query on this list, if it can be derived from the head.
    #[inline]
    pub fn answer(&self, query: &Query) -> Option<View<'_>> {
        match query {
            Query::Object(_) => None,
            Query::Count(_) => Some(View::Count(self.count())),
            Query::Head { len, .. } => {
                let len = *len as usize;
                (self.len() >= len || self.is_complete() || self.is_heavy()).then(|| View::Head {
                    assocs: Assocs::Packed(self.entries(0, len)),
                    count: self.count(),
                })
            }
            Query::Range { window, .. } if window.oldest_first => {
                self.is_complete().then(|| self.page_from_end(window))
            }
            Query::Range { window, .. } => self
                .page(window)
                .map(|(entries, more)| View::Page { assocs: Assocs::Packed(entries), more }),
            Query::Assocs { id2s, span, .. } if id2s.len() == 1 => {
                let found = self.find_one(id2s[0]);
                (found.is_some() || self.covers(*span)).then(|| View::single(found, *span))
            }
            Query::Assocs { id2s, span, .. } => {
                let found = self.find(id2s);
                (found.len() == id2s.len() || self.covers(*span))
                    .then(|| View::picked(found, *span))
            }
        }
    }

    pub fn whole(&self) -> View<'_> {
        View::Head { assocs: Assocs::Packed(self.entries(0, self.len())), count: self.count() }
    }

    fn find_one(&self, id2: Id) -> Option<AssocRef<'_>> {
        let mut chunks = self.chunks().iter().map(|chunk| chunk.rows());
        chunks.find_map(|rows| Some(rows.get((0..rows.len()).find(|at| rows.id2(*at) == id2)?)))
    }

    /// The cached entries whose id2 is in the sorted `id2s`, in list order.
    pub fn find(&self, id2s: &[Id]) -> Vec<AssocRef<'_>> {
        let mut found = Vec::new();
        for rows in self.chunks().iter().map(|chunk| chunk.rows()) {
            if found.len() == id2s.len() {
                break;
            }
            let wanted = (0..rows.len()).filter(|&i| id2s.binary_search(&rows.id2(i)).is_ok());
            found.extend(wanted.map(|index| rows.get(index)));
        }
        found
    }

    /// True if no entry in `span` can lie beyond the head.
    #[inline]
    fn covers(&self, span: TimeSpan) -> bool {
        self.is_complete() || span.high < span.low || self.last().is_some_and(|c| c.time < span.low)
    }

    /// The page for a window that reads oldest first. The head must be the whole list.
    fn page_from_end(&self, window: &Window) -> View<'_> {
        let first = self.rank(|cursor| cursor.time > window.span.high);
        let end = self.rank(|cursor| {
            cursor.time >= window.span.low && window.after.is_none_or(|after| cursor > after)
        });
        let left =
            end.saturating_sub(first).saturating_sub(window.skip.try_into().unwrap_or(usize::MAX));
        let len = left.min(window.limit as usize);
        let mut entries: Vec<_> = self.entries(first + left - len, len).collect();
        entries.reverse();
        View::Page { assocs: Assocs::Picked(entries.into_iter()), more: len < left }
    }

    /// The entries of a window that reads newest first, and whether more follow.
    #[inline]
    pub(super) fn page(&self, window: &Window) -> Option<(Entries<'_>, bool)> {
        let first = self.start_of(window);
        let stop = first.saturating_add(window.limit as usize);
        let end = match window.span.low {
            i64::MIN => self.len(),
            low => self.rank(|cursor| cursor.time >= low),
        };
        let more = if stop < end {
            true
        } else if self.covers(window.span) || first as u64 >= self.count() {
            false
        } else if stop == end && first < end && window.span.low == i64::MIN {
            // The page ends with the head, and the count says that the list goes on.
            true
        } else {
            return None;
        };
        Some((self.entries(first, stop.min(end).saturating_sub(first)), more))
    }

    /// The index of a window's first entry. Only a lower bound if it is beyond the head.
    #[inline]
    fn start_of(&self, window: &Window) -> usize {
        let passed = match (window.after, window.span.high) {
            (None, i64::MAX) => 0,
            (after, high) => self.rank(|c| c.time > high || after.is_some_and(|after| c >= after)),
        };
        passed.saturating_add(window.skip.try_into().unwrap_or(usize::MAX))
    }

    /// What to fetch for a query that `head` could not answer.
    pub fn plan(head: Option<&Self>, list: ListKey, query: &Query) -> Query {
        let grow = |needed: usize| {
            let len = needed.max(head.map_or(0, Self::len) * 4).clamp(FIRST_LEN, Self::MAX_LEN);
            Query::Head { list, len: len.next_power_of_two() as u32 }
        };
        let can_grow = head.is_none_or(Self::can_grow);
        match query {
            Query::Range { window, .. } => {
                let first = head
                    .map_or(window.skip.try_into().unwrap_or(usize::MAX), |h| h.start_of(window));
                let needed = first.saturating_add(window.limit as usize);
                // Most lists are short, whatever the limit: fetch a small head to learn the count.
                let needed = match head {
                    Some(head) => needed.min(head.count().try_into().unwrap_or(usize::MAX)),
                    None if needed > Self::MAX_LEN => 0,
                    None => needed,
                };
                if can_grow && needed <= Self::MAX_LEN { grow(needed) } else { query.clone() }
            }
            Query::Assocs { id2s, span, .. } => match head {
                None => grow(0),
                Some(head) if can_grow && head.count() <= Self::MAX_LEN as u64 => {
                    grow(head.count() as usize)
                }
                // A longer head may reach the time bound, and then answers for every id2.
                Some(_) if can_grow && span.low != i64::MIN => grow(0),
                Some(_) => Query::any_time(list, id2s),
            },
            Query::Object(_) | Query::Count(_) | Query::Head { .. } => query.clone(),
        }
    }

    /// The query that fetches a head of `len` entries anew.
    pub fn refresh(list: ListKey, len: usize) -> Query {
        let len = len.clamp(FIRST_LEN, Self::MAX_LEN).next_power_of_two();
        Query::Head { list, len: len as u32 }
    }
}
