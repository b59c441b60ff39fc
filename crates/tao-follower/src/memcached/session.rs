//! Runs a connection's commands, one after the other.
//!
//! Writes do not overlap even with `noreply`, since a client may store a result and then delete the
//! lock that guards it.

use tao_model::memcached::Item;
use tao_model::{Error, Result};

use tao_server::telemetry::metrics;

use super::items;
use super::reply::{self, Reply};
use super::request::{self, Command, Refusal, Request};
use super::rules::Change;
use super::shared::Shared;
use super::socket::{Hangup, Socket};
use super::stats::VERSION;
use crate::api::reply_memory;

/// From its first miss on, a `get` reads this many keys at once.
const KEYS_AT_ONCE: usize = 32;

pub struct Session<'a> {
    pub shared: &'a Shared,
    pub socket: Socket,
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

impl Session<'_> {
    pub async fn run(mut self) {
        self.shared.stats.opened.add();
        let hangup = loop {
            if let Err(hangup) = self.next_command().await {
                break hangup;
            }
        };
        self.shared.stats.closed.add();
        self.socket.close(hangup).await;
    }

    async fn next_command(&mut self) -> Result<(), Hangup> {
        self.socket.flush_if_full().await?;
        let line = self.socket.line().await?;
        let line = line.strip_suffix(b"\r\n").unwrap_or(&line[..line.len() - 1]);
        let Request { command, noreply, value_bytes } = request::parse(line);
        let reply = match command {
            Ok(command) => self.perform(command, value_bytes.unwrap_or(0)).await,
            Err(Refusal::Http) => return Err(Hangup(Some(Refusal::Http.reply()))),
            // The refusal goes first, so that the client of a huge value need not send it all.
            Err(refusal) => {
                if !noreply {
                    self.socket.reply(refusal.reply());
                }
                let Some(len) = value_bytes else { return Ok(()) };
                return self.socket.skip_value(len).await;
            }
        };
        let reply: Reply = match reply {
            Ok(reply) => reply,
            Err(Failure::Hangup(hangup)) => return Err(hangup),
            Err(Failure::Server(error)) => {
                metrics::count_refusal(&error);
                reply::server_error(&error)
            }
        };
        if !noreply {
            self.socket.reply(&reply);
        }
        Ok(())
    }

    async fn get(
        &mut self,
        keys: &[u8],
        with_cas: bool,
        exptime: Option<i64>,
    ) -> Result<(), Failure> {
        let (parts, stats) = (self.shared.parts.get()?, &self.shared.stats);
        let (mut keys, now_ms) = (request::words(keys), items::now_ms());
        let append = |out: &mut Vec<u8>, item: Option<Item<'_>>| match item {
            Some(item) => {
                stats.hits.add();
                reply::append_item(out, item, with_cas);
            }
            None => stats.misses.add(),
        };
        while let Some(key) = keys.next() {
            let Socket { output, account, .. } = &mut self.socket;
            let show = |item: Option<Item<'_>>| {
                let room = reply_memory::check(account, item.map_or(0, |item| item.value.len()));
                room.ok().map(|()| append(output, item.filter(|item| !item.has_expired(now_ms))))
            };
            if exptime.is_some() || items::try_get(parts, key, show).flatten().is_none() {
                let keys =
                    Vec::from_iter([key].into_iter().chain(keys.by_ref().take(KEYS_AT_ONCE - 1)));
                let found =
                    Box::pin(self.shared.find_all(&keys, exptime, &self.socket.account)).await?;
                for (key, (entry, _charge)) in keys.into_iter().zip(found) {
                    append(&mut self.socket.output, entry.as_ref().map(|it| it.with_key(key)));
                    self.socket.flush_if_full().await?;
                }
            }
            self.socket.flush_if_full().await?;
        }
        Ok(())
    }

    async fn perform(
        &mut self,
        command: Command<'_>,
        value_bytes: usize,
    ) -> Result<Reply, Failure> {
        let Shared { parts, writes, stats, .. } = self.shared;
        let mut _charge = None;
        let (key, change) = match command {
            Command::Get { keys, with_cas, exptime } => {
                return self.get(keys, with_cas, exptime).await.map(|()| "END".into());
            }
            Command::Store { mode, key, flags, exptime } => {
                stats.stores.add();
                // The value is copied into a request, and that again for each attempt.
                match self.socket.account.reserve(3 * value_bytes).await {
                    Ok(charge) => _charge = Some(charge),
                    Err(error) => {
                        self.socket.skip_value(value_bytes).await?;
                        return Err(error.into());
                    }
                }
                let Some(value) = self.socket.value(value_bytes).await? else {
                    return Ok("CLIENT_ERROR bad data chunk".into());
                };
                (
                    key,
                    Change::Store {
                        mode,
                        value,
                        flags,
                        expires_ms: self.shared.expiry_ms(exptime),
                    },
                )
            }
            Command::Delete(key) => (key, Change::Delete),
            Command::Increment(key, by) => (key, Change::Increment(by)),
            Command::Decrement(key, by) => (key, Change::Decrement(by)),
            Command::Touch(key, exptime) => (key, self.shared.touch(exptime)),
            Command::FlushAll(delay) => {
                return Ok(Box::pin(self.shared.flush(delay)).await.map(|()| "OK".into())?);
            }
            Command::Stats => {
                let cache = &parts.get()?.cache;
                return Ok(stats
                    .reply(cache.uptime(), items::now_ms(), cache.local().memory_bytes())
                    .into());
            }
            Command::Version => return Ok(format!("VERSION {VERSION}").into()),
            Command::Verbosity => return Ok("OK".into()),
            Command::Quit => return Err(Hangup(None).into()),
        };
        Ok(reply::to(writes.change(key, change).await?))
    }
}
