//! Decides whether and when a failed call is sent again. Every kind of call uses it.
//!
//! Retries add load just when a cluster has too much, so they are drawn from a budget that calls
//! earn. Failing over from a follower that is down adds no load, and is free.

use std::time::Duration;

use tao_model::{Error, Reason, Result};
use tao_rpc::{Backoff, Deadline};
use tower::retry::budget::{Budget, TpsBudget};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The most attempts that a call makes if its time-out is no longer than the default.
const DEFAULT_ATTEMPTS: u32 = 6;
/// Servers remember a request id for ten minutes. A later repeat could apply a write twice.
const MAX_WRITE_TIME: Duration = Duration::from_mins(9);
/// How many different earlier causes an error names.
const MAX_CAUSES: usize = 3;
const BUDGET_WINDOW: Duration = Duration::from_secs(10);
const RETRIES_PER_CALL: f32 = 0.1;
/// The budget counts in an `i32`, scaled up by its window and by the share of retries.
const MAX_RETRIES_PER_SECOND: u32 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum CallKind {
    Read,
    /// A write that does no harm if it arrives twice.
    Write,
    /// A write that is sent again only if the server is known to have stored nothing.
    UnrepeatableWrite,
}

/// The limits that a caller has set for one call.
#[derive(Clone, Copy)]
pub struct Limits {
    pub timeout: Duration,
    pub retry_for: Option<Duration>,
    /// Whether reads and writes tell the server their deadline, which it then waits up to.
    pub sends_deadline: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: DEFAULT_TIMEOUT, retry_for: None, sends_deadline: true }
    }
}

/// The attempts of one call.
pub struct Retry<'a> {
    budget: &'a TpsBudget,
    pub kind: CallKind,
    pub deadline: Deadline,
    pub sends_deadline: bool,
    /// No attempt starts after this.
    last_start: Deadline,
    /// `None` if the call retries until `last_start`, waiting whenever the budget is empty.
    attempts_left: Option<u32>,
    backoff: Backoff,
    /// The first few different messages of the attempts that have failed.
    causes: Vec<String>,
    /// The last failure after which the write may have been committed.
    doubt: Option<Error>,
}

pub fn budget(free_retries_per_second: u32) -> TpsBudget {
    let free = free_retries_per_second.min(MAX_RETRIES_PER_SECOND);
    TpsBudget::new(BUDGET_WINDOW, free, RETRIES_PER_CALL)
}

impl<'a> Retry<'a> {
    pub fn new(budget: &'a TpsBudget, kind: CallKind, limits: Limits) -> Self {
        budget.deposit();
        let Limits { timeout, retry_for, sends_deadline } = limits;
        let timeout = if kind == CallKind::Write { timeout.min(MAX_WRITE_TIME) } else { timeout };
        Self {
            budget,
            kind,
            deadline: Deadline::after(timeout),
            sends_deadline,
            last_start: Deadline::after(retry_for.map_or(timeout, |time| time.min(timeout))),
            attempts_left: (retry_for.is_none() && timeout <= DEFAULT_TIMEOUT)
                .then_some(DEFAULT_ATTEMPTS),
            backoff: Backoff::default(),
            causes: Vec::new(),
            doubt: None,
        }
    }

    /// Whether an earlier attempt of the write may have been committed.
    pub fn was_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Waits until the next attempt is due, or returns the call's final error. `is_failover` means
    /// that the failed follower is down, so the next attempt goes to another follower.
    pub async fn after(&mut self, error: Error, is_failover: bool) -> Result<()> {
        // A server sets `retry_after` only if it has stored nothing.
        let is_in_doubt = self.kind != CallKind::Read
            && error.reason.is_in_doubt()
            && error.retry_after.is_none();
        if !error.reason.is_retryable() || (is_in_doubt && self.kind == CallKind::UnrepeatableWrite)
        {
            // Store faults, access errors and unknown reasons say nothing about earlier attempts.
            // Any other refusal comes after the server has looked for their receipt, so it is final.
            let skipped_receipt_check = error.reason.is_about_access()
                || matches!(error.reason, Reason::StoreFault | Reason::Other { .. });
            return Err(if skipped_receipt_check || is_in_doubt {
                self.give_up(error)
            } else {
                error
            });
        }
        self.attempts_left = self.attempts_left.map(|left| left.saturating_sub(1));
        let mut pause =
            if is_failover { Duration::ZERO } else { self.backoff.pause(error.retry_after) };
        loop {
            if self.attempts_left == Some(0) || !self.last_start.allows(pause) {
                return Err(self.give_up(error));
            }
            if is_failover || self.budget.withdraw() {
                break;
            }
            if self.attempts_left.is_some() {
                return Err(self.give_up(error));
            }
            tokio::time::sleep(pause).await;
            pause = self.backoff.pause(None);
        }
        if self.causes.len() < MAX_CAUSES && !self.causes.contains(&error.message) {
            self.causes.push(error.message.clone());
        }
        if is_in_doubt {
            self.doubt = Some(error);
        }
        tokio::time::sleep(pause).await;
        Ok(())
    }

    /// Builds the final error, which must not hide that an earlier attempt may have committed.
    fn give_up(&mut self, last: Error) -> Error {
        let (reason, retry_after) = match self.doubt.take().filter(|_| !last.reason.is_in_doubt()) {
            Some(doubt) => (doubt.reason, doubt.retry_after),
            None => (last.reason, last.retry_after),
        };
        self.causes.retain(|cause| *cause != last.message);
        let message = match self.causes.is_empty() {
            true => last.message,
            false => format!("{} (earlier attempts: {})", last.message, self.causes.join(" | ")),
        };
        Error { reason, message, retry_after, metadata: last.metadata }
    }
}

#[cfg(test)]
mod tests {
    use tao_model::Cause;

    use super::CallKind::{Read, UnrepeatableWrite, Write};
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn p1_a_call_is_retried_while_that_is_safe_and_its_last_error_keeps_any_doubt() {
        let (lost, busy) = (Cause::Connection.because("lost"), Error::overloaded("busy"));
        let locked = Cause::DatabaseBusy.because("locked").retry_after_ms(3000);
        let (taken, denied) =
            (Reason::IdTaken.because("taken"), Reason::PermissionDenied.because("no"));
        let unknown = Reason::Other { code: 9 }.because("from a later release");
        // Each call gets its errors in order, and the last error repeats.
        for (kind, errors, attempts, reason) in [
            (Read, vec![&lost], 6, lost.reason),
            (Read, vec![&lost, &busy], 6, busy.reason),
            (Write, vec![&lost, &busy], 6, lost.reason),
            (Write, vec![&lost, &denied], 2, lost.reason),
            (Write, vec![&lost, &unknown], 2, lost.reason),
            (Write, vec![&unknown], 1, unknown.reason),
            (Write, vec![&lost, &taken], 2, taken.reason),
            (Write, vec![&taken], 1, taken.reason),
            (UnrepeatableWrite, vec![&lost], 1, lost.reason),
            (UnrepeatableWrite, vec![&locked, &busy, &taken], 3, taken.reason),
        ] {
            let (budget, limits) = (budget(u32::MAX), Limits::default());
            let (mut retry, mut made) = (Retry::new(&budget, kind, limits), 0);
            let last = loop {
                made += 1;
                if let Err(last) =
                    retry.after(errors[made.min(errors.len()) - 1].clone(), false).await
                {
                    break last;
                }
            };
            assert_eq!((made, last.reason), (attempts, reason), "{errors:?}");
        }
    }
}
