//! Reads items, as `ObjGet` reads objects.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tao_cache::View;
use tao_model::memcached::{self, Item};
use tao_model::{Catalog, Query, Result, Schema, Version};
use tao_rpc::Deadline;
use tao_rpc::budget::{Account, Charge};

use super::rules::Entry;
use crate::api::reply_memory;
use crate::parts::Parts;
use crate::read::request::{Options, Read};

/// The longest that a command waits for other servers. It outlasts a leader's fail-over.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// What has the id of a key.
pub enum Found {
    Nothing,
    /// The key's item, which may have expired.
    Item(Version, Entry),
    /// An object of another type, or the item of another key.
    Other,
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

fn read_of(catalog: &Catalog, key: &[u8]) -> Read {
    Options::default().read(catalog, Query::Object(memcached::id_of(key)), None)
}

/// Calls `show` with the key's item, or with `None` if there is none. Returns `None` without a call
/// if this follower's memory cannot tell.
#[inline]
pub fn try_get<R>(
    parts: &Parts,
    key: &[u8],
    show: impl FnOnce(Option<Item<'_>>) -> R,
) -> Option<R> {
    let catalog = parts.cache.catalog();
    parts.reader.try_read(&catalog, &read_of(&catalog, key), parts.reader.now(), |view| {
        let View::Object { object, .. } = view else { return show(None) };
        show(object.and_then(Item::of).filter(|item| item.key == key))
    })
}

/// A critical read sees every acknowledged write. The charge is for the item's value.
pub async fn find(
    parts: &Parts,
    key: &[u8],
    is_critical: bool,
    (account, deadline): (&Account, Deadline),
) -> Result<(Found, Charge)> {
    let catalog = parts.cache.catalog().clone();
    let read =
        Read { max_staleness: is_critical.then_some(Duration::ZERO), ..read_of(&catalog, key) };
    let show = |_: &Schema, view: View<'_>| {
        let View::Object { object: Some(object), .. } = view else {
            return Ok((Found::Nothing, account.charge(0)));
        };
        let Some(item) = Item::of(object).filter(|item| item.key == key) else {
            return Ok((Found::Other, account.charge(0)));
        };
        reply_memory::check(account, item.value.len())?;
        Ok((Found::Item(object.version, Entry::of(item)), account.charge(item.value.len())))
    };
    reply_memory::hit_or_read((&parts.reader, &catalog), &read, (account, deadline), show).await
}

impl Found {
    pub fn live(&self, now_ms: i64) -> Option<Entry> {
        let Self::Item(_, entry) = self else { return None };
        (!entry.with_key(&[]).has_expired(now_ms)).then(|| entry.clone())
    }
}
