//! The types that an export or a watch asks for.

use std::collections::BTreeSet;

use tao_model::{Atype, FeatureLevel, Otype, Result, Schema, Sweep};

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

    /// The scans that find the selected rows. Only a finalized cluster can scan one type alone.
    pub fn sweeps(&self, level: FeatureLevel) -> Vec<Sweep> {
        let by_type = level >= FeatureLevel::JOBS;
        let objects = self
            .otypes
            .iter()
            .map(|it| Sweep::Objects { only: by_type.then_some(*it), after: None });
        let assocs = self
            .atypes
            .iter()
            .map(|it| Sweep::Assocs { only: by_type.then_some(*it), after: None });
        let mut sweeps = if self.is_all() {
            vec![Sweep::OBJECTS, Sweep::ASSOCS]
        } else {
            objects.chain(assocs).collect()
        };
        sweeps.dedup();
        sweeps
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
