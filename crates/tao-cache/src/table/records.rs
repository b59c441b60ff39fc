//! A table from ids to short byte strings, with about 25 bytes of overhead for each.
//!
//! Records are appended to [segments](super::segment), and one [index](super::index) finds them, so
//! a record needs no allocation of its own. A record that is replaced or removed is marked dead.
//! When that leaves a quarter of a segment dead, its live records are moved and the segment is freed.
//!
//! Eviction is S3-FIFO (Yang et al., SOSP 2023), a segment at a time. New records go to the
//! probation queue. When a queue's oldest segment is evicted, each record pays with some of its
//! **uses**, which count its reads. The records that can pay move to the end of the main queue. So a
//! scan does not disturb the main queue.
//!
//! A miss costs about the same whatever its size. So a record pays in proportion to its size, and
//! the table keeps the records that have the most reads for each of their bytes.

use std::collections::VecDeque;

use tao_model::{Id, scramble};

use super::Addresses;
use super::ghosts::Ghosts;
use super::index::IndexPage;
use super::paged::Paged;
use super::segment::{DEAD, Header, Location, MAX_SEGMENT_BYTES, Segment};
use crate::expiry::{Expiry, Now};
use crate::share::allocated;

const MAX_USES: u8 = 7;
const MIN_SEGMENT_BYTES: usize = 128;
/// The most that making room passes over because it is in use. Beyond that, records are evicted
/// although they are in use, so that the work ends soon.
const MAX_PASSED_BYTES: usize = 4 << 20;
/// Beyond this many bytes of a record, the processor prefetches by itself.
const MAX_PREFETCHED_BYTES: usize = 1024;

#[derive(Default)]
struct Queue {
    /// The numbers of the full segments, oldest first.
    sealed: VecDeque<u16>,
    /// The segment to which records are appended.
    open: Option<u16>,
    bytes: usize,
}

pub struct RecordTable {
    index: Paged<IndexPage>,
    /// Indexed by segment number. The numbers in `free` are not in use.
    segments: Vec<Segment>,
    /// Keeps callers from choosing ids that all have one hash.
    seed: u64,
    /// A record's length is not known before it has arrived, so the mean length is prefetched.
    prefetched_bytes: usize,
    free: Vec<u16>,
    /// The probation queue and the main queue, indexed by [`Segment::is_main`].
    queues: [Queue; 2],
    /// Ids that were evicted from probation.
    ghosts: Ghosts,
    /// How many segments have come up for eviction.
    rounds: u64,
    pub evictions: u64,
}

impl RecordTable {
    /// Larger payloads would leave much of a segment's end unused.
    pub const MAX_PAYLOAD_BYTES: usize = MAX_SEGMENT_BYTES / 8;

