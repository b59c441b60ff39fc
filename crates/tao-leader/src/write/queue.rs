//! Decides which waiting writes go into the next transaction.
//!
//! Transactions that run at once never share a shard, so they never wait for each other's locks. A
//! write never overtakes an earlier one with which it shares a shard.

use std::collections::{BTreeSet, VecDeque};

use tao_model::Shard;

const MAX_WAITING: usize = 32_768;
const MAX_WAITING_BYTES: usize = 32 << 20;
const MAX_GROUP: usize = 512;
const MAX_GROUP_BYTES: usize = 2 << 20;
/// How far a group looks past writes that cannot join it, which bounds the time under the lock.
const MAX_PASSED_OVER: usize = 1024;

pub trait Queued {
    fn shards(&self) -> &[Shard];
    fn bytes(&self) -> usize;
}

pub struct Queue<T> {
    waiting: VecDeque<T>,
    waiting_bytes: usize,
    busy: BTreeSet<Shard>,
}

pub struct Group<T> {
    pub writes: Vec<T>,
    pub shards: BTreeSet<Shard>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), waiting_bytes: 0, busy: BTreeSet::new() }
    }
}

impl<T: Queued> Queue<T> {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// False if the queue is full.
    #[must_use]
    pub fn push(&mut self, write: T) -> bool {
        let has_room = self.waiting.len() < MAX_WAITING && self.waiting_bytes < MAX_WAITING_BYTES;
        if has_room {
            self.waiting_bytes += write.bytes();
            self.waiting.push_back(write);
        }
        has_room
    }

    /// Takes all that can start now. Its shards stay busy until [`Self::finish`].
    pub fn next_group(&mut self) -> Option<Group<T>> {
        let mut group = Group { writes: Vec::new(), shards: BTreeSet::new() };
        let (mut bytes, mut passed_over, mut held_back) = (0, Vec::new(), BTreeSet::new());
        while group.writes.len() < MAX_GROUP
            && bytes < MAX_GROUP_BYTES
            && passed_over.len() < MAX_PASSED_OVER
            && let Some(write) = self.waiting.pop_front()
        {
            if write
                .shards()
                .iter()
                .any(|shard| self.busy.contains(shard) || held_back.contains(shard))
            {
                held_back.extend(write.shards().iter().copied());
                passed_over.push(write);
            } else {
                bytes += write.bytes();
                group.shards.extend(write.shards());
                group.writes.push(write);
            }
        }
        passed_over.into_iter().rev().for_each(|write| self.waiting.push_front(write));
        self.waiting_bytes -= bytes;
        self.busy.extend(&group.shards);
        (!group.writes.is_empty()).then_some(group)
    }

    pub fn finish(&mut self, shards: &BTreeSet<Shard>) {
        self.busy.retain(|shard| !shards.contains(shard));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Queued for Vec<Shard> {
        fn shards(&self) -> &[Shard] {
            self
        }

        fn bytes(&self) -> usize {
            1
        }
    }

    fn write(shards: &[u16]) -> Vec<Shard> {
        shards.iter().copied().map(Shard).collect()
    }

    #[test]
    fn a_write_waits_for_its_shards_and_is_not_overtaken_on_them() {
        let mut queue = Queue::default();
        assert!(queue.push(write(&[1])));
        let first = queue.next_group().unwrap();
        assert!([&[1, 2][..], &[2], &[3]].into_iter().all(|shards| queue.push(write(shards))));

        assert_eq!(queue.next_group().unwrap().writes, [write(&[3])]);
        assert!(queue.next_group().is_none());
        queue.finish(&first.shards);
        assert_eq!(queue.next_group().unwrap().writes, [write(&[1, 2]), write(&[2])]);
    }

    #[test]
    fn p8_a_full_queue_refuses() {
        let mut queue = Queue::default();
        assert_eq!((0..MAX_WAITING + 5).filter(|_| queue.push(write(&[1]))).count(), MAX_WAITING);
        assert_eq!(queue.next_group().unwrap().writes.len(), MAX_GROUP);
        assert!(queue.push(write(&[1])));
    }
}
