//! Decides which of a follower's own shards are so busy that its whole tier should serve them.

use std::collections::BTreeMap;
use std::time::Duration;

use tao_model::Shard;
use tokio::time::Instant;

/// How long an answer to a ping lets another follower serve a hot shard.
pub const CLONE_GRANT: Duration = Duration::from_secs(1);
/// A shard stays hot this long after its last busy second, so that clones do not come and go.
const HOLD: Duration = Duration::from_secs(10);
/// Write notices outlast a grant by a margin, since a clone notices expiry only on a timer.
const NOTICE_PERIOD: Duration = CLONE_GRANT.saturating_mul(3);
const MIN_READS_PER_SECOND: u64 = 500;

#[derive(Default)]
pub struct HotShards {
    until: BTreeMap<Shard, Instant>,
    /// The reads that clones have reported since the last call to `judge`.
    reported: BTreeMap<Shard, u64>,
}

impl HotShards {
    pub fn report(&mut self, shard: Shard, reads: u32) {
        if self.until.contains_key(&shard) {
            *self.reported.entry(shard).or_default() += u64::from(reads);
        }
    }

    /// Marks shards as hot, given the last second's reads of each owned shard. A hot shard has at
    /// least a fifth of all the reads, four times the mean, and `MIN_READS_PER_SECOND`.
    pub fn judge(&mut self, owned: &[(Shard, u32)], now: Instant) {
        let reported = std::mem::take(&mut self.reported);
        let loads = owned.iter().map(|&(shard, reads)| {
            (shard, u64::from(reads) + reported.get(&shard).copied().unwrap_or(0))
        });
        let total: u64 = loads.clone().map(|(_, reads)| reads).sum();
        let least = MIN_READS_PER_SECOND.max(total / 5).max(4 * total / owned.len().max(1) as u64);
        self.until.retain(|_, until| now < *until + NOTICE_PERIOD);
        self.until.extend(loads.filter(|(_, reads)| *reads >= least).map(|(s, _)| (s, now + HOLD)));
    }

    /// The shards that other followers may be given a grant to clone.
    pub fn shards(&self, now: Instant) -> impl Iterator<Item = Shard> {
        self.until.iter().filter(move |(_, until)| now < **until).map(|(shard, _)| *shard)
    }

    pub fn may_have_clones(&self, shard: Shard) -> bool {
        self.until.contains_key(&shard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loads(first: u32, others: u32) -> Vec<(Shard, u32)> {
        (0..100).map(|n| (Shard(n), if n == 0 { first } else { others })).collect()
    }

    #[test]
    fn only_a_large_share_of_real_traffic_is_hot() {
        for (first, others, expected) in
            [(499, 0, 0), (9000, 9000, 0), (2000, 100, 0), (2500, 100, 1)]
        {
            let (mut hot, now) = (HotShards::default(), Instant::now());
            hot.judge(&loads(first, others), now);
            assert_eq!(hot.shards(now).count(), expected, "{first} beside {others}");
        }
    }

    #[test]
    fn clones_keep_a_shard_hot_and_hear_of_writes_until_their_grants_are_over() {
        let (mut hot, start) = (HotShards::default(), Instant::now());
        hot.judge(&loads(9000, 10), start);
        hot.report(Shard(0), 9000);
        hot.judge(&loads(0, 10), start + HOLD);
        let state_after = |time| {
            hot.judge(&loads(0, 10), start + time);
            (hot.shards(start + time).count(), hot.may_have_clones(Shard(0)))
        };
        let times = [HOLD * 3 / 2, HOLD * 2 + CLONE_GRANT * 2, HOLD * 3];
        assert_eq!(times.map(state_after), [(1, true), (0, true), (0, false)]);
    }
}
