//! A whole short list, kept as the bytes of its reply, so that a hit is one copy.
//!
//! The first byte is the number of entries. The entries follow in list order, each encoded as the
//! public API's `assocs` field. An entry always has its id2 and its time, even if they are zero.

use prost::encoding::{encode_varint, encoded_len_varint};
use tao_model::{AssocRef, Id, Query, TimeSpan, Window};

use super::{EncodedAssocs, Head};
use crate::{Assocs, View};

/// Beyond these, a search by id2 or time is slow, and packed chunks are much smaller.
const MAX_LEN: usize = 64;
const MAX_BYTES: usize = 4 << 10;

/// The protobuf keys of `assocs`, and of an `Assoc`'s `id2` and `time`.
const ASSOC_KEY: u8 = 0x0a;
const ID2_KEY: u8 = 0x08;
const TIME_KEY: u8 = 0x10;

#[derive(Clone, Copy)]
pub struct Short<'a>(pub &'a [u8]);

impl<'a> Short<'a> {
    /// `None` unless the head is a whole list, and short.
    pub fn encode(head: &Head) -> Option<Vec<u8>> {
        if head.len() as u64 != head.count()
            || head.len() > MAX_LEN
            || head.field_bytes() > MAX_BYTES
        {
            return None;
        }
        let mut out = Vec::with_capacity(1 + 25 * head.len() + head.field_bytes());
        out.push(head.len() as u8);
        for AssocRef { id2, time, fields } in head.entries(0, head.len()) {
            let numbers = [(ID2_KEY, id2.0), (TIME_KEY, time.cast_unsigned())];
            let number_bytes: usize = numbers.iter().map(|(_, n)| 1 + encoded_len_varint(*n)).sum();
            out.push(ASSOC_KEY);
            encode_varint((number_bytes + fields.len()) as u64, &mut out);
            for (key, number) in numbers {
                out.push(key);
                encode_varint(number, &mut out);
            }
            out.extend_from_slice(fields);
        }
        Some(out)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.first().map_or(0, |len| usize::from(*len))
    }

    pub fn to_head(self) -> Head {
        Head::new(&self.entries().collect::<Vec<_>>(), self.len() as u64)
    }

    /// A short list answers every query on it.
    #[inline]
    pub fn answer(self, query: &Query) -> Option<View<'a>> {
        let (all, count) = (self.entries(), self.len() as u64);
        Some(match query {
            Query::Object(_) => return None,
            Query::Count(_) => View::Count(count),
            Query::Head { len, .. } => {
                View::Head { assocs: Assocs::Encoded(all.split((*len).into(), |_| true).0), count }
            }
            Query::Range { window, .. }
                if *window == Window::first(window.limit) && count <= window.limit.into() =>
            {
                View::Page { assocs: Assocs::Encoded(all), more: false }
            }
            Query::Range { window, .. } if window.oldest_first => self.page_from_end(window),
            Query::Range { window, .. } => self.page(window),
            Query::Assocs { id2s, span, .. } => self.pick(id2s, *span),
        })
    }

    #[inline]
    fn entries(self) -> EncodedAssocs<'a> {
        EncodedAssocs(self.0.get(1..).unwrap_or_default())
    }

    fn page_from_end(self, window: &Window) -> View<'a> {
        let mut entries: Vec<_> = self.entries().filter(|it| window.admits(it.cursor())).collect();
        entries
            .truncate(entries.len().saturating_sub(window.skip.try_into().unwrap_or(usize::MAX)));
        entries.reverse();
        let more = entries.len() > window.limit as usize;
        entries.truncate(window.limit as usize);
        View::Page { assocs: Assocs::Picked(entries.into_iter()), more }
    }

    fn page(self, &Window { after, span, skip, limit, .. }: &Window) -> View<'a> {
        let is_before =
            |it: AssocRef<'_>| it.time > span.high || after.is_some_and(|at| it.cursor() >= at);
        let is_inside = |entry: AssocRef<'_>| entry.time >= span.low;
        let (_, rest) = self.entries().split(u64::MAX, is_before);
        let (page, mut rest) = rest.split(skip, is_inside).1.split(limit.into(), is_inside);
        View::Page { assocs: Assocs::Encoded(page), more: rest.next().is_some_and(is_inside) }
    }

    fn pick(self, id2s: &[Id], span: TimeSpan) -> View<'a> {
        let is_wanted = |entry: &AssocRef<'_>| id2s.binary_search(&entry.id2).is_ok();
        match id2s {
            [id2] => View::single(self.entries().find(|entry| entry.id2 == *id2), span),
            _ => View::picked(self.entries().filter(is_wanted).collect(), span),
        }
    }
}
