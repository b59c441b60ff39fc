//! Objects. Each has a row in `tao_objects`, since a read by id does not know the type.

mod ddl;
mod typed;

use std::collections::{BTreeMap, BTreeSet};

pub use self::ddl::{create_tables, prepare_tables};
use self::typed::TypedTable;
use super::connection::{Connection, Param};

use super::table::{Suffix, Table, Tuple};
use crate::{Effects, Result, StoreError};
use tao_model::{Catalog, Change, Id, Object, ObjectState, Otype, Version};

/// A query for an object that is larger than this is heavy.
const LIGHT_OBJECT_BYTES: usize = 16 << 10;
const OBJECTS: Table = Table {
    name: "tao_objects",
    key: &["shard", "id"],
    values: &["otype", "version", "created_ms", "fields"],
};

fn key(catalog: &Catalog, id: Id) -> Tuple<'static> {
    vec![catalog.shard(id).into(), id.into()]
}

/// The objects that were left out for their size, each with that size if it is known.
pub type Large = BTreeMap<Id, Option<usize>>;

pub async fn load(
    connection: &mut Connection,
    catalog: &Catalog,
    ids: &BTreeSet<Id>,
) -> Result<BTreeMap<Id, Object>> {
    Ok(load_within(connection, catalog, ids, None).await?.0)
}

/// Loads only small objects. The statement omits large fields, since MySQL sends a result in full.
pub async fn load_small(
    connection: &mut Connection,
    catalog: &Catalog,
    ids: &BTreeSet<Id>,
) -> Result<(BTreeMap<Id, Object>, Large)> {
    load_within(connection, catalog, ids, Some(LIGHT_OBJECT_BYTES)).await
}

async fn load_within(
    connection: &mut Connection,
    catalog: &Catalog,
    ids: &BTreeSet<Id>,
    max_bytes: Option<usize>,
) -> Result<(BTreeMap<Id, Object>, Large)> {
    let keys = ids.iter().map(|id| key(catalog, *id)).collect();
    let small = max_bytes.map(|max| format!("CASE WHEN LENGTH(fields) <= {max} THEN fields END"));
    let values =
        ["otype", "version", "created_ms", small.as_deref().unwrap_or("fields"), "LENGTH(fields)"];
    let (mut elsewhere, mut large) = (BTreeMap::<Otype, BTreeSet<Id>>::new(), Large::new());
    let table = Table { values: &values, ..OBJECTS };
    let rows = table.select(connection, keys, Suffix::default(), |row| {
        let (id, otype, fields) = (Id(row.unsigned(1)?), Otype(row.small(2)?), row.fields(5)?);
        match (&fields, row.get::<Option<i64>>(6)?) {
            (None, None) => _ = elsewhere.entry(otype).or_default().insert(id),
            (None, Some(bytes)) => _ = large.insert(id, bytes.try_into().ok()),
            (Some(_), _) => {}
        }
        let (version, created_ms) = (Version(row.unsigned(3)?), row.int(4)?);
        Ok((id, Object { id, otype, version, created_ms, fields: fields.unwrap_or_default() }))
    });
    let mut objects: BTreeMap<_, _> = rows.await?.into_iter().collect();

    for (otype, ids) in elsewhere {
        let no_table =
            || StoreError::Fault(format!("an object of type number {} has no fields", otype.0));
        let table = TypedTable::of(catalog, otype)?.ok_or_else(no_table)?;
        let keys = ids.iter().map(|id| key(catalog, *id)).collect();
        let mut found = table.load(connection, keys, max_bytes).await?;
        let left_out = ids.iter().filter(|id| !found.contains_key(id)).map(|id| key(catalog, *id));
        let sizes = table.sizes(connection, left_out.collect()).await?;
        for id in ids {
            match found.remove(&id) {
                Some(fields) => _ = objects.entry(id).and_modify(|object| object.fields = fields),
                None if max_bytes.is_some() => _ = large.insert(id, sizes.get(&id).copied()),
                None => return Err(StoreError::Orphan { id, otype }),
            }
        }
    }
    objects.retain(|id, _| !large.contains_key(id));
    Ok((objects, large))
}

pub async fn save(connection: &mut Connection, catalog: &Catalog, effects: &Effects) -> Result<()> {
    // Take deletions from the log, because an id may be deleted and then added as another type.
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
