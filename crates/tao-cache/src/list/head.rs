//! A list's head: its newest entries, together with the count of the whole list.

use std::slice;

use tao_model::{AssocChange, AssocRef, Cursor, Query};

use super::chunk::{Chunk, Rows};
use crate::share::allocated;

/// The first [`Self::len`] entries of a list of [`Self::count`], with none missing in between.
#[derive(Clone, Default)]
pub struct Head {
    chunks: Vec<Chunk>,
    count: u64,
    len: usize,
    field_bytes: usize,
    chunk_bytes: usize,
}

impl Head {
    /// Larger than a type's default `limit`, so that the largest first page can be a hit.
    pub const MAX_LEN: usize = 8192;

    pub fn new(entries: &[AssocRef<'_>], count: u64) -> Self {
        let mut head = Self { count, ..Self::default() };
        head.replace(0..0, Chunk::pack_all(entries).collect());
        head
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn field_bytes(&self) -> usize {
        self.field_bytes
    }

    #[inline]
    pub fn is_complete(&self) -> bool {
        self.len() as u64 >= self.count()
    }

    /// False if a fetch for more entries would bring none.
    pub fn can_grow(&self) -> bool {
        !self.is_complete() && self.len() < Self::MAX_LEN && !self.is_heavy()
    }

    pub(super) fn is_heavy(&self) -> bool {
        self.field_bytes >= Query::HEAD_BYTES
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(self.chunks.capacity() * size_of::<Chunk>()) + self.chunk_bytes
    }

    #[inline]
    pub(super) fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    pub(super) fn last(&self) -> Option<Cursor> {
        self.chunks().last().map(last_cursor)
    }

    /// How many leading entries satisfy `is_before`, which must hold for a prefix.
    pub(super) fn rank(&self, is_before: impl Fn(Cursor) -> bool) -> usize {
        let chunks = self.chunks();
        let (before, rest) = chunks.split_at(chunks.partition_point(|c| is_before(last_cursor(c))));
        let within = rest.first().map_or(0, |chunk| chunk.rows().rank(is_before));
        before.iter().map(Chunk::len).sum::<usize>() + within
    }

    #[inline]
    pub(super) fn entries(&self, mut skip: usize, take: usize) -> Entries<'_> {
        let mut chunks = self.chunks().iter();
        let mut rows = Rows::default();
        for chunk in chunks.by_ref().take_while(|_| take > 0) {
            if skip < chunk.len() {
                rows = chunk.rows();
                break;
            }
            skip -= chunk.len();
        }
        Entries { chunks, rows, index: skip, left: take }
    }

    /// Applies one change to the list, copying only the chunks that it touches.
    pub fn apply(&mut self, change: &AssocChange) {
        let was_complete = self.is_complete();
        if let Some(time) = change.old_time {
            self.remove(Cursor { time, id2: change.key.id2 });
        }
        // An entry past an incomplete head is skipped: uncached entries may precede it.
        if let Some(new) = &change.new
            && (was_complete || self.last().is_some_and(|last| new.cursor() > last))
        {
            self.insert(new.borrowed());
        }
        self.count = change.count;
    }

    /// Drops trailing chunks that exceed `max_bytes` or the size limits of a head.
    pub fn trim(&mut self, max_bytes: usize) {
        while let Some(last) = self.chunks.last().map(Chunk::rows)
            && (self.heap_bytes() > max_bytes
                || self.len - last.len() >= Self::MAX_LEN
                || self.field_bytes - last.field_bytes() >= Query::HEAD_BYTES)
        {
            self.replace(self.chunks.len() - 1..self.chunks.len(), Vec::new());
        }
    }

    fn insert(&mut self, entry: AssocRef<'_>) {
        let Some(last) = self.chunks.len().checked_sub(1) else {
            return self.replace(0..0, Chunk::repack(&[entry]));
        };
        let index = self.chunk_of(entry.cursor()).min(last);
        let mut entries: Vec<_> = self.chunks[index].rows().iter().collect();
        entries.insert(entries.partition_point(|e| e.cursor() > entry.cursor()), entry);
        self.replace(index..index + 1, Chunk::repack(&entries));
    }

    fn remove(&mut self, cursor: Cursor) {
        let index = self.chunk_of(cursor);
        let Some(chunk) = self.chunks.get(index) else { return };
        let entries: Vec<_> = chunk.rows().iter().filter(|e| e.cursor() != cursor).collect();
        self.replace(index..index + 1, Chunk::repack(&entries));
    }

    fn chunk_of(&self, cursor: Cursor) -> usize {
        self.chunks.partition_point(|chunk| last_cursor(chunk) > cursor)
    }

    /// Every chunk is added or removed here, so that the totals stay correct.
    fn replace(&mut self, old: std::ops::Range<usize>, new: Vec<Chunk>) {
        for chunk in &new {
            self.len += chunk.len();
            self.field_bytes += chunk.rows().field_bytes();
            self.chunk_bytes += chunk.heap_bytes();
        }
        for chunk in self.chunks.splice(old, new) {
            self.len -= chunk.len();
            self.field_bytes -= chunk.rows().field_bytes();
            self.chunk_bytes -= chunk.heap_bytes();
        }
    }
}

/// The cursor of a chunk's last entry. A head never holds an empty chunk.
fn last_cursor(chunk: &Chunk) -> Cursor {
    chunk.rows().cursor(chunk.len() - 1)
}

/// Consecutive entries of a head.
pub struct Entries<'a> {
    chunks: slice::Iter<'a, Chunk>,
    rows: Rows<'a>,
    index: usize,
    left: usize,
}

impl<'a> Iterator for Entries<'a> {
    type Item = AssocRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<AssocRef<'a>> {
        self.left = self.left.checked_sub(1)?;
        if self.index >= self.rows.len() {
            (self.rows, self.index) = (self.chunks.next()?.rows(), 0);
        }
        self.index += 1;
        Some(self.rows.get(self.index - 1))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.left))
    }
}
