//! The types that an export or a watch asks for.

use std::collections::BTreeSet;

use tao_model::{Atype, Otype, Result, Schema};

/// If no type is named, every type is selected, including types that are added later.
pub struct Selection {
    otypes: BTreeSet<Otype>,
    atypes: BTreeSet<Atype>,
}

impl Selection {
    pub fn parse(schema: &Schema, otypes: &[String], atypes: &[String]) -> Result<Self> {
        let otypes = otypes.iter().map(|name| Ok(schema.object_type_named(name)?.number));
        let atypes = atypes.iter().map(|name| Ok(schema.assoc_type_named("atype", name)?.number));
        Ok(Self { otypes: otypes.collect::<Result<_>>()?, atypes: atypes.collect::<Result<_>>()? })
    }

    pub fn has_objects(&self) -> bool {
        self.atypes.is_empty() || !self.otypes.is_empty()
    }

    pub fn has_assocs(&self) -> bool {
        self.otypes.is_empty() || !self.atypes.is_empty()
    }

    pub fn has_otype(&self, otype: Otype) -> bool {
        self.is_all() || self.otypes.contains(&otype)
    }

    pub fn has_atype(&self, atype: Atype) -> bool {
        self.is_all() || self.atypes.contains(&atype)
    }

    fn is_all(&self) -> bool {
        self.otypes.is_empty() && self.atypes.is_empty()
    }
}
