//! Sets of global transaction ids, which are MySQL's positions in the log.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::Context;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gtid {
    /// A server's UUID, and a tag after a colon if there is one.
    pub origin: String,
    pub number: u64,
}

/// For each origin, inclusive ranges in order, with gaps between them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GtidSet(BTreeMap<String, Vec<(u64, u64)>>);

impl GtidSet {
    pub fn insert(&mut self, gtid: &Gtid) {
        self.add(&gtid.origin, (gtid.number, gtid.number));
    }

    fn add(&mut self, origin: &str, range: (u64, u64)) {
        let ranges = self.0.entry(origin.into()).or_default();
        ranges.push(range);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let is_joined = next.0 <= kept.1.saturating_add(1);
            kept.1 = if is_joined { kept.1.max(next.1) } else { kept.1 };
            is_joined
        });
    }

    pub fn covers(&self, other: &Self) -> bool {
        let has = |origin, (low, high): (u64, u64)| {
            self.0.get(origin).is_some_and(|own| own.iter().any(|it| it.0 <= low && high <= it.1))
        };
        other.0.iter().all(|(origin, ranges)| ranges.iter().all(|range| has(origin, *range)))
    }

    /// The text for each origin.
    pub fn parts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(origin, ranges)| {
            ranges.iter().fold(origin.clone(), |text, (low, high)| format!("{text}:{low}-{high}"))
        })
    }
}

/// Reads `gtid_executed`, and also `gtid_owned`, which has a thread's number after each `#`.
impl FromStr for GtidSet {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut set = Self::default();
        for (uuid, rest) in text.split(',').filter_map(|part| part.trim().split_once(':')) {
            let mut origin = uuid.to_owned();
            for part in rest.split(':').filter_map(|part| part.split('#').next()) {
                if part.starts_with(|c: char| c.is_ascii_digit()) {
                    let (low, high) = part.split_once('-').unwrap_or((part, part));
                    set.add(
                        &origin,
                        low.parse()
                            .ok()
                            .zip(high.parse().ok())
                            .context("a set of GTIDs cannot be read")?,
                    );
                } else {
                    origin = format!("{uuid}:{part}");
                }
            }
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.parts()).join(","))
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.origin, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_join_and_tags_stay_apart() {
        let mut set: GtidSet = "a:1-3:5#12:night:1-2,\nb:7".parse().unwrap();
        assert!(!set.covers(&"a:3-5".parse().unwrap()));
        set.insert(&Gtid { origin: "a".into(), number: 4 });
        assert_eq!(set.to_string(), "a:1-5,a:night:1-2,b:7-7");
        assert!(
            set.covers(&"a:3-5,b:7".parse().unwrap()) && !set.covers(&"a:night:3".parse().unwrap())
        );
        assert_eq!(set.to_string().parse::<GtidSet>().unwrap(), set);
    }
}
