//! The most recent changes of every shard, in memory, for followers to read at their own pace.
//!
//! Nothing is queued for a follower, so a slow one costs nothing. One that has fallen off the end is
//! served from the log in the database.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tao_model::{Change, Gap, Mark, Position, Shard, Sharding, Update, UpdateBody, within_bytes};
use tokio::sync::watch;
use tokio::time::Instant;

const MAX_BYTES: usize = 4 << 20;
/// An update stops growing at this size, and so does a list of them.
pub const UPDATE_BYTES: usize = 1 << 20;

pub struct Feed {
    recent: Mutex<Recent>,
    /// The feed has every change that was committed before this moment. Receivers are also woken
    /// whenever a change arrives.
    complete_until: watch::Sender<Instant>,
}

struct Recent {
    shards: Vec<ShardFeed>,
    /// The shard and position of each change, oldest first.
    arrivals: VecDeque<Mark>,
    bytes: usize,
}

#[derive(Clone, Default)]
struct ShardFeed {
    head: Position,
    /// Those that end at the head.
    changes: VecDeque<Change>,
    gaps: Vec<Gap>,
}

impl Feed {
    pub fn new(sharding: Sharding, heads: &[Update]) -> Self {
        let shards = vec![ShardFeed::default(); sharding.count()];
        let recent = Mutex::new(Recent { shards, arrivals: VecDeque::new(), bytes: 0 });
        let feed = Self { recent, complete_until: watch::Sender::new(Instant::now()) };
        feed.record(heads);
        feed
    }

    pub fn record(&self, updates: &[Update]) {
        let mut recent = self.recent.lock();
        let has_moved =
            updates.iter().fold(false, |has_moved, update| recent.record(update) | has_moved);
        recent.trim();
        drop(recent);
        if has_moved {
            self.complete_until.send_modify(|_| {});
        }
    }

    pub fn confirm_complete(&self, until: Instant) {
        self.complete_until.send_replace(until);
    }

    pub fn watch(&self) -> watch::Receiver<Instant> {
        self.complete_until.subscribe()
    }

    /// By shard.
    pub fn heads(&self) -> Vec<Position> {
        self.recent.lock().shards.iter().map(|shard| shard.head).collect()
    }

    /// The resets that take an empty cache to the heads.
    pub fn starts(&self) -> Vec<Update> {
        let start = |(shard, feed): (u16, &ShardFeed)| Update {
            shard: Shard(shard),
            head: feed.head,
            body: UpdateBody::Reset { gaps: feed.gaps.clone() },
        };
        (0..).zip(&self.recent.lock().shards).map(start).collect()
    }

    /// The changes after a mark. `None` if some of them are no longer here.
    pub fn after(&self, mark: Mark) -> Option<Update> {
        let recent = self.recent.lock();
        let ShardFeed { head, changes, .. } = &recent.shards[mark.shard.index()];
        let wanted = usize::try_from(head.0.saturating_sub(mark.position.0)).ok()?;
        let changes = changes.range(changes.len().checked_sub(wanted)?..);
        let changes =
            within_bytes(changes, UPDATE_BYTES, |change| change.weight_bytes()).cloned().collect();
        Some(Update {
            shard: mark.shard,
            head: *head,
            body: UpdateBody::Changes { after: mark.position, changes },
        })
    }
}

impl Recent {
    /// True if the shard moved.
    fn record(&mut self, update: &Update) -> bool {
        let feed = &mut self.shards[update.shard.index()];
        let before = feed.head;
        if let UpdateBody::Reset { gaps } = &update.body
            && update.head > before
        {
            self.bytes -= feed.changes.iter().map(Change::weight_bytes).sum::<usize>();
            *feed = ShardFeed { head: update.head, changes: VecDeque::new(), gaps: gaps.clone() };
        }
        for change in update.changes_since(feed.head) {
            feed.head = feed.head.plus(1);
            feed.changes.push_back(change.clone());
            self.bytes += change.weight_bytes();
            self.arrivals.push_back(Mark { shard: update.shard, position: feed.head });
        }
        feed.head > before
    }

    fn trim(&mut self) {
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.arrivals.pop_front()
        {
            let feed = &mut self.shards[oldest.shard.index()];
            // A reset may have dropped this change already.
            if oldest.position.plus(feed.changes.len()) > feed.head {
                self.bytes -= feed.changes.pop_front().map_or(0, |change| change.weight_bytes());
            }
            if feed.changes.len() < feed.changes.capacity() / 4 {
                feed.changes.shrink_to_fit();
            }
        }
    }
}
