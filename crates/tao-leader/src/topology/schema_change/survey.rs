//! Looks at the stored rows of the types that a schema changes, or at a sample of a large type.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use tao_model::schema::{Evolution, ImpactKind, Type};
use tao_model::{AssocKey, Id, Reason, Result, Scan, Scanned, Schema, Sweep};

use crate::read::scan;
use crate::topology::databases::Databases;

const MAX_ROWS: usize = 20_000;
const SHARD_ROWS: u32 = 256;
const SHARDS_AT_ONCE: usize = 8;
/// The years 1973 to 5138. Any recent time in seconds lies below, and in microseconds above.
const MILLISECONDS: Range<i64> = 100_000_000_000..100_000_000_000_000;

#[derive(Default)]
pub struct Survey {
    pub rows: usize,
    /// Whether the type has further rows.
    pub is_partial: bool,
    /// A row whose time cannot be in Unix milliseconds.
    pub odd_time: Option<String>,
    pub duplicates: Vec<String>,
    holders: BTreeMap<AssocKey, Id>,
}

pub async fn run(databases: &Databases, evolution: &Evolution) -> Result<BTreeMap<Type, Survey>> {
    let mut surveys = BTreeMap::new();
    for of in evolution.impacts.iter().map(|impact| impact.on) {
        if surveys.contains_key(&of) {
            continue;
        }
        let gets_unique =
            evolution.impacts.iter().any(|it| it.on == of && it.kind == ImpactKind::AddUnique);
        let scans = databases.sharding().shards().map(|shard| Scan {
            shard,
            sweep: Sweep::of(of, None),
            limit: SHARD_ROWS,
        });
        let mut pages = stream::iter(scans)
            .map(|scan| first_page(databases, scan))
            .buffered(SHARDS_AT_ONCE)
            .boxed();
        let mut survey = Survey::default();
        while survey.rows < MAX_ROWS
            && let Some((page, has_more)) = pages.try_next().await?
        {
            survey.add(&page, gets_unique.then_some(&evolution.schema))?;
            survey.is_partial |= has_more || survey.rows >= MAX_ROWS;
        }
        surveys.insert(of, survey);
    }
    Ok(surveys)
}

async fn first_page(databases: &Databases, mut scan: Scan) -> Result<(Scanned, bool)> {
    loop {
        match scan::page(databases, scan).await {
            Err(error) if error.reason == Reason::ReplyTooLarge && scan.limit > 1 => {
                scan.limit = scan.limit.div_ceil(16)
            }
            page => {
                return page
                    .map(|page| (scan.after(&page).is_some(), page))
                    .map(|(has_more, page)| (page, has_more));
            }
        }
    }
}

impl Survey {
    /// With a schema, it also looks for objects that share a value which is unique there.
    fn add(
        &mut self,
        Scanned { objects, assocs }: &Scanned,
        schema: Option<&Schema>,
    ) -> Result<()> {
        self.rows += objects.len() + assocs.len();
        if let Some(it) = objects.iter().find(|it| !MILLISECONDS.contains(&it.created_ms)) {
            self.odd_time = Some(format!("object {} was created at {}", it.id, it.created_ms));
        }
        if let Some((list, it)) = assocs.iter().find(|(_, it)| !MILLISECONDS.contains(&it.time)) {
            self.odd_time = Some(format!(
                "the association from {} to {} has the time {}",
                list.id1, it.id2, it.time
            ));
        }
        let Some(schema) = schema else { return Ok(()) };
        for object in objects {
            for value in schema.unique_values(object.otype, &object.fields)? {
                let first = *self.holders.entry(value.claim).or_insert(object.id);
                self.duplicates.extend(
                    (first != object.id).then(|| value.describe_duplicate([first, object.id])),
                );
            }
        }
        Ok(())
    }
}
