//! Holds the path of plain hits equal to the general path, on valid and on damaged operations.

use std::sync::Arc;

use prost::Message;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tao_model::*;
use tao_proto::v1::operation::Call;
use tao_proto::{Incoming, v1};
use tao_rpc::Deadline;
use tao_server::CallContext;

use super::*;
use crate::parts::Parts;

const SCHEMA: &str = "[objects.bare]\n\
    [objects.user]\nfields = { age = 'int', name = { type = 'string', default = 'x' } }\n\
    [assocs.likes]\n[assocs.one]\nlimit = 1\n\
    [assocs.rated]\nlimit = 70\nfields = { age = 'int', stars = { type = 'int', default = 3 } }";
const IDS: [u64; 8] = [0, 1, 127, 128, 1 << 35, (1 << 52) + 1, 1 << 63, u64::MAX];
const TIMES: [i64; 6] = [i64::MIN, -1, 0, 1, 1_700_000_000_000, i64::MAX];
/// For each of [`IDS`], the length of its lists.
const LENS: [u64; 8] = [3, 0, 1, 10, 64, 65, 200, 8];

/// A follower that serves every shard. All but the last of the ids are cached.
fn follower(rng: &mut StdRng) -> RequestContext {
    let (schema, sharding) = (Schema::default().evolve(SCHEMA).unwrap(), Sharding::default());
    let cluster = "00000000-0000-0000-0000-000000000001".parse().unwrap();
    let catalog = Catalog {
        cluster,
        sharding,
        version: 1,
        schema,
        layout: Layout::default(),
        level: tao_model::FeatureLevel::NEWEST,
    };
    let Parts { tier, cache, local, reader, writer, .. } =
        Parts::new(catalog, &[], 1 << 24, Default::default(), Default::default());
    sharding.shards().for_each(|shard| tier.served.start_with(shard));
    let fill = |query: Query, answer| {
        let (lease, reading) =
            (cache.local().lease(query.item()), Reading { answer, position: Position(0) });
        cache.local().fill(lease, query, reading, true, cache.now());
    };
    let fields = |rng: &mut StdRng| {
        let age = rng.random_bool(0.5).then(|| ("age".to_owned(), Value::Int(rng.random())));
        Fields::encode(age.into_iter().collect())
    };
    for (id, len) in IDS.map(Id).into_iter().zip(LENS).take(IDS.len() - 1) {
        let (otype, version, created_ms) = (Otype(len as u16 % 2), Version(len + 1), rng.random());
        let object = Object { id, otype, version, created_ms, fields: fields(rng) };
        fill(Query::Object(id), Answer::Object((len > 0).then_some(object)));
        for atype in (0..3).map(Atype) {
            let entry = |n: u64| {
                let id2 = Id(IDS.get(n as usize).copied().unwrap_or(n + 200));
                Assoc { id2, time: *TIMES.choose(rng).unwrap(), fields: fields(rng) }
            };
            let mut assocs: Vec<_> = (0..len).map(entry).collect();
            assocs.sort_by_key(|assoc| std::cmp::Reverse(assoc.cursor()));
            assocs.truncate(128);
            let list = ListKey { id1: id, atype };
            fill(Query::Head { list, len: 128 }, Answer::Head { assocs, count: len });
        }
    }
    let call = CallContext::of(&Default::default());
    let (cache, deadline) = (Arc::clone(&cache), Deadline::NONE);
    RequestContext { cache, local, reader, writer, call, deadline, read_only: None }
}

fn any_read(rng: &mut StdRng) -> Vec<u8> {
    let mut id = || *IDS.choose(rng).unwrap();
    let (id1, id2, other, tag) = (Some(id()), id(), id(), id());
    let mut time = || rng.random_bool(0.4).then(|| *TIMES.choose(rng).unwrap());
    let (high, low, after) = (time(), time(), time().map(|time| v1::Cursor { time, id2 }));
    let mut size = || *[0, 0, 1, 2, 10, 64, 1000, u32::MAX].choose(rng).unwrap();
    let (pos, limit, timeout_ms) = (size().into(), size(), size());
    let atype = (*["likes", "one", "rated"].choose(rng).unwrap()).to_owned();
    let options = rng.random_bool(0.2).then(v1::ReadOptions::default);
    let oldest_first = rng.random_bool(0.2);
    let call = match rng.random_range(0..5) {
        0 => Call::ObjGet(v1::ObjGetRequest { id: id1, options, known_version: pos }),
        1 => {
            let id2s = [id2, other, 7][..*[0, 1, 1, 1, 2, 2, 3].choose(rng).unwrap()].to_vec();
            Call::AssocGet(v1::AssocGetRequest { id1, atype, id2s, high, low, options })
        }
        2 => Call::AssocCount(v1::AssocCountRequest { id1, atype, options }),
        3 => Call::AssocRange(v1::AssocRangeRequest {
            id1,
            atype,
            pos,
            limit,
            after,
            options,
            oldest_first,
        }),
        _ => Call::AssocTimeRange(v1::AssocTimeRangeRequest {
            id1,
            atype,
            high,
            low,
            limit,
            after,
            options,
            oldest_first,
        }),
    };
    v1::Operation { tag, call: Some(call), timeout_ms }.encode_to_vec()
}

fn damage(rng: &mut StdRng, bytes: &mut Vec<u8>) {
    let at = rng.random_range(0..bytes.len());
    match rng.random_range(0..6) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, rng.random()),
        2 => _ = bytes.remove(at),
        3 => bytes.extend(any_read(rng)),
        _ => bytes[at] ^= 1 << rng.random_range(0..8),
    }
}

#[tokio::test]
async fn every_plain_hit_has_the_outcome_of_the_general_path() {
    let rng = &mut StdRng::seed_from_u64(1);
    let (request, mut answered) = (follower(rng), [0; 2]);
    // The clock moves on with each message, so that no object turns hot between the two paths.
    for now in (0..600).map(|second| Now(request.cache.now().0 + second)) {
        let (mut message, is_damaged) = (Vec::new(), now.0 % 2 == 1);
        for _ in 0..PASS_OPERATIONS {
            let mut operation = any_read(rng);
            if is_damaged {
                damage(rng, &mut operation);
            }
            prost::encoding::bytes::encode(1, &operation, &mut message);
        }
        let operations = Frames::read(&mut message.as_slice()).unwrap();
        let (mut out, mut sizes) = (Vec::new(), Vec::new());
        let all = (&operations, 0..PASS_OPERATIONS);
        request.answer_hits(all, now, (&mut out, PASS_BYTES), |_, bytes| sizes.push(bytes));

        let mut out = out.as_slice();
        for (index, bytes) in sizes.into_iter().enumerate().filter(|(_, bytes)| *bytes > 0) {
            let (operation, mut general) = (operations.get(index), Vec::new());
            assert!(request.begin(operation, now, &mut general, limits::REPLY_BYTES).is_none());
            assert_eq!(out.split_off(..bytes).unwrap(), general, "{operation:02x?}");
            assert_eq!(v1::PipelineResponse::decode(general.as_slice()).unwrap().outcomes.len(), 1);
            answered[usize::from(is_damaged)] += 1;
        }
        assert!(out.is_empty());
    }
    assert!(answered[0] > 13_000 && answered[1] > 300, "{answered:?} of 19,200 each");
}
