//! Parses a **plain read** straight from an operation's bytes: a valid read without options, in the
//! encoding that protobuf libraries produce.
//!
//! The parser declines everything else, and reports no errors. The general path then decodes the
//! operation with prost. A property test holds the two parsers equal.

use prost::encoding::decode_varint;
use tao_model::{Catalog, Id, ListKey, Query, TimeSpan, Window};
use tao_proto::v1;

use super::request::{Read, ReadRequest, TaggedRead, page};

const OBJECT: u32 = v1::ObjGetRequest::FIELD;
const GET: u32 = v1::AssocGetRequest::FIELD;
const COUNT: u32 = v1::AssocCountRequest::FIELD;
const RANGE: u32 = v1::AssocRangeRequest::FIELD;
const TIME_RANGE: u32 = v1::AssocTimeRangeRequest::FIELD;

/// The one-byte key of a field that holds a number.
const fn number(field: u8) -> u8 {
    field << 3
}

/// The one-byte key of a field that holds text, a message or packed numbers.
const fn delimited(field: u8) -> u8 {
    field << 3 | 2
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    /// Takes the next field's key, if it is `key`.
    #[inline(always)]
    fn has(&mut self, key: u8) -> bool {
        self.0.strip_prefix(&[key]).map(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        decode_varint(&mut self.0).ok()
    }

    /// The outer `None` declines the operation, and the inner one is a field that is not set.
    #[inline(always)]
    fn number(&mut self, field: u8) -> Option<Option<u64>> {
        if self.has(number(field)) { self.varint().map(Some) } else { Some(None) }
    }

    #[inline(always)]
    fn signed(&mut self, field: u8) -> Option<Option<i64>> {
        Some(self.number(field)?.map(u64::cast_signed))
    }

    #[inline(always)]
    fn bytes(&mut self, field: u8) -> Option<Option<Self>> {
        if self.has(delimited(field)) { self.content().map(Some) } else { Some(None) }
    }

    #[inline(always)]
    fn content(&mut self) -> Option<Self> {
        let len = self.varint()?.try_into().ok()?;
        self.0.split_off(..len).map(Self)
    }

    /// Accepts `ReadOptions` only if they set nothing.
    #[inline(always)]
    fn no_options(&mut self, field: u8) -> Option<()> {
        self.bytes(field)?.map_or(Some(()), Self::end)
    }

    fn cursor(&mut self, field: u8) -> Option<Option<v1::Cursor>> {
        let Some(mut cursor) = self.bytes(field)? else { return Some(None) };
        let (time, id2) = (cursor.signed(1)?.unwrap_or(0), cursor.number(2)?.unwrap_or(0));
        cursor.end().map(|()| Some(v1::Cursor { time, id2 }))
    }

    #[inline(always)]
    fn end(self) -> Option<()> {
        self.0.is_empty().then_some(())
    }
}

/// Fields must come in the order of their numbers, each at most once.
#[inline]
pub fn parse(operation: &[u8], catalog: &Catalog) -> Option<TaggedRead> {
    let mut operation = Input(operation);
    let tag = operation.number(1)?.unwrap_or(0);
    let key = *operation.0.split_off_first()?;
    let (field, mut request) = (u32::from(key >> 3), operation.content()?);
    // A hit has no use for its timeout.
    operation.number(13)?;
    operation.end().filter(|()| key == delimited(key >> 3))?;

    let id = Id(request.number(1)??);
    let (query, known_version, max_staleness) = if field == OBJECT {
        request.no_options(2)?;
        (Query::Object(id), request.number(3)?.unwrap_or(0), None)
    } else {
        let name = request.bytes(2)??.0;
        let atype = catalog.schema.declared_assoc_types().find(|it| it.name.as_bytes() == name)?;
        let list = ListKey { id1: id, atype: atype.number };
        let query = match field {
            GET => {
                let mut packed = request.bytes(3)??;
                let (high, low) = (request.signed(4)?, request.signed(5)?);
                request.no_options(6)?;
                // A query holds two ids without an allocation.
                let first = packed.varint()?;
                let second = if packed.0.is_empty() { None } else { Some(packed.varint()?) };
                packed.end().filter(|()| second.is_none() || atype.limit > 1)?;
                Query::assocs(list, [first].into_iter().chain(second), TimeSpan::new(low, high))
            }
            COUNT => request.no_options(3).map(|()| Query::Count(list))?,
            RANGE => {
                let (skip, limit) = (request.number(3)?.unwrap_or(0), request.number(4)?);
                let first = page(atype, limit.unwrap_or(0) as u32, request.cursor(5)?);
                request.no_options(6)?;
                Query::Range { list, window: Window { skip, ..first } }
            }
            TIME_RANGE => {
                let (high, low, limit) =
                    (request.signed(3)?, request.signed(4)?, request.number(5)?);
                let first = page(atype, limit.unwrap_or(0) as u32, request.cursor(6)?);
                request.no_options(7)?;
                Query::Range { list, window: Window { span: TimeSpan::new(low, high), ..first } }
            }
            _ => return None,
        };
        (query, 0, atype.max_staleness)
    };
    request.end()?;
    let (shard, at_least) = (catalog.shard(id), Vec::new());
    let read = Read { query, shard, known_version, at_least, max_staleness, no_fill: false };
    Some(TaggedRead { tag, outcome_field: field, read })
}
