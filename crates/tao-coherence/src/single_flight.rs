//! Single-flight: all concurrent readers of one missing item share one fetch, a [`Flight`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tao_cache::Fetched;
use tao_model::{Query, Result};
use tokio::sync::SetOnce;

use crate::Fill;

/// A fetch runs for at least this long even if its readers have gone, so that callers with short
/// deadlines still warm the cache.
const ABANDON_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FlightKey {
    pub query: Query,
    pub fill: Fill,
}

pub type Flight = Arc<SetOnce<Result<Fetched>>>;

/// The fetches in progress for one shard.
#[derive(Default)]
pub struct SingleFlight(Mutex<HashMap<FlightKey, Flight>>);

/// The locked map of a shard's fetches. No fetch can end while the lock is held.
pub struct Flights<'a>(MutexGuard<'a, HashMap<FlightKey, Flight>>);

impl Flights<'_> {
    /// Returns the fetch in progress for `key`. If there is none, calls `start` to run a new fetch.
    pub fn join(&mut self, key: FlightKey, start: impl FnOnce(FlightKey, Flight)) -> Flight {
        let flight = self.0.entry(key).or_insert_with_key(|key| {
            let flight = Flight::default();
            start(key.clone(), Arc::clone(&flight));
            flight
        });
        Arc::clone(flight)
    }
}

impl SingleFlight {
    pub fn lock(&self) -> Flights<'_> {
        Flights(self.0.lock())
    }

    /// Gives the result to the fetch's readers. Later readers start a new fetch.
    pub fn finish(&self, key: &FlightKey, flight: &Flight, result: Result<Fetched>) {
        let mut flights = self.0.lock();
        flights.remove(key);
        if flights.is_empty() && flights.capacity() > 16 {
            flights.shrink_to_fit();
        }
        drop(flights);
        _ = flight.set(result);
    }

    /// Returns once a slow fetch has no readers left, and removes the fetch so that none can join.
    pub async fn abandoned(&self, key: &FlightKey, flight: &Flight) {
        loop {
            tokio::time::sleep(ABANDON_AFTER).await;
            let mut flights = self.0.lock();
            // The map holds one reference, and the fetch's own task holds the other.
            if Arc::strong_count(flight) == 2 {
                flights.remove(key);
                return;
            }
        }
    }
}
