//! Keeps large replies within the server's budget. A reply without room is not made, and its read
//! waits a moment and is made again.

use tao_cache::View;
use tao_model::{Result, Schema};
use tao_rpc::Deadline;
use tao_rpc::budget::{Account, SMALL_REPLY_BYTES};

use crate::read::reader::Reader;
use crate::read::request::Read;

/// With the size of the reply.
pub struct NoRoom(usize);

/// Has `render` append a reply, and takes that back if it fails or has no room. The caller charges
/// what stays.
#[inline]
pub fn append(
    account: &Account,
    out: &mut Vec<u8>,
    expected_bytes: usize,
    render: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<Result<()>, NoRoom> {
    let check = |bytes| {
        (bytes <= SMALL_REPLY_BYTES || account.has_room(bytes)).then_some(()).ok_or(NoRoom(bytes))
    };
    check(expected_bytes)?;
    let before = out.len();
    let appended = match render(out) {
        Ok(()) => check(out.len() - before).map(Ok),
        Err(error) => Ok(Err(error)),
    };
    if !matches!(appended, Ok(Ok(()))) {
        out.truncate(before);
    }
    appended
}

/// Reads until `show` has had room, or until the wait for that is refused.
pub async fn read<R>(
    reader: &Reader,
    read: &Read,
    (account, deadline): (&Account, Deadline),
    mut show: impl FnMut(&Schema, View<'_>) -> Result<R, NoRoom>,
) -> Result<R> {
    let mut reserved = None;
    loop {
        let show = |schema: &Schema, view: View<'_>| {
            // It has kept the room for this moment.
            drop(reserved.take());
            show(schema, view)
        };
        match reader.read(read, deadline, show).await? {
            Ok(shown) => return Ok(shown),
            Err(NoRoom(bytes)) => reserved = Some(deadline.bound(account.reserve(bytes)).await?),
        }
    }
}
