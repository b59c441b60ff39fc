//! Receives a unary call's body, and unpacks gzip, within the call's memory.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use flate2::bufread::GzDecoder;
use http_body::Body;
use http_body_util::BodyExt;
use tao_model::Reason;
use tao_model::limits::REQUEST_BYTES;
use tao_proto::to_status;
use tonic::Status;

use crate::listen::SendTimer;
use crate::listen::eviction::OpenCall;
use crate::listen::framed::check_len;
use crate::listen::metered::{MAX_KEYLESS_BYTES, SMALL_REQUEST_BYTES};
use crate::listen::request_body::RequestBody;

/// A request's share of the call memory. Only a health check has no call.
pub struct Room<'a> {
    call: Option<&'a Arc<OpenCall>>,
    reserved_bytes: usize,
}

impl<'a> Room<'a> {
    pub fn new(call: Option<&'a Arc<OpenCall>>) -> Self {
        Self { call, reserved_bytes: SMALL_REQUEST_BYTES }
    }

    /// Makes room for a message of `bytes`. Room that has to grow at least doubles.
    pub async fn fit(&mut self, bytes: usize) -> Result<(), Status> {
        let Some(call) = self.call else { return check_len(bytes, MAX_KEYLESS_BYTES) };
        check_len(bytes, REQUEST_BYTES)?;
        if bytes > self.reserved_bytes {
            self.reserved_bytes = bytes.max(REQUEST_BYTES.min(2 * self.reserved_bytes));
            call.request.lock().resize(0);
            let charge = Arc::clone(call).admit(self.reserved_bytes).await.map_err(to_status)?;
            *call.request.lock() = charge;
        }
        Ok(())
    }

    /// Marks the time in which the caller is to blame if the call stalls.
    fn await_caller(&self, is_waiting: bool) {
        if let Some(call) = self.call {
            call.note_progress();
            call.awaits_request.store(is_waiting, Relaxed);
        }
    }
}

pub fn too_slow() -> Status {
    to_status(Reason::Expired.because("the request's body arrives too slowly"))
}

pub async fn whole(mut body: RequestBody, room: &mut Room<'_>) -> Result<Bytes, Status> {
    let declared_bytes = body.size_hint().lower() as usize;
    room.fit(declared_bytes).await?;
    let (mut bytes, timer) = (Vec::with_capacity(declared_bytes), SendTimer::start());
    loop {
        room.await_caller(true);
        let frame = timer.bound(bytes.len(), body.frame()).await;
        room.await_caller(false);

        let Some(frame) = frame.ok_or_else(too_slow)? else { return Ok(bytes.into()) };
        let data = frame?.into_data().unwrap_or_default();
        room.fit(bytes.len() + data.len()).await?;
        bytes.extend_from_slice(&data);
    }
}

/// The length with which gzip data ends. [`unpack`] holds the data to it.
pub fn unpacked_len(packed: &[u8]) -> usize {
    packed.last_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize)
}

pub fn unpack(packed: &[u8]) -> Result<Bytes, Status> {
    let len = unpacked_len(packed);
    check_len(len, REQUEST_BYTES)?;
    let (mut bytes, mut decoder) = (Vec::with_capacity(len + 1), GzDecoder::new(packed));
    match decoder.by_ref().take(len as u64 + 1).read_to_end(&mut bytes) {
        Ok(read) if read == len && decoder.get_ref().is_empty() => Ok(bytes.into()),
        _ => Err(to_status(Reason::Malformed.because("the message is not one whole gzip stream"))),
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn damaged_gzip_is_refused_or_gives_the_same_message() {
        let random = &mut StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let len = random.random_range(0..2000);
            let message = Vec::from_iter((0..len).map(|_| random.random_range(b'a'..b'e')));
            let mut packed = Vec::new();
            GzEncoder::new(&*message, Compression::fast()).read_to_end(&mut packed).unwrap();
            assert_eq!(unpack(&packed).unwrap(), message);

            let at = random.random_range(0..packed.len());
            assert!(unpack(&packed[..at]).is_err() && unpack(&packed.repeat(2)).is_err());
            packed[at] = random.random();
            assert!(unpack(&packed).ok().is_none_or(|it| it == message));
        }
    }
}
