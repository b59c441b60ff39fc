//! Objects. Each has a row in `tao_objects`, since a read by id does not know the type.

mod ddl;
mod typed;

use std::collections::{BTreeMap, BTreeSet};

use tao_model::{Catalog, Change, Id, Object, ObjectState, Otype, Version};

pub use self::ddl::{create_tables, prepare_tables};
use self::typed::TypedTable;
pub use self::typed::{LIGHT_OBJECT_BYTES, Mode};
use super::connection::Connection;
use super::param::Param;
use super::row::Row;
use super::script::Script;
use super::table::{Suffix, Table, Tuple};
use crate::{Effects, Result, StoreError};

pub const OBJECTS: Table = Table {
    name: "tao_objects",
    key: &["shard", "id"],
    values: &["otype", "version", "created_ms", "fields"],
};

/// The columns that [`Loading::add`] takes.
pub const WITH_SIZE: Table =
    Table { values: &["otype", "version", "created_ms", "fields", "LENGTH(fields)"], ..OBJECTS };

pub const BARE: Table = Table { values: &["otype", "version", "created_ms"], ..OBJECTS };

/// Takes a row of [`BARE`].
pub fn keyed_bare(row: &Row) -> Result<(Id, Object)> {
    let (id, otype, version) =
        (Id(row.unsigned(1)?), Otype(row.small(2)?), Version(row.unsigned(3)?));
    Ok((id, Object { id, otype, version, created_ms: row.int(4)?, fields: Default::default() }))
}

pub fn key(catalog: &Catalog, id: Id) -> Tuple<'static> {
    vec![catalog.shard(id).into(), id.into()]
}

/// The objects that were left out, each with its size if that is known.
pub type Large = BTreeMap<Id, Option<usize>>;

/// Objects whose rows in `tao_objects` have been read.
#[derive(Default)]
pub struct Loading {
    objects: BTreeMap<Id, Object>,
    /// The ids whose fields are in their type's table.
    elsewhere: BTreeMap<Otype, BTreeSet<Id>>,
    large: Large,
}

impl Loading {
    /// Takes a row with the columns of [`WITH_SIZE`]. A row with a size but no fields is large.
    pub fn add(&mut self, row: &Row) -> Result<()> {
        let (id, otype, fields) = (Id(row.unsigned(1)?), Otype(row.small(2)?), row.fields(5)?);
        match (&fields, row.get::<Option<i64>>(6)?) {
            (None, None) => _ = self.elsewhere.entry(otype).or_default().insert(id),
            (None, Some(bytes)) => _ = self.large.insert(id, bytes.try_into().ok()),
            (Some(_), _) => {}
        }
        let (version, created_ms) = (Version(row.unsigned(3)?), row.int(4)?);
        self.objects.insert(
            id,
            Object { id, otype, version, created_ms, fields: fields.unwrap_or_default() },
        );
        Ok(())
    }

    /// Reads the fields that are in types' own tables, with one statement for each type.
    pub async fn finish(
        self,
        connection: &mut Connection,
        catalog: &Catalog,
        mode: Mode,
    ) -> Result<(BTreeMap<Id, Object>, Large)> {
        let Self { mut objects, elsewhere, mut large } = self;
        for (otype, ids) in elsewhere {
            let no_table =
                || StoreError::Fault(format!("an object of type number {} has no fields", otype.0));
            let table = TypedTable::of(catalog, otype)?.ok_or_else(no_table)?;
            let keys: Vec<_> = ids.iter().map(|id| key(catalog, *id)).collect();
            let mut found = table.load(connection, &keys, mode).await?;
            let left_out =
                ids.iter().filter(|id| !found.contains_key(id)).map(|id| key(catalog, *id));
            let sizes = table.sizes(connection, left_out.collect()).await?;
            for id in ids {
                match (found.remove(&id), objects.get_mut(&id)) {
                    (Some((fields, at)), Some(object))
                        if at.is_none_or(|at| at == object.version) =>
                    {
                        object.fields = fields
                    }
                    (Some((fields, _)), _) => _ = large.insert(id, Some(fields.len())),
                    (None, _) if mode == Mode::Light => {
                        _ = large.insert(id, sizes.get(&id).copied())
                    }
                    (None, _) => return Err(StoreError::Orphan { id, otype }),
                }
            }
        }
        objects.retain(|id, _| !large.contains_key(id));
        Ok((objects, large))
    }
}

pub async fn load(
    connection: &mut Connection,
    catalog: &Catalog,
    ids: &BTreeSet<Id>,
) -> Result<BTreeMap<Id, Object>> {
    let (keys, mut loading) =
        (ids.iter().map(|id| key(catalog, *id)).collect(), Loading::default());
    WITH_SIZE.select(connection, keys, Suffix::default(), |row| loading.add(row)).await?;
    Ok(loading.finish(connection, catalog, Mode::Plain).await?.0)
}

pub fn save(script: &mut Script<'_>, catalog: &Catalog, effects: &Effects) -> Result<()> {
    // Take deletions from the log, because an id may be deleted and then added as another type.
    let mut typed = BTreeMap::<Otype, (Vec<Tuple>, Vec<(Tuple, &Object)>)>::new();
    for (_, change) in &effects.log {
        if let Change::Object { id, otype, state: ObjectState::Deleted, .. } = change {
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
    script.set(OBJECTS, rows);
    for (otype, (deleted, written)) in typed {
        if let Some(table) = TypedTable::of(catalog, otype)? {
            table.save(script, &deleted, written)?;
        }
    }
    Ok(())
}
