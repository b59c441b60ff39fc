//! Copies of the objects that followers report as hot. Every read still checks the version with the
//! follower, so a copy is never stale; it only saves sending the object again.

use std::sync::Arc;

use moka::sync::Cache;

use crate::{Object, Value};

/// The overhead per entry (moka and the allocator) and per field (the map).
const OVERHEAD_BYTES: (usize, usize) = (800, 100);

pub struct HotObjects(Cache<u64, Arc<Object>>);

impl HotObjects {
    pub fn new(max_bytes: u64) -> Self {
        Self(Cache::builder().max_capacity(max_bytes).weigher(|_, object| weight(object)).build())
    }

    pub fn get(&self, id: u64) -> Option<Arc<Object>> {
        self.0.get(&id)
    }

    pub fn keep(&self, object: &Arc<Object>) {
        self.0.insert(object.id, Arc::clone(object));
    }

    pub fn forget(&self, id: u64) {
        self.0.invalidate(&id);
    }
}

fn weight(object: &Arc<Object>) -> u32 {
    let (per_entry, per_field) = OVERHEAD_BYTES;
    let field = |(name, value): (&String, &Value)| match value {
        Value::String(text) => per_field + name.len() + text.len(),
        Value::Bytes(bytes) => per_field + name.len() + bytes.len(),
        _ => per_field + name.len(),
    };
    (per_entry + object.fields.iter().map(field).sum::<usize>()).try_into().unwrap_or(u32::MAX)
}
