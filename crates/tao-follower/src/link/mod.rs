//! The follower's link to its leader: the source of its mirror, and the way out for writes.

mod calls;
mod freshness;
mod session;

use tao_model::{Mark, Position, Query, Reading, Reason, Result, Sharding, Update};
use tao_node::Source;
use tao_proto::peer::{call, reply};
use tao_proto::{peer, v1};

use self::calls::Calls;
use self::freshness::Freshness;
pub use self::session::follow;

pub struct Link {
    pub freshness: Freshness,
    calls: Calls,
    sharding: Sharding,
}

fn unexpected<T>() -> Result<T> {
    Err(Reason::Unreachable.because("the leader sent a reply of the wrong kind"))
}

impl Link {
    fn new(sharding: Sharding) -> Self {
        Self { freshness: Freshness::new(), calls: Calls::default(), sharding }
    }

    /// Sends a write at once, so that writes leave in the order in which they came. Returns the wait
    /// for its reply and its updates.
    pub fn write(
        &self,
        call: v1::operation::Call,
    ) -> impl Future<Output = Result<(v1::outcome::Reply, Vec<Update>)>> + use<> {
        let sent = self.calls.send(call::Kind::Write(v1::Operation { tag: 0, call: Some(call) }));
        let sharding = self.sharding;
        async move {
            let reply::Kind::Written(written) = sent?.reply().await? else { return unexpected() };
            let Some(reply) = written.outcome.and_then(|outcome| outcome.reply) else {
                return unexpected();
            };
            let updates = written.updates.into_iter().map(|update| update.within(sharding));
            Ok((reply, updates.collect::<Result<_>>()?))
        }
    }
}

impl Source for Link {
    async fn fetch(&self, query: &Query, at_least: Position, no_fill: bool) -> Result<Reading> {
        match self
            .calls
            .send(call::Kind::Fetch(peer::Fetch::new(query, at_least, no_fill)))?
            .reply()
            .await?
        {
            reply::Kind::Reading(reading) => reading.try_into(),
            _ => unexpected(),
        }
    }

    async fn pull(&self, after: Mark, until: Option<Position>) -> Result<Update> {
        let pull =
            peer::Pull { after: Some(after.into()), until: until.map(|position| position.0) };
        match self.calls.send(call::Kind::Pull(pull))?.reply().await? {
            reply::Kind::Update(update) => update.within(self.sharding),
            _ => unexpected(),
        }
    }
}
