//! Shared fetches. Each runs in a task of its own, so it outlives any reader who gives up.

use std::collections::HashMap;
use std::sync::Arc;

use tao_cache::Fetched;
use tao_model::{Mark, Position, Query, Reading, Reason, Result, Shard};
use tokio::sync::SetOnce;

use super::{Mirror, Source};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FlightKey {
    pub query: Query,
    pub no_fill: bool,
}

pub type Flight = Arc<SetOnce<Result<Fetched>>>;

impl<S: Source> Mirror<S> {
    /// The flight for `key`, started now if none is under way.
    pub(super) fn join(
        self: &Arc<Self>,
        flights: &mut HashMap<FlightKey, Flight>,
        shard: Shard,
        key: FlightKey,
    ) -> Flight {
        let flight = flights.entry(key).or_insert_with_key(|key| {
            let flight = Flight::default();
            tokio::spawn(Arc::clone(self).fly(shard, key.clone(), Arc::clone(&flight)));
            flight
        });
        Arc::clone(flight)
    }

    async fn fly(self: Arc<Self>, shard: Shard, key: FlightKey, flight: Flight) {
        let lease = self.cache.lease(key.query.item());
        let result = match self.fetch(shard, &key, lease.position()).await {
            Ok(reading) => {
                Ok(self.cache.fill(lease, key.query.clone(), reading, !key.no_fill, self.now()))
            }
            Err(error) => {
                self.cache.release(lease);
                Err(error)
            }
        };
        {
            let mut flights = self.shards[shard.index()].flights.lock();
            flights.remove(&key);
            if flights.is_empty() && flights.capacity() > 16 {
                flights.shrink_to_fit();
            }
        }
        _ = flight.set(result);
    }

    async fn fetch(&self, shard: Shard, key: &FlightKey, at_least: Position) -> Result<Reading> {
        let reading = self.source.fetch(&key.query, at_least, key.no_fill).await?;
        if reading.position < at_least {
            return Err(Reason::Unreachable.because("the database has gone back in time; retry"));
        }
        self.require(Mark { shard, position: reading.position }).await?;
        Ok(reading)
    }
}
