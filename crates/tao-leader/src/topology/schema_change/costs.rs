//! Judges what a new schema does to the stored rows. It does no I/O.

use std::collections::BTreeMap;

use tao_model::Schema;
use tao_model::schema::{Evolution, Impact, ImpactKind, Type};
use tao_proto::v1::ApplySchemaResponse;

use super::survey::Survey;

/// As many as fit in an error's message.
const LISTED_DUPLICATES: usize = 8;

/// Returns a response without its version and changes, or why the schema is refused.
pub fn judge(
    old: &Schema,
    evolution: &Evolution,
    surveys: &BTreeMap<Type, Survey>,
    allows_loss: bool,
) -> Result<ApplySchemaResponse, String> {
    let has_data = surveys.values().any(|survey| survey.rows > 0);
    let mut response = ApplySchemaResponse {
        needs_backfill: has_data || !old.backfill().types.is_empty(),
        ..Default::default()
    };
    let mut first_loss = None;
    for impact @ Impact { on, kind, place } in &evolution.impacts {
        let survey = &surveys[on];
        check(impact, survey).map_err(|problem| format!("{place}: {problem}"))?;
        let cost = format!("{place}: {}", describe(kind, survey));
        let is_loss = match kind {
            ImpactKind::DropType | ImpactKind::DropField => true,
            ImpactKind::MakeSymmetric | ImpactKind::Cap | ImpactKind::Expiry => survey.rows > 0,
            _ => false,
        };
        first_loss = first_loss.or(is_loss.then(|| cost.clone()));
        response.costs.push(cost);
    }
    response.loses_data = first_loss.is_some();
    match first_loss.filter(|_| !allows_loss) {
        Some(loss) => Err(format!("{loss}; if you mean that, give --allow-data-loss")),
        None => Ok(response),
    }
}

fn check(impact: &Impact, survey: &Survey) -> Result<(), String> {
    match (&impact.kind, &survey.odd_time, survey.duplicates.as_slice()) {
        (ImpactKind::Rewire, ..) if survey.rows > 0 => {
            Err("its inverse cannot change, as the type has data; it can only get a new type as \
                 its inverse, or drop its inverse"
                .into())
        }
        (ImpactKind::Expiry, Some(odd), _) => Err(format!(
            "expiry needs times in Unix milliseconds, but {odd}; correct the times first"
        )),
        (ImpactKind::AddUnique, _, duplicates @ [_, ..]) => {
            let (listed, rest) = duplicates.split_at(duplicates.len().min(LISTED_DUPLICATES));
            let rest =
                if rest.is_empty() { String::new() } else { format!("; and {} more", rest.len()) };
            Err(format!(
                "it cannot be unique until these duplicates are gone: {}{rest}",
                listed.join("; ")
            ))
        }
        _ => Ok(()),
    }
}

fn describe(kind: &ImpactKind, survey: &Survey) -> String {
    let rows = match (survey.rows, survey.is_partial) {
        (1, false) => "1 row".into(),
        (rows, false) => format!("{rows} rows"),
        (rows, true) => format!("{rows} or more rows"),
    };
    match kind {
        ImpactKind::DropType => format!("deletes the type and its {rows}"),
        ImpactKind::DropField => format!("deletes the field from {rows}"),
        _ if survey.rows == 0 => "costs nothing, as the type has no data".into(),
        ImpactKind::Rewrite | ImpactKind::Rewire => format!("rewrites up to {rows}"),
        ImpactKind::AddUnique => format!("claims the values of {rows}; lookups fail until then"),
        ImpactKind::DropUnique => format!("releases the values of {rows}"),
        ImpactKind::AddInverse => format!(
            "writes an inverse for each of {rows}; the inverse lists are incomplete until then"
        ),
        ImpactKind::MakeSymmetric => format!(
            "writes an inverse for each of {rows}; where both directions exist, the one from the \
             smaller id replaces the other"
        ),
        ImpactKind::Cap => format!("reads {rows}, and deletes those beyond the cap"),
        ImpactKind::Expiry => format!("reads {rows}, and deletes those that have expired"),
    }
}
