//! `tao cache invalidate`, for rows that were changed in SQL.

use std::io::Write;

use anyhow::ensure;
use tao_leader::Clock;
use tao_model::{Catalog, Id, Item, ListKey, Shard};

use crate::cluster::CatalogSettings;

#[derive(clap::Subcommand)]
pub enum CacheCommand {
    /// Make every cache drop an object, a list or a shard. Objects get new versions, and counts are corrected
    #[command(after_help = "Examples:
  tao cache invalidate --id 42                 object 42
  tao cache invalidate --id 42 --atype likes   one of its lists
  tao cache invalidate --shard 7               all of shard 7")]
    Invalidate {
        #[command(flatten)]
        target: Target,
        /// Drop the id's list of this association type, and not its object
        #[arg(long, value_name = "TYPE", conflicts_with = "shard")]
        atype: Option<String>,
        #[command(flatten)]
        catalog: CatalogSettings,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// The id of an object, or the id1 of a list. Several may have commas between them
    #[arg(long, value_delimiter = ',')]
    id: Vec<u64>,
    /// The number of a shard, as in the `shard` column. Several may have commas between them
    #[arg(long, value_delimiter = ',')]
    shard: Vec<u16>,
}

pub async fn run(command: CacheCommand) -> anyhow::Result<()> {
    let CacheCommand::Invalidate { target, atype, catalog } = command;
    let primaries = catalog.primaries().await?;
    let Catalog { schema, sharding, .. } = &primaries.catalog;
    let atype = atype.map(|name| schema.assoc_type_named("--atype", &name)).transpose()?;
    for shard in &target.shard {
        let last = sharding.count() - 1;
        ensure!(sharding.contains(Shard(*shard)), "there is no shard {shard}; the last is {last}");
    }
    let done = |name: String| _ = writeln!(std::io::stdout(), "invalidated {name}");
    for id1 in target.id.into_iter().map(Id) {
        let list = atype.map(|atype| Item::List(ListKey { id1, atype: atype.number }));
        let item = list.unwrap_or(Item::Object(id1));
        primaries.invalidate(item, Clock::default().unix_ms()).await?;
        done(tao_admin::audit::name(item, schema));
    }
    for shard in target.shard {
        primaries.invalidate_shard(Shard(shard), Clock::default().unix_ms()).await?;
        done(format!("shard {shard}"));
    }
    Ok(())
}
