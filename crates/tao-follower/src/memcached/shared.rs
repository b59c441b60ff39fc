//! What the connections have in common, and `flush_all`, which concerns them all.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use tao_model::memcached::{self, Item};
use tao_model::{FeatureLevel, Result};

use super::items;
use super::rules::{self, Change};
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
            let items = objects.iter().filter_map(|object| Item::of(object.borrowed()));
            let flushes =
                Vec::from_iter(items.map(|it| self.writes.change(it.key, Change::Flush(at_ms))));
            try_join_all(flushes).await?;
            after = objects.last().map(|object| object.id);
            if !has_more {
                return Ok(());
            }
        }
    }
}
