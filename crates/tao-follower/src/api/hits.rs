//! Answers the plain hits of a message together, before its other operations are looked at.
//!
//! A pass parses up to [`PASS_OPERATIONS`] operations, prefetches their entries, and then copies
//! each entry into the reply. It takes the catalog once, and makes no allocation for a typical hit.
//! Whatever it leaves takes the general path of [`super::operation`], which gives the same replies.

use std::ops::Range;

use tao_cache::{Now, View};
use tao_model::limits;
use tao_proto::Frames;
use tao_rpc::budget::SMALL_REPLY_BYTES;

use super::operation::RequestContext;
use crate::read::{plain, render};

pub const PASS_OPERATIONS: usize = 64;
/// A pass leaves the operations whose outcomes would take it beyond this.
pub const PASS_BYTES: usize = 128 << 10;
/// With fewer operations, there are too few memory stalls for prefetching to overlap.
const MIN_PREFETCHED: usize = 4;

impl RequestContext {
    /// Appends the outcomes of the plain hits in a range of operations, in at most `max_bytes`.
    /// `note` gets each operation's index and the size of its outcome, which is 0 if it was left.
    #[inline]
    pub fn answer_hits(
        &self,
        (operations, range): (&Frames, Range<usize>),
        now: Now,
        (out, max_bytes): (&mut Vec<u8>, usize),
        mut note: impl FnMut(usize, usize),
    ) {
        let (catalog, end) = (&**self.cache.catalog(), out.len() + max_bytes);
        let mut items = Vec::with_capacity(range.len());
        let parse = |index| {
            let tagged = plain::parse(operations.get(index), catalog);
            items.extend(tagged.as_ref().map(|it| (it.read.shard, it.read.query.item())));
            tagged
        };
        let reads: Vec<_> = range.clone().map(parse).collect();
        if items.len() >= MIN_PREFETCHED {
            self.cache.local().prefetch(&items);
        }
        // A page's size is only known once it is rendered. A pass wastes that work at most once.
        let mut has_discarded = false;
        for (index, tagged) in range.zip(&reads) {
            let start = out.len();
            if let Some(tagged) = tagged.as_ref().filter(|_| !has_discarded) {
                let fits = |bytes| {
                    start + bytes <= end
                        && (bytes <= SMALL_REPLY_BYTES || self.call.account.has_room(bytes))
                };
                let show = |view: View<'_>| {
                    fits(render::expected_bytes(&view))
                        && render::outcome(out, &catalog.schema, tagged, view, limits::REPLY_BYTES)
                            .is_ok()
                        && fits(out.len() - start)
                };
                if !self.local.try_hit(catalog, &tagged.read, now, show) {
                    has_discarded = out.len() - start > SMALL_REPLY_BYTES;
                    out.truncate(start);
                }
            }
            note(index, out.len() - start);
        }
    }
}

#[cfg(test)]
mod tests;
