//! Turns a cluster file into a [`Layout`], or says which line is at fault.

use std::collections::BTreeMap;

use toml::Spanned;

use super::file::{ClusterFile, DatabaseSection, Text, TierSection, shard_ranges};
use super::{CopyPlan, DatabasePlan, Layout, LayoutError, Region, Tier};
use crate::{Address, Excerpt, Sharding};

const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 64;
/// With fewer, a leader's slow read would hold up its writes and its log.
const MIN_QUERIES_PER_LEADER: usize = 2;

type Result<T> = std::result::Result<T, LayoutError>;

impl Layout {
    /// The version and the catalog's database are left for the store to fill in.
    pub fn parse(source: &str, sharding: Sharding) -> Result<Self> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(LayoutError("the cluster file is larger than the limit of 1 MiB".into()));
        }
        let file: ClusterFile = crate::parse_toml(source).map_err(LayoutError)?;
        let line_ends = source.match_indices('\n').map(|(offset, _)| offset).collect();
        let mut checker = Checker { file: &file, line_ends, seen: BTreeMap::new() };

        let mut layout = Self { source: source.to_owned(), ..Self::default() };
        for (name, section) in &file.regions {
            let leaders = checker.servers("leaders", &section.leaders)?;
            let wan_leaders = match &section.wan_leaders {
                Some(list) => checker.servers("wan_leaders", list)?,
                None => leaders.clone(),
            };
            layout.regions.push(Region { name: checker.name(name)?, leaders, wan_leaders });
        }
        let leaders = layout.leaders().count();
        for (name, section) in &file.databases {
            layout.databases.push(checker.database(name, section, leaders)?);
        }
        for (name, section) in &file.tiers {
            layout.tiers.push(checker.tier(name, section)?);
        }
        if layout.tiers.is_empty() || layout.databases.is_empty() {
            return Err(LayoutError("name at least one database and one tier".into()));
        }
        layout.placement = checker.placement(sharding)?;
        Ok(layout)
    }
}

struct Checker<'a> {
    file: &'a ClusterFile,
    line_ends: Vec<usize>,
    /// The line of each address and URL seen so far, to report duplicates.
    seen: BTreeMap<String, usize>,
}

