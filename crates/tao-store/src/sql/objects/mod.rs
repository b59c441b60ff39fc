//! Objects. Each has a row in `tao_objects`, since a read by id does not know the type.

mod typed;

use std::collections::{BTreeMap, BTreeSet};

use tao_model::{Catalog, Change, Id, Object, ObjectState, Otype, Version};
use typed::TypedTable;
pub use typed::create_tables;

use super::connection::{Connection, Param};
use super::table::{Suffix, Table, Tuple};
use crate::{Effects, Result, StoreError};

const OBJECTS: Table = Table {
    name: "tao_objects",
    key: &["shard", "id"],
    values: &["otype", "version", "created_ms", "fields"],
};

fn key(catalog: &Catalog, id: Id) -> Tuple<'static> {
    vec![catalog.shard(id).into(), id.into()]
}

pub async fn load(
    connection: &mut Connection,
    catalog: &Catalog,
    ids: &BTreeSet<Id>,
) -> Result<BTreeMap<Id, Object>> {
    let keys = ids.iter().map(|id| key(catalog, *id)).collect();
    let mut elsewhere = BTreeMap::<Otype, Vec<Id>>::new();
    let rows = OBJECTS.select(connection, keys, Suffix::default(), |row| {
        let (id, otype) = (Id(row.unsigned(1)?), Otype(row.small(2)?));
        let fields = row.fields(5)?.unwrap_or_else(|| {
            elsewhere.entry(otype).or_default().push(id);
            Default::default()
        });
        Ok((
            id,
            Object {
                id,
                otype,
                version: Version(row.unsigned(3)?),
                created_ms: row.int(4)?,
                fields,
            },
        ))
    });
    let mut objects: BTreeMap<_, _> = rows.await?.into_iter().collect();

    for (otype, ids) in elsewhere {
        let missing =
            || StoreError::Fault(format!("an object of type number {} has no fields", otype.0));
        let table = TypedTable::of(catalog, otype)?.ok_or_else(missing)?;
        let mut found =
            table.load(connection, ids.iter().map(|id| key(catalog, *id)).collect()).await?;
        for id in ids {
            let fields = found.remove(&id).ok_or_else(missing)?;
            objects.entry(id).and_modify(|object| object.fields = fields);
        }
    }
    Ok(objects)
}

pub async fn save(connection: &mut Connection, catalog: &Catalog, effects: &Effects) -> Result<()> {
    // From the log, because an id may have been deleted and then added again as another type.
    let mut typed = BTreeMap::<Otype, (Vec<Tuple>, Vec<(Tuple, &Object)>)>::new();
    for (_, change) in &effects.log {
        if let Change::Object { id, otype, state: ObjectState::Deleted } = change {
            typed.entry(*otype).or_default().0.push(key(catalog, *id));
        }
    }
    let mut rows = Vec::new();
    for (&id, object) in &effects.objects {
        let Some(object) = object else {
            rows.push((key(catalog, id), None));
            continue;
        };
        let fields = if TypedTable::name(catalog, object.otype)?.is_some() {
            typed.entry(object.otype).or_default().1.push((key(catalog, id), object));
            Param::Null
        } else {
            Param::sealed(object.fields.as_bytes())
        };
        let [otype, version] = [object.otype.0.into(), object.version.0].map(Param::Unsigned);
        rows.push((
            key(catalog, id),
            Some(vec![otype, version, Param::Int(object.created_ms), fields]),
        ));
    }
    OBJECTS.set(connection, rows).await?;
    for (otype, (deleted, written)) in typed {
        if let Some(table) = TypedTable::of(catalog, otype)? {
            table.save(connection, deleted, written).await?;
        }
    }
    Ok(())
}
