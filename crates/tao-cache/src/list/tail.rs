//! A long list's tail: its oldest entries.
//!
//! A tail is the [head](Head) of the list with every cursor mirrored, so it shares the head's code.

use tao_model::{Assoc, AssocChange, AssocKey, AssocRef, Cursor, ListKey, Query, Window};

use super::Head;
use crate::{Assocs, View};

#[derive(Clone)]
pub struct Tail(Head);

impl Tail {
    /// `oldest` is the list's first page from its oldest end.
    pub fn new(oldest: &[Assoc], has_more: bool) -> Self {
        let entries: Vec<_> = oldest.iter().map(|it| it.borrowed().mirrored()).collect();
        // A page has no count, and a tail only needs to know whether the list goes on.
        Self(Head::new(&entries, if has_more { u64::MAX } else { entries.len() as u64 }))
    }

    /// Whether the answer to a query makes a tail.
    pub fn is_made_by(query: &Query) -> bool {
        matches!(query, Query::Range { window, .. } if *window == Window::oldest(window.limit))
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    /// The list as a head, if the tail has all of it.
    pub fn as_whole_list(&self) -> Option<Head> {
        let entries =
            || self.0.entries(0, self.0.len()).map(AssocRef::mirrored).collect::<Vec<_>>();
        self.0
            .is_complete()
            .then(|| Head::new(&Vec::from_iter(entries().into_iter().rev()), self.0.len() as u64))
    }

    /// The page for a window that reads oldest first, if it lies inside the tail.
    pub fn page(&self, window: &Window) -> Option<View<'_>> {
        let (entries, more) = self.0.page(&window.mirrored())?;
        Some(View::Page { assocs: Assocs::Mirrored(entries), more })
    }

    pub fn apply(&mut self, change: &AssocChange) {
        let mirrored = |time| Cursor { time, id2: change.key.id2 }.mirrored();
        let id2 = mirrored(0).id2;
        self.0.apply(&AssocChange {
            key: AssocKey { id2, ..change.key },
            old_time: change.old_time.map(|time| mirrored(time).time),
            new: change.new.as_ref().map(|new| Assoc {
                id2,
                time: mirrored(new.time).time,
                fields: new.fields.clone(),
            }),
            ..*change
        });
    }

    pub fn trim(&mut self, max_bytes: usize) {
        self.0.trim(max_bytes);
    }

    /// What to fetch for a window that `tail` could not answer.
    pub fn plan(tail: Option<&Self>, list: ListKey, window: &Window) -> Query {
        let mirrored = Query::Range { list, window: window.mirrored() };
        Self::unmirror(Head::plan(tail.map(|it| &it.0), list, &mirrored))
    }

    /// The query that fetches the tail anew.
    pub fn refresh(&self, list: ListKey) -> Query {
        Self::unmirror(Head::refresh(list, self.0.len()))
    }

    fn unmirror(query: Query) -> Query {
        match query {
            Query::Head { list, len } => Query::Range { list, window: Window::oldest(len) },
            Query::Range { list, window } => Query::Range { list, window: window.mirrored() },
            other => other,
        }
    }
}
