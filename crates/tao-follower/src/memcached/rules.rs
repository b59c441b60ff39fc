//! What each command does to an item.

use bytes::Bytes;
use tao_model::memcached::Item;

use super::request::{MAX_VALUE_BYTES, Mode};

/// A larger `exptime` is a Unix time.
const MAX_RELATIVE_SECONDS: i64 = 30 * 24 * 3600;

/// An [`Item`] that owns its value, without its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: Bytes,
    pub flags: u32,
    pub cas: u64,
    pub expires_ms: Option<i64>,
}

pub enum Change {
    Store {
        mode: Mode,
        value: Bytes,
        flags: u32,
        expires_ms: Option<i64>,
    },
    Delete,
    Increment(u64),
    Decrement(u64),
    Touch(Option<i64>),
    /// Makes the item expire at this time at the latest.
    Flush(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored,
    NotStored,
    Exists,
    NotFound,
    Deleted,
    Number(u64),
    Touched(Entry),
    NotANumber,
    TooLarge,
}

/// When an item expires, in Unix milliseconds.
pub fn expiry_ms(exptime: i64, now_ms: i64) -> Option<i64> {
    match exptime {
        0 => None,
        ..0 => Some(0),
        1..=MAX_RELATIVE_SECONDS => Some(now_ms + exptime * 1000),
        _ => Some(exptime.saturating_mul(1000)),
    }
}

impl Entry {
    pub fn of(Item { value, flags, cas, expires_ms, .. }: Item<'_>) -> Self {
        Self { value: Bytes::copy_from_slice(value), flags, cas, expires_ms }
    }

    pub fn has_expired(&self, now_ms: i64) -> bool {
        self.with_key(&[]).has_expired(now_ms)
    }

    pub fn with_key<'a>(&'a self, key: &'a [u8]) -> Item<'a> {
        let Self { ref value, flags, cas, expires_ms } = *self;
        Item { key, value, flags, cas, expires_ms }
    }
}

impl Change {
    /// `item` must not have expired by `now_ms`. If its value changes, it gets the `cas`.
    pub fn apply(&self, item: &mut Option<Entry>, now_ms: i64, cas: u64) -> Outcome {
        let outcome = match (self, &mut *item) {
            (&Self::Store { mode, ref value, flags, expires_ms }, _) => {
                store(mode, item, Entry { value: value.clone(), flags, cas, expires_ms })
            }
            (_, None) => Outcome::NotFound,
            (Self::Delete, Some(_)) => {
                *item = None;
                Outcome::Deleted
            }
            (Self::Increment(by), Some(entry)) => count(entry, cas, |it| it.wrapping_add(*by)),
            (Self::Decrement(by), Some(entry)) => count(entry, cas, |it| it.saturating_sub(*by)),
            (Self::Touch(expires_ms), Some(entry)) => {
                entry.expires_ms = *expires_ms;
                Outcome::Touched(entry.clone())
            }
            (Self::Flush(at_ms), Some(entry)) => {
                entry.expires_ms = entry.expires_ms.into_iter().chain([*at_ms]).min();
                Outcome::Deleted
            }
        };
        item.take_if(|entry| entry.has_expired(now_ms));
        outcome
    }
}

fn store(mode: Mode, item: &mut Option<Entry>, new: Entry) -> Outcome {
    *item = Some(match (mode, &*item) {
        (Mode::Set, _) | (Mode::Add, None) | (Mode::Replace, Some(_)) => new,
        (Mode::Add, Some(_)) | (Mode::Replace | Mode::Append | Mode::Prepend, None) => {
            return Outcome::NotStored;
        }
        (Mode::Cas(_), None) => return Outcome::NotFound,
        (Mode::Cas(cas), Some(old)) if cas == old.cas => new,
        (Mode::Cas(_), Some(_)) => return Outcome::Exists,
        (_, Some(old)) if old.value.len() + new.value.len() > MAX_VALUE_BYTES => {
            return Outcome::TooLarge;
        }
        (Mode::Append | Mode::Prepend, Some(old)) => {
            let parts = if mode == Mode::Append { [old, &new] } else { [&new, old] };
            Entry { value: parts.map(|it| &it.value[..]).concat().into(), cas: new.cas, ..*old }
        }
    });
    Outcome::Stored
}

fn count(entry: &mut Entry, cas: u64, step: impl FnOnce(u64) -> u64) -> Outcome {
    let text = str::from_utf8(entry.value.trim_ascii());
    let Some(number) = text.ok().and_then(|text| text.parse().ok()).map(step) else {
        return Outcome::NotANumber;
    };
    (entry.value, entry.cas) = (number.to_string().into(), cas);
    Outcome::Number(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exptime_is_relative_up_to_thirty_days() {
        let expiries = [0, -1, 1, 2_592_000, 2_592_001, i64::MAX].map(|it| expiry_ms(it, 5));
        let expected = [0, 1005, 2_592_000_005, 2_592_001_000, i64::MAX].map(Some);
        assert_eq!((expiries[0], &expiries[1..]), (None, &expected[..]));
    }

    #[test]
    fn an_item_is_gone_in_the_millisecond_of_its_expiry() {
        for (now_ms, is_left) in [(999, true), (1000, false)] {
            let (mode, value, mut item) = (Mode::Set, Bytes::new(), None);
            let set = Change::Store { mode, value, flags: 0, expires_ms: Some(1000) };
            assert_eq!(
                (set.apply(&mut item, now_ms, 1), item.is_some()),
                (Outcome::Stored, is_left)
            );
        }
    }
}
