//! The rows of `tao_moves`, in which a database notes the shards that are leaving or arriving.

use tao_model::{Position, Shard};
use tao_store::Result;
use tao_store::sql::connection::Connection;
use tao_store::sql::log::Positions;
use tao_store::sql::param::Param;
use tao_store::sql::table::Table;

const MOVES: Table =
    Table { name: "tao_moves", key: &["shard"], values: &["position", "is_arrival"] };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    Departure,
    Arrival,
}

pub async fn load(at: &mut Connection, kind: Note) -> Result<Positions> {
    let sql = "SELECT shard, position FROM tao_moves WHERE is_arrival = ?";
    let params = [Param::Int(kind as i64)];
    let rows =
        at.select(sql, &params, |row| Ok((Shard(row.small(0)?), Position(row.unsigned(1)?))));
    Ok(rows.await?.into_iter().collect())
}

pub async fn save(at: &mut Connection, kind: Note, positions: &Positions) -> Result<()> {
    let rows = positions
        .iter()
        .map(|(shard, at)| vec![(*shard).into(), (*at).into(), Param::Int(kind as i64)]);
    MOVES.upsert(at, rows.collect()).await
}

pub async fn delete(at: &mut Connection, shards: impl IntoIterator<Item = Shard>) -> Result<()> {
    MOVES.delete(at, shards.into_iter().map(|shard| vec![shard.into()]).collect()).await
}
