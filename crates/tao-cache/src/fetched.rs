//! A fetched answer, from which the readers who waited for it are served.
//!
//! The readers cannot retry the cache: it may have declined the item, or already evicted it.

use tao_model::{Answer, Assoc, Object, Position, Query, Reading};

use crate::list::{Head, Tail};
use crate::{Assocs, View};

pub struct Fetched {
    pub(crate) query: Query,
    pub(crate) content: Content,
    /// Set if the content is the first page from a list's oldest end.
    pub(crate) tail: Option<Tail>,
    pub(crate) position: Position,
}

pub(crate) enum Content {
    Object(Option<Object>),
    Count(u64),
    Head(Head),
    Page { assocs: Vec<Assoc>, more: bool },
}

impl Fetched {
    pub(crate) fn new(query: Query, reading: Reading) -> Self {
        let content = match reading.answer {
            Answer::Object(object) => Content::Object(object),
            Answer::Count(count) => Content::Count(count),
            Answer::Head { assocs, count } => {
                let entries: Vec<_> = assocs.iter().map(Assoc::borrowed).collect();
                Content::Head(Head::new(&entries, count))
            }
            Answer::Page { assocs, more } => Content::Page { assocs, more },
        };
        let tail = match &content {
            Content::Page { assocs, more } if Tail::is_made_by(&query) => {
                Some(Tail::new(assocs, *more))
            }
            _ => None,
        };
        Self { query, content, tail, position: reading.position }
    }

    /// The latest position at which the answer is known to be right.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The answer to a query on the same item, if it can be derived from the fetched answer.
    pub fn answer(&self, query: &Query) -> Option<View<'_>> {
        match (&self.content, query) {
            (Content::Object(object), Query::Object(_)) => Some(View::object(object.as_ref())),
            (Content::Count(count), Query::Count(_)) => Some(View::Count(*count)),
            (Content::Head(head), _) => head.answer(query),
            (Content::Page { assocs, more }, _) if *query == self.query => {
                Some(View::Page { assocs: Assocs::Fetched(assocs.iter()), more: *more })
            }
            (Content::Page { .. }, Query::Range { window, .. }) if window.oldest_first => {
                self.tail.as_ref()?.page(window)
            }
            (Content::Page { assocs, .. }, Query::Assocs { list, id2s, span }) => {
                let unbounded = Query::any_time(*list, id2s);
                (self.query == unbounded)
                    .then(|| View::picked(assocs.iter().map(Assoc::borrowed).collect(), *span))
            }
            // The caller then fetches its own answer, so a new kind of query is safe here.
            (Content::Object(_) | Content::Count(_) | Content::Page { .. }, _) => None,
        }
    }
}
