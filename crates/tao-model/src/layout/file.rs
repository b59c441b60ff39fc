//! The cluster file as it is written. Values keep their spans, so that errors can name a line.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Deserialize;
use toml::Spanned;

use crate::Shard;

pub type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterFile {
    pub regions: BTreeMap<Text, RegionSection>,
    pub databases: BTreeMap<Text, DatabaseSection>,
    pub tiers: BTreeMap<Text, TierSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegionSection {
    pub leaders: Spanned<Vec<Text>>,
    pub wan_leaders: Option<Spanned<Vec<Text>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatabaseSection {
    pub region: Text,
    pub url: Text,
    #[serde(default)]
    pub replicas: BTreeMap<Text, Text>,
    pub shards: Text,
    pub max_queries: Option<Spanned<usize>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TierSection {
    pub region: Text,
    pub followers: Spanned<Vec<Text>>,
    pub backup: Option<Text>,
    #[serde(default)]
    pub gutter: Vec<Text>,
}

/// Parses a list such as `0-255, 300`. The list is empty for a database without shards.
pub fn shard_ranges(text: &str) -> Option<Vec<RangeInclusive<usize>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|r| !r.is_empty())
    };
    text.split(',').filter(|part| !part.trim().is_empty()).map(range).collect()
}

/// Formats sorted shards as a list such as `0-255, 300`.
pub fn shard_list(shards: &[Shard]) -> String {
    let runs = shards.chunk_by(|a, b| a.index() + 1 == b.index()).map(|run| match run {
        [first, .., last] => format!("{}-{}", first.0, last.0),
        _ => run.iter().map(|only| only.0.to_string()).collect(),
    });
    runs.collect::<Vec<_>>().join(", ")
}
