//! Sessions: read-your-writes on any follower, by carrying the tokens of those writes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use tao_model::{ClusterId, Excerpt, Position, Reason, Shard, Token};

use crate::{Client, Error, Result};

/// A [`Client`] whose reads see all of its earlier writes, whichever follower answers them: a clone
/// of a hot shard, one that stands in for a lost follower, or one of another tier.
///
/// It costs nothing until it has written. Make one for each user or request. Clones share tokens.
#[derive(Clone, Debug)]
pub struct Session(Client);

/// The newest token of each shard, which covers the older ones.
#[derive(Clone, Default)]
pub struct Tokens(BTreeMap<Shard, (Position, Arc<str>)>);

impl Client {
    /// A new session. If made from another, it starts with a copy of that one's tokens.
    pub fn session(&self) -> Session {
        let mut client = self.clone();
        let known = self.tokens.as_ref().map(|tokens| tokens.lock().clone());
        client.tokens = Some(Arc::new(Mutex::new(known.unwrap_or_default())));
        Session(client)
    }
}

impl Session {
    /// What another session needs in order to see this one's writes: at most one token for each
    /// shard written. Each is safe in a cookie or URL.
    pub fn tokens(&self) -> Vec<String> {
        let Some(tokens) = &self.0.tokens else { return Vec::new() };
        let distinct: BTreeSet<_> =
            tokens.lock().0.values().map(|(_, text)| text.clone()).collect();
        distinct.iter().map(ToString::to_string).collect()
    }

    /// Makes this session see the write of a token too.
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

impl Tokens {
    pub fn of(&self, shard: Shard) -> Option<Arc<str>> {
        self.0.get(&shard).map(|(_, text)| Arc::clone(text))
    }

    pub fn keep(&mut self, text: &str, cluster: ClusterId) -> tao_model::Result<()> {
        let token = Token::decode(text).ok_or_else(|| {
            Reason::Malformed.because(format!("{} is not a token; drop it", Excerpt(text)))
        })?;
        if token.cluster != cluster {
            return Err(Reason::TokenLost.because("the token is from another cluster; drop it"));
        }
        let text = Arc::<str>::from(text);
        for mark in token.marks {
            if self.0.get(&mark.shard).is_none_or(|(known, _)| *known < mark.position) {
                self.0.insert(mark.shard, (mark.position, Arc::clone(&text)));
            }
        }
        Ok(())
    }

    /// Unless a later write has replaced it meanwhile.
    pub fn forget(&mut self, shard: Shard, lost: &str) {
        if self.0.get(&shard).is_some_and(|(_, text)| **text == *lost) {
            self.0.remove(&shard);
        }
    }
}

#[cfg(test)]
mod tests {
    use tao_model::Mark;

    use super::*;

    #[test]
    fn each_shard_keeps_its_newest_token_in_whatever_order_replies_arrive() {
        let cluster = ClusterId(uuid::Uuid::nil());
        let token = |marks: &[(u16, u64)]| {
            let mark = |&(shard, at)| Mark { shard: Shard(shard), position: Position(at) };
            Token { cluster, marks: marks.iter().map(mark).collect() }.encode()
        };
        let (newer, older) = (token(&[(1, 9)]), token(&[(1, 8), (2, 3)]));
        let mut tokens = Tokens::default();
        [&newer, &older].into_iter().for_each(|text| tokens.keep(text, cluster).unwrap());
        tokens.forget(Shard(1), &older);
        let kept = [1, 2, 3].map(|shard| tokens.of(Shard(shard)));
        assert_eq!(kept, [Some(newer.into()), Some(older.into()), None]);
    }
}
