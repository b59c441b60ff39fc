//! `ObjList`: pages through the objects of a type, one shard after another.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::try_join_all;
use tao_model::{
    Catalog, FeatureLevel, Id, Object, Otype, Reason, Result, Scan, Shard, Sweep, decode, encode,
    limits,
};
use tao_proto::{Encoded, v1, wire};

use crate::read::render;
use crate::tier::leaders::Leaders;

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;
/// A rare type is in few shards, so the number of shards that are read at once grows up to this.
const MAX_SHARDS_AT_ONCE: usize = 16;
/// Room for the cursor after the objects.
const PAGE_BYTES: usize = limits::REPLY_BYTES - 100;

pub async fn page(
    request: v1::ObjListRequest,
    catalog: &Catalog,
    leaders: &Leaders,
) -> Result<Encoded> {
    catalog.level.require(FeatureLevel::JOBS, "ObjList")?;
    let otype = catalog.schema.object_type_named(&request.otype)?;
    let limit =
        if request.limit == 0 { DEFAULT_LIMIT } else { request.limit.min(MAX_LIMIT) } as usize;
    let after = Some(&request.after)
        .filter(|it| !it.is_empty())
        .map(|it| parse_cursor(it, otype.number))
        .transpose()?;
    // One more object shows whether another page follows.
    let (objects, mut has_more) = read(catalog, leaders, (otype.number, after), limit + 1).await?;

    let (mut out, mut last) = (Vec::new(), None);
    for (index, object) in objects.iter().enumerate() {
        let len = out.len();
        render::object(&mut out, 1, (&otype.name, &otype.fields), object.borrowed());
        if index == limit || (index > 0 && out.len() > PAGE_BYTES) {
            out.truncate(len);
            has_more = true;
            break;
        }
        last = Some(object.id);
    }
    if let Some(last) = last.filter(|_| has_more) {
        wire::string(&mut out, 2, &URL_SAFE_NO_PAD.encode(encode(&(otype.number, last))));
    }
    Ok(Encoded(out))
}

/// Reads at least `wanted` objects if there are so many, unless they are large. The flag is true if
/// it stopped before the last shard's end.
pub async fn read(
    catalog: &Catalog,
    leaders: &Leaders,
    (otype, mut after): (Otype, Option<Id>),
    wanted: usize,
) -> Result<(Vec<Object>, bool)> {
    let first = after.map_or(Shard(0), |id| catalog.shard(id));
    let (mut shards, mut objects, mut at_once) =
        (catalog.sharding.shards().skip(first.index()).peekable(), Vec::new(), 1);
    while shards.peek().is_some() {
        let limit = (wanted - objects.len()) as u32;
        let scan = |shard| Scan {
            shard,
            sweep: Sweep::Objects { only: Some(otype), after: after.take() },
            limit,
        };
        let scans: Vec<_> = shards.by_ref().take(at_once).map(scan).collect();
        for (page, has_more) in
            try_join_all(scans.into_iter().map(|scan| scan_within_size(leaders, scan))).await?
        {
            objects.extend(page);
            if has_more
                || objects.len() >= wanted
                || objects.iter().map(|it| it.fields.len()).sum::<usize>() > PAGE_BYTES
            {
                return Ok((objects, true));
            }
        }
        at_once = MAX_SHARDS_AT_ONCE.min(at_once * 2);
    }
    Ok((objects, false))
}

async fn scan_within_size(leaders: &Leaders, mut scan: Scan) -> Result<(Vec<Object>, bool)> {
    loop {
        match leaders.scan(scan).await {
            Err(error) if error.reason == Reason::ReplyTooLarge && scan.limit > 1 => {
                scan.limit = scan.limit.div_ceil(8)
            }
            page => {
                return page
                    .map(|page| (scan.after(&page).is_some(), page.objects))
                    .map(|(has_more, objects)| (objects, has_more));
            }
        }
    }
}

fn parse_cursor(text: &str, otype: Otype) -> Result<Id> {
    let cursor =
        URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| decode::<(Otype, Id)>(&bytes).ok());
    cursor.filter(|(of, _)| *of == otype).map(|(_, id)| id).ok_or_else(|| {
        Reason::Malformed.because(
            "after is no cursor of this type; pass the `next` of the page before unchanged",
        )
    })
}
