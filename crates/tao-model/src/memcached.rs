//! How a memcached item is stored: as an object of a built-in type, whose id is a hash of its key.

use sha2::{Digest, Sha256};

use crate::{FieldMap, Fields, Id, Kind, ObjectRef, Otype, Value};

/// No schema can declare a name with a colon.
pub const TYPE_NAME: &str = "tao:memcached";
/// Above the number of any type that a schema declares.
pub const OTYPE: Otype = Otype(0x4000);

/// The top three bits of every item's id. They tell a leader which writes may need a timer, before
/// it has read the object.
const ID_PREFIX: u64 = 0b110;
const HASH_BITS: u32 = 61;

pub const FIELDS: [(&str, Kind); 5] = [
    ("cas", Kind::Int),
    ("expires", Kind::Time),
    ("flags", Kind::Int),
    ("key", Kind::Bytes),
    ("value", Kind::Bytes),
];

/// The id of the object that holds a key's item. Stored items depend on it, so it must never change.
pub fn id_of(key: &[u8]) -> Id {
    let hash = u64::from_be_bytes(Sha256::digest(key).first_chunk().copied().unwrap_or_default());
    Id(ID_PREFIX << HASH_BITS | hash >> (64 - HASH_BITS))
}

/// Whether some key may hash to this id. Objects of other types may have such ids too.
pub fn is_item_id(id: Id) -> bool {
    id.0 >> HASH_BITS == ID_PREFIX
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Item<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub flags: u32,
    /// Changes with the value. The object's version would not do, since `touch` changes that too.
    pub cas: u64,
    pub expires_ms: Option<i64>,
}

impl<'a> Item<'a> {
    /// `None` for an object of another type.
    #[inline]
    pub fn of(object: ObjectRef<'a>) -> Option<Self> {
        (object.otype == OTYPE).then(|| Self::from_fields(object.fields))
    }

    #[inline]
    fn from_fields(encoded: &'a [u8]) -> Self {
        let mut item = Self::default();
        for (name, value) in Fields::entries(encoded) {
            match name {
                b"cas" => item.cas = value.int().unwrap_or(0).cast_unsigned(),
                b"expires" => item.expires_ms = value.int(),
                b"flags" => item.flags = value.int().unwrap_or(0) as u32,
                b"key" => item.key = value.bytes().unwrap_or_default(),
                b"value" => item.value = value.bytes().unwrap_or_default(),
                _ => {}
            }
        }
        item
    }

    /// Leaves out flags of 0, to save memory.
    pub fn to_fields(self) -> FieldMap {
        let fields = [
            ("cas", Some(Value::Int(self.cas.cast_signed()))),
            ("expires", self.expires_ms.map(Value::Int)),
            ("flags", (self.flags != 0).then_some(Value::Int(self.flags.into()))),
            ("key", Some(Value::Bytes(self.key.into()))),
            ("value", Some(Value::Bytes(self.value.into()))),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    #[inline]
    pub fn has_expired(&self, now_ms: i64) -> bool {
        self.expires_ms.is_some_and(|expires_ms| expires_ms <= now_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_id_is_frozen() {
        // The SHA-256 of "abc" begins with ba7816bf8f01cfea.
        assert_eq!(id_of(b"abc"), Id(0xd74f_02d7_f1e0_39fd));
        assert!(is_item_id(id_of(b"")) && !is_item_id(Id(1 << 52)) && !is_item_id(Id(u64::MAX)));
    }

    #[test]
    fn an_item_comes_back_from_its_fields() {
        let value = [0xff; 300];
        let full =
            Item { key: b"k", value: &value, flags: u32::MAX, cas: 1 << 52, expires_ms: Some(-5) };
        for item in [full, Item::default(), Item { expires_ms: Some(0), ..full }] {
            let fields = Fields::encode(item.to_fields());
            assert_eq!(Item::from_fields(fields.as_bytes()), item);
        }
    }
}
