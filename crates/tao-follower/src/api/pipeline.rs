//! `Pipeline`: operations on a long-lived stream. Each outcome may be as large as a whole reply.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use tao_cache::Now;
use tao_model::{Error, limits};
use tao_proto::Frames;
use tao_rpc::{Admission, Deferred, Handler, StartConditions, Started};

use super::hits::{PASS_BYTES, PASS_OPERATIONS};
use super::operation::{RequestContext, Work};

impl Handler for RequestContext {
    /// Far below the limits of the connection to a leader, so that one stream cannot fill it.
    const MAX_WAITING: (usize, usize) = (2048, 4 << 20);

    type Now = Now;

    fn now(&self) -> Now {
        self.cache.now()
    }

    fn answer_ready(
        &self,
        (operations, first): (&Frames, usize),
        now: Now,
        out: &mut Vec<u8>,
        left: &mut VecDeque<usize>,
    ) -> usize {
        let end = operations.len().min(first + PASS_OPERATIONS);
        self.answer_hits((operations, first..end), now, (out, PASS_BYTES), |index, bytes| {
            if bytes == 0 {
                left.push_back(index);
            }
        });
        end
    }

    #[inline]
    fn start(
        self: &Arc<Self>,
        encoded: &Bytes,
        terms: StartConditions<Now>,
        out: &mut Vec<u8>,
    ) -> Started {
        let Some(waiting) = self.begin(encoded, terms.now, out, limits::REPLY_BYTES) else {
            return Started::Answered;
        };
        match terms.admission {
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
        let deadline = self.deadline_of(&waiting, terms.waited);
        Started::Deferred(match waiting.work {
            Work::Write(tag, call) => {
                Deferred { reply: self.write(tag, *call, deadline), is_repeatable: false }
            }
            Work::Lookup(tag, lookup) => {
                let request = Arc::clone(self);
                let reply = async move {
                    request.look_up(tag, lookup, deadline, || limits::REPLY_BYTES).await
                };
                Deferred { reply: reply.boxed(), is_repeatable: true }
            }
            Work::Read(read) => {
                let request = Arc::clone(self);
                let reply =
                    async move { read.finish(&request, deadline, || limits::REPLY_BYTES).await };
                Deferred { reply: reply.boxed(), is_repeatable: true }
            }
        })
    }
}