    pub fn new(seed: u64) -> Self {
        let (index, segments, free, queues, ghosts) = Default::default();
        Self {
            index,
            segments,
            seed,
            prefetched_bytes: 0,
            free,
            queues,
            ghosts,
            rounds: 0,
            evictions: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn bytes(&self) -> usize {
        self.segment_bytes() + self.index.bytes() + self.ghosts.bytes()
    }

    /// Adds the part of the index that [`Self::locate_record`] will read.
    #[inline]
    pub fn locate_index(&self, id: Id, wanted: &mut Addresses) {
        let hash = self.hash(id);
        self.index.page(hash.into()).locate(hash, wanted);
    }

    /// Adds the id's record, without reading it.
    #[inline]
    pub fn locate_record(&self, id: Id, wanted: &mut Addresses) {
        let hash = self.hash(id);
        if let Some(at) = self.index.page(hash.into()).candidates(hash).next() {
            wanted.add(&self.segments[at.segment()].bytes, at.offset(), self.prefetched_bytes);
        }
    }

    /// Looks an id up, and counts that as a use.
    #[inline]
    pub fn get(&mut self, id: Id, now: Now) -> Option<(&mut [u8], Expiry)> {
        let (at, header) = self.find(id).filter(|(_, header)| !header.expiry.has_passed(now))?;
        let segment = &mut self.segments[at.segment()];
        if header.uses < MAX_USES {
            segment.set_uses(at.offset(), header.uses + 1);
        }
        Some((segment.payload_mut(at.offset(), header), header.expiry))
    }

    pub fn peek(&self, id: Id) -> Option<(&[u8], Expiry)> {
        let (at, header) = self.find(id)?;
        Some((self.segments[at.segment()].payload(at.offset(), header), header.expiry))
    }

    /// Stores the concatenation of `parts`, which may have [`Self::MAX_PAYLOAD_BYTES`] in all. A
    /// record that replaces another keeps its queue and its uses.
    pub fn insert(&mut self, id: Id, parts: &[&[u8]], expiry: Expiry) {
        let payload_bytes = parts.iter().map(|part| part.len()).sum::<usize>();
        debug_assert!(payload_bytes <= Self::MAX_PAYLOAD_BYTES);
        let header = Header { id, expiry, payload_bytes: payload_bytes as u16, uses: 0 };
        let (is_main, uses) = match self.find(id) {
            Some((at, old)) => {
                let is_main = self.segments[at.segment()].is_main;
                self.kill(at, old);
                (is_main, old.uses)
            }
            None if !self.ghosts.contains(scramble(id.0 ^ self.seed)) => (false, 0),
            // An id that was evicted lately has come back. That is enough for a small record.
            None if header.record_bytes() <= self.mean_bytes() => (true, 0),
            None => (false, 1),
        };
        self.append(is_main, Header { uses, ..header }, parts);
    }

    pub fn remove(&mut self, id: Id) -> Option<Expiry> {
        let (at, header) = self.find(id)?;
        self.kill(at, header);
        Some(header.expiry)
    }

    pub fn pages(&self) -> usize {
        self.index.pages().len()
    }

    /// The records of a page, each with how often it was read lately, from 0 to 3.
    pub fn ranked(&self, page: usize) -> impl Iterator<Item = (Id, &[u8], Expiry, u8)> {
        self.index.pages()[page].locations().map(|at| {
            let segment = &self.segments[at.segment()];
            let header = segment.header(at.offset());
            (header.id, segment.payload(at.offset(), header), header.expiry, header.uses.min(3))
        })
    }

    /// Filters a page, and returns how many records it had.
    pub fn retain(&mut self, page: usize, keep: impl Fn(Id) -> bool) -> usize {
        let locations: Vec<_> = self.index.pages()[page].locations().collect();
        for &at in &locations {
            let header = self.segments[at.segment()].header(at.offset());
            // Only an empty segment is freed here. Moving records would outdate `locations`.
            if !keep(header.id) && self.mark_dead(at, header) == 0 {
                self.compact(at.segment() as u16);
            }
        }
        locations.len()
    }

    /// Evicts from one segment. An empty table gives up all its memory. `passed_bytes` counts what
    /// has been passed over, across all the evictions that make room for one entry.
    pub fn shrink(&mut self, passed_bytes: &mut usize) {
        loop {
            let is_main = self.queues[0].bytes * 9 <= self.queues[1].bytes;
            let cost = self.next_cost(is_main);
            let queue = &mut self.queues[usize::from(is_main)];
            let Some(number) = queue.sealed.pop_front().or_else(|| queue.open.take()) else {
                return self.ghosts = Ghosts::default();
            };
            let segment = &mut self.segments[usize::from(number)];
            let used = segment.live().filter(|(_, header)| header.uses >= cost(*header));
            let used_bytes: usize = used.map(|(_, header)| header.record_bytes()).sum();
            let size = segment.bytes.capacity();
            if used_bytes * 8 <= size * 7 {
                return self.evacuate(number, |header| {
                    Some((true, header.uses.checked_sub(cost(header))?))
                });
            }
            if *passed_bytes >= MAX_PASSED_BYTES {
                return self.evacuate(number, |_| None);
            }
            // Copying the records would free too little, so the segment moves as it is.
            segment.age(cost);
            segment.is_main = true;
            queue.bytes -= size;
            self.queues[1].bytes += size;
            self.queues[1].sealed.push_back(number);
            *passed_bytes += size;
        }
    }

    /// The uses that a record pays in this round: one if it has the table's mean size. Fractions are
    /// rounded at random. No record leaves probation for free, or a scan would fill the main queue.
    fn next_cost(&mut self, is_main: bool) -> impl Fn(Header) -> u8 + use<> {
        self.rounds += 1;
        let (salt, per_byte) = (scramble(self.rounds), (16 << 16) / self.mean_bytes().max(1));
        move |header| {
            let sixteenths = ((header.record_bytes() * per_byte) >> 16).clamp(2, 16 * 4);
            let rounded = (sixteenths + scramble(header.id.0 ^ salt) as usize % 16) / 16;
            (rounded as u8).max((!is_main).into())
        }
    }

    #[inline]
    fn hash(&self, id: Id) -> u32 {
        (scramble(id.0 ^ self.seed) >> 16) as u32
    }

    #[inline]
    fn find(&self, id: Id) -> Option<(Location, Header)> {
        let hash = self.hash(id);
        self.index.page(hash.into()).candidates(hash).find_map(|at| {
            let header = self.segments[at.segment()].header(at.offset());
            (header.id == id).then_some((at, header))
        })
    }

    fn mean_bytes(&self) -> usize {
        self.segment_bytes() / self.len().max(1)
    }

    fn segment_bytes(&self) -> usize {
        self.queues[0].bytes + self.queues[1].bytes
    }

    /// Does nothing if all 65,536 segments are in use, since a cache may decline an entry.
    fn append(&mut self, is_main: bool, header: Header, parts: &[&[u8]]) {
        let has_room = |number: &u16| {
            let bytes = &self.segments[usize::from(*number)].bytes;
            bytes.len() + header.record_bytes() <= bytes.capacity()
        };
        let open = self.queues[usize::from(is_main)].open.filter(has_room);
        let Some(number) = open.or_else(|| self.open_segment(is_main, header.record_bytes()))
        else {
            return;
        };
        let at = Location::new(number, self.segments[usize::from(number)].push(header, parts));
        let hash = self.hash(header.id);
        self.index.edit(hash.into(), |page| page.insert(hash, at));
    }

    fn open_segment(&mut self, is_main: bool, record_bytes: usize) -> Option<u16> {
        let number = self.free.pop().or_else(|| u16::try_from(self.segments.len()).ok())?;
        self.prefetched_bytes = self.mean_bytes().min(MAX_PREFETCHED_BYTES);
        // Segments grow with the table, so that a type with few entries takes little memory. Each
        // has room for several records of this size, so that little is left over at its end.
        let wanted =
            (self.segment_bytes() / 20).max(record_bytes * 8).min(self.segment_bytes() / 4);
        let size = allocated(wanted.max(record_bytes)).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
        self.segments
            .resize_with(self.segments.len().max(usize::from(number) + 1), Segment::default);
        self.segments[usize::from(number)] =
            Segment { bytes: Vec::with_capacity(size), dead_bytes: 0, is_main };
        let queue = &mut self.queues[usize::from(is_main)];
        queue.bytes += size;
        queue.sealed.extend(queue.open.replace(number));
        Some(number)
    }

    fn kill(&mut self, at: Location, header: Header) {
        let live_bytes = self.mark_dead(at, header);
        let segment = &self.segments[at.segment()];
        if live_bytes == 0 || segment.dead_bytes as usize * 4 > segment.bytes.capacity() {
            self.compact(at.segment() as u16);
        }
    }

    /// Returns how many bytes of the record's segment are still live.
    fn mark_dead(&mut self, at: Location, header: Header) -> usize {
        self.unlink(header.id, at);
        let segment = &mut self.segments[at.segment()];
        segment.set_uses(at.offset(), DEAD);
        segment.dead_bytes += header.record_bytes() as u32;
        segment.bytes.len() - segment.dead_bytes as usize
    }

    fn unlink(&mut self, id: Id, at: Location) {
        let hash = self.hash(id);
        self.index.edit(hash.into(), |page| page.remove(hash, at));
    }

    /// Frees a segment, and keeps its live records in their queue.
    fn compact(&mut self, number: u16) {
        let is_main = self.segments[usize::from(number)].is_main;
        let queue = &mut self.queues[usize::from(is_main)];
        queue.open.take_if(|open| *open == number);
        queue.sealed.retain(|sealed| *sealed != number);
        self.evacuate(number, |header| Some((is_main, header.uses)));
    }

    /// Frees a segment that has been taken from its queue. `keep` says of each live record whether
    /// it goes to the main queue and with how many uses, or returns `None` to evict it.
    fn evacuate(&mut self, number: u16, keep: impl Fn(Header) -> Option<(bool, u8)>) {
        let segment = std::mem::take(&mut self.segments[usize::from(number)]);
        for (offset, header) in segment.live() {
            self.unlink(header.id, Location::new(number, offset));
            if let Some((is_main, uses)) = keep(header) {
                self.append(is_main, Header { uses, ..header }, &[segment.payload(offset, header)]);
                continue;
            }
            self.evictions += 1;
            if !segment.is_main {
                self.ghosts.remember(scramble(header.id.0 ^ self.seed), self.len());
            }
        }
        self.queues[usize::from(segment.is_main)].bytes -= segment.bytes.capacity();
        self.free.push(number);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const LATER: Expiry = Expiry(1000);

    #[test]
    fn a_record_takes_under_28_bytes_beyond_its_payload() {
        let mut table = RecordTable::new(1);
        (0..60_000).for_each(|id| table.insert(Id(id), &[&[id as u8; 120]], LATER));
        assert!(table.bytes() < 60_000 * (120 + 28), "{}", table.bytes());
        assert!((0..60_000).all(|id| table.peek(Id(id)) == Some((&[id as u8; 120][..], LATER))));
    }

    #[test]
    fn small_records_are_kept_before_large_ones_that_are_read_as_often() {
        const IDS: f64 = 20_000.0;
        let (mut table, mut rng, mut hits) = (RecordTable::new(1), StdRng::seed_from_u64(3), 0);
        for read in 0..600_000 {
            // Popularity follows Zipf's law with an exponent of 0.625, and sizes are exponential.
            let id = (IDS * rng.random::<f64>().powf(1.0 / 0.375)) as u64;
            let bytes = -200.0 * ((scramble(id) % 1000 + 1) as f64 / 1000.0).ln();
            if table.get(Id(id), Now(0)).is_some() {
                hits += u32::from(read >= 400_000);
                continue;
            }
            table.insert(Id(id), &[&vec![0; bytes as usize]], LATER);
            while table.bytes() > 225 * IDS as usize / 5 {
                table.shrink(&mut 0);
            }
        }
        // Holding the most popular fifth of the ids would give 54.7%.
        assert!(hits > 120_000, "{hits} of 200,000");
    }

    #[test]
    fn overwrites_leave_little_garbage_and_lose_nothing() {
        let (mut table, mut rng) = (RecordTable::new(1), StdRng::seed_from_u64(1));
        (0..5000).for_each(|id| table.insert(Id(id), &[&[0; 200]], LATER));
        let full_bytes = table.bytes();
        for ids in [1, 5000] {
            (0..50_000)
                .for_each(|_| table.insert(Id(rng.random_range(0..ids)), &[&[1; 200]], LATER));
            assert!(table.len() == 5000 && table.bytes() < full_bytes * 13 / 10);
        }
    }

    #[test]
    fn a_table_holds_only_the_latest_payloads_and_empties_completely() {
        let (mut table, mut rng) = (RecordTable::new(1), StdRng::seed_from_u64(2));
        let mut model = HashMap::new();
        for step in 0..60_000_u32 {
            let id = Id(rng.random_range(0..4000));
            match rng.random_range(0..1000) {
                0 => {
                    (0..table.pages()).for_each(|page| _ = table.retain(page, |id| id.0 % 7 < 6));
                    model.retain(|id: &Id, _| id.0 % 7 < 6);
                }
                1..4 => table.shrink(&mut 0),
                4..100 => _ = (table.remove(id), model.remove(&id)),
                100..600 => {
                    let len = if step % 500 == 0 { 8192 } else { rng.random_range(0..90) };
                    table.insert(id, &[&vec![step as u8; len]], LATER);
                    model.insert(id, vec![step as u8; len]);
                }
                _ => {
                    let found = table.get(id, Now(0));
                    assert!(found.is_none_or(|(payload, _)| *payload == *model[&id]));
                }
            }
        }
        assert!(table.len() > 1000 && table.pages() > 1);
        while table.bytes() > 0 {
            table.shrink(&mut 0);
        }
        assert_eq!(table.len(), 0);
    }
}
