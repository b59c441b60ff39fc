//! Runs a connection's commands in order.
//!
//! Only a run of `set`s overlaps, so that storing many items takes few commits. Every other command
//! waits for them, since a client may store a result and then delete the lock that guards it.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tao_model::memcached::Item;
use tao_model::{Error, Result};
use tao_rpc::budget::{Charge, OPERATION_BYTES};
use tao_server::telemetry::metrics;

use super::items;
use super::reply::{self, Reply};
use super::request::{self, Command, Mode, Refusal, Request};
use super::rules::{Change, Outcome};
use super::shared::Shared;
use super::socket::{Hangup, Socket};
use super::stats::{Stats, VERSION};
use crate::api::reply_memory;

/// From its first miss on, a `get` reads this many keys at once.
const KEYS_AT_ONCE: usize = 32;
/// The call memory that a connection's overlapping `set`s may hold before they are awaited.
const OVERLAP_BYTES: usize = 192 << 10;

pub struct Session<'a> {
    shared: &'a Shared,
    socket: Socket,
    sets: Vec<PendingSet>,
}

struct PendingSet {
    outcome: BoxFuture<'static, Result<Outcome>>,
    noreply: bool,
    _charge: Charge,
}

enum Failure {
    /// The command has failed, and the connection goes on.
    Server(Error),
    Hangup(Hangup),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Server(error)
    }
}

impl From<Hangup> for Failure {
    fn from(hangup: Hangup) -> Self {
        Self::Hangup(hangup)
    }
}

impl<'a> Session<'a> {
    pub async fn run(shared: &'a Shared, socket: Socket) {
        let mut session = Self { shared, socket, sets: Vec::new() };
        shared.stats.opened.add();
        let hangup = loop {
            if let Err(hangup) = session.next_command().await {
                break hangup;
            }
        };
        session.finish_sets().await;
        shared.stats.closed.add();
        session.socket.close(hangup).await;
    }

    async fn next_command(&mut self) -> Result<(), Hangup> {
        if !self.sets.is_empty()
            && (self.socket.account.held() > OVERLAP_BYTES || !self.socket.has_input())
        {
            self.finish_sets().await;
        }
        self.socket.flush_if_full().await?;
        let line = self.socket.line().await?;
        let line = line.strip_suffix(b"\r\n").unwrap_or(&line[..line.len() - 1]);
        let Request { command, noreply, value_bytes } = request::parse(line);
        if !matches!(command, Ok(Command::Store { mode: Mode::Set, .. })) {
            self.finish_sets().await;
        }
        let unused_value = value_bytes.filter(|_| !matches!(command, Ok(Command::Store { .. })));
        let reply = match command {
            Ok(command) => self.perform(command, value_bytes.unwrap_or(0), noreply).await,
            Err(Refusal::Http) => return Err(Hangup(Some(Refusal::Http.reply()))),
            Err(refusal) => Ok(Some(refusal.reply().into())),
        };
        let reply = match reply {
            Ok(None) => return Ok(()),
            Ok(Some(reply)) => Ok(reply),
            Err(Failure::Server(error)) => Err(error),
            Err(Failure::Hangup(hangup)) => return Err(hangup),
        };
        self.finish_sets().await;
        self.reply(reply, noreply);
        // The refusal goes first, so that the client of a huge value need not send it all.
        let Some(len) = unused_value else { return Ok(()) };
        self.socket.skip_value(len).await
    }

    fn reply(&mut self, reply: Result<Reply>, noreply: bool) {
        let reply = reply.inspect_err(metrics::count_refusal);
        if !noreply {
            self.socket.reply(&reply.unwrap_or_else(|error| reply::server_error(&error)));
        }
    }

    async fn finish_sets(&mut self) {
        for PendingSet { outcome, noreply, _charge } in std::mem::take(&mut self.sets) {
            self.reply(outcome.await.map(reply::to), noreply);
        }
    }

