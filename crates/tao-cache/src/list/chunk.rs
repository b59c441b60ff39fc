//! A run of list entries packed into one allocation.
//!
//! ```text
//! | row | row | ... | fields of every entry | oldest time (8) | three widths (3) | entries (1) |
//! ```
//!
//! A row is the entry's time above the oldest, its id2, and where its fields end. Each column is as
//! wide as its largest value needs, so rows are compact yet can be indexed. The trailer comes last
//! so that any value can be read as eight bytes and masked.

use tao_model::{AssocRef, Cursor, Id, within_bytes};

use crate::share::allocated;

const TRAILER_BYTES: usize = 12;

#[derive(Clone, Default)]
pub struct Chunk(Box<[u8]>);

/// A chunk with its trailer parsed.
#[derive(Clone, Copy, Default)]
pub struct Rows<'a> {
    bytes: &'a [u8],
    oldest: i64,
    time_width: usize,
    id_width: usize,
    end_width: usize,
    len: usize,
}

impl Chunk {
    /// Keeps the widest chunk without fields just under an allocator size class.
    const MAX_ENTRIES: usize = 63;
    /// A write copies one chunk, so one with large fields holds fewer entries.
    const MAX_FIELD_BYTES: usize = 8 << 10;

    /// Packs entries, given in list order, into as few chunks as will hold them.
    pub fn pack_all(mut entries: &[AssocRef<'_>]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let most = entries.iter().take(Self::MAX_ENTRIES);
            let fitting = within_bytes(most, Self::MAX_FIELD_BYTES, |entry| entry.fields.len());
            let run = entries.split_off(..fitting.count())?;
            (!run.is_empty()).then(|| Self::pack(run))
        })
    }

    /// Like [`Self::pack_all`], but halves a run that has outgrown a chunk, so that repeated
    /// inserts at one place do not leave a trail of one-entry chunks.
    pub fn repack(entries: &[AssocRef<'_>]) -> Vec<Self> {
        let chunks: Vec<_> = Self::pack_all(entries).collect();
        if chunks.len() < 2 {
            return chunks;
        }
        let (newer, older) = entries.split_at(entries.len() / 2);
        Self::pack_all(newer).chain(Self::pack_all(older)).collect()
    }

    fn pack(entries: &[AssocRef<'_>]) -> Self {
        let width = |largest: u64| (u64::BITS - largest.leading_zeros()).div_ceil(8) as usize;
        let oldest = entries.last().map_or(0, |entry| entry.time);
        let field_bytes: usize = entries.iter().map(|entry| entry.fields.len()).sum();
        let widths = [
            width(entries.first().map_or(0, |entry| entry.time.abs_diff(oldest))),
            width(entries.iter().fold(0, |bits, entry| bits | entry.id2.0)),
            width(field_bytes as u64),
        ];
        let row_bytes: usize = widths.iter().sum();
        let mut bytes = Vec::with_capacity(entries.len() * row_bytes + field_bytes + TRAILER_BYTES);
        let mut end = 0;
        for entry in entries {
            end += entry.fields.len() as u64;
            for (value, width) in
                [entry.time.abs_diff(oldest), entry.id2.0, end].into_iter().zip(widths)
            {
                // Writing eight bytes and truncating is faster than a variable-length copy.
                bytes.extend_from_slice(&value.to_le_bytes());
                bytes.truncate(bytes.len() - 8 + width);
            }
        }
        entries.iter().for_each(|entry| bytes.extend_from_slice(entry.fields));
        bytes.extend_from_slice(&oldest.to_le_bytes());
        bytes.extend(widths.map(|width| width as u8));
        bytes.push(entries.len() as u8);
        Self(bytes.into())
    }

    #[inline]
    pub fn rows(&self) -> Rows<'_> {
        let Some(&[ref oldest @ .., time_width, id_width, end_width, len]) =
            self.0.last_chunk::<TRAILER_BYTES>()
        else {
            return Rows::default();
        };
        Rows {
            bytes: &self.0,
            oldest: i64::from_le_bytes(*oldest),
            time_width: time_width.into(),
            id_width: id_width.into(),
            end_width: end_width.into(),
            len: len.into(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |len| usize::from(*len))
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(self.0.len())
    }
}

impl<'a> Rows<'a> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, index: usize) -> AssocRef<'a> {
        let Cursor { time, id2 } = self.cursor(index);
        if self.end_width == 0 {
            return AssocRef { id2, time, fields: &[] };
        }
        let start = if index == 0 { 0 } else { self.fields_end(index - 1) };
        let fields = &self.bytes[self.len * self.row_bytes()..];
        AssocRef { id2, time, fields: &fields[start..self.fields_end(index)] }
    }

    #[inline]
    pub fn cursor(&self, index: usize) -> Cursor {
        let above_oldest = self.value(index * self.row_bytes(), self.time_width);
        Cursor { time: self.oldest.wrapping_add_unsigned(above_oldest), id2: self.id2(index) }
    }

    #[inline]
    pub fn id2(&self, index: usize) -> Id {
        Id(self.value(index * self.row_bytes() + self.time_width, self.id_width))
    }

    pub fn iter(self) -> impl Iterator<Item = AssocRef<'a>> {
        (0..self.len).map(move |index| self.get(index))
    }

    /// How many leading entries satisfy `is_before`, which must hold for a prefix.
    pub fn rank(&self, is_before: impl Fn(Cursor) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            if is_before(self.cursor(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }

    pub fn field_bytes(&self) -> usize {
        self.len.checked_sub(1).map_or(0, |last| self.fields_end(last))
    }

    #[inline]
    fn fields_end(&self, index: usize) -> usize {
        self.value((index + 1) * self.row_bytes() - self.end_width, self.end_width) as usize
    }

    #[inline]
    fn row_bytes(&self) -> usize {
        self.time_width + self.id_width + self.end_width
    }

    #[inline]
    fn value(&self, offset: usize, width: usize) -> u64 {
        let word = self.bytes[offset..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
        word & u64::MAX.unbounded_shr(64 - 8 * width as u32)
    }
}
