//! Plans a plain write, which takes one transaction and at most one intent.

use tao_model::{Footprint, RowWrite, Shard, SideWrite, Token, Write};
use tao_proto::routing;
use tao_proto::v1::outcome::Reply;

use super::stage::Stage;
use super::workspace::Workspace;
use super::{locks, mutations, receipts};
use crate::write::outcome::{Halt, Obstacle, Outcome, Versions};
use crate::write::task::Task;

pub fn write(
    workspace: &mut Workspace<'_>,
    task: &Task,
    write: &Write,
    schema_version: u64,
) -> Outcome {
    let route = task.far_route().or(task.route.filter(|it| workspace.has_intents_under_way(*it)));
    let (outcome, far_sides) =
        match run(workspace, task, (write, schema_version), route.map(|it| it.to)) {
            Ok((reply, far_sides)) => (Outcome::Reply(reply), far_sides),
            Err(Halt::Blocked(obstacle)) => return Outcome::Blocked(obstacle),
            Err(refusal @ Halt::Refused(_)) => (refusal.into(), Vec::new()),
        };
    // Even a write that changes nothing waits for the route's earlier intents, since its reply may
    // reveal their effects.
    if let Some(route) = route {
        workspace.send(route, far_sides, None);
    }
    outcome
}

/// Returns the reply, and the sides for the far shard. A write that halts leaves no trace.
fn run(
    workspace: &mut Workspace<'_>,
    task: &Task,
    (write, schema_version): (&Write, u64),
    far_shard: Option<Shard>,
) -> Result<(Reply, Vec<SideWrite>), Halt> {
    let catalog = workspace.catalog;
    let token = |workspace: &Workspace<'_>| {
        Token { cluster: catalog.cluster, marks: workspace.marks(&task.shards) }.encode()
    };
    if let Some((mut reply, parts)) = receipts::replay(workspace, write.request_id)? {
        // The first attempt ran as a commit, which only a coordinator can see to its end.
        if parts.is_some() {
            return Err(Obstacle::Unprepared.into());
        }
        // The stored token names only the shards that were in this database at the first attempt. A
        // rebalance may have moved the write's other shard here since.
        if let Some(text) = routing::token_of(&mut reply)
            && Token::decode(text).is_some_and(|old| old.marks.len() < task.shards.len())
        {
            *text = token(workspace);
        }
        return Ok((reply, Vec::new()));
    }
    if task.shards.iter().any(|shard| locks::on_shard(workspace, *shard).next().is_some()) {
        let wanted = Footprint::of(write, &catalog.schema).locks;
        let blockers = locks::blockers(workspace, &task.shards, &wanted, None);
        if !blockers.is_empty() {
            return Err(Obstacle::Locked(blockers).into());
        }
    }
    let mut stage = Stage::new(workspace, &task.shards, None);
    stage.far_shard = far_shard;
    let mut reply = mutations::stage(&mut stage, write, schema_version)?;
    let (mut far_sides, mut versions) = (Vec::new(), Versions::default());
    for row in stage.writes {
        match row {
            RowWrite::Side(side) if far_shard == Some(catalog.shard(side.key.list.id1)) => {
                far_sides.push(side)
            }
            RowWrite::Side(_) | RowWrite::Object(..) => workspace.write(row, None, &mut versions),
        }
    }
    versions.fill_in(&mut reply);
    if let Some(text) = routing::token_of(&mut reply) {
        *text = token(workspace);
    }
    if let Some(id) = write.request_id {
        receipts::record_reply(workspace, id, &reply, None);
    }
    Ok((reply, far_sides))
}
