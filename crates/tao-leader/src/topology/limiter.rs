//! Limits a leader's load on one database. It caps concurrent queries and transactions, gives each
//! a timeout, and refuses them all while the database is down.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tao_server::telemetry::metrics::{self, Wait};
use tao_store::{Result, StoreError, within};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub struct Limiter {
    /// The timeout of one query or transaction.
    timeout: Duration,
    /// The cap and its permits. Permits are granted in request order, so writes never starve.
    permits: Mutex<(usize, Arc<Semaphore>)>,
    health_check: tokio::sync::Mutex<()>,
    /// How many queries and transactions have been started.
    begun: AtomicU64,
    /// Why the database is down, if it is.
    outage: watch::Sender<Option<String>>,
}

/// The right to have one query or transaction under way.
pub struct Permit<'a> {
    limiter: &'a Limiter,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Limiter {
    /// A new limiter treats the database as down until the database has answered once.
    pub fn new(cap: usize, timeout: Duration) -> Self {
        Self {
            timeout,
            permits: Mutex::new(permits_for(cap)),
            health_check: Default::default(),
            begun: AtomicU64::new(0),
            outage: watch::Sender::new(Some("it has not answered yet".into())),
        }
    }

    pub fn cap(&self) -> usize {
        self.permits.lock().0
    }

    /// How many permits can be held at once.
    pub fn max_permits(&self) -> usize {
        permits_within(self.cap())
    }

    /// Returns how many queries and transactions have been started, and how many are running.
    pub fn load(&self) -> (u64, usize) {
        let (cap, permits) = &*self.permits.lock();
        (self.begun.load(Ordering::Relaxed), permits_within(*cap) - permits.available_permits())
    }

    /// Work that is under way or waiting still counts against the old cap.
    pub fn set_cap(&self, cap: usize) {
        let mut permits = self.permits.lock();
        if permits.0 != cap {
            *permits = permits_for(cap);
        }
    }

    pub fn set_outage(&self, cause: Option<String>) {
        self.outage.send_if_modified(|outage| std::mem::replace(outage, cause) != *outage);
    }

    pub fn check(&self) -> Result<()> {
        self.outage.borrow().clone().map_or(Ok(()), |cause| Err(StoreError::Unavailable(cause)))
    }

    pub async fn acquire(&self) -> Permit<'_> {
        let permits = Arc::clone(&self.permits.lock().1);
        Permit { limiter: self, _permit: permits.acquire_owned().await.ok() }
    }

    pub async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        self.acquire().await.run(work).await
    }

    /// Runs `work` even while the database is marked down. One slot under the cap is reserved for
    /// health checks, so that stuck queries cannot delay them.
    pub async fn run_health_check<T>(
        &self,
        timeout: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _guard = self.health_check.lock().await;
        within(timeout, work).await
    }
}

impl Permit<'_> {
    /// Ends early if the database is marked down meanwhile.
    pub async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.limiter.begun.fetch_add(1, Ordering::Relaxed);
        let (_timed, mut outage) = (metrics::time(Wait::Sql), self.limiter.outage.subscribe());
        let goes_down = async {
            let cause = outage.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
            Err(StoreError::Unavailable(cause.unwrap_or_default()))
        };
        tokio::select! {
            biased;
            result = goes_down => result,
            result = within(self.limiter.timeout, work) => result,
        }
    }
}

fn permits_within(cap: usize) -> usize {
    cap.saturating_sub(1).max(1)
}

fn permits_for(cap: usize) -> (usize, Arc<Semaphore>) {
    (cap, Arc::new(Semaphore::new(permits_within(cap))))
}
