//! A page of three dependent steps as one `Query`, against one `Batch` for each step: a post's
//! newest comments, the author of each, and those authors' objects.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tao_bench::{Edge, Op, Tao};
use tao_lab::Delay;
use tao_proto::v1;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::query_service_client::QueryServiceClient;
use tao_proto::v1::step::Read;
use tao_proto::v1::tao_service_client::TaoServiceClient;

use super::ROOMY;
use crate::lab::Lab;
use crate::measure::{medians, uniform};
use crate::report::Report;
use crate::report::Target::AtLeast;

const COMMENTS: u32 = 20;
/// The first ids of the comments and of the users. Those of the posts start at 0.
const FIRST_COMMENT: u64 = 1 << 32;
const FIRST_USER: u64 = 1 << 33;

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let leader = lab.leader("page", &[], ROOMY).await?;
    let follower = lab.follower(&leader, ROOMY).await?;
    let (posts, near) = (lab.size(1000), &follower.tao);
    follower.run((0..posts * u64::from(COMMENTS)).flat_map(comment)).await?;
    for post in 0..posts {
        let authors = by_query(near, post).await?;
        ensure!(
            authors.len() == COMMENTS as usize && authors == step_by_step(near, post).await?,
            "the pages differ"
        );
    }

    let relay = Delay::start(follower.process.address).await?;
    relay.set_round_trip(Duration::from_millis(2));
    let channel = tao_lab::channel_to(relay.address)?;
    for (place, tao) in
        [("on loopback", near), ("through a 2 ms relay", &Tao { channel, ..near.clone() })]
    {
        let round = async || {
            Ok([
                median_us(lab, posts, async |post| by_query(tao, post).await).await?,
                median_us(lab, posts, async |post| step_by_step(tao, post).await).await?,
            ])
        };
        let [query, steps] = medians(round).await?;
        let figures = format!("`Query` {query:.0} µs, three batches {steps:.0} µs");
        report.add(
            &format!("A three-step page {place}, against step by step"),
            &figures,
            steps / query,
            "x",
            AtLeast(1.2),
        );
    }
    Ok(())
}

fn comment(n: u64) -> [Op; 3] {
    let edge = |id1, id2| Op::Add(Edge { id1, id2, time: n.cast_signed(), payload_bytes: 0 });
    let (post, comment, user) = (n / u64::from(COMMENTS), FIRST_COMMENT + n, FIRST_USER + n);
    [edge(post, comment), edge(comment, user), Op::ObjAdd { id: user, payload_bytes: 100 }]
}

/// One page at a time, for one round.
async fn median_us(
    lab: &Lab,
    posts: u64,
    page: impl AsyncFn(u64) -> anyhow::Result<Vec<v1::Object>>,
) -> anyhow::Result<f64> {
    let (started, mut times) = (Instant::now(), Vec::new());
    for post in uniform(posts).take_while(|_| started.elapsed() < lab.round()) {
        let asked = Instant::now();
        page(post).await?;
        times.push(asked.elapsed());
    }
    times.sort_unstable();
    Ok(times.get(times.len() / 2).context("no page was read")?.as_secs_f64() * 1e6)
}

async fn by_query(tao: &Tao, post: u64) -> anyhow::Result<Vec<v1::Object>> {
    let range = |limit| {
        Read::Range(v1::ReadPage { atype: tao.types.atype.clone(), limit, ..Default::default() })
    };
    let step = |name: &str, from: &str, read| v1::Step {
        name: name.into(),
        ids_from: vec![from.into()],
        read: Some(read),
        ..Default::default()
    };
    let steps = vec![
        v1::Step { ids: vec![post], ids_from: Vec::new(), ..step("comments", "", range(COMMENTS)) },
        step("by", "comments", range(1)),
        step("authors", "by", Read::Objects(v1::ReadObjects {})),
    ];
    let response = QueryServiceClient::new(tao.channel.clone())
        .query(v1::QueryRequest { steps, options: None })
        .await?;
    let mut authors =
        response.into_inner().results.remove("authors").context("a step has no result")?;
    Ok(authors.ids.iter().filter_map(|id| authors.objects.remove(id)).collect())
}

async fn step_by_step(tao: &Tao, post: u64) -> anyhow::Result<Vec<v1::Object>> {
    let (comments, _) = batch(tao, [post], |id1| Op::Range { id1, limit: COMMENTS }).await?;
    let (authors, _) = batch(tao, comments, |id1| Op::Range { id1, limit: 1 }).await?;
    Ok(batch(tao, authors, |id| Op::ObjGet { id }).await?.1)
}

/// The id2s and the objects that the reads find.
async fn batch(
    tao: &Tao,
    ids: impl IntoIterator<Item = u64>,
    read: impl Fn(u64) -> Op,
) -> anyhow::Result<(Vec<u64>, Vec<v1::Object>)> {
    let operations = ids
        .into_iter()
        .map(|id| v1::Operation { call: Some(tao.call(read(id))), ..Default::default() });
    let response = TaoServiceClient::new(tao.channel.clone())
        .batch(v1::BatchRequest { operations: operations.collect() })
        .await?;
    let (mut id2s, mut objects) = (Vec::new(), Vec::new());
    for outcome in response.into_inner().outcomes {
        match outcome.reply {
            Some(Reply::AssocRange(page)) => id2s.extend(page.assocs.iter().map(|assoc| assoc.id2)),
            Some(Reply::ObjGet(found)) => objects.extend(found.object),
            other => bail!("a read failed: {other:?}"),
        }
    }
    Ok((id2s, objects))
}
