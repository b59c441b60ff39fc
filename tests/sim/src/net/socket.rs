//! One end of a connection: bytes in order, each held back as its path dictates.

use std::io::{ErrorKind, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, AbortHandle, BoxStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::transport::server::Connected;

use super::Path;

pub struct Socket {
    path: Arc<Path>,
    /// HTTP/2's flow control bounds it. `None` once it is shut.
    outgoing: Option<mpsc::UnboundedSender<(Instant, Bytes)>>,
    incoming: BoxStream<'static, Bytes>,
    unread: Bytes,
}

/// Ends a connection at both ends, and loses what is on its way.
pub struct Breaker([AbortHandle; 2]);

impl Breaker {
    pub fn sever(&self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

impl Socket {
    pub fn pair(forth: Arc<Path>, back: Arc<Path>) -> (Self, Self, Breaker) {
        let pipe = |path: &Arc<Path>| {
            let (sender, receiver) = mpsc::unbounded_channel();
            let arrivals =
                stream::unfold((receiver, Arc::clone(path)), async |(mut receiver, path)| {
                    let (due, bytes) = receiver.recv().await?;
                    path.arrive(due).await;
                    Some((bytes, (receiver, path)))
                });
            let (arrivals, handle) = stream::abortable(arrivals.fuse());
            (Some(sender), arrivals.boxed(), handle)
        };
        let ((to_far, at_far, first), (to_near, at_near, second)) = (pipe(&forth), pipe(&back));
        let near = Self { path: forth, outgoing: to_far, incoming: at_near, unread: Bytes::new() };
        let far = Self { path: back, outgoing: to_near, incoming: at_far, unread: Bytes::new() };
        (near, far, Breaker([first, second]))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        if self.unread.is_empty() {
            self.unread = ready!(self.incoming.poll_next_unpin(cx)).unwrap_or_default();
        }
        let len = self.unread.len().min(out.remaining());
        out.put_slice(&self.unread.split_to(len));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        let sent = self.outgoing.as_ref().and_then(|outgoing| {
            outgoing.send((self.path.due(), Bytes::copy_from_slice(bytes))).ok()
        });
        Poll::Ready(sent.map(|()| bytes.len()).ok_or(ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        self.outgoing = None;
        Poll::Ready(Ok(()))
    }
}

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}
