//! What a transaction says to each of its tasks.
//!
//! Outcomes of phases travel between regions in [`tao_model::encode`]'s form, so these types may
//! only gain variants, at their end.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tao_model::{
    AssocKey, Attempt, Decision, Error, Mark, Owner, Position, Route, Sequence, Shard, Token,
    Update, Version,
};
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::write_result;
use tao_proto::{routing, v1};

use super::commit::phase::Prepared;

/// The detail in which a write that met a schema barrier names the version that it must be parsed under.
pub const NEEDED_SCHEMA: &str = "schema_version";

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    /// The write is applied or refused, and no other database has a part to apply.
    Reply(#[serde(with = "as_protobuf")] Reply),
    /// `received` is the last intent that the route has applied, and `applied` counts the new ones.
    Delivered {
        received: Sequence,
        applied: usize,
    },
    /// The task wrote no data, and may succeed once the obstacle is out of the way.
    Blocked(Obstacle),
    Prepared(Prepared),
    /// The write is committed, and other databases must apply their parts.
    Decided(#[serde(with = "as_protobuf")] Reply, Decision),
    /// An earlier attempt committed the write, with parts on these shards.
    Replayed(#[serde(with = "as_protobuf")] Reply, Attempt, Vec<Shard>),
    /// `None` if the attempt has nothing to apply, and never will have.
    Resolved(Option<Decision>),
    Applied(Applied),
    Done,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Obstacle {
    /// These attempts hold or await conflicting locks.
    Locked(Vec<(Shard, Owner)>),
    /// The write needs more locks than it asked for. These are the claims that it reads.
    Replan(BTreeSet<AssocKey>),
    /// A shard that the write needs is in another database, and has not been prepared.
    Unprepared,
    /// A pair's side cannot be written directly until these routes have delivered their intents.
    IntentsUnderWay(Vec<Route>),
    Aborted,
    /// An id that was drawn at random is in use.
    IdTaken,
    /// The task's shards are not in one database any more.
    Moved,
    /// The deciding leader does not have the write's schema yet.
    Outdated,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Applied {
    pub versions: Versions,
    /// The routes on which the decision's intents must wait for earlier ones.
    pub stalled: Vec<Route>,
    /// Whether the part keeps its locks on lists and far sides, because intents have yet to land there.
    pub holds_lists: bool,
    /// Whether the part's locks are gone although it has no record of being applied.
    pub is_lost: bool,
}

/// An object's version is the position of its change, which is unknown until the change is logged.
/// So a write is planned with provisional versions. Each entry gives one of them its real version.
#[derive(Default, Serialize, Deserialize)]
pub struct Versions(pub Vec<(Version, Version)>);

impl Versions {
    /// No shard ever reaches the positions from here up.
    const FIRST_PROVISIONAL: u64 = u64::MAX - u16::MAX as u64;

    pub fn provisional(index: usize) -> Version {
        Version(Self::FIRST_PROVISIONAL + index as u64)
    }

    /// Puts the real versions into a reply. Returns false if a provisional one is left.
    pub fn fill_in(&self, reply: &mut Reply) -> bool {
        let fill = |version: &mut u64| {
            let real = self.0.iter().find(|(provisional, _)| provisional.0 == *version);
            *version = real.map_or(*version, |(_, real)| real.0);
            *version < Self::FIRST_PROVISIONAL
        };
        if let Reply::ObjAdd(v1::ObjAddResponse { version, .. })
        | Reply::ObjUpdate(v1::ObjUpdateResponse { version, .. }) = reply
        {
            return fill(version);
        }
        let Reply::Commit(commit) = reply else { return true };
        let mut is_complete = true;
        for result in commit.results.iter_mut().filter_map(|it| it.reply.as_mut()) {
            if let write_result::Reply::ObjAdd(v1::ObjAddResponse { version, .. })
            | write_result::Reply::ObjUpdate(v1::ObjUpdateResponse { version, .. }) = result
            {
                is_complete &= fill(version);
            }
        }
        is_complete
    }
}

/// Why the planner stops work on a write.
pub enum Halt {
    Refused(Error),
    Blocked(Obstacle),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Obstacle> for Halt {
    fn from(obstacle: Obstacle) -> Self {
        Self::Blocked(obstacle)
    }
}

impl From<Halt> for Outcome {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Refused(error) => Self::Reply(Reply::Error(error.into())),
            Halt::Blocked(obstacle) => Self::Blocked(obstacle),
        }
    }
}

/// Makes a reply's token cover the changes that later transactions made for the same write.
///
/// Only the inverses of evicted entries can take a write past the shards that its token may name.
/// They come last in `updates`, and are then left out.
pub fn extend_token(reply: &mut Reply, updates: &[Update]) {
    let most =
        if let Reply::Commit(_) = reply { Token::MAX_SHARDS } else { Token::SINGLE_WRITE_SHARDS };
    let Some(text) = routing::token_of(reply).filter(|_| !updates.is_empty()) else { return };
    let Some(Token { cluster, marks }) = Token::decode(text) else { return };
    let mut highest = BTreeMap::new();
    for Mark { shard, position } in marks.into_iter().chain(updates.iter().map(Update::head_mark)) {
        if highest.len() < most || highest.contains_key(&shard) {
            let known = highest.entry(shard).or_insert(Position(0));
            *known = position.max(*known);
        }
    }
    let marks = highest.into_iter().map(|(shard, position)| Mark { shard, position }).collect();
    *text = Token { cluster, marks }.encode();
}

mod as_protobuf {
    use prost::Message;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Reply, v1};

    pub fn serialize<S: Serializer>(reply: &Reply, to: S) -> Result<S::Ok, S::Error> {
        let mut encoded = Vec::new();
        reply.encode(&mut encoded);
        to.serialize_bytes(&encoded)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Reply, D::Error> {
        let outcome = v1::Outcome::decode(<&[u8]>::deserialize(from)?).map_err(Error::custom)?;
        outcome.reply.ok_or_else(|| Error::custom("the reply is missing"))
    }
}
