//! Checks that objects and the claims of their unique values agree. They can differ after a change
//! by hand, or after a database has lost its part of a commit.

use std::collections::BTreeSet;

use tao_model::{Answer, AssocKey, Id, Item, Query, UniqueValue, Version, Window};
use tao_store::SHORT_LIST;

use super::{Fault, Primaries};

/// A claim, and an object that has its value or that it names.
pub type Link = (AssocKey, Id);

/// The field in which an object has a claim's value, if it has, and the object's version.
type Holding = Option<(String, Version)>;

#[derive(PartialEq)]
pub struct Mismatch {
    pub fault: Fault,
    version: Option<Version>,
}

impl Primaries {
    /// The links of the objects and lists of claims among `items`.
    pub(crate) async fn links(&self, items: &BTreeSet<Item>) -> anyhow::Result<BTreeSet<Link>> {
        let (schema, mut links) = (&self.catalog.schema, BTreeSet::new());
        // A backfill may still be adding or deleting claims.
        let Some(claim_type) = schema.claim_type().filter(|_| schema.backfill().types.is_empty())
        else {
            return Ok(links);
        };
        let query = |item: &Item| match *item {
            Item::Object(id) => Some(Query::Object(id)),
            Item::List(list) => (list.atype == claim_type)
                .then_some(Query::Range { list, window: Window::first(SHORT_LIST) }),
        };
        let queries: Vec<_> = items.iter().filter_map(query).collect();
        for (query, reading) in queries.iter().zip(self.read(&queries).await?) {
            match (query.item(), reading.map(|it| it.answer)) {
                (Item::Object(id), Ok(Answer::Object(Some(object)))) => {
                    let values =
                        schema.unique_values(object.otype, &object.fields).unwrap_or_default();
                    links.extend(values.iter().map(|value| (value.claim, id)));
                }
                (Item::List(list), Ok(Answer::Page { assocs, .. })) => {
                    links.extend(
                        assocs.iter().map(|it| {
                            (AssocKey { list, id2: it.id2 }, UniqueValue::holder(it.time))
                        }),
                    );
                }
                _ => {}
            }
        }
        Ok(links)
    }

    /// For each link in order, what is wrong with it.
    pub(crate) async fn mismatches(&self, links: &[Link]) -> anyhow::Result<Vec<Option<Mismatch>>> {
        let claims = self.entries(&Vec::from_iter(links.iter().map(|(claim, _)| *claim))).await?;
        let mut mismatches = Vec::new();
        for ((&(claim, id), found), holding) in
            links.iter().zip(claims).zip(self.holdings(links).await?)
        {
            // Rows that cannot be read are reported as such by the other checks.
            let (Ok((found, _)), Some(holding)) = (found, holding) else {
                mismatches.push(None);
                continue;
            };
            let (named, version) =
                (found.map(|it| UniqueValue::holder(it.time)), holding.as_ref().map(|it| it.1));
            let fault = match (holding, named) {
                (holding, named) if holding.is_some() == (named == Some(id)) => None,
                (None, _) => Some(Fault::StaleClaim(claim)),
                (Some((field, _)), Some(other))
                    if self.holdings(&[(claim, other)]).await? != [Some(None)] =>
                {
                    Some(Fault::SharedValue { field, other })
                }
                (Some((field, _)), _) => Some(Fault::Unclaimed { field, claim }),
            };
            mismatches.push(fault.map(|fault| Mismatch { fault, version }));
        }
        Ok(mismatches)
    }

    /// `None` for an object that cannot be read.
    async fn holdings(&self, links: &[Link]) -> anyhow::Result<Vec<Option<Holding>>> {
        let objects =
            self.read(&Vec::from_iter(links.iter().map(|(_, id)| Query::Object(*id)))).await?;
        let holding = |claim: AssocKey, answer| {
            let Answer::Object(Some(object)) = answer else { return None };
            let values = self.catalog.schema.unique_values(object.otype, &object.fields).ok()?;
            values
                .into_iter()
                .find(|value| value.claim == claim)
                .map(|value| (value.field, object.version))
        };
        Ok(links
            .iter()
            .zip(objects)
            .map(|((claim, _), found)| Some(holding(*claim, found.ok()?.answer)))
            .collect())
    }
}
