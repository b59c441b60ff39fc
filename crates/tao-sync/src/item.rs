//! Rows, and the objects and associations that stand for them. A row's items depend on that row alone.

use mysql_async::Value as Sql;
use tao_client::{AnyWrite, Client, DeleteAssoc, DeleteObject, Fields, NewAssoc, NewObject, Value};

use crate::mapping::{Column, Mapping, Table};

/// The values of a table's mapped columns, as fields have them.
pub type Row = Vec<Option<Value>>;
/// An object's id and 0, or the ids of a join table's association.
pub type Key = [u64; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ItemKey {
    pub table: usize,
    /// Set for the association of an object's link.
    pub link: Option<usize>,
    pub ids: [u64; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub key: ItemKey,
    /// `None` if the item does not exist.
    pub content: Option<Content>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    /// Always 0 for an object.
    pub time: i64,
    pub fields: Fields,
}

pub fn id_in(row: &Row, column: usize) -> Option<u64> {
    row[column].as_ref()?.as_int().map(i64::cast_unsigned)
}

pub fn bytes_of<'a>(values: impl Iterator<Item = &'a Value>) -> usize {
    values
        .map(|it| 80 + it.as_str().map_or(0, str::len) + it.as_bytes().map_or(0, <[u8]>::len))
        .sum()
}

impl ItemKey {
    pub fn row(self) -> Key {
        if self.link.is_some() { [self.ids[0], 0] } else { self.ids }
    }
}

impl Item {
    pub fn bytes(&self) -> usize {
        200 + bytes_of(self.content.iter().flat_map(|it| it.fields.values()))
    }
}

impl Table {
    pub fn key(&self, row: &Row) -> Key {
        [0, 1].map(|column| {
            (column < self.key_len).then(|| id_in(row, column)).flatten().unwrap_or(0)
        })
    }

    /// The values of the key's columns.
    pub fn sql_key(&self, key: Key) -> Vec<Sql> {
        let value = |(Column { conversion, .. }, id): (&Column, u64)| {
            conversion.key(id.wrapping_sub(conversion.offset.unwrap_or(0)))
        };
        self.columns[..self.key_len].iter().zip(key).map(value).collect()
    }

    /// As in "table likes, row 3, 7".
    pub fn describe(&self, key: Key) -> String {
        format!(
            "table {}, row {}",
            self.name,
            Vec::from_iter(self.sql_key(key).iter().map(|it| it.as_sql(true))).join(", ")
        )
    }

    /// Makes a row from the value that `sql` gives for each column.
    pub fn convert(
        &self,
        mut sql: impl FnMut(usize, &Column) -> Result<Sql, String>,
    ) -> anyhow::Result<Row> {
        let mut row = Row::with_capacity(self.columns.len());
        for (index, column) in self.columns.iter().enumerate() {
            match sql(index, column).and_then(|it| column.conversion.to_field(it)) {
                Ok(value) => row.push(value),
                Err(why) if index < self.key_len => {
                    anyhow::bail!("table {}, column {}: {why}", self.name, column.name)
                }
                Err(why) => anyhow::bail!(
                    "{}, column {}: {why}",
                    self.describe(self.key(&row)),
                    column.name
                ),
            }
        }
        Ok(row)
    }

    pub fn row_from(&self, key: Key, fields: &Fields) -> Row {
        let ids = key.into_iter().take(self.key_len).map(|id| Some(Value::Int(id.cast_signed())));
        ids.chain(
            self.columns[self.key_len..].iter().map(|column| fields.get(&column.field).cloned()),
        )
        .collect()
    }

    /// The links that have associations of their own.
    pub fn own_links(&self) -> std::ops::Range<usize> {
        0..if self.is_join() { 0 } else { self.links.len() }
    }

    /// The type of an item that is an association.
    pub fn atype(&self, link: Option<usize>) -> Option<&str> {
        link.map(|it| &*self.links[it].atype).or(self.is_join().then_some(&self.type_name))
    }
}

impl Mapping {
    pub fn items(&self, table: usize, row: &Row) -> Vec<Item> {
        let of = &self.tables[table];
        let (ids, columns) = (of.key(row), of.columns.iter().zip(row).skip(of.key_len));
        let fields = columns
            .filter_map(|(column, value)| Some((column.field.clone(), value.clone()?)))
            .collect();
        // Without a time, the key orders a parent's children from the newest.
        let time = match of.time {
            Some(column) => row[column].as_ref().and_then(Value::as_int).unwrap_or(0),
            None if of.is_join() => 0,
            None => ids[0].wrapping_sub(of.columns[0].conversion.offset.unwrap_or(0)).cast_signed(),
        };
        let item = |link, ids, time, fields| Item {
            key: ItemKey { table, link, ids },
            content: Some(Content { time, fields }),
        };
        let links = of.own_links().filter_map(|link| {
            Some(item(
                Some(link),
                [ids[0], id_in(row, of.links[link].column)?],
                time,
                Fields::new(),
            ))
        });
        [item(None, ids, if of.is_join() { time } else { 0 }, fields)]
            .into_iter()
            .chain(links)
            .collect()
    }

    /// The items to write when a row changes. Deletes come first, since they free unique values.
    pub fn changes(&self, table: usize, before: Option<&Row>, after: Option<&Row>) -> Vec<Item> {
        let [old, new] =
            [before, after].map(|row| row.map_or(Vec::new(), |row| self.items(table, row)));
        let gone = old.iter().filter(|item| new.iter().all(|it| it.key != item.key));
        let mut changes = Vec::from_iter(gone.map(|item| Item { key: item.key, content: None }));
        changes.extend(new.into_iter().filter(|item| !old.contains(item)));
        changes
    }

    pub fn write(
        &self,
        Item { key: ItemKey { table, link, ids: [id1, id2] }, content }: Item,
    ) -> AnyWrite {
        let table = &self.tables[table];
        match (table.atype(link), content) {
            (Some(atype), Some(Content { time, fields })) => {
                NewAssoc::new(id1, atype, id2).time(time).set_all(fields).into()
            }
            (Some(atype), None) => DeleteAssoc::new(id1, atype, id2).into(),
            (None, Some(Content { fields, .. })) => {
                let time = table
                    .time
                    .map(|column| &table.columns[column])
                    .filter(|it| it.conversion.kind == tao_model::Kind::Time);
                let created = time.and_then(|column| fields.get(&column.field)?.as_int());
                created
                    .into_iter()
                    .fold(
                        NewObject::new(&table.type_name).id(id1).replace().set_all(fields),
                        NewObject::created_ms,
                    )
                    .into()
            }
            (None, None) => DeleteObject::new(id1).into(),
        }
    }

    /// The item as the cluster has it.
    pub async fn read(&self, client: &Client, key: ItemKey) -> tao_client::Result<Item> {
        let (table, [id1, id2]) = (&self.tables[key.table], key.ids);
        let content = match table.atype(key.link) {
            Some(atype) => client
                .assoc_get(id1, atype, &[id2], ..)
                .await?
                .pop()
                .map(|it| Content { time: it.time, fields: it.fields }),
            None => client
                .obj_get(id1)
                .await?
                .filter(|it| it.otype == table.type_name)
                .map(|it| Content { time: 0, fields: it.fields.clone() }),
        };
        Ok(Item { key, content })
    }

    /// The row as the cluster has it.
    pub async fn read_row(
        &self,
        client: &Client,
        table: usize,
        ids: Key,
    ) -> tao_client::Result<Option<Row>> {
        let item = self.read(client, ItemKey { table, link: None, ids }).await?;
        Ok(item.content.map(|it| self.tables[table].row_from(ids, &it.fields)))
    }
}
