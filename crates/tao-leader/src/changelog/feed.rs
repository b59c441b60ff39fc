//! The most recent changes of every shard, in memory, for followers to read at their own pace.
//!
//! Nothing is queued per follower, so a slow follower costs no memory. A follower that needs older
//! changes than the feed holds is served from the log in the database.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tao_model::{
    Change, Gap, Item, Mark, Position, Shard, Sharding, Update, UpdateBody, within_bytes,
};
use tokio::sync::watch;
use tokio::time::Instant;

use super::agenda::Agenda;

/// The size at which an update, or a list of updates, stops growing.
pub const UPDATE_BYTES: usize = 1 << 20;

pub struct Feed {
    recent: Mutex<Recent>,
    moved: watch::Sender<()>,
    pub agenda: Agenda,
}

struct Recent {
    shards: Vec<ShardFeed>,
    /// The shard and position of each change, oldest first.
    order: VecDeque<Mark>,
    bytes: usize,
    max_bytes: usize,
}

#[derive(Clone, Default)]
struct ShardFeed {
    head: Position,
    /// The latest consecutive changes. The last of them is at `head`.
    changes: VecDeque<Change>,
    gaps: Vec<Gap>,
    seen: Position,
    complete_until: Option<Instant>,
    /// When a subscriber last asked about this shard.
    wanted_at: Option<Instant>,
}

impl Feed {
    pub fn new(sharding: Sharding, max_bytes: usize) -> Self {
        let shards = vec![ShardFeed::default(); sharding.count()];
        let recent = Mutex::new(Recent { shards, order: VecDeque::new(), bytes: 0, max_bytes });
        Self { recent, moved: watch::Sender::new(()), agenda: Agenda::new(sharding) }
    }

    pub fn record(&self, updates: &[Update]) {
        let mut recent = self.recent.lock();
        let has_moved =
            updates.iter().fold(false, |has_moved, update| recent.record(update) | has_moved);
        recent.trim();
        drop(recent);
        updates.iter().for_each(|update| self.agenda.note(update));
        if has_moved {
            self.moved.send_replace(());
        }
    }

    /// Records this leader's own commits, and returns the updates that its cache may apply. If the
    /// feed lacks changes before an update, only the position is returned. This closes a race:
    ///
    /// 1. Feed and cache are at 9. This leader commits 11, which the feed drops since it lacks 10.
    /// 2. A pull brings change 10 to both.
    /// 3. The cache applies 11. No pull starts from 10 again, so followers would never get 11.
    pub fn record_own(&self, mut updates: Vec<Update>) -> Vec<Update> {
        self.record(&updates);
        let recent = self.recent.lock();
        for update in updates.iter_mut().filter(|u| recent.shards[u.shard.index()].head < u.head) {
            *update = Update::complete(update.head_mark(), Vec::new());
        }
        updates
    }

    /// Records that the feed has every change to these shards that was committed before `until`.
    pub fn confirm(&self, heads: &[Mark], until: Instant) {
        let mut recent = self.recent.lock();
        for head in heads {
            let feed = &mut recent.shards[head.shard.index()];
            feed.complete_until = feed.complete_until.max(Some(until));
        }
    }

    /// Returns the shards' heads, and the time up to which the feed has all of their changes.
    pub fn survey(&self, shards: &[Shard]) -> (Vec<Mark>, Option<Instant>) {
        let recent = self.recent.lock();
        let feed = |shard: &Shard| &recent.shards[shard.index()];
        let heads = shards.iter().map(|shard| Mark { shard: *shard, position: feed(shard).head });
        (heads.collect(), shards.iter().map(|shard| feed(shard).complete_until).min().flatten())
    }

    /// True if the item is known to be unchanged from `since` to `until`, or if `since >= until`.
    pub fn is_unchanged(&self, item: Item, since: Mark, until: Position) -> bool {
        let recent = self.recent.lock();
        let ShardFeed { head, changes, .. } = &recent.shards[since.shard.index()];
        let later = usize::try_from(head.0.saturating_sub(since.position.0)).unwrap_or(usize::MAX);
        let is_known = later <= changes.len() && until <= *head;
        since.position >= until
            || is_known && changes.iter().rev().take(later).all(|change| change.item() != item)
    }

