//! Unique values. Each value in use has a **claim**, which names the object that has the value.
//!
//! A claim is stored as an association of a type that callers cannot name. Its two ids are a
//! 128-bit hash of the object type, field and value, and its time is the object's id. So the log,
//! the caches and rebalancing treat a claim, and its absence, like any other association.

use sha2::{Digest, Sha256};

use crate::{AssocKey, Error, Excerpt, Fields, Id, Otype, Reason, Result, Schema, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct UniqueValue {
    pub otype: Otype,
    pub field: String,
    pub value: Value,
    pub claim: AssocKey,
    /// The names under which rows may still store the field.
    former_names: Vec<String>,
}

impl Schema {
    /// Checks that `field` is unique and can hold `value`.
    pub fn unique_value(&self, otype: Otype, field: &str, value: Value) -> Result<UniqueValue> {
        let declared = self.object_type(otype)?;
        let rule = declared.fields.rule(&declared.name, field)?;
        let Some(atype) = self.claim_type().filter(|_| rule.is_some_and(|it| it.is_unique)) else {
            return Err(Reason::UnknownField.because(format!(
                "field {} of {} is not unique; declare it with `unique = true`",
                Excerpt(field),
                declared.name
            )));
        };
        declared.fields.check(&declared.name, &[(field.to_owned(), value.clone())].into())?;
        let entry = [(declared.fields.claim_name(field).to_owned(), value.clone())].into();
        let hasher = Sha256::new().chain_update(otype.0.to_be_bytes());
        let hash = hasher.chain_update(Fields::encode(entry).as_bytes()).finalize();
        let hash = u128::from_be_bytes(hash.first_chunk().copied().unwrap_or_default());
        let claim = AssocKey::new(Id((hash >> 64) as u64), atype, Id(hash as u64));
        let former_names = declared.fields.former_names(field).map(Into::into).collect();
        Ok(UniqueValue { otype, field: field.into(), value, claim, former_names })
    }

    /// The values that an object with these fields must hold the claims of.
    pub fn unique_values(&self, otype: Otype, fields: &Fields) -> Result<Vec<UniqueValue>> {
        let rules = &self.object_type(otype)?.fields;
        let mut names = rules.unique().peekable();
        if names.peek().is_none() {
            return Ok(Vec::new());
        }
        let mut fields = rules.read(fields)?;
        let set = names.filter_map(|name| Some((name, fields.remove(name)?)));
        set.map(|(name, value)| self.unique_value(otype, name, value)).collect()
    }
}

impl UniqueValue {
    /// The object that a claim with this time names.
    pub fn holder(claim_time: i64) -> Id {
        Id(claim_time.cast_unsigned())
    }

    /// The time and fields of the claim that names `holder`.
    pub fn claim_state(holder: Id) -> (i64, Fields) {
        (holder.0.cast_signed(), Fields::default())
    }

    pub fn is_in(&self, otype: Otype, fields: &Fields) -> bool {
        let mut names = self.former_names.iter().chain([&self.field]);
        let has_it =
            |fields: crate::FieldMap| names.any(|name| fields.get(name) == Some(&self.value));
        otype == self.otype && fields.decode().is_ok_and(has_it)
    }

    pub fn describe_duplicate(&self, [one, other]: [Id; 2]) -> String {
        format!("objects {} and {} have the same {}", one.min(other), one.max(other), self.field)
    }

    pub fn not_found(&self) -> Error {
        Reason::NoObject.because(format!("no object has that value in field {:?}", self.field))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_hash_is_frozen_and_tells_close_values_apart() {
        let source = "[objects.a.fields]\nf = { type = 'string', unique = true }\n\
            g = { type = 'string', unique = true }\n[objects.b.fields]\nf = { type = 'string', unique = true }";
        let schema = Schema::default().evolve(source).unwrap();
        let claim = |otype, field, text: &str| {
            schema.unique_value(Otype(otype), field, Value::String(text.into())).unwrap().claim
        };
        let first = claim(0, "f", "ann");
        assert_eq!((first.list.id1.0, first.id2.0), (0x6b9d_a274_9e9a_cd0c, 0xe621_b9df_ddb3_3e75));
        for other in [
            claim(1, "f", "ann"),
            claim(0, "g", "ann"),
            claim(0, "f", "Ann"),
            claim(0, "f", "ann "),
        ] {
            assert_ne!(first, other);
        }
    }
}
