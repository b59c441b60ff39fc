//! Decides how many transactions run at once on one database. It does no I/O.
//!
//! A **lane** is a worker that commits one group of writes after another. A write starts at once if
//! no lane is open, and writes that must wait share a transaction. Large groups make group commit
//! fast, so another lane opens only when a whole group is waiting, a lane is slow, or every
//! lane is busy with jobs. Writes that
//! met another session's lock go to a separate retry lane.

use std::collections::BTreeSet;

use tao_model::Shard;
use tao_store::Lock;

use super::job::Job;
use super::queue::{Group, Queue};

const WRITES_PER_LANE: usize = 256;

#[derive(Default)]
pub struct Lanes {
    pub(super) queue: Queue<Job>,
    open: usize,
    /// The open lanes that have not looked at the queue yet.
    starting: usize,
    /// The open lanes that are committing the steps of jobs.
    background: usize,
    has_retry_lane: bool,
}

/// The writes of a group that met other sessions' locks, in order, and the locks that they met.
#[derive(Default)]
pub(super) struct Blocked {
    pub jobs: Vec<Job>,
    pub locks: BTreeSet<Lock>,
}

impl Lanes {
    pub(super) fn is_idle(&self) -> bool {
        self.open == 0
    }

    /// Whether an application's write would wait for nothing but jobs.
    pub(super) fn is_held_up_by_jobs(&self) -> bool {
        self.open == self.background && self.queue.has_foreground()
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.queue.len() > (self.starting + 1) * WRITES_PER_LANE
    }

    /// If this returns true, the caller must start a lane.
    pub(super) fn try_open(&mut self, max_lanes: usize) -> bool {
        let may_open = self.open < max_lanes && self.queue.len() > 0;
        self.open += usize::from(may_open);
        self.starting += usize::from(may_open);
        may_open
    }

    /// A lane's next group. `was_background` describes its last group, if it had one. After `None`, the lane is closed.
    pub(super) fn next_group(&mut self, was_background: Option<bool>) -> Option<Group<Job>> {
        self.starting -= usize::from(was_background.is_none());
        self.background -= usize::from(was_background == Some(true));
        let is_needed = was_background.is_none()
            || self.open == 1
            || self.queue.len() > WRITES_PER_LANE
            || (self.open == self.background + 1 && self.queue.has_foreground());
        let group = is_needed.then(|| self.queue.next_group()).flatten();
        self.open -= usize::from(group.is_none());
        self.background += usize::from(group.as_ref().is_some_and(Group::is_background));
        group
    }

    /// Frees a group's shards, and requeues its blocked writes. `tried` holds the known locks that
    /// the group has tested. If this returns true, the caller must start the retry lane.
    pub(super) fn finish(
        &mut self,
        shards: &BTreeSet<Shard>,
        blocked: Blocked,
        tried: &BTreeSet<Lock>,
    ) -> bool {
        let has_met_locks = !blocked.locks.is_empty();
        self.queue.block(blocked.jobs, blocked.locks, tried);
        self.queue.finish(shards);
        has_met_locks && !std::mem::replace(&mut self.has_retry_lane, true)
    }

    /// Closes the retry lane and returns true, if no write is blocked any more.
    pub(super) fn try_close_retry_lane(&mut self) -> bool {
        self.has_retry_lane = self.queue.has_blocked();
        if !self.has_retry_lane {
            self.queue.forget_locks();
        }
        !self.has_retry_lane
    }
}
