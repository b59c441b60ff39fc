//! Publishes a post in one web request and shows it in the next, which may run anywhere.
//!
//! With `tao dev` running: `cargo run -p tao-client --example post [ADDR]`

use tao_client::{Client, NewAssoc, NewObject, Patch, Reason, Result};

const AUTHOR: u64 = 6;

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7070".into());
    let client = Client::connect([address]).await?;

    let session = client.session();
    let draft = NewObject::new("post").near(AUTHOR).set("text", "The reeds are quiet today.");
    let post = session.obj_add(draft).await?;
    session.assoc_add(NewAssoc::new(AUTHOR, "authored", post.id)).await?;
    let cookie = session.tokens().join(".");

    // With the cookie, any follower of any tier shows the post.
    let session = client.session();
    cookie.split('.').try_for_each(|token| session.add_token(token))?;
    println!("published: {}", session.assoc_exists(AUTHOR, "authored", post.id).await?);

    // Of two edits that start from the same version, only the first applies.
    for text in ["The reeds are very quiet today.", "Too quiet."] {
        let edit = Patch::new().set("text", text).if_version(post.version);
        match session.obj_update(post.id, edit).await {
            Ok(_) => println!("saved: {text}"),
            Err(error) if error.reason == Reason::VersionMismatch => println!("refused: {text}"),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
