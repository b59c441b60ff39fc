//! Intents for shards in other databases, and how far each route has come.

use tao_model::{Intent, Route, Sequence, Shard};

use super::connection::Connection;
use super::param::Param;
use super::row::Row;
use super::script::Script;
use super::table::{Table, Tuple};
use crate::{Effects, INTENT_PAGE, Result, RouteState};

pub const ROUTES: Table =
    Table { name: "tao_routes", key: &["shard", "far"], values: &["sent", "received"] };
const INTENTS: Table = Table {
    name: "tao_intents",
    key: &["shard", "far", "sequence"],
    values: &["saved_ms", "steps"],
};

pub fn tuple<'a>(route: Route, rest: impl IntoIterator<Item = Param<'a>>) -> Tuple<'a> {
    [route.from.into(), route.to.into()].into_iter().chain(rest).collect()
}

fn route(row: &Row) -> Result<Route> {
    Ok(Route { from: Shard(row.small(0)?), to: Shard(row.small(1)?) })
}

pub fn keyed_route(row: &Row) -> Result<(Route, RouteState)> {
    let (sent, received) = (Sequence(row.unsigned(2)?), Sequence(row.unsigned(3)?));
    Ok((route(row)?, RouteState { sent, received }))
}

pub fn save(script: &mut Script<'_>, effects: &Effects) {
    let routes = effects.routes.iter();
    let routes = routes.map(|(route, at)| tuple(*route, [at.sent.into(), at.received.into()]));
    script.upsert(ROUTES, routes.collect());
    let intents = effects.intents.iter().map(|(route, intent)| {
        let steps = Param::Blob(intent.encode().into());
        tuple(*route, [intent.sequence.into(), Param::Int(effects.now_ms), steps])
    });
    script.insert(INTENTS, intents.collect());
}

pub async fn after(
    connection: &mut Connection,
    route: Route,
    after: Sequence,
) -> Result<Vec<Intent>> {
    let sql = "SELECT sequence, steps FROM tao_intents \
               WHERE shard = ? AND far = ? AND sequence > ? ORDER BY sequence LIMIT ?";
    let decode = |row: &Row| {
        Ok(Intent::decode(Sequence(row.unsigned(0)?), row.blob(1)?.unwrap_or_default())?)
    };
    connection
        .select(sql, &tuple(route, [after.into(), Param::Int(INTENT_PAGE as i64)]), decode)
        .await
}

/// Scans the whole table, which is cheap because it holds only the last few seconds' intents.
pub async fn stalled_routes(connection: &mut Connection, before_ms: i64) -> Result<Vec<Route>> {
    let sql = "SELECT DISTINCT shard, far FROM tao_intents WHERE saved_ms < ?";
    connection.select(sql, &[Param::Int(before_ms)], route).await
}

pub async fn delete(connection: &mut Connection, keys: &[(Route, Sequence)]) -> Result<()> {
    let keys = keys.iter().map(|&(route, sequence)| tuple(route, [sequence.into()]));
    INTENTS.delete(connection, keys.collect()).await
}
