//! The tokens that a session has collected.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tao_model::{ClusterId, Excerpt, Position, Reason, Result, Shard, Token};

/// The newest token of each shard, which covers the older ones.
#[derive(Clone, Default)]
pub struct Tokens(BTreeMap<Shard, (Position, Arc<str>)>);

impl Tokens {
    pub fn of(&self, shard: Shard) -> Option<Arc<str>> {
        self.0.get(&shard).map(|(_, text)| Arc::clone(text))
    }

    pub fn all(&self) -> Vec<String> {
        let distinct: BTreeSet<_> = self.0.values().map(|(_, text)| text).collect();
        distinct.iter().map(ToString::to_string).collect()
    }

    pub fn keep(&mut self, text: &str, cluster: ClusterId) -> Result<()> {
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

    /// Drops the shard's token, unless a later write has replaced it meanwhile.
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
