//! Reports a cache's figures for `StatsService`.

use std::iter;

use tao_model::{FeatureLevel, Item};
use tao_proto::v1;

use crate::ReadThrough;

const HOT_KEYS: usize = 20;

/// The part of the report that is the same for leaders and followers.
pub fn cache_stats(cache: &ReadThrough) -> v1::GetStatsResponse {
    let (catalog, local) = (cache.catalog(), cache.local());
    let names = iter::once(String::new()).chain(catalog.schema.numbering().assocs);
    let arenas = names.zip(local.stats()).map(|(atype, stats)| v1::ArenaStats {
        atype,
        hits: stats.hits,
        misses: stats.misses,
        items: stats.items,
        bytes: stats.bytes,
        evictions: stats.evictions,
    });
    let hot_key = |(item, reads_per_second)| {
        let atype = match item {
            Item::Object(_) => String::new(),
            Item::List(list) => catalog.schema.assoc_type(list.atype).ok()?.name.clone(),
        };
        Some(v1::HotKey { id: item.id().0, atype, reads_per_second })
    };
    v1::GetStatsResponse {
        arenas: arenas.collect(),
        memory_bytes: local.memory_bytes() as u64,
        layout_version: catalog.layout.version,
        hot_keys: local.hot_keys(HOT_KEYS, cache.now()).into_iter().filter_map(hot_key).collect(),
        uptime_ms: cache.uptime().as_millis() as u64,
        feature_level: catalog.level.0,
        max_feature_level: FeatureLevel::NEWEST.0,
        ..Default::default()
    }
}
