//! Write tokens: a format byte, the cluster's id and a position for each shard written.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};
use uuid::Uuid;

use crate::{ClusterId, Mark, Position, Shard};

const FORMAT: u8 = 1;
/// The length of a token that names [`Token::MAX_SHARDS`] shards.
const MAX_CHARS: usize = ((1 + 16 + 1 + 10 * Token::MAX_SHARDS) * 4).div_ceil(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub cluster: ClusterId,
    pub marks: Vec<Mark>,
}

impl Token {
    /// The count of shards takes one byte.
    pub const MAX_SHARDS: usize = u8::MAX as usize;
    /// Released clients refuse a token that names more, so the writes that they can make stay within this.
    pub const SINGLE_WRITE_SHARDS: usize = 7;

    /// The token must name no more than [`Self::MAX_SHARDS`] shards.
    pub fn encode(&self) -> String {
        let mut bytes = vec![FORMAT];
        bytes.put_u128(self.cluster.0.as_u128());
        // The count lets `decode` reject a truncated token, which would promise fewer shards.
        bytes.put_u8(self.marks.len() as u8);
        for mark in &self.marks {
            bytes.put_u16(mark.shard.0);
            bytes.put_u64(mark.position.0);
        }
        URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn decode(text: &str) -> Option<Self> {
        if text.len() > MAX_CHARS {
            return None;
        }
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let mut rest = bytes.strip_prefix(&[FORMAT])?;
        let cluster = ClusterId(Uuid::from_u128(rest.try_get_u128().ok()?));
        let mut marks = Vec::new();
        for _ in 0..rest.try_get_u8().ok()? {
            let shard = Shard(rest.try_get_u16().ok()?);
            marks.push(Mark { shard, position: Position(rest.try_get_u64().ok()?) });
        }
        rest.is_empty().then_some(Self { cluster, marks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> Token {
        let mark = |shard, position| Mark { shard: Shard(shard), position: Position(position) };
        Token {
            cluster: ClusterId(Uuid::from_u128(1)),
            marks: vec![mark(1023, u64::MAX), mark(0, 1)],
        }
    }

    #[test]
    fn the_form_of_a_token_is_frozen() {
        let text = "AQAAAAAAAAAAAAAAAAAAAAECA____________wAAAAAAAAAAAAE";
        assert_eq!(token().encode(), text);
        assert_eq!(Token::decode(text), Some(token()));
    }

    #[test]
    fn a_token_may_name_255_shards() {
        let marks = (0..255).map(|n| Mark { shard: Shard(n), position: Position(u64::MAX) });
        let token = Token { marks: marks.collect(), ..token() };
        assert_eq!(token.encode().len(), MAX_CHARS);
        assert_eq!(Token::decode(&token.encode()), Some(token));
    }

    #[test]
    fn a_cut_or_extended_token_is_refused() {
        let text = token().encode();
        for len in 0..text.len() {
            assert_eq!(Token::decode(&text[..len]), None, "{len} characters");
        }
        assert_eq!(Token::decode(&format!("{text}AAAA")), None);
    }
}
