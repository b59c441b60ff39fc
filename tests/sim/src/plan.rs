//! The shape of one run's cluster, drawn from its seed.

use std::fmt::Write;
use std::time::Duration;

use rand::seq::IteratorRandom;
use rand::{random_bool, random_range};
use tao_model::{Address, Catalog, ClusterId, FeatureLevel, Layout, Schema, Shard, Sharding};

pub const REGIONS: [&str; 2] = ["east", "west"];
pub const MAX_QUERIES_PER_LEADER: usize = 4;
/// Few, so that a run is quick; but enough for one of a follower's shards to stand out as hot.
const SHARDS: u16 = 32;

#[derive(Clone, Debug)]
pub struct Plan {
    /// By region.
    pub sites: [Site; 2],
    /// The hosts of each database: its primary, and its replica if it has one.
    pub databases: [Vec<String>; 2],
    /// The ids of the workload are on these.
    pub shards: Vec<Shard>,
    pub wan: Duration,
    /// The most by which two leaders' clocks differ.
    pub skew: Duration,
    pub max_lag: Duration,
    pub trims_log: bool,
    pub level: FeatureLevel,
    /// Each server draws its memory from these.
    pub memories: Vec<usize>,
}

/// A region's hosts. Its tier has its name.
#[derive(Clone, Debug)]
pub struct Site {
    pub leaders: Vec<String>,
    pub followers: Vec<String>,
    pub gutter: Vec<String>,
    /// The other region's tier stands in for this one's followers.
    pub has_backup: bool,
    /// The one follower of a tier that has joined later. It has no callers, but is audited.
    pub second_tier: Option<String>,
    pub has_changed_leaders: bool,
}

pub fn one_of<T: Clone>(choices: &[T]) -> T {
    tao_check::pick(choices).clone()
}

pub fn address(host: &str) -> anyhow::Result<Address> {
    format!("{host}:1").parse().map_err(anyhow::Error::msg)
}

impl Plan {
    pub fn draw() -> Self {
        let site = |region| {
            let hosts = |kind, numbers: std::ops::Range<usize>| {
                numbers.map(|n| format!("{region}-{kind}-{n}")).collect()
            };
            let members = one_of(&[1, 1, 2, 2, 3]);
            Site {
                leaders: hosts("leader", 0..random_range(1..=2)),
                followers: hosts("follower", 0..members),
                gutter: hosts("follower", members..members + usize::from(random_bool(0.25))),
                has_backup: random_bool(0.15),
                second_tier: None,
                has_changed_leaders: false,
            }
        };
        let database = |(name, home): (&str, usize)| {
            let copies = if random_bool(0.9) { 2 } else { 1 };
            (0..copies).map(|copy| format!("{}-db-{name}", REGIONS[(home + copy) % 2])).collect()
        };
        let half = |first| {
            (first..first + SHARDS / 2).map(Shard).sample(&mut rand::rng(), random_range(1..=3))
        };
        let ms = |choices: &[u64]| Duration::from_millis(one_of(choices));
        Self {
            sites: REGIONS.map(site),
            databases: [("a", 0), ("b", random_bool(0.8).into())].map(database),
            shards: [half(0), half(SHARDS / 2)].concat(),
            wan: ms(&[2, 10, 40]),
            skew: ms(&[0, 0, 200, 5000]),
            max_lag: ms(&[500, 3000]),
            trims_log: random_bool(0.25),
            level: if random_bool(0.2) { FeatureLevel::FIRST } else { FeatureLevel::NEWEST },
            memories: one_of(&[&[1 << 20][..], &[1, 1 << 20], &[1, 2 << 10, 8 << 10, 1 << 20]])
                .to_vec(),
        }
    }

    pub fn catalog(&self) -> anyhow::Result<Catalog> {
        let sharding = Sharding::new(SHARDS.into()).unwrap_or_default();
        let (cluster, schema) =
            (ClusterId(uuid::Uuid::new_v4()), Schema::default().evolve(&tao_check::schema())?);
        self.revise(&Catalog {
            cluster,
            sharding,
            version: 1,
            schema,
            layout: Layout::default(),
            level: self.level,
        })
    }

    /// The catalog once this plan's cluster file has been applied.
    pub fn revise(&self, old: &Catalog) -> anyhow::Result<Catalog> {
        let mut layout = Layout::parse(&self.file()?, old.sharding)?;
        (layout.version, layout.catalog_database) = (old.layout.version + 1, "a".into());
        Ok(Catalog { version: old.version + 1, layout, ..old.clone() })
    }

    fn file(&self) -> Result<String, std::fmt::Error> {
        let mut file = String::new();
        let list =
            |hosts: &[String]| hosts.iter().map(|host| format!("{host}:1")).collect::<Vec<_>>();
        for (index, (region, site)) in REGIONS.iter().zip(&self.sites).enumerate() {
            writeln!(file, "[regions.{region}]\nleaders = {:?}", list(&site.leaders))?;
            writeln!(file, "[tiers.{region}]\nregion = '{region}'")?;
            writeln!(
                file,
                "followers = {:?}\ngutter = {:?}",
                list(&site.followers),
                list(&site.gutter)
            )?;
            if site.has_backup {
                writeln!(file, "backup = '{}'", REGIONS[1 - index])?;
            }
            if let Some(host) = &site.second_tier {
                writeln!(
                    file,
                    "[tiers.{region}_new]\nregion = '{region}'\nfollowers = ['{host}:1']"
                )?;
            }
        }
        let leaders: usize = self.sites.iter().map(|site| site.leaders.len()).sum();
        for ((name, first), hosts) in [("a", 0), ("b", SHARDS / 2)].into_iter().zip(&self.databases)
        {
            let [primary, replicas @ ..] = &hosts[..] else { continue };
            let region = crate::net::region_of;
            writeln!(file, "[databases.{name}]\nshards = '{first}-{}'", first + SHARDS / 2 - 1)?;
            writeln!(file, "region = '{}'\nurl = 'sim://{primary}'", region(primary))?;
            writeln!(file, "max_queries = {}", MAX_QUERIES_PER_LEADER * leaders)?;
            for replica in replicas {
                writeln!(file, "replicas.{} = 'sim://{replica}'", region(replica))?;
            }
        }
        Ok(file)
    }
}
