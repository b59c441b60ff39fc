//! Sessions: read-your-writes on any follower, by sending the tokens of those writes.

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Client, Error, Result};

/// A [`Client`] whose reads see all of its earlier writes, whichever follower answers them: a clone
/// of a hot shard, a follower that a shard has failed over to, or a follower of another tier.
///
/// A session costs nothing until it has written, so make one for each user or request. Clones of a
/// session share its tokens.
#[derive(Clone, Debug)]
pub struct Session(Client);

impl Client {
    /// A new session. If `self` is a session, the new session starts with a copy of its tokens.
    pub fn session(&self) -> Session {
        let mut client = self.clone();
        let known = self.tokens.as_ref().map(|tokens| tokens.lock().clone());
        client.tokens = Some(Arc::new(Mutex::new(known.unwrap_or_default())));
        Session(client)
    }
}

impl Session {
    /// The tokens that another session needs to see this session's writes: at most one for each
    /// shard written. Each token is safe in a cookie or URL.
    pub fn tokens(&self) -> Vec<String> {
        self.0.tokens.as_ref().map(|tokens| tokens.lock().all()).unwrap_or_default()
    }

    /// Makes this session also see the write that gave this token.
    pub fn add_token(&self, token: &str) -> Result<()> {
        let Some(tokens) = &self.0.tokens else { return Ok(()) };
        tokens.lock().keep(token, self.0.shared.tier.map().cluster).map_err(Error::new)
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}
