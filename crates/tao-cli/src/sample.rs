//! A small social graph of river animals, and grpcurl lines that explore it.

use anyhow::{anyhow, bail};
use futures_util::future::join_all;
use tao_follower::Follower;
use tao_link::Deadline;
use tao_model::{Error, Value};
use tao_node::Listeners;
use tao_proto::v1;
use tao_proto::v1::obj_add_request::Placement;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::tao_service_client::TaoServiceClient;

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

fn writes() -> impl Iterator<Item = Call> {
    let users = USERS.map(|(id, name)| object(id, "user", "name", name));
    let posts = POSTS.map(|(id, _, text)| object(id, "post", "text", text));
    let authored = POSTS.map(|(post, author, _)| assoc(author, "authored", post));
    let friends = FRIENDS.map(|(a, b)| assoc(a, "friend", b));
    let likes = LIKES.map(|(user, post)| assoc(user, "likes", post));
    users.into_iter().chain(posts).chain(authored).chain(friends).chain(likes)
}

/// `tao sample`. Objects that exist are left as they are, so it can be run again.
pub async fn send(target: &Connection) -> anyhow::Result<()> {
    let address = target.address()?;
    let channel = target.network()?.connect_lazy(&address)?;
    let operations = writes().map(|call| v1::Operation { call: Some(call), ..Default::default() });
    let batch = v1::BatchRequest { operations: operations.collect() };
    let response = TaoServiceClient::new(channel).batch(batch).await;
    let response =
        response.map_err(|status| anyhow!("cannot reach {address}: {}", tao_link::lost(status)))?;
    for outcome in response.into_inner().outcomes {
        if let Some(Reply::Error(error)) = outcome.reply
            && error.reason != "ID_TAKEN"
        {
            bail!("cannot write the sample graph: {}", error.message);
        }
    }
    Ok(())
}

pub async fn load(follower: &Follower) -> Result<(), Error> {
    for reply in join_all(writes().map(|call| follower.write(call, Deadline::NONE))).await {
        if let Reply::Error(error) = reply {
            return Err(error.into());
        }
    }
    Ok(())
}

fn object(id: u64, otype: &str, field: &str, text: &str) -> Call {
    Call::ObjAdd(v1::ObjAddRequest {
        otype: otype.into(),
        fields: [(field.into(), Value::String(text.into()).into())].into(),
        placement: Some(Placement::Id(id)),
        ..Default::default()
    })
}

fn assoc(id1: u64, atype: &str, id2: u64) -> Call {
    Call::AssocAdd(v1::AssocAddRequest {
        id1: Some(id1),
        atype: atype.into(),
        id2: Some(id2),
        ..Default::default()
    })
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
