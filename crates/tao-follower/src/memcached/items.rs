//! Reads items, as `ObjGet` reads objects.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::try_join_all;
use tao_cache::View;
use tao_model::memcached::{self, Item};
use tao_model::{Catalog, Query, Result, Schema, Version};
use tao_rpc::Deadline;
use tao_rpc::budget::{Account, Charge, OPERATION_BYTES};

use super::rules::Entry;
use crate::api::reply_memory;
use crate::parts::Parts;
use crate::read::request::{Options, Read};

/// The longest that a command waits for other servers. It outlasts a leader's fail-over.
const TIMEOUT: Duration = Duration::from_secs(10);
const SMALL_VALUE_BYTES: usize = 4 << 10;

/// What has the id of a key.
#[derive(Clone)]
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

pub fn deadline() -> Deadline {
    Deadline::after(TIMEOUT)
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
        let len = value_len(&view);
        reply_memory::check(account, len).map(|()| (Found::of(view, key), account.charge(len)))
    };
    reply_memory::hit_or_read((&parts.reader, &catalog), &read, (account, deadline), show).await
}

/// Reads several keys at once, but gives `None` for each large value. If calls held some large values
/// while they waited for the memory of others, none of them could finish.
pub async fn find_small(
    parts: &Parts,
    keys: &[&[u8]],
    account: &Account,
) -> Result<(Vec<Option<Found>>, Charge)> {
    let charge = account.reserve(keys.len() * (OPERATION_BYTES + SMALL_VALUE_BYTES)).await?;
    let (catalog, limits) = (parts.cache.catalog().clone(), (account, deadline()));
    let find = async |index: usize| {
        let (key, read) = (keys[index], read_of(&catalog, keys[index]));
        let show = |_: &Schema, view: View<'_>| {
            Ok((value_len(&view) <= SMALL_VALUE_BYTES).then(|| Found::of(view, key)))
        };
        reply_memory::hit_or_read((&parts.reader, &catalog), &read, limits, show).await
    };
    Ok((try_join_all((0..keys.len()).map(find)).await?, charge))
}

fn value_len(view: &View<'_>) -> usize {
    let View::Object { object, .. } = view else { return 0 };
    object.and_then(Item::of).map_or(0, |item| item.value.len())
}

impl Found {
    fn of(view: View<'_>, key: &[u8]) -> Self {
        let View::Object { object: Some(object), .. } = view else { return Self::Nothing };
        let item = Item::of(object).filter(|item| item.key == key);
        item.map_or(Self::Other, |item| Self::Item(object.version, Entry::of(item)))
    }

    pub fn into_live(self, now_ms: i64) -> Option<Entry> {
        let Self::Item(_, entry) = self else { return None };
        (!entry.has_expired(now_ms)).then_some(entry)
    }
}
