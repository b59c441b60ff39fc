//! Brings the entries that a run of reads will need into the processor's cache.
//!
//! A hit spends most of its time waiting for memory: for the index, the entry, and then its bytes.
//! When reads run one by one, the waits add up. When each step runs for many reads at once, with no
//! locking in between, the waits overlap.

use std::hint::black_box;

use parking_lot::MutexGuard;
use tao_model::Item;

use crate::stripe::Stripe;

const LINE_BYTES: usize = 64;
/// Beyond this many bytes, the hardware prefetcher takes over.
const MAX_TOUCHED_BYTES: usize = 1024;

/// Items, each with the number of its stripe.
pub type Wanted = [(usize, Item)];

pub fn touch(stripes: &[(MutexGuard<'_, Stripe>, &Wanted)]) {
    let len = stripes.iter().map(|(_, items)| items.len()).sum();
    let (mut objects, mut heads) = (Vec::with_capacity(len), Vec::with_capacity(len));
    let (mut ids, mut lists) = (Vec::with_capacity(len), Vec::with_capacity(len));
    for (stripe, items) in stripes {
        for (_, item) in *items {
            match item {
                Item::Object(id) => ids.push((&stripe.objects, *id)),
                Item::List(list) => lists
                    .extend(stripe.assocs.get(usize::from(list.atype.0)).map(|a| (a, list.id1))),
            }
        }
    }
    let mut sum = lists.iter().fold(0, |sum, (arena, id1)| sum ^ arena.touch_count(*id1));
    objects.extend(ids.iter().filter_map(|(arena, id)| arena.peek(*id)));
    heads.extend(lists.iter().filter_map(|(arena, id1)| arena.peek_head(*id1)));

    let objects = objects.iter().map(|object| object.fields.as_bytes());
    let contents: Vec<_> = objects.chain(heads.iter().map(|head| head.first_bytes())).collect();
    for bytes in contents {
        let lines = bytes.iter().take(MAX_TOUCHED_BYTES).step_by(LINE_BYTES).chain(bytes.last());
        sum = lines.fold(sum, |sum, byte| sum ^ u64::from(*byte));
    }
    black_box(sum);
}
