//! Checks fields against their type, and encodes them for storage.

use super::{AssocType, ObjectType};
use crate::{FieldMap, Fields, Reason, Result, Value, limits};

impl ObjectType {
    /// As [`Self::encode`], for a new object, which gets the present defaults.
    pub fn encode_new(&self, mut fields: FieldMap) -> Result<Fields> {
        self.fields.store_defaults(&mut fields);
        self.encode(fields)
    }

    /// The fields as they would be stored, if an object of this type may have them.
    pub fn encode(&self, mut fields: FieldMap) -> Result<Fields> {
        self.fields.check(&self.name, &fields)?;
        // A cache must hold exactly what the column will give back.
        for (name, value) in fields.iter_mut().filter(|_| self.table.is_some()) {
            match value {
                Value::Float(x) if !x.is_finite() => {
                    return Err(Reason::Malformed.because(format!("field {name:?} is {x}, which its SQL column cannot hold; send a finite number")));
                }
                Value::Float(x) if *x == 0.0 => *x = 0.0,
                _ => {}
            }
        }
        Fields::encode(fields).within(limits::OBJECT_BYTES, "an object")
    }
}

impl AssocType {
    /// As [`Self::encode`], for a new association, which gets the present defaults.
    pub fn encode_new(&self, mut fields: FieldMap) -> Result<Fields> {
        self.fields.store_defaults(&mut fields);
        self.encode(fields)
    }

    /// The fields as they would be stored, if an association of this type may have them.
    pub fn encode(&self, fields: FieldMap) -> Result<Fields> {
        self.fields.check(&self.name, &fields)?;
        Fields::encode(fields).within(limits::ASSOC_BYTES, "an association")
    }
}
