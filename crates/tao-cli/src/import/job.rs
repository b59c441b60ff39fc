//! What the reader and the lanes of an import share.

use std::sync::Arc;

use indicatif::HumanCount;
use parking_lot::Mutex;
use tao_client::Client;
use tao_files::{Options, Problem};
use tao_model::{Error, Reason, Schema};
use tokio::sync::Semaphore;

use super::progress::Progress;
use super::rules::Rules;

pub const MAX_PROBLEMS: usize = 20;

/// What stays the same for both passes over the file.
pub struct Job {
    pub client: Client,
    pub schema: Schema,
    pub options: Options,
    /// Whether to leave the objects and associations that exist as they are.
    pub if_absent: bool,
    /// The file's name in messages.
    pub name: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Finds bad rows, and rows that the cluster would refuse.
    Check,
    Write,
}

#[derive(Default)]
pub struct Outcome {
    pub rows: u64,
    pub left_out: u64,
    /// The rows whose object or association existed, from an earlier row or from before the import.
    pub repeats: u64,
    /// Whether any write was resent after an attempt with an unknown outcome.
    pub has_repeated: bool,
    pub notes: Vec<String>,
    pub problems: Vec<(Problem, Reason)>,
    /// An error that the cluster caused, rather than a particular row.
    pub failure: Option<Error>,
}

pub struct Pass {
    pub job: Arc<Job>,
    pub goal: Goal,
    pub progress: Progress,
    pub rules: Rules,
    pub outcome: Mutex<Outcome>,
    /// The memory budget for queued rows, in bytes. Closing it ends the pass early.
    pub room: Arc<Semaphore>,
}

impl Pass {
    /// Records a problem. A check continues to `MAX_PROBLEMS`, so the user can fix several at once.
    pub fn report(&self, problem: Problem, reason: Reason) {
        let problems = &mut self.outcome.lock().problems;
        problems.push((problem, reason));
        if self.goal == Goal::Write || problems.len() >= MAX_PROBLEMS {
            self.room.close();
        }
    }

    pub fn fail(&self, error: Error) {
        self.outcome.lock().failure.get_or_insert(error);
        self.room.close();
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
