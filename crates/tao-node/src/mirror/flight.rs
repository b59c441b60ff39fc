//! Shared fetches. Each runs in a task of its own, so it outlives any reader who gives up. It is
//! dropped only if it takes long and all of them have.
//!
//! A flight has the deadline of its first reader. If it expires, those with more time start another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tao_cache::Fetched;
use tao_link::Deadline;
use tao_model::{Mark, Position, Query, Reading, Reason, Result, Shard};
use tokio::sync::SetOnce;
use tracing::Instrument;

use super::{Fill, Mirror, Source};
use crate::telemetry::trace;

/// A quicker fetch fills the cache even without a reader, so that short deadlines still warm it.
const ABANDON_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FlightKey {
    pub query: Query,
    pub fill: Fill,
}

pub type Flight = Arc<SetOnce<Result<Fetched>>>;

impl<S: Source> Mirror<S> {
    /// The flight for `key`, started now if none is under way.
    pub(super) fn join(
        self: &Arc<Self>,
        flights: &mut HashMap<FlightKey, Flight>,
        shard: Shard,
        key: FlightKey,
        deadline: Deadline,
    ) -> Flight {
        let flight = flights.entry(key).or_insert_with_key(|key| {
            let flight = Flight::default();
            let flying = Arc::clone(self).fly(shard, key.clone(), deadline, Arc::clone(&flight));
            tokio::spawn(flying.instrument(trace::current()));
            flight
        });
        Arc::clone(flight)
    }

    async fn fly(
        self: Arc<Self>,
        shard: Shard,
        key: FlightKey,
        deadline: Deadline,
        flight: Flight,
    ) {
        let lease = self.cache.lease(key.query.item());
        let fetched = tokio::select! {
            biased;
            fetched = self.fetch(shard, &key, lease.position(), deadline) => fetched,
            () = self.abandoned(shard, &key, &flight) => return self.cache.release(lease),
        };
        let result = match fetched {
            Ok(reading) => Ok(self.cache.fill(
                lease,
                key.query.clone(),
                reading,
                key.fill == Fill::Everywhere,
                self.now(),
            )),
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

    /// Ends once the flight has no reader, and takes it out of the map so that it gets none.
    async fn abandoned(&self, shard: Shard, key: &FlightKey, flight: &Flight) {
        loop {
            tokio::time::sleep(ABANDON_AFTER).await;
            let mut flights = self.shards[shard.index()].flights.lock();
            // The map has one reference, and the flight's own task the other.
            if Arc::strong_count(flight) == 2 {
                flights.remove(key);
                return;
            }
        }
    }

    async fn fetch(
        &self,
        shard: Shard,
        key: &FlightKey,
        at_least: Position,
        deadline: Deadline,
    ) -> Result<Reading> {
        let reading =
            self.source.fetch(&key.query, at_least, key.fill == Fill::Nowhere, deadline).await?;
        if reading.position < at_least {
            return Err(Reason::Unreachable.because("the database has gone back in time; retry"));
        }
        self.require(Mark { shard, position: reading.position }).await?;
        Ok(reading)
    }
}
