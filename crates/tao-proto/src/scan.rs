//! Conversions between the model and the messages of a scan.

use tao_model::{
    AssocKey, Atype, Error, Id, ListKey, Otype, Result, Scan, Scanned, Sharding, Sweep,
};

use crate::convert::small;
use crate::{peer, shard_within};

impl From<Scan> for peer::Scan {
    fn from(Scan { shard, sweep, limit }: Scan) -> Self {
        let wire = Self { shard: shard.0.into(), limit, ..Self::default() };
        match sweep {
            Sweep::Objects { only, after } => Self {
                only_type: only.map(|it| it.0.into()),
                after_id: after.map(|id| id.0),
                ..wire
            },
            Sweep::Assocs { only, after } => Self {
                of_assocs: true,
                only_type: only.map(|it| it.0.into()),
                after_id: after.map(|key| key.list.id1.0),
                after_atype: after.map_or(0, |key| key.list.atype.0.into()),
                after_id2: after.map_or(0, |key| key.id2.0),
                ..wire
            },
        }
    }
}

impl peer::Scan {
    pub fn within(self, sharding: Sharding) -> Result<Scan> {
        let (after, atype) = (self.after_id.map(Id), Atype(small(self.after_atype)?));
        let only = self.only_type.map(small).transpose()?;
        let sweep = if self.of_assocs {
            Sweep::Assocs {
                only: only.map(Atype),
                after: after.map(|id1| AssocKey::new(id1, atype, Id(self.after_id2))),
            }
        } else {
            Sweep::Objects { only: only.map(Otype), after }
        };
        Ok(Scan { shard: shard_within(self.shard, sharding)?, sweep, limit: self.limit })
    }
}

impl From<Scanned> for peer::Scanned {
    fn from(Scanned { objects, assocs }: Scanned) -> Self {
        let assocs = assocs.into_iter().map(|(list, assoc)| peer::ListedAssoc {
            id1: list.id1.0,
            atype: list.atype.0.into(),
            assoc: Some(assoc.into()),
        });
        Self { objects: objects.into_iter().map(Into::into).collect(), assocs: assocs.collect() }
    }
}

impl TryFrom<peer::Scanned> for Scanned {
    type Error = Error;

    fn try_from(peer::Scanned { objects, assocs }: peer::Scanned) -> Result<Self> {
        let assocs = assocs.into_iter().map(|wire| {
            let list = ListKey { id1: Id(wire.id1), atype: Atype(small(wire.atype)?) };
            Ok((list, wire.assoc.unwrap_or_default().into()))
        });
        Ok(Self {
            objects: objects.into_iter().map(TryInto::try_into).collect::<Result<_>>()?,
            assocs: assocs.collect::<Result<_>>()?,
        })
    }
}
