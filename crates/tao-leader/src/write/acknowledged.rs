//! The result of a whole write, as its caller gets it.

use futures_util::future::BoxFuture;
use tao_model::{Result, Update};
use tao_proto::peer::reply;
use tao_proto::v1::outcome::Reply;
use tao_proto::{peer, v1};

/// The result of a write that reached the database, even if it was refused there.
pub struct Acknowledged {
    pub reply: Reply,
    /// For each of the write's shards, the write's changes, or just the position if it made none.
    pub updates: Vec<Update>,
}

/// A write that is already on its way, whether or not this future is polled.
pub type Writing = BoxFuture<'static, Result<Acknowledged>>;

impl From<Acknowledged> for reply::Kind {
    fn from(Acknowledged { reply, updates }: Acknowledged) -> Self {
        let outcome = Some(v1::Outcome { tag: 0, reply: Some(reply) });
        Self::Written(peer::Written { outcome, updates: updates.iter().map(Into::into).collect() })
    }
}
