//! Checks a primary that was read-only for a while, and is writable again in the same term.
//!
//! Its own record cannot show that it is still the primary:
//!
//! 1. A planned promotion makes A read-only, and B begins a term.
//! 2. The regions are cut off from each other before A receives B's term.
//! 3. B takes writes and is lost. Another tool makes A writable.
//! 4. If A continued its old term, it would give B's positions to other writes.

use std::time::Duration;

use futures_util::future::join_all;
use tao_proto::peer::{self, call, reply};
use tao_rpc::{Backoff, Deadline, Peer};
use tokio::time::{sleep, timeout};

use super::remote_leaders::note_terms;
use crate::topology::databases::Databases;

/// Long enough to connect again after the network has healed.
const TIMEOUT: Duration = Duration::from_secs(4);

/// Asks every remote leader for its terms, and records them. Returns false if a leader does not
/// answer, since that leader may know of a newer term.
pub async fn learn_remote_terms(databases: &Databases) -> bool {
    let ask = async |leader: &Peer| {
        let mut backoff = Backoff::default();
        loop {
            let ping = call::Kind::Ping(peer::Ping::default());
            match leader.call(ping, Deadline::NONE).await {
                Ok(reply::Kind::Pong(pong)) => return note_terms(databases, &pong),
                _ => sleep(backoff.pause(None)).await,
            }
        }
    };
    let leaders = databases.remote_leaders.load_full();
    let mut answers = Vec::new();
    for leader in leaders.iter() {
        answers.push(ask(leader));
    }
    timeout(TIMEOUT, join_all(answers)).await.is_ok()
}