    /// How long ago each of a subscriber's shards was last confirmed.
    pub fn ages(&self, marks: &[Mark]) -> Vec<Option<Duration>> {
        let (mut recent, now) = (self.recent.lock(), Instant::now());
        let age = |mark: &Mark| {
            let feed = &mut recent.shards[mark.shard.index()];
            feed.wanted_at = Some(now);
            feed.complete_until.map(|until| now - until)
        };
        marks.iter().map(age).collect()
    }

    pub fn was_wanted_within(&self, shard: Shard, time: Duration) -> bool {
        self.recent.lock().shards[shard.index()].wanted_at.is_some_and(|at| at.elapsed() < time)
    }

    /// Notes positions that a follower has seen.
    pub fn note_seen(&self, marks: &[Mark]) {
        let mut recent = self.recent.lock();
        for mark in marks {
            let feed = &mut recent.shards[mark.shard.index()];
            feed.seen = feed.seen.max(mark.position);
        }
    }

    /// The highest position of each shard that any server is known to have seen. If a database that
    /// is read after this call is behind any of them, it has lost changes.
    pub fn seen(&self, shards: impl IntoIterator<Item = Shard>) -> Vec<Mark> {
        let recent = self.recent.lock();
        let mark = |shard: Shard| Mark { shard, position: recent.shards[shard.index()].seen };
        shards.into_iter().map(mark).collect()
    }

    pub fn watch(&self) -> watch::Receiver<()> {
        self.moved.subscribe()
    }

    /// Every shard's head, indexed by shard.
    pub fn heads(&self) -> Vec<Position> {
        self.recent.lock().shards.iter().map(|shard| shard.head).collect()
    }

    /// The reset that takes a cache to the shard's head.
    pub fn start(&self, shard: Shard) -> Update {
        let ShardFeed { head, gaps, .. } = &self.recent.lock().shards[shard.index()];
        Update { shard, head: *head, body: UpdateBody::Reset { gaps: gaps.clone() } }
    }

    /// The changes after a mark, or `None` if the feed no longer holds all of them.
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
    /// Returns true if the shard's head advanced.
    fn record(&mut self, update: &Update) -> bool {
        let feed = &mut self.shards[update.shard.index()];
        let before = feed.head;
        feed.seen = feed.seen.max(update.head);
        if let UpdateBody::Reset { gaps } = &update.body
            && update.head > before
        {
            self.bytes -= feed.changes.iter().map(Change::weight_bytes).sum::<usize>();
            (feed.head, feed.changes, feed.gaps) = (update.head, VecDeque::new(), gaps.clone());
        }
        for change in update.changes_since(feed.head) {
            feed.head = feed.head.plus(1);
            feed.changes.push_back(change.clone());
            self.bytes += change.weight_bytes();
            self.order.push_back(Mark { shard: update.shard, position: feed.head });
        }
        feed.head > before
    }

    fn trim(&mut self) {
        while self.bytes > self.max_bytes
            && let Some(oldest) = self.order.pop_front()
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

#[cfg(test)]
mod tests {
    use tao_model::{Id, ObjectState, Otype};

    use super::*;

    #[test]
    fn p5_the_cache_is_given_no_change_that_the_feed_has_left_out() {
        let change = Change::Object {
            id: Id(0),
            otype: Otype(0),
            state: ObjectState::Deleted,
            commit: None,
        };
        let at = |position| Mark { shard: Shard(0), position: Position(position) };
        let after = |position| Update::complete(at(position), vec![change.clone()]);
        let given = Feed::new(Sharding::default(), 1 << 20).record_own(vec![after(0), after(2)]);
        assert_eq!(given, [after(0), Update::complete(at(3), Vec::new())]);
    }

    #[test]
    fn p2_only_an_item_that_no_later_change_touches_is_unchanged() {
        let delete = |id| Change::Object {
            id: Id(id),
            otype: Otype(0),
            state: ObjectState::Deleted,
            commit: None,
        };
        let at = |position| Mark { shard: Shard(0), position: Position(position) };
        let feed = Feed::new(Sharding::default(), 1 << 20);
        let start =
            Update { shard: Shard(0), head: Position(5), body: UpdateBody::Reset { gaps: vec![] } };
        feed.record(&[start, Update::complete(at(5), vec![delete(1), delete(2)])]);
        let cases =
            [(1, 5, false), (1, 6, true), (2, 6, false), (2, 7, true), (3, 5, true), (3, 4, false)];
        for (id, since, expected) in cases {
            assert_eq!(feed.is_unchanged(Item::Object(Id(id)), at(since), Position(7)), expected);
        }
    }
}
