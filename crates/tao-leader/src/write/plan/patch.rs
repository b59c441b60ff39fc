//! Sets, removes and increments some of the fields of an object or an association.

use std::collections::BTreeMap;

use tao_model::schema::FieldRules;
use tao_model::{Excerpt, FieldMap, Fields, Kind, Patch, Reason, Result, Value};

/// The new value of each field that was incremented.
pub type Incremented = BTreeMap<String, i64>;

pub fn apply(
    patch: &Patch,
    old: &Fields,
    type_name: &str,
    rules: &FieldRules,
) -> Result<(FieldMap, Incremented)> {
    let (mut fields, mut incremented) = (rules.read(old)?, Incremented::new());
    for name in &patch.remove {
        rules.rule(type_name, name)?;
        fields.remove(name);
        rules.store_default(&mut fields, name);
    }
    for (name, amount) in &patch.increment {
        let (declared, value) = (rules.rule(type_name, name)?, rules.value_in(&fields, name));
        let field = Excerpt(name);
        let kind = value.map(Value::kind).or(declared.map(|rule| rule.kind)).unwrap_or(Kind::Int);
        if kind != Kind::Int {
            return Err(Reason::WrongKind.because(format!(
                "field {field} of {type_name} is of type {kind}; only an int can be incremented"
            )));
        }
        let start = if let Some(Value::Int(start)) = value { *start } else { 0 };
        let sum = start.checked_add(*amount).ok_or_else(|| {
            Reason::Overflow.because(format!(
                "field {field} is {start}, so adding {amount} would leave the range of a 64-bit int"
            ))
        })?;
        fields.insert(name.clone(), Value::Int(sum));
        incremented.insert(name.clone(), sum);
    }
    fields.extend(patch.set.clone());
    Ok((fields, incremented))
}
