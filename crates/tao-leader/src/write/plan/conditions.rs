//! Judges a commit's conditions.

use tao_model::{AssocKey, Condition, Excerpt, Reason, Result};

use super::pairs;
use super::stage::Stage;

/// Call this before anything is staged.
pub fn check(stage: &Stage<'_>, condition: &Condition) -> Result<()> {
    let fail = |why: String| Err(Reason::ConditionFailed.because(why));
    let name = |key: AssocKey| pairs::describe(stage, key);
    match *condition {
        Condition::Object { id, version } => match (stage.object(id), version) {
            (None, _) => fail(format!("there is no object with id {id}")),
            (Some(found), Some(wanted)) if found.version != wanted => {
                fail(format!("object {id} is at version {}, not {}", found.version.0, wanted.0))
            }
            (Some(_), _) => Ok(()),
        },
        Condition::NoObject { id } => {
            stage.object(id).map_or(Ok(()), |_| fail(format!("object {id} exists")))
        }
        Condition::Assoc { key, ref fields } => {
            let Some((_, found)) = pairs::get(stage, key) else {
                return fail(format!("there is no {}", name(key)));
            };
            let (rules, found) =
                (&stage.catalog.schema.assoc_type(key.list.atype)?.fields, found.decode()?);
            let differing =
                fields.iter().find(|(field, value)| rules.value_in(&found, field) != Some(value));
            differing.map_or(Ok(()), |(field, _)| {
                fail(format!("the {} has another value in {}", name(key), Excerpt(field)))
            })
        }
        Condition::NoAssoc { key } => {
            pairs::get(stage, key).map_or(Ok(()), |_| fail(format!("the {} exists", name(key))))
        }
        Condition::Count { list, min, max } => {
            let (count, atype) =
                (stage.stored_count(list), &stage.catalog.schema.assoc_type(list.atype)?.name);
            let bound = if count < min { format!("below {min}") } else { format!("above {max}") };
            if (min..=max).contains(&count) {
                return Ok(());
            }
            fail(format!("the {atype} list of {} has length {count}, which is {bound}", list.id1))
        }
    }
}
