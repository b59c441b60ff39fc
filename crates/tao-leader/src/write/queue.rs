//! Decides which waiting writes go into the next transaction.
//!
//! Concurrent transactions never share a shard, so they never wait for each other's locks. A write
//! never overtakes an earlier write on the same shard, unless the earlier write is **blocked**: it
//! needs something that another session has locked. Blocked writes wait in order in a separate
//! queue, and are retried in their own transactions.

use std::collections::{BTreeSet, VecDeque};

use tao_model::Shard;
use tao_store::Lock;

const MAX_WAITING: usize = 32_768;
const MAX_WAITING_BYTES: usize = 32 << 20;
/// Keeps blocked writes from taking most of the queue, or most of the server's memory for calls.
const MAX_BLOCKED: usize = MAX_WAITING / 8;
const MAX_GROUP: usize = 512;
const MAX_GROUP_BYTES: usize = 2 << 20;
/// How many writes a group may skip, which bounds the time for which the queue is locked.
const MAX_PASSED_OVER: usize = 1024;

pub trait Queued {
    fn shards(&self) -> &[Shard];
    fn bytes(&self) -> usize;
    /// The locks that would block this write if another session held them.
    fn locks(&self) -> impl Iterator<Item = Lock>;

    /// Whether it is a job's step. Steps share no transaction with applications' writes, which they would slow.
    fn is_background(&self) -> bool;

    fn needs_any(&self, locks: &BTreeSet<Lock>) -> bool {
        !locks.is_empty() && self.locks().any(|lock| locks.contains(&lock))
    }
}

pub struct Queue<T> {
    waiting: VecDeque<T>,
    blocked: VecDeque<T>,
    /// The total size of `waiting` and `blocked`.
    bytes: usize,
    busy: BTreeSet<Shard>,
    /// The locks that other sessions held at the last attempt.
    locked: BTreeSet<Lock>,
    /// Shards that the last retry found busy. They are reserved for the next retry, which a steady
    /// stream of other writes would otherwise starve.
    reserved: BTreeSet<Shard>,
}

pub struct Group<T> {
    pub writes: Vec<T>,
    pub shards: BTreeSet<Shard>,
}

impl<T: Queued> Group<T> {
    pub fn is_background(&self) -> bool {
        self.writes.first().is_some_and(T::is_background)
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let (waiting, blocked, busy, locked, reserved) = Default::default();
        Self { waiting, blocked, bytes: 0, busy, locked, reserved }
    }
}

impl<T: Queued> Queue<T> {
    /// The writes that wait and are not blocked.
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn has_foreground(&self) -> bool {
        self.waiting.iter().any(|write| !write.is_background())
    }

    pub fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// False if the queue is full.
    #[must_use]
    pub fn push(&mut self, write: T) -> bool {
        let (queue, max_len, max_bytes) = match write.needs_any(&self.locked) {
            true => (&mut self.blocked, MAX_BLOCKED, MAX_WAITING_BYTES / 4),
            false => (&mut self.waiting, MAX_WAITING, MAX_WAITING_BYTES),
        };
        let has_room = queue.len() < max_len && self.bytes < max_bytes;
        if has_room {
            self.bytes += write.bytes();
            queue.push_back(write);
        }
        has_room
    }

    /// Takes the writes that can start now. Their shards stay busy until [`Self::finish`].
    pub fn next_group(&mut self) -> Option<Group<T>> {
        take_group(&mut self.waiting, &mut self.busy, self.reserved.clone(), &mut self.bytes)
    }

    /// Like [`Self::next_group`], for blocked writes. Also returns the known locks they will test.
    pub fn next_retry(&mut self) -> Option<(Group<T>, BTreeSet<Lock>)> {
        let is_busy = |write: &&T| write.shards().iter().any(|shard| self.busy.contains(shard));
        self.reserved = self.blocked.iter().filter(is_busy).flat_map(T::shards).copied().collect();
        let group =
            take_group(&mut self.blocked, &mut self.busy, BTreeSet::new(), &mut self.bytes)?;
        let needed = group.writes.iter().flat_map(Queued::locks);
        let tried = needed.filter(|lock| self.locked.contains(lock)).collect();
        Some((group, tried))
    }

    /// Requeues the writes of a group that met the locks in `found`. Every other lock in `tried`
    /// has been released, so the writes that waited for it are unblocked.
    pub fn block(&mut self, writes: Vec<T>, found: BTreeSet<Lock>, tried: &BTreeSet<Lock>) {
        if found.is_empty() && tried.is_empty() {
            return;
        }
        self.locked.retain(|lock| !tried.contains(lock));
        self.locked.extend(found);
        self.bytes += writes.iter().map(Queued::bytes).sum::<usize>();
        let oldest_first =
            writes.into_iter().chain(self.blocked.drain(..)).chain(self.waiting.drain(..));
        (self.blocked, self.waiting) =
            oldest_first.partition(|write| write.needs_any(&self.locked));
    }

