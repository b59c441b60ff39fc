//! Keeps large replies within the server's memory budget. If a reply does not fit, it is discarded,
//! and the read waits briefly for room and runs again.

use tao_cache::View;
use tao_model::{Catalog, Query, Result, Schema};
use tao_rpc::Deadline;
use tao_rpc::budget::{Account, SMALL_REPLY_BYTES};

use crate::read::lookup::{self, Lookup};
use crate::read::reader::Reader;
use crate::read::request::Read;

/// The budget has no room for a reply of this many bytes.
pub struct NoRoom(usize);

#[inline]
pub fn check(account: &Account, bytes: usize) -> Result<(), NoRoom> {
    (bytes <= SMALL_REPLY_BYTES || account.has_room(bytes)).then_some(()).ok_or(NoRoom(bytes))
}

/// Appends a reply with `render`, and removes it again if rendering fails or the budget has no
/// room. The caller must charge the budget for a reply that stays.
#[inline]
pub fn append(
    account: &Account,
    out: &mut Vec<u8>,
    expected_bytes: usize,
    render: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<Result<()>, NoRoom> {
    check(account, expected_bytes)?;
    let before = out.len();
    let appended = match render(out) {
        Ok(()) => check(account, out.len() - before).map(Ok),
        Err(error) => Ok(Err(error)),
    };
    if !matches!(appended, Ok(Ok(()))) {
        out.truncate(before);
    }
    appended
}

/// Repeats the read until `show` finds room for the reply, or the wait for room fails.
pub async fn read<R>(
    reader: &Reader,
    read: &Read,
    (account, deadline): (&Account, Deadline),
    mut show: impl FnMut(&Schema, View<'_>) -> Result<R, NoRoom>,
) -> Result<R> {
    let mut reserved = None;
    loop {
        let show = |schema: &Schema, view: View<'_>| {
            // Release the reservation now, so that `show` finds the room free.
            drop(reserved.take());
            show(schema, view)
        };
        match reader.read(read, deadline, show).await? {
            Ok(shown) => return Ok(shown),
            Err(NoRoom(bytes)) => reserved = Some(deadline.bound(account.reserve(bytes)).await?),
        }
    }
}

/// Like [`read`], for the object that a lookup finds.
pub async fn look_up<R>(
    (reader, catalog): (&Reader, &Catalog),
    lookup: &Lookup,
    limits: (&Account, Deadline),
    mut show: impl FnMut(&Schema, &Read, View<'_>) -> Result<R, NoRoom>,
) -> Result<R> {
    let (claim, mut last) = (lookup.read(catalog, lookup::claim_query(&lookup.value)), None);
    for _ in 0..=lookup::MAX_MOVES {
        let holder = |_: &Schema, view: View<'_>| Ok(lookup::holder(&view.into_answer()));
        let holder = hit_or_read((reader, catalog), &claim, limits, holder).await?;
        let Some(id) = holder.filter(|_| holder != last) else { break };
        let object = lookup.read(catalog, Query::Object(id));
        let show = |schema: &Schema, view: View<'_>| {
            lookup.check(view).map(|it| show(schema, &object, it)).transpose()
        };
        if let Some(shown) = hit_or_read((reader, catalog), &object, limits, show).await? {
            return Ok(shown);
        }
        last = holder;
    }
    Err(lookup.value.not_found())
}

/// Like [`read`], but tries this follower's memory first.
pub async fn hit_or_read<R>(
    (reader, catalog): (&Reader, &Catalog),
    wanted: &Read,
    limits: (&Account, Deadline),
    mut show: impl FnMut(&Schema, View<'_>) -> Result<R, NoRoom>,
) -> Result<R> {
    if let Some(Ok(hit)) =
        reader.try_read(catalog, wanted, reader.now(), |view| show(&catalog.schema, view))
    {
        return Ok(hit);
    }
    Box::pin(read(reader, wanted, limits, show)).await
}
