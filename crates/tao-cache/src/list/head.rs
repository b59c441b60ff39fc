//! A list's head: its newest entries, together with the count of the whole list.

use std::slice;

use tao_model::{AssocChange, AssocRef, Cursor, Query};

use super::chunk::{Chunk, Rows};
use crate::share::allocated;

/// The first [`Self::len`] entries of a list of [`Self::count`], with none missing in between.
#[derive(Clone)]
pub enum Head {
    /// A whole list in one chunk, as nearly all are.
    Short(Chunk),
    Long(Box<Long>),
}

#[derive(Clone, Default)]
pub struct Long {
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
        let mut long = Long { count, ..Long::default() };
        long.replace(0..0, Chunk::pack_all(entries).collect());
        long.into()
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Short(chunk) => chunk.len(),
            Self::Long(long) => long.len,
        }
    }

    #[inline]
    pub fn count(&self) -> u64 {
        match self {
            Self::Short(chunk) => chunk.len() as u64,
            Self::Long(long) => long.count,
        }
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
        matches!(self, Self::Long(long) if long.field_bytes >= Query::HEAD_BYTES)
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Short(chunk) => chunk.heap_bytes(),
            Self::Long(long) => long.heap_bytes(),
        }
    }

    #[inline]
    pub(super) fn chunks(&self) -> &[Chunk] {
        match self {
            Self::Short(chunk) => slice::from_ref(chunk),
            Self::Long(long) => &long.chunks,
        }
    }

    #[inline]
    pub fn first_bytes(&self) -> &[u8] {
        self.chunks().first().map_or(&[], Chunk::as_bytes)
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
        self.edit(|long| {
            if let Some(time) = change.old_time {
                long.remove(Cursor { time, id2: change.key.id2 });
            }
            if let Some(new) = &change.new {
                // An entry past an incomplete head is skipped: uncached entries may precede it.
                let is_inside = long.chunks.last().is_some_and(|c| new.cursor() > last_cursor(c));
                if was_complete || is_inside {
                    long.insert(new.borrowed());
                }
            }
            long.count = change.count;
        });
    }

    /// Drops trailing chunks that exceed `max_bytes` or the size limits of a head.
    pub fn trim(&mut self, max_bytes: usize) {
        if self.heap_bytes() <= max_bytes && matches!(self, Self::Short(_)) {
            return;
        }
        self.edit(|long| {
            while let Some(last) = long.chunks.last().map(Chunk::rows)
                && (long.heap_bytes() > max_bytes
                    || long.len - last.len() >= Self::MAX_LEN
                    || long.field_bytes - last.field_bytes() >= Query::HEAD_BYTES)
            {
                long.replace(long.chunks.len() - 1..long.chunks.len(), Vec::new());
            }
        });
    }

    fn edit(&mut self, change: impl FnOnce(&mut Long)) {
        let mut long = match std::mem::replace(self, Self::Short(Chunk::default())) {
            Self::Long(long) => *long,
            Self::Short(chunk) => {
                let mut long = Long { count: chunk.len() as u64, ..Long::default() };
                long.replace(0..0, vec![chunk]);
                long
            }
        };
        change(&mut long);
        *self = long.into();
    }
}

impl From<Long> for Head {
    fn from(mut long: Long) -> Self {
        if long.len as u64 == long.count
            && long.chunks.len() == 1
            && let Some(chunk) = long.chunks.pop()
        {
            return Self::Short(chunk);
        }
        Self::Long(Box::new(long))
    }
}

impl Long {
    fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + allocated(self.chunks.capacity() * size_of::<Chunk>())
            + self.chunk_bytes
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
