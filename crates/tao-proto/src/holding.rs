//! Conversions between the model and the messages of an audit.

use std::collections::BTreeMap;

use tao_model::{Assoc, Atype, Error, Holding, Id, Item, ListKey, Position, Reading, Result};

use crate::convert::small;
use crate::peer;

impl From<Item> for peer::Item {
    fn from(item: Item) -> Self {
        let atype = if let Item::List(list) = item { Some(list.atype.0.into()) } else { None };
        Self { id: item.id().0, atype }
    }
}

impl TryFrom<peer::Item> for Item {
    type Error = Error;

    fn try_from(peer::Item { id, atype }: peer::Item) -> Result<Self> {
        Ok(match atype {
            None => Self::Object(Id(id)),
            Some(atype) => Self::List(ListKey { id1: Id(id), atype: Atype(small(atype)?) }),
        })
    }
}

impl From<Holding> for peer::Holding {
    fn from(Holding { position, whole, singles }: Holding) -> Self {
        let whole = whole.map(|answer| Reading { answer, position }.into());
        let mut wire = Self { position: position.0, whole, ..Self::default() };
        for (id2, single) in singles {
            match single {
                Some(assoc) => wire.present.push(assoc.into()),
                None => wire.absent.push(id2.0),
            }
        }
        wire
    }
}

impl peer::Holding {
    pub fn unless_empty(self) -> Result<Option<Holding>> {
        let whole = self.whole.map(Reading::try_from).transpose()?.map(|reading| reading.answer);
        let present = self.present.into_iter().map(|wire| (Id(wire.id2), Some(Assoc::from(wire))));
        let singles: BTreeMap<_, _> =
            present.chain(self.absent.into_iter().map(|id2| (Id(id2), None))).collect();
        let is_held = whole.is_some() || !singles.is_empty();
        Ok(is_held.then_some(Holding { position: Position(self.position), whole, singles }))
    }
}
