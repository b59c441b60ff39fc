//! Multiplexes calls to the leader onto one stream, and matches the replies to them.

use std::collections::HashMap;
use std::task::Poll;
use std::time::Duration;

use futures_util::Stream;
use parking_lot::Mutex;
use tao_model::{Error, Reason, Result, limits, within_bytes};
use tao_proto::peer::{self, call, reply};
use tokio::sync::{mpsc, oneshot};

const MAX_CALLS: usize = 16_384;
const MAX_CALL_BYTES: usize = 24 << 20;
const MESSAGE_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Calls {
    /// `None` while there is no stream, so that calls fail at once.
    open: Mutex<Option<Open>>,
}

struct Open {
    /// Bounded by `waiting`, which a call enters first and leaves only with its reply.
    outgoing: mpsc::UnboundedSender<(peer::Call, usize)>,
    waiting: HashMap<u64, (oneshot::Sender<reply::Kind>, usize)>,
    waiting_bytes: usize,
    next_tag: u64,
}

pub struct Sent(oneshot::Receiver<reply::Kind>);

fn unreachable(what: &str) -> Error {
    Reason::Unreachable
        .because(format!("the leader {what}; retry, with the same request_id for a write"))
}

impl Calls {
    /// Starts taking calls, and returns the messages to send. Each holds all that has piled up.
    pub fn open(&self) -> impl Stream<Item = peer::ExchangeRequest> + use<> {
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        *self.open.lock() =
            Some(Open { outgoing, waiting: HashMap::new(), waiting_bytes: 0, next_tag: 0 });
        futures_util::stream::poll_fn(move |cx| {
            let Some(first) = std::task::ready!(queue.poll_recv(cx)) else {
                return Poll::Ready(None);
            };
            let piled = [first].into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok()));
            let calls =
                within_bytes(piled.take(limits::BATCH_OPERATIONS), MESSAGE_BYTES, |(_, bytes)| {
                    *bytes
                });
            Poll::Ready(Some(peer::ExchangeRequest {
                calls: calls.map(|(call, _)| call).collect(),
            }))
        })
    }

    /// Fails every call that is waiting.
    pub fn close(&self) {
        *self.open.lock() = None;
    }

    pub fn send(&self, kind: call::Kind) -> Result<Sent> {
        let bytes = kind.encoded_len();
        let mut open = self.open.lock();
        let open = open.as_mut().ok_or_else(|| unreachable("cannot be reached"))?;
        if open.waiting.len() >= MAX_CALLS || open.waiting_bytes >= MAX_CALL_BYTES {
            return Err(Reason::Overloaded
                .because("too many calls are waiting for the leader; retry later"));
        }
        let (reply_to, receiver) = oneshot::channel();
        open.next_tag += 1;
        let call = peer::Call { tag: open.next_tag, kind: Some(kind) };
        open.outgoing.send((call, bytes)).map_err(|_| unreachable("cannot be reached"))?;
        open.waiting.insert(open.next_tag, (reply_to, bytes));
        open.waiting_bytes += bytes;
        Ok(Sent(receiver))
    }

    pub fn deliver(&self, replies: Vec<peer::Reply>) {
        let mut open = self.open.lock();
        let Some(open) = open.as_mut() else { return };
        for reply in replies {
            let Some((reply_to, bytes)) = open.waiting.remove(&reply.tag) else { continue };
            open.waiting_bytes -= bytes;
            _ = reply.kind.map(|kind| reply_to.send(kind));
        }
    }
}

impl Sent {
    pub async fn reply(self) -> Result<reply::Kind> {
        match tokio::time::timeout(TIMEOUT, self.0).await {
            Ok(Ok(reply::Kind::Error(error))) => Err(error.into()),
            Ok(Ok(kind)) => Ok(kind),
            Ok(Err(_)) => Err(unreachable("was lost before it answered")),
            Err(_) => Err(unreachable("did not answer in time")),
        }
    }
}
