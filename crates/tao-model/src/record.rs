//! A change as the log stores it: a format byte, then protobuf. Servers exchange the same bytes.

use bytes::Bytes;
use prost::Message;

use crate::{
    Assoc, AssocChange, AssocKey, Atype, Change, CommitId, Corrupt, Fields, Id, ListKey, Object,
    ObjectState, Otype, Version, seal, unseal,
};

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
enum RecordKind {
    Unknown = 0,
    ObjectWritten = 1,
    ObjectInvalidated = 2,
    ObjectDeleted = 3,
    Assoc = 4,
    Recounted = 5,
}

#[derive(Message)]
struct Record {
    #[prost(enumeration = "RecordKind", tag = "1")]
    event: i32,
    /// The object's id, or the list's `id1`.
    #[prost(uint64, tag = "2")]
    id: u64,
    #[prost(uint32, tag = "3")]
    type_number: u32,
    #[prost(bytes = "bytes", tag = "4")]
    fields: Bytes,
    #[prost(uint64, tag = "5")]
    version: u64,
    #[prost(sint64, tag = "6")]
    created_ms: i64,
    #[prost(uint64, tag = "7")]
    id2: u64,
    #[prost(sint64, optional, tag = "8")]
    old_time: Option<i64>,
    #[prost(sint64, optional, tag = "9")]
    new_time: Option<i64>,
    #[prost(uint64, tag = "10")]
    count: u64,
    #[prost(bytes = "vec", tag = "11")]
    commit: Vec<u8>,
}

impl Change {
    pub fn encode(&self) -> Vec<u8> {
        let commit = CommitId::to_bytes(self.commit());
        let mut record = Record { id: self.item().id().0, commit, ..Record::default() };
        match self {
            Self::Object { otype, state, .. } => {
                record.type_number = otype.0.into();
                match state {
                    ObjectState::Written(object) => {
                        record.set_event(RecordKind::ObjectWritten);
                        record.fields = object.fields.clone().into_bytes();
                        record.version = object.version.0;
                        record.created_ms = object.created_ms;
                    }
                    ObjectState::Invalidated => record.set_event(RecordKind::ObjectInvalidated),
                    ObjectState::Deleted => record.set_event(RecordKind::ObjectDeleted),
                }
            }
            Self::Recounted { list, count } => {
                record.set_event(RecordKind::Recounted);
                (record.type_number, record.count) = (list.atype.0.into(), *count);
            }
            Self::Assoc(change) => {
                record.set_event(RecordKind::Assoc);
                record.type_number = change.key.list.atype.0.into();
                record.id2 = change.key.id2.0;
                record.old_time = change.old_time;
                record.count = change.count;
                if let Some(new) = &change.new {
                    record.new_time = Some(new.time);
                    record.fields = new.fields.clone().into_bytes();
                }
            }
        }
        seal(&record.encode_to_vec())
    }

    pub fn decode(stored: &[u8]) -> Result<Self, Corrupt> {
        let record = Record::decode(unseal(stored)?)?;
        let (event, commit) = (record.event(), CommitId::from_bytes(&record.commit));
        let number = record.type_number.try_into().map_err(|_| Corrupt("a type number".into()))?;
        let (id, otype, fields) =
            (Id(record.id), Otype(number), Fields::from_encoded(record.fields));
        let state = match event {
            RecordKind::Unknown => return Err(Corrupt("a change of an unknown kind".into())),
            RecordKind::ObjectWritten => {
                let (version, created_ms) = (Version(record.version), record.created_ms);
                ObjectState::Written(Object { id, otype, version, created_ms, fields })
            }
            RecordKind::ObjectInvalidated => ObjectState::Invalidated,
            RecordKind::ObjectDeleted => ObjectState::Deleted,
            RecordKind::Recounted => {
                let list = ListKey { id1: id, atype: Atype(number) };
                return Ok(Self::Recounted { list, count: record.count });
            }
            RecordKind::Assoc => {
                let key = AssocKey::new(id, Atype(number), Id(record.id2));
                let new = record.new_time.map(|time| Assoc { id2: key.id2, time, fields });
                let (old_time, count) = (record.old_time, record.count);
                return Ok(Self::Assoc(AssocChange { key, old_time, new, count, commit }));
            }
        };
        Ok(Self::Object { id, otype, state, commit })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    fn fields() -> Fields {
        Fields::encode([("a".to_owned(), Value::Int(-1))].into())
    }

    #[test]
    fn the_stored_form_of_each_change_is_frozen() {
        let (id, otype) = (Id(7), Otype(2));
        let object = Object { id, otype, version: Version(3), created_ms: 4, fields: fields() };
        let key = AssocKey::new(id, Atype(2), Id(9));
        let new = Some(Assoc { id2: key.id2, time: 0, fields: fields() });
        let cases: [(Change, &[u8]); 6] = [
(
    Change::Object { id, otype, state: ObjectState::Deleted, commit: Some(CommitId(uuid::Uuid::from_bytes([b'u'; 16]))) },
    b"\x01\x08\x03\x10\x07\x18\x02\x5a\x10uuuuuuuuuuuuuuuu",
),
            (
                Change::written(object),
                b"\x01\x08\x01\x10\x07\x18\x02\x22\x09\x1a\x07\x0a\x01a\x12\x02\x10\x01\x28\x03\x30\x08",
            ),
            (
                Change::Object { id, otype, state: ObjectState::Invalidated, commit: None },
                b"\x01\x08\x02\x10\x07\x18\x02",
            ),
            (Change::Object { id, otype, state: ObjectState::Deleted, commit: None }, b"\x01\x08\x03\x10\x07\x18\x02"),
            (
                Change::Assoc(AssocChange { key, old_time: None, new, count: 1, commit: None }),
                b"\x01\x08\x04\x10\x07\x18\x02\x22\x09\x1a\x07\x0a\x01a\x12\x02\x10\x01\x38\x09\x48\x00\x50\x01",
            ),
            (
                Change::Assoc(AssocChange { key, old_time: Some(-1), new: None, count: 0, commit: None }),
                b"\x01\x08\x04\x10\x07\x18\x02\x38\x09\x40\x01",
            ),
        ];
        for (change, stored) in cases {
            assert_eq!(change.encode(), stored);
            assert_eq!(Change::decode(stored).unwrap(), change);
        }
    }

    #[test]
    fn unknown_formats_and_events_are_errors() {
        for stored in [&b""[..], b"\x02\x08\x01", b"\x01\x08\x63", b"\x01\x22\x09"] {
            assert!(Change::decode(stored).is_err(), "{stored:?}");
        }
    }
}
