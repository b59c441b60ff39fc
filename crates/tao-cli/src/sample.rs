//! A small social graph of river animals, and grpcurl lines that explore it.

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use tao_client::{NewAssoc, NewObject, Reason, Write};
use tao_follower::Follower;
use tao_model::Error;
use tao_proto::v1::outcome::Reply;
use tao_rpc::Deadline;
use tao_server::Listeners;

use crate::remote::Connection;

pub const SCHEMA: &str = include_str!("sample.toml");

const USERS: [(u64, &str); 6] =
    [(1, "otter"), (2, "heron"), (3, "beaver"), (4, "kingfisher"), (5, "newt"), (6, "pike")];
/// Id, author and text.
const POSTS: [(u64, u64, &str); 4] = [
    (101, 1, "Found the perfect mud slide."),
    (102, 3, "The dam is finished. Again."),
    (103, 2, "Stood still for four hours. Worth it."),
    (104, 1, "Has anyone seen my favourite stone?"),
];
const FRIENDS: [(u64, u64); 7] = [(1, 2), (1, 3), (1, 4), (2, 4), (3, 5), (4, 5), (2, 6)];
const LIKES: [(u64, u64); 7] =
    [(2, 101), (3, 101), (4, 101), (1, 102), (5, 102), (4, 103), (3, 104)];

fn objects() -> impl Iterator<Item = NewObject> {
    let users = USERS.map(|(id, name)| NewObject::new("user").id(id).set("name", name));
    users
        .into_iter()
        .chain(POSTS.map(|(id, _, text)| NewObject::new("post").id(id).set("text", text)))
}

fn assocs() -> impl Iterator<Item = NewAssoc> {
    let authored = POSTS.map(|(post, author, _)| NewAssoc::new(author, "authored", post));
    let friends = FRIENDS.map(|(a, b)| NewAssoc::new(a, "friend", b));
    let likes = LIKES.map(|(user, post)| NewAssoc::new(user, "likes", post));
    authored.into_iter().chain(friends).chain(likes)
}

/// `tao sample`. Objects that exist are left as they are, so it can be run again.
pub async fn send(target: &Connection) -> anyhow::Result<()> {
    // Bad flags exit with their own code, and every other failure of this command with 1.
    _ = (target.address()?, target.network()?);
    let client = target.client().await.map_err(|error| anyhow!("{error}"))?;
    let objects = join_all(objects().map(|object| client.obj_add(object))).await;
    let assocs = join_all(assocs().map(|assoc| client.assoc_add(assoc))).await;
    let errors = objects
        .into_iter()
        .filter_map(Result::err)
        .chain(assocs.into_iter().filter_map(Result::err));
    let failure = errors.into_iter().find(|error| error.reason != Reason::IdTaken);
    failure.map_or(Ok(()), Err).context("cannot write the sample graph")
}

/// Writes the sample inside `tao dev`, before its port is open.
pub async fn load(follower: &Follower) -> anyhow::Result<()> {
    let calls = objects().map(Write::into_call).chain(assocs().map(Write::into_call));
    let calls: Vec<_> = calls.collect::<Result<_, _>>()?;
    for reply in join_all(calls.into_iter().map(|call| follower.write(call, Deadline::NONE))).await
    {
        if let Reply::Error(error) = reply {
            return Err(Error::from(error).into());
        }
    }
    Ok(())
}

pub fn examples(server: &Listeners, is_sample: bool) -> String {
    let (address, flags) = (server.address(), server.grpcurl_flags());
    let console = server.admin_url().map(|url| format!("The console:\n  {url}\n"));
    let describe =
        format!("Every call:\n  grpcurl {flags} '{address}' describe tao.v1.TaoService\n");
    let calls = [
        ("A user", "ObjGet", r#"{"id": 1}"#),
        ("Their friends", "AssocRange", r#"{"id1": 1, "atype": "friend"}"#),
        ("Like a post", "AssocAdd", r#"{"id1": 5, "atype": "likes", "id2": 101}"#),
        ("Its likes, from the other side", "AssocCount", r#"{"id1": 101, "atype": "liked_by"}"#),
    ];
    let lines = calls.iter().filter(|_| is_sample).map(|(title, method, json)| {
        format!("{title}:\n  grpcurl {flags} -d '{json}' '{address}' tao.v1.TaoService/{method}\n")
    });
    console.into_iter().chain(lines).chain([describe]).collect()
}
