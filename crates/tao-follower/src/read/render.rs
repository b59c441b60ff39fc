//! Writes a read's response straight from cached bytes, without decoding any field.

#![deny(clippy::wildcard_enum_match_arm)]

use tao_cache::{Assocs, View};
use tao_model::schema::FieldRules;
use tao_model::{Assoc, Error, Fields, Id, Item, ObjectRef, Query, Reason, Result, Schema};
use tao_proto::wire;

use super::request::{Read, TaggedRead};

/// The typical encoded sizes of an object and of an association, without their fields.
const OBJECT_BYTES: usize = 32;
const ASSOC_BYTES: usize = 16;
/// What an outcome adds around a read's response.
const FRAMING_BYTES: usize = 24;

/// A type's name, and the rules that supply its defaults.
pub type Type<'a> = (&'a str, &'a FieldRules);

/// A guess at the size of the response.
#[inline]
pub fn expected_bytes(view: &View<'_>) -> usize {
    match view {
        View::Object { object: Some(object), .. } => OBJECT_BYTES + object.fields.len(),
        View::Page { assocs: Assocs::Encoded(assocs), .. } => assocs.as_bytes().len(),
        View::Page { assocs: Assocs::Single(Some(assoc)), .. } => ASSOC_BYTES + assoc.fields.len(),
        View::Page { assocs, .. } => ASSOC_BYTES * assocs.size_hint().1.unwrap_or_default(),
        View::Object { object: None, .. } | View::Count(_) | View::Head { .. } => 0,
    }
}

/// Appends a read's outcome as an entry of field 1, in at most `max_bytes`. After an error, what was
/// appended must be discarded.
#[inline]
pub fn outcome(
    out: &mut Vec<u8>,
    schema: &Schema,
    TaggedRead { tag, outcome_field, read }: &TaggedRead,
    view: View<'_>,
    max_bytes: usize,
) -> Result<()> {
    let expected_bytes = expected_bytes(&view);
    wire::nested(out, 1, expected_bytes, |out| {
        wire::varint(out, 1, *tag);
        wire::nested(out, *outcome_field, expected_bytes, |out| {
            response(out, schema, read, view, max_bytes - FRAMING_BYTES)
        })
    })
}

/// Appends the content of the response message, in at most `max_bytes`. After an error, what was
/// appended must be discarded.
#[inline]
pub fn response(
    out: &mut Vec<u8>,
    schema: &Schema,
    read: &Read,
    view: View<'_>,
    max_bytes: usize,
) -> Result<()> {
    let end = out.len() + max_bytes;
    match (view, read.query.item()) {
        (View::Count(count), _) => wire::varint(out, 1, count),
        (View::Object { object: Some(object), .. }, _) if schema.is_dropped(object.otype) => {
            return Err(Error::no_object(object.id));
        }
        (View::Object { object: Some(object), is_hot }, _) => {
            if object.version.0 == read.known_version {
                wire::varint(out, 2, 1);
            } else if object.fields.len() > max_bytes {
                return Err(too_large());
            } else {
                let otype = schema.object_type(object.otype)?;
                self::object(out, 1, (&otype.name, &otype.fields), object);
            }
            wire::varint(out, 3, is_hot.into());
        }
        (View::Page { assocs, more }, Item::List(list)) => {
            let start = out.len();
            // Leaves room for `has_more`.
            let is_cut = self::assocs(
                out,
                &schema.assoc_type(list.atype)?.fields,
                assocs,
                end.saturating_sub(2),
            );
            if is_cut && (out.len() == start || matches!(read.query, Query::Assocs { .. })) {
                return Err(too_large());
            }
            wire::varint(out, 2, u64::from(more || is_cut));
        }
        (View::Object { object: None, .. }, item) => return Err(Error::no_object(item.id())),
        // Only caches ask for a list's head, and a page always belongs to a list.
        (View::Head { .. }, _) | (View::Page { .. }, Item::Object(_)) => {
            return Err(Error::wrong_reply());
        }
    }
    if out.len() > end { Err(too_large()) } else { Ok(()) }
}

pub fn too_large() -> Error {
    Reason::ReplyTooLarge.because("the reply would be larger than 4 MiB; ask for less at a time")
}

#[inline]
pub fn object(out: &mut Vec<u8>, number: u32, (name, rules): Type<'_>, object: ObjectRef<'_>) {
    wire::nested(out, number, OBJECT_BYTES + object.fields.len(), |out| {
        wire::varint(out, 1, object.id.0);
        wire::string(out, 2, name);
        fields(out, rules, object.fields);
        wire::varint(out, 4, object.version.0);
        wire::varint(out, 5, object.created_ms.cast_unsigned());
    });
}

pub fn association(
    out: &mut Vec<u8>,
    number: u32,
    (name, rules): Type<'_>,
    id1: Id,
    assoc: &Assoc,
) {
    wire::nested(out, number, OBJECT_BYTES + assoc.fields.len(), |out| {
        wire::varint(out, 1, id1.0);
        wire::string(out, 2, name);
        fields(out, rules, assoc.fields.as_bytes());
        wire::varint(out, 4, assoc.id2.0);
        wire::varint(out, 5, assoc.time.cast_unsigned());
    });
}

/// True if some entries were left out because they would have passed `end`.
#[inline]
fn assocs(out: &mut Vec<u8>, rules: &FieldRules, assocs: Assocs<'_>, end: usize) -> bool {
    if let Assocs::Encoded(encoded) = &assocs
        && rules.reads_as_stored()
        && out.len() + encoded.as_bytes().len() <= end
    {
        out.extend_from_slice(encoded.as_bytes());
        return false;
    }
    for assoc in assocs {
        let before = out.len();
        wire::nested(out, 1, ASSOC_BYTES + assoc.fields.len(), |out| {
            wire::varint(out, 1, assoc.id2.0);
            wire::varint(out, 2, assoc.time.cast_unsigned());
            fields(out, rules, assoc.fields);
        });
        if out.len() > end {
            out.truncate(before);
            return true;
        }
    }
    false
}

#[inline]
pub fn fields(out: &mut Vec<u8>, rules: &FieldRules, stored: &[u8]) {
    if rules.has_former_names(stored) {
        return append_fields(
            out,
            rules,
            rules.rewrite(&Fields::from_encoded(stored.to_vec())).as_bytes(),
        );
    }
    append_fields(out, rules, stored);
}

#[inline]
fn append_fields(out: &mut Vec<u8>, rules: &FieldRules, stored: &[u8]) {
    out.extend_from_slice(stored);
    rules.defaults_for(stored).for_each(|default| out.extend_from_slice(default));
}
