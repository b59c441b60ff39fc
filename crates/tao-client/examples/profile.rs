//! Reads a profile page of the sample graph. Calls that start together share one message.
//!
//! With `tao dev` running: `cargo run -p tao-client --example profile [ADDR]`

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tao_client::{Client, Result};

const USER: u64 = 1;

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7070".into());
    let client = Client::connect([address]).await?;

    let (name, friends) =
        tokio::try_join!(text(&client, USER, "name"), client.assoc_range(USER, "friend", 0, 10))?;
    let names = friends.assocs.iter().map(|friend| text(&client, friend.id2, "name"));
    println!("{name} is friends with {}", try_join_all(names).await?.join(", "));

    let mut posts = client.assoc_stream(USER, "authored");
    while let Some(post) = posts.try_next().await? {
        let (words, likes) = tokio::try_join!(
            text(&client, post.id2, "text"),
            client.assoc_count(post.id2, "liked_by")
        )?;
        println!("{likes} like: {words}");
    }
    Ok(())
}

async fn text(client: &Client, id: u64, field: &str) -> Result<String> {
    let object = client.obj_get(id).await?;
    let value = object.as_ref().and_then(|object| object.fields.get(field)?.as_str());
    Ok(value.unwrap_or("(deleted)").to_owned())
}
