//! `Pipeline`: operations on a long-lived stream, each with a whole reply's room to itself.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use tao_cache::Now;
use tao_model::{Error, limits};
use tao_node::{Admission, Deferred, Handler, Started, Turn};

use crate::operation::{Carrier, Work};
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
    fn start(self: &Arc<Self>, encoded: &Bytes, turn: Turn, out: &mut Vec<u8>) -> Started {
        let Some(waiting) = self.begin(encoded, turn.now, out, limits::REPLY_BYTES) else {
            return Started::Answered;
        };
        match turn.admission {
            Admission::Open => {}
            Admission::Later => return Started::Postponed,
            Admission::Refused => {
                waiting.refuse(
                    out,
                    Error::overloaded("too many of this stream's operations are waiting"),
                );
                return Started::Answered;
            }
        }
        let deadline = self.deadline_of(&waiting, turn.waited);
        Started::Deferred(match waiting.work {
            Work::Write(tag, call) => {
                Deferred { reply: self.write(tag, *call, deadline), is_repeatable: false }
            }
            Work::Read(read) => {
                let carrier = Arc::clone(self);
                let reply =
                    async move { read.finish(&carrier, deadline, || limits::REPLY_BYTES).await };
                Deferred { reply: reply.boxed(), is_repeatable: true }
            }
        })
    }
}
