//! Finds the items in which the graph differs from a table, in constant memory.
//!
//! One pass reads the graph and looks each item up in the source. A second reads the source, and finds
//! what the graph lacks. Both report items as the source has them.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use tao_client::{Client, Types};

use crate::item::{Content, Item, ItemKey, Row, bytes_of};
use crate::mapping::Mapping;
use crate::source::Source;

const MAX_PAGE_ROWS: usize = 4096;
const PAGE_BYTES: usize = 4 << 20;
const READS_AT_ONCE: usize = 1000;

pub struct Comparison<'a> {
    pub client: &'a Client,
    pub mapping: &'a Mapping,
    pub table: usize,
}

impl Comparison<'_> {
    /// Reports the graph's items that are wrong or should not exist. Returns how many of them should exist.
    pub async fn graph(
        &self,
        source: &mut Source,
        mut report: impl AsyncFnMut(Vec<Item>) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let (table, of, mut existing) = (self.table, &self.mapping.tables[self.table], 0);
        for link in [None].into_iter().chain(of.own_links().map(Some)) {
            let types = of.atype(link).map_or(Types::all().objects([&of.type_name]), |atype| {
                Types::all().assocs([atype])
            });
            let (mut pages, mut items, mut bytes) =
                (self.client.export(types).await?, Vec::new(), 0);
            let item = |ids, time, fields| Item {
                key: ItemKey { table, link, ids },
                content: Some(Content { time, fields }),
            };
            loop {
                let page = pages.try_next().await?;
                let (is_last, known) = (page.is_none(), items.len());
                if let Some(page) = page {
                    items.extend(page.objects.into_iter().map(|it| item([it.id, 0], 0, it.fields)));
                    items.extend(
                        page.assocs
                            .into_iter()
                            .map(|it| item([it.id1, it.id2], it.time, it.fields)),
                    );
                }
                bytes += items[known..].iter().map(Item::bytes).sum::<usize>();
                if is_last || bytes > PAGE_BYTES / 4 {
                    let expected = self.expected(source, items.iter().map(|it| it.key)).await?;
                    existing += expected.iter().filter(|it| it.content.is_some()).count() as u64;
                    report(
                        expected
                            .into_iter()
                            .zip(items.drain(..))
                            .filter(|(expected, found)| expected != found)
                            .map(|(it, _)| it)
                            .collect(),
                    )
                    .await?;
                    bytes = 0;
                }
                if is_last {
                    break;
                }
            }
        }
        Ok(existing)
    }

    /// Reports the source's items that the graph does not have like that, with the number of rows read. If
    /// the graph is known to have none, it is not asked.
    pub async fn source(
        &self,
        source: &mut Source,
        has_none: bool,
        mut report: impl AsyncFnMut(Vec<Item>, u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (of, mut limit) = (&self.mapping.tables[self.table], 16);
        let mut rows = source.page(of, None, limit).await?;
        while let Some(last) = rows.last().map(|row| of.key(row)) {
            let bytes = bytes_of(rows.iter().flatten().flatten());
            limit = (if bytes < PAGE_BYTES / 2 {
                limit * 2
            } else if bytes > PAGE_BYTES {
                limit / 2
            } else {
                limit
            })
            .clamp(1, MAX_PAGE_ROWS);
            let compare = async {
                let items =
                    Vec::from_iter(rows.iter().flat_map(|row| self.mapping.items(self.table, row)));
                let found = if has_none {
                    Vec::new()
                } else {
                    self.found(items.iter().map(|it| it.key)).await?
                };
                let differing = items
                    .into_iter()
                    .enumerate()
                    .filter(|(index, item)| found.get(*index) != Some(item));
                report(differing.map(|(_, item)| item).collect(), rows.len() as u64).await
            };
            rows = tokio::try_join!(source.page(of, Some(last), limit), compare)?.0;
        }
        Ok(())
    }

    /// The items as the source has them, in order.
    pub async fn expected(
        &self,
        source: &mut Source,
        keys: impl Iterator<Item = ItemKey> + Clone,
    ) -> anyhow::Result<Vec<Item>> {
        let rows: BTreeMap<_, Row> = source
            .rows(&self.mapping.tables[self.table], &Vec::from_iter(keys.clone().map(ItemKey::row)))
            .await?;
        let item = |key: ItemKey| {
            self.mapping
                .items(self.table, rows.get(&key.row())?)
                .into_iter()
                .find(|it| it.key == key)
        };
        Ok(keys.map(|key| item(key).unwrap_or(Item { key, content: None })).collect())
    }

    /// The items as the graph has them, in order.
    pub async fn found(
        &self,
        keys: impl Iterator<Item = ItemKey>,
    ) -> tao_client::Result<Vec<Item>> {
        stream::iter(keys)
            .map(|key| self.mapping.read(self.client, key))
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await
    }
}
