//! One of sqlx's pools, behind a list of the connections that were used last.
//!
//! sqlx pings each connection that comes back to its pool, which would double the round trips of a
//! miss. So a connection whose work ended cleanly waits here instead, unless a caller is already
//! waiting in sqlx's pool.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{Connection, MySql, MySqlPool};

/// A ping costs a round trip, so only a connection that has been idle for longer is pinged.
pub const FRESH_TIME: Duration = Duration::from_millis(500);
/// A release hands connections that have been out for this long back to sqlx, which closes old ones.
const LOAN_TIME: Duration = Duration::from_mins(1);

/// A connection that sqlx has handed out.
pub struct Lent {
    pub connection: PoolConnection<MySql>,
    pub is_writer: bool,
    lent_at: Instant,
}

pub struct KeptPool {
    pub sqlx: MySqlPool,
    is_writer: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with the time of its last use. The one that was used most recently comes last.
    kept: Vec<(Lent, Instant)>,
    /// How many callers are waiting in sqlx's pool.
    waiting: usize,
}

struct Waiting<'a>(&'a Mutex<State>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.lock().waiting -= 1;
    }
}

/// Closes its connection when it is dropped. Otherwise, after a ping that was cancelled, sqlx would
/// ping again with no time limit, and a server that has vanished would keep the connection's place.
struct Unchecked(Option<Lent>);

impl Drop for Unchecked {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|lent| lent.connection.close_on_drop());
    }
}

impl KeptPool {
    pub fn new(sqlx: MySqlPool, is_writer: bool) -> Self {
        Self { sqlx, is_writer, state: Mutex::default() }
    }

    /// Connections from before `outdated_at` are not used again.
    pub async fn acquire(&self, outdated_at: Option<Instant>) -> sqlx::Result<Lent> {
        while let Some((lent, used_at)) = self.take_or_wait() {
            let mut unchecked = Unchecked(Some(lent));
            if let Some(lent) = &mut unchecked.0
                && outdated_at.is_none_or(|at| at < lent.lent_at)
                && (used_at.elapsed() < FRESH_TIME || lent.connection.ping().await.is_ok())
                && let Some(lent) = unchecked.0.take()
            {
                return Ok(lent);
            }
        }
        let (_waiting, lent_at) = (Waiting(&self.state), Instant::now());
        Ok(Lent { connection: self.sqlx.acquire().await?, is_writer: self.is_writer, lent_at })
    }

    /// After `None`, the caller counts as waiting.
    fn take_or_wait(&self) -> Option<(Lent, Instant)> {
        let mut state = self.state.lock();
        let kept = state.kept.pop();
        state.waiting += usize::from(kept.is_none());
        kept
    }

    pub fn release(&self, lent: Lent) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.waiting == 0 {
            state.kept.push((lent, now));
            state.kept.retain(|(lent, _)| now - lent.lent_at < LOAN_TIME);
        }
    }

    pub fn has_idle(&self) -> bool {
        !self.state.lock().kept.is_empty() || self.sqlx.num_idle() > 0
    }

    pub fn take_idle(&self) -> Option<PoolConnection<MySql>> {
        let kept = self.state.lock().kept.pop();
        kept.map(|(lent, _)| lent.connection).or_else(|| self.sqlx.try_acquire())
    }
}