impl Checker<'_> {
    fn line<T>(&self, value: &Spanned<T>) -> usize {
        1 + self.line_ends.partition_point(|end| *end < value.span().start)
    }

    fn fault<T, R>(&self, value: &Spanned<T>, message: impl std::fmt::Display) -> Result<R> {
        Err(LayoutError::at(self.line(value), message))
    }

    fn name(&self, name: &Text) -> Result<String> {
        let text = name.get_ref();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&text.len()) || !text.bytes().all(is_plain) {
            let rule = "use up to 64 letters, digits, - and _";
            return self.fault(name, format!("{} is not a name; {rule}", Excerpt(text)));
        }
        Ok(text.clone())
    }

    fn known<T>(&self, kind: &str, name: &Text, sections: &BTreeMap<Text, T>) -> Result<String> {
        if sections.contains_key(name) {
            return Ok(name.get_ref().clone());
        }
        let known: Vec<_> = sections.keys().take(20).map(|key| key.get_ref().as_str()).collect();
        let (shown, known) = (Excerpt(name.get_ref()), known.join(", "));
        self.fault(name, format!("there is no {kind} {shown}; use one of: {known}"))
    }

    fn once(&mut self, value: &Text, canonical: &str) -> Result<()> {
        let line = self.line(value);
        let Some(other) = self.seen.insert(canonical.to_owned(), line) else { return Ok(()) };
        let message = format!("{canonical} is on line {} too; list it once", line.min(other));
        Err(LayoutError::at(line.max(other), message))
    }

    fn addresses(&mut self, texts: &[Text]) -> Result<Vec<Address>> {
        let check = |text: &Text| {
            let address: Address = text.get_ref().parse().or_else(|why| self.fault(text, why))?;
            self.once(text, address.as_str()).map(|()| address)
        };
        texts.iter().map(check).collect()
    }

    fn servers(&mut self, key: &str, list: &Spanned<Vec<Text>>) -> Result<Vec<Address>> {
        if list.get_ref().is_empty() {
            return self.fault(list, format!("{key} is empty; list at least one HOST:PORT"));
        }
        self.addresses(list.get_ref())
    }

    fn database(
        &mut self,
        name: &Text,
        section: &DatabaseSection,
        leaders: usize,
    ) -> Result<DatabasePlan> {
        let mut copies = vec![self.copy(&section.region, &section.url)?];
        for (region, url) in &section.replicas {
            if *region == section.region {
                return self.fault(region, "the primary is in that region; name another");
            }
            if url.get_ref().trim().starts_with("sqlite:") {
                return self.fault(url, "SQLite has no replicas; use MySQL");
            }
            copies.push(self.copy(region, url)?);
        }
        let least = MIN_QUERIES_PER_LEADER * leaders;
        if let Some(max) = section.max_queries.as_ref().filter(|max| *max.get_ref() < least) {
            let message = format!("max_queries must be {least} or more: two for each leader");
            return self.fault(max, message);
        }
        Ok(DatabasePlan {
            name: self.name(name)?,
            copies,
            max_queries: section.max_queries.as_ref().map(|max| *max.get_ref()),
        })
    }

    fn copy(&mut self, region: &Text, text: &Text) -> Result<CopyPlan> {
        let url = text.get_ref().trim();
        if url.contains('@') && !url.starts_with("sqlite:") {
            let message =
                "url has a user or password; leave them out, since leaders use those of --db";
            return self.fault(text, message);
        }
        self.once(text, url)?;
        let region = self.known("region", region, &self.file.regions)?;
        Ok(CopyPlan { region, url: url.to_owned(), line: self.line(text) })
    }

    fn tier(&mut self, name: &Text, section: &TierSection) -> Result<Tier> {
        let backup = match &section.backup {
            Some(backup) if backup == name => {
                return self.fault(backup, "a tier cannot be its own backup; name another");
            }
            Some(backup) => Some(self.known("tier", backup, &self.file.tiers)?),
            None => None,
        };
        Ok(Tier {
            name: self.name(name)?,
            region: self.known("region", &section.region, &self.file.regions)?,
            followers: self.servers("followers", &section.followers)?,
            backup,
            gutter: self.addresses(&section.gutter)?,
        })
    }

    fn placement(&self, sharding: Sharding) -> Result<Vec<usize>> {
        let lists: Vec<_> = self.file.databases.values().map(|section| &section.shards).collect();
        let last = sharding.count() - 1;
        let mut placement: Vec<Option<usize>> = vec![None; sharding.count()];
        for (database, list) in lists.iter().enumerate() {
            let Some(ranges) = shard_ranges(list.get_ref()) else {
                let shown = Excerpt(list.get_ref());
                return self.fault(list, format!("shards is {shown}; write it as \"0-255, 300\""));
            };
            for shard in ranges.into_iter().flatten() {
                let Some(place) = placement.get_mut(shard) else {
                    return self
                        .fault(list, format!("there is no shard {shard}; the last is {last}"));
                };
                if let Some(other) = place.replace(database) {
                    let other = self.line(lists[other]);
                    return self.fault(
                        list,
                        format!("shard {shard} is on line {other} too; list it once"),
                    );
                }
            }
        }
        let Some(missing) = placement.iter().position(Option::is_none) else {
            return Ok(placement.into_iter().flatten().collect());
        };
        // The list that stops just short of the shard is the likeliest to be wrong.
        let neighbour = placement[missing.saturating_sub(1)..].iter().flatten().next();
        let message = format!("shard {missing} has no database; list each of 0-{last} once");
        self.fault(lists[neighbour.copied().unwrap_or(0)], message)
    }
}
