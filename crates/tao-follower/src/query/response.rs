//! Writes a query's response, without decoding any field.

use prost::encoding::uint64;
use tao_model::{Result, Schema, limits};
use tao_proto::{Encoded, v1, wire};

use super::plan::{Action, Step};
use super::run::Found;
use crate::read::render;

pub fn encode(schema: &Schema, steps: &[Step], results: &[Found]) -> Result<Encoded> {
    let mut out = Vec::new();
    for (step, found) in
        steps.iter().zip(results).filter(|(step, found)| !step.omit || !found.next.is_empty())
    {
        wire::nested(&mut out, 1, usize::MAX, |out| {
            wire::string(out, 1, &step.name);
            wire::nested(out, 2, usize::MAX, |out| {
                cursors(out, found);
                if step.omit { Ok(()) } else { result(out, schema, &step.action, found) }
            })
        })?;
    }
    check_size(&out).map(|()| Encoded(out))
}

fn result(out: &mut Vec<u8>, schema: &Schema, action: &Action, found: &Found) -> Result<()> {
    uint64::encode_packed(1, &found.ids.iter().map(|id| id.0).collect::<Vec<_>>(), out);
    for object in &found.objects {
        let otype = schema.object_type(object.otype)?;
        wire::nested(out, 2, 64 + object.fields.len(), |out| {
            wire::varint(out, 1, object.id.0);
            render::object(out, 2, (&otype.name, &otype.fields), object.borrowed());
        });
        check_size(out)?;
    }
    for (id, count) in found.ids.iter().zip(&found.counts) {
        wire::nested(out, 3, 0, |out| {
            wire::varint(out, 1, id.0);
            wire::varint(out, 2, *count);
        });
    }
    if let Some(atype) = action.listed_type() {
        let atype = schema.assoc_type(atype)?;
        for entry in &found.entries {
            render::association(out, 4, (&atype.name, &atype.fields), entry.id1, &entry.assoc);
            check_size(out)?;
        }
    }
    Ok(())
}

fn cursors(out: &mut Vec<u8>, found: &Found) {
    wire::varint(out, 5, (!found.next.is_empty()).into());
    for next in &found.next {
        wire::message(
            out,
            6,
            &v1::PageCursor { time: next.time, id2: next.id2.0, id1: next.id1.0 },
        );
    }
}

fn check_size(out: &[u8]) -> Result<()> {
    if out.len() > limits::REPLY_BYTES { Err(render::too_large()) } else { Ok(()) }
}