    pub fn finish(&mut self, shards: &BTreeSet<Shard>) {
        self.busy.retain(|shard| !shards.contains(shard));
    }

    /// Call this when no write is blocked, since no retry would then notice a lock's release.
    pub fn forget_locks(&mut self) {
        self.locked.clear();
        self.reserved.clear();
    }
}

fn take_group<T: Queued>(
    queue: &mut VecDeque<T>,
    busy: &mut BTreeSet<Shard>,
    mut held_back: BTreeSet<Shard>,
    queued_bytes: &mut usize,
) -> Option<Group<T>> {
    let mut group = Group { writes: Vec::new(), shards: BTreeSet::new() };
    let (mut bytes, mut passed_over) = (0, Vec::new());
    while group.writes.len() < MAX_GROUP
        && bytes < MAX_GROUP_BYTES
        && passed_over.len() < MAX_PASSED_OVER
        && let Some(write) = queue.pop_front()
    {
        let is_other_kind = group
            .writes
            .first()
            .is_some_and(|first: &T| first.is_background() != write.is_background());
        if is_other_kind
            || write.shards().iter().any(|shard| busy.contains(shard) || held_back.contains(shard))
        {
            held_back.extend(write.shards().iter().copied());
            passed_over.push(write);
        } else {
            bytes += write.bytes();
            group.shards.extend(write.shards());
            group.writes.push(write);
        }
    }
    passed_over.into_iter().rev().for_each(|write| queue.push_front(write));
    *queued_bytes -= bytes;
    busy.extend(&group.shards);
    (!group.writes.is_empty()).then_some(group)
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

        fn is_background(&self) -> bool {
            self[0] >= Shard(1000)
        }

        fn locks(&self) -> impl Iterator<Item = Lock> {
            self.iter().copied().map(Lock::Shard)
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
    fn a_jobs_step_shares_no_group_with_other_writes() {
        let mut queue = Queue::default();
        assert!(
            [&[1000, 1][..], &[2], &[1], &[1001]]
                .into_iter()
                .all(|shards| queue.push(write(shards)))
        );
        let steps = queue.next_group().unwrap();
        assert_eq!(steps.writes, [write(&[1000, 1]), write(&[1001])]);
        assert_eq!(queue.next_group().unwrap().writes, [write(&[2])]);
        queue.finish(&steps.shards);
        assert_eq!(queue.next_group().unwrap().writes, [write(&[1])]);
    }

    #[test]
    fn a_locked_shard_holds_back_only_its_own_writes_and_keeps_their_order() {
        let (mut queue, locked) = (Queue::default(), BTreeSet::from([Lock::Shard(Shard(1))]));
        assert!(queue.push(write(&[1])));
        let first = queue.next_group().unwrap();
        assert!((0..2 * MAX_PASSED_OVER).all(|_| queue.push(write(&[1, 2]))));
        assert!(queue.push(write(&[2])));
        queue.block(first.writes, locked.clone(), &BTreeSet::new());
        queue.finish(&first.shards);

        let others = queue.next_group().unwrap();
        assert_eq!(others.writes, [write(&[2])]);
        queue.finish(&others.shards);
        assert!(queue.next_group().is_none());

        let (retry, tried) = queue.next_retry().unwrap();
        assert_eq!((&retry.writes[0], &tried), (&write(&[1]), &locked));
        queue.block(Vec::new(), BTreeSet::new(), &tried);
        queue.finish(&retry.shards);
        assert!(!queue.has_blocked() && queue.next_group().is_some());
    }

    #[test]
    fn a_retry_gets_its_turn_on_a_shard_that_is_always_busy() {
        let mut queue = Queue::default();
        queue.block(vec![write(&[1, 2])], [Lock::Shard(Shard(1))].into(), &BTreeSet::new());
        assert!(queue.push(write(&[2])));
        let other = queue.next_group().unwrap();
        assert!(queue.next_retry().is_none() && queue.push(write(&[2])));
        queue.finish(&other.shards);
        assert!(queue.next_group().is_none());

        let (retry, _) = queue.next_retry().unwrap();
        queue.finish(&retry.shards);
        assert!(queue.next_group().is_some());
    }

    #[test]
    fn p8_a_full_queue_refuses() {
        let mut queue = Queue::default();
        assert_eq!((0..MAX_WAITING + 5).filter(|_| queue.push(write(&[1]))).count(), MAX_WAITING);
        assert_eq!(queue.next_group().unwrap().writes.len(), MAX_GROUP);
        assert!(queue.push(write(&[1])));
    }
}