    /// Returns the reply's last line, or `None` for a `set` that is still under way.
    async fn perform(
        &mut self,
        command: Command<'_>,
        value_bytes: usize,
        noreply: bool,
    ) -> Result<Option<Reply>, Failure> {
        let shared = self.shared;
        let change = async |key, change| shared.writes.change(key, change).await.map(reply::to);
        Ok(Some(match command {
            Command::Get { keys, with_cas, exptime } => {
                self.get(keys, with_cas, exptime).await.map(|()| "END".into())?
            }
            Command::Store { mode, key, flags, exptime } => {
                shared.stats.stores.add();
                // The value is copied into a request, and that again for each attempt.
                let reserved = self.socket.account.reserve(OPERATION_BYTES + 3 * value_bytes).await;
                if reserved.is_err() {
                    self.socket.skip_value(value_bytes).await?;
                }
                let _charge = reserved?;
                let Some(value) = self.socket.value(value_bytes).await? else {
                    return Ok(Some("CLIENT_ERROR bad data chunk".into()));
                };
                let store =
                    Change::Store { mode, value, flags, expires_ms: shared.expiry_ms(exptime) };
                let outcome = shared.writes.change(key, store);
                if mode == Mode::Set {
                    self.sets.push(PendingSet { outcome: outcome.boxed(), noreply, _charge });
                    return Ok(None);
                }
                reply::to(outcome.await?)
            }
            Command::Delete(key) => change(key, Change::Delete).await?,
            Command::Increment(key, by) => change(key, Change::Increment(by)).await?,
            Command::Decrement(key, by) => change(key, Change::Decrement(by)).await?,
            Command::Touch(key, exptime) => change(key, shared.touch(exptime)).await?,
            Command::FlushAll(delay) => {
                Box::pin(shared.flush(delay)).await.map(|()| "OK".into())?
            }
            Command::Stats => {
                let cache = &shared.parts.get()?.cache;
                shared
                    .stats
                    .reply(cache.uptime(), items::now_ms(), cache.local().memory_bytes())
                    .into()
            }
            Command::Version => format!("VERSION {VERSION}").into(),
            Command::Verbosity => "OK".into(),
            Command::Quit => return Err(Hangup(None).into()),
        }))
    }

    async fn get(
        &mut self,
        keys: &[u8],
        with_cas: bool,
        exptime: Option<i64>,
    ) -> Result<(), Failure> {
        let (shared, parts) = (self.shared, self.shared.parts.get()?);
        let (mut keys, now_ms) = (request::words(keys), items::now_ms());
        let append =
            |out: &mut Vec<u8>, item: Option<Item<'_>>| append(&shared.stats, out, item, with_cas);
        while let Some(key) = keys.next() {
            let Socket { output, account, .. } = &mut self.socket;
            let show = |item: Option<Item<'_>>| {
                let room = reply_memory::check(account, item.map_or(0, |item| item.value.len()));
                room.ok().map(|()| append(output, item.filter(|item| !item.has_expired(now_ms))))
            };
            if let Some(exptime) = exptime {
                let outcome = shared.writes.change(key, shared.touch(exptime)).await?;
                let entry = if let Outcome::Touched(entry) = &outcome { Some(entry) } else { None };
                let _room =
                    self.socket.account.reserve(entry.map_or(0, |it| it.value.len())).await?;
                append(&mut self.socket.output, entry.map(|it| it.with_key(key)));
            } else if items::try_get(parts, key, show).flatten().is_none() {
                let keys =
                    Vec::from_iter([key].into_iter().chain(keys.by_ref().take(KEYS_AT_ONCE - 1)));
                Box::pin(self.get_together(&keys, with_cas)).await?;
            }
            self.socket.flush_if_full().await?;
        }
        Ok(())
    }

    /// Reads the small values at once, and each large value when its turn comes.
    async fn get_together(&mut self, keys: &[&[u8]], with_cas: bool) -> Result<(), Failure> {
        let (parts, account) = (self.shared.parts.get()?, self.socket.account.clone());
        let (small, _charge) = items::find_small(parts, keys, &account).await?;
        for (&key, small) in keys.iter().zip(small) {
            let found = match small {
                Some(found) => found,
                None => items::find(parts, key, false, (&account, items::deadline())).await?.0,
            };
            let entry = found.into_live(items::now_ms());
            let item = entry.as_ref().map(|it| it.with_key(key));
            append(&self.shared.stats, &mut self.socket.output, item, with_cas);
            self.socket.flush_if_full().await?;
        }
        Ok(())
    }
}

/// Counts a key of a `get`, and appends its item if it has one.
#[inline]
fn append(stats: &Stats, out: &mut Vec<u8>, item: Option<Item<'_>>, with_cas: bool) {
    let Some(item) = item else { return stats.misses.add() };
    stats.hits.add();
    reply::append_item(out, item, with_cas);
}
