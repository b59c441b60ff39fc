//! Random calls over few ids and times, so that overwrites, ties and self-edges are common.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tao_model::Value;

use crate::harness::calls::*;

pub const IDS: [u64; 10] = [0, 1, 2, 3, 4, 5, 6, 1 << 31, 1 << 63, u64::MAX];
pub const ATYPES: [&str; 5] = ["friend", "likes", "liked_by", "viewed", "rated"];
/// The `likes` of id 1 start out this long, which is more than a first fetch brings.
pub const LONG_LIST: u64 = 140;
const TIMES: [i64; 9] = [i64::MIN, -1, 0, 1, 2, 3, 4, 5, i64::MAX];
const TEXTS: [&str; 5] = ["", "Zoë", "名前🙂", "a'b\"; --\\", "nul\0byte "];

fn pick<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

fn list(rng: &mut StdRng) -> (u64, &'static str) {
    if rng.random_bool(0.25) { (1, "likes") } else { (pick(rng, &IDS), pick(rng, &ATYPES)) }
}

fn id2(rng: &mut StdRng) -> u64 {
    if rng.random_bool(0.2) { rng.random_range(0..LONG_LIST) } else { pick(rng, &IDS) }
}

fn fields(rng: &mut StdRng, may_be_named: bool) -> FieldMap {
    match rng.random_range(0..3) {
        0 => field("karma", Value::Int(pick(rng, &TIMES))),
        1 if may_be_named => named(pick(rng, &TEXTS)),
        _ => FieldMap::new(),
    }
}

pub fn write(rng: &mut StdRng) -> Call {
    let (id, (id1, atype), id2) = (pick(rng, &IDS), list(rng), id2(rng));
    match rng.random_range(0..20) {
        0 | 1 => {
            let otype = pick(rng, &["note", "user", "place"]);
            Call::ObjAdd(ObjAddRequest {
                created: Some(pick(rng, &TIMES)),
                ..obj_add(id, otype, fields(rng, true))
            })
        }
        2 | 3 => {
            let fields = fields(rng, true);
            let remove = [pick(rng, &["name", "karma"]).to_owned()]
                .into_iter()
                .filter(|name| !fields.contains_key(name));
            Call::ObjUpdate(ObjUpdateRequest { remove: remove.collect(), ..obj_update(id, fields) })
        }
        4 => Call::ObjDelete(obj_delete(id)),
        5..8 => Call::AssocDelete(delete(id1, atype, id2)),
        8..11 => Call::AssocChangeType(change_type(id1, atype, id2, pick(rng, &ATYPES))),
        _ => Call::AssocAdd(AssocAddRequest {
            fields: fields(rng, atype != "rated"),
            ..add(id1, atype, id2, pick(rng, &TIMES))
        }),
    }
}

pub fn read(rng: &mut StdRng, options: Option<ReadOptions>) -> Call {
    let (id1, atype) = list(rng);
    let [low, high] = [(); 2].map(|()| rng.random_bool(0.4).then(|| pick(rng, &TIMES)));
    let after = rng.random_bool(0.3).then(|| Cursor { time: pick(rng, &TIMES), id2: id2(rng) });
    let limit = pick(rng, &[0, 1, 2, 6, 7, 8, 127, 128, 129, 10_000]);
    match rng.random_range(0..6) {
        0 => Call::ObjGet(ObjGetRequest { options, ..obj_get(pick(rng, &IDS)) }),
        1 => Call::AssocCount(AssocCountRequest { options, ..count(id1, atype) }),
        2 => Call::AssocGet(AssocGetRequest {
            low,
            high,
            options,
            ..get(id1, atype, (0..5).map(|_| id2(rng)))
        }),
        3 => Call::AssocTimeRange(AssocTimeRangeRequest {
            id1: Some(id1),
            atype: atype.into(),
            high,
            low,
            limit,
            after,
            options,
            oldest_first: rng.random_bool(0.4),
        }),
        _ => {
            let pos = pick(rng, &[0, 0, 0, 1, 5, 127, 128, u64::MAX]);
            let oldest_first = rng.random_bool(0.4);
            Call::AssocRange(AssocRangeRequest {
                after,
                options,
                oldest_first,
                ..range(id1, atype, pos, limit)
            })
        }
    }
}
