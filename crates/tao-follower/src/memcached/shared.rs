//! What the connections have in common, and the commands that work on many items.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use tao_model::memcached::{self, Item};
use tao_model::{FeatureLevel, Result};
use tao_rpc::Deadline;
use tao_rpc::budget::{Account, Charge, OPERATION_BYTES};

use super::items::{self, TIMEOUT};
use super::rules::{self, Change, Entry, Outcome};
use super::stats::Stats;
use super::writes::Writes;
use crate::api::object_list;
use crate::parts::{Parts, WhenReady};

const FLUSHED_AT_ONCE: usize = 256;

pub struct Shared {
    pub parts: WhenReady,
    pub writes: Arc<Writes>,
    pub stats: Stats,
    /// When the last `flush_all` through this follower takes effect.
    pub flush_at_ms: AtomicI64,
}

impl Shared {
    /// An item that is stored before a delayed flush does not outlive the flush.
    pub fn expiry_ms(&self, exptime: i64) -> Option<i64> {
        let now_ms = items::now_ms();
        let flush_at_ms = Some(self.flush_at_ms.load(Relaxed)).filter(|at_ms| *at_ms > now_ms);
        rules::expiry_ms(exptime, now_ms).into_iter().chain(flush_at_ms).min()
    }

    pub fn touch(&self, exptime: i64) -> Change {
        self.stats.touches.add();
        Change::Touch(self.expiry_ms(exptime))
    }

    /// Reads the keys' items at once, and touches them if there is an `exptime`.
    pub async fn find_all(
        &self,
        keys: &[&[u8]],
        exptime: Option<i64>,
        account: &Account,
    ) -> Result<Vec<(Option<Entry>, Charge)>> {
        let (parts, limits) = (self.parts.get()?, (account, Deadline::after(TIMEOUT)));
        let _waiting = account.reserve(keys.len() * OPERATION_BYTES).await?;
        let find = async |index: usize| {
            let Some(exptime) = exptime else {
                let (found, charge) = items::find(parts, keys[index], false, limits).await?;
                return Ok((found.live(items::now_ms()), charge));
            };
            let outcome = self.writes.change(keys[index], self.touch(exptime)).await?;
            let Outcome::Touched(entry) = outcome else { return Ok((None, account.charge(0))) };
            let charge = account.charge(entry.value.len());
            Ok((Some(entry), charge))
        };
        try_join_all((0..keys.len()).map(find)).await
    }

    /// Makes every item expire after the delay at the latest, which deletes it if there is no delay.
    pub async fn flush(&self, delay: i64) -> Result<()> {
        let Parts { cache, leaders, .. } = self.parts.get()?;
        cache.catalog().level.require(FeatureLevel::JOBS, "the memcached protocol")?;
        self.stats.flushes.add();
        let (at_ms, mut after) = (rules::expiry_ms(delay, items::now_ms()).unwrap_or(0), None);
        self.flush_at_ms.store(at_ms, Relaxed);
        loop {
            let (catalog, from) = (Arc::clone(&cache.catalog()), (memcached::OTYPE, after));
            let (objects, has_more) =
                object_list::read(&catalog, leaders, from, FLUSHED_AT_ONCE).await?;
            let items =
                Vec::from_iter(objects.iter().filter_map(|object| Item::of(object.borrowed())));
            let flush = |index: usize| self.writes.change(items[index].key, Change::Flush(at_ms));
            try_join_all((0..items.len()).map(flush)).await?;
            after = objects.last().map(|object| object.id);
            if !has_more {
                return Ok(());
            }
        }
    }
}
