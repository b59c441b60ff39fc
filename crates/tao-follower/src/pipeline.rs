//! `Pipeline`: operations on a long-lived stream, each with a whole reply's room to itself.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use tao_cache::Now;
use tao_model::limits;
use tao_node::{Deferred, Handler};

use crate::operation::{Carrier, Waiting};
use crate::preview;

impl Handler for Carrier {
    /// A small part of what the link to the leader carries, so that one stream cannot fill it.
    const MAX_WAITING: (usize, usize) = (2048, 4 << 20);

    fn now(&self) -> Now {
        self.graph.mirror.now()
    }

    fn preview(&self, operations: &[Bytes]) {
        preview::prefetch(&self.graph, operations);
    }

    #[inline]
    fn start(self: &Arc<Self>, encoded: &Bytes, now: Now, out: &mut Vec<u8>) -> Option<Deferred> {
        Some(match self.begin(encoded, now, out, limits::REPLY_BYTES)? {
            Waiting::Write(reply) => Deferred { reply, is_repeatable: false },
            Waiting::Read(read, deadline) => {
                let graph = Arc::clone(&self.graph);
                let reply =
                    async move { read.finish(&graph, deadline, || limits::REPLY_BYTES).await };
                Deferred { reply: reply.boxed(), is_repeatable: true }
            }
        })
    }
}
