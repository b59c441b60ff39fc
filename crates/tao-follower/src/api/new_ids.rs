//! `NewIds`: draws ids as a leader does for a new object.

use std::iter;

use tao_model::{Catalog, FeatureLevel, Id, Reason, Result, limits};
use tao_proto::v1;

use crate::tier::leaders::Leaders;

pub fn draw(
    request: v1::NewIdsRequest,
    catalog: &Catalog,
    leaders: &Leaders,
) -> Result<v1::NewIdsResponse> {
    catalog.level.require(FeatureLevel::COMMITS, "NewIds")?;
    let count = request.count.max(1) as usize;
    if count > limits::NEW_IDS {
        return Err(
            Reason::OverLimit.because(format!("count is {count}; ask for 1,000 ids at most"))
        );
    }
    // An object that may go on any shard goes on one whose primary is in this region.
    let is_here = |id: &Id| {
        let (shard, layout) = (catalog.shard(*id), &catalog.layout);
        let Some(database) = layout.databases.get(layout.database_of(shard)) else { return true };
        leaders
            .leader(shard)
            .is_ok_and(|it| it.pong.load().primaries.iter().any(|it| it.database == database.name))
    };
    let random = || Id(rand::random());
    let anywhere = || iter::repeat_with(random).take(32).find(is_here).unwrap_or_else(random);
    let draw = || {
        catalog
            .sharding
            .allocate(catalog.shard(request.near.map_or_else(anywhere, Id)), rand::random())
            .0
    };
    Ok(v1::NewIdsResponse { ids: iter::repeat_with(draw).take(count).collect() })
}
