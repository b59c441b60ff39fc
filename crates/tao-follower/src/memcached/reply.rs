//! Writes replies.

use std::borrow::Cow;

use tao_model::Error;
use tao_model::memcached::Item;

use super::request::Refusal;
use super::rules::Outcome;

/// The last line of a reply, without its ending.
pub type Reply = Cow<'static, str>;

pub fn to(outcome: Outcome) -> Reply {
    Cow::Borrowed(match outcome {
        Outcome::Number(number) => return number.to_string().into(),
        Outcome::Stored => "STORED",
        Outcome::NotStored => "NOT_STORED",
        Outcome::Exists => "EXISTS",
        Outcome::NotFound => "NOT_FOUND",
        Outcome::Deleted => "DELETED",
        Outcome::Touched(_) => "TOUCHED",
        Outcome::NotANumber => "CLIENT_ERROR cannot increment or decrement non-numeric value",
        Outcome::TooLarge => Refusal::TooLarge.reply(),
    })
}

pub fn server_error(error: &Error) -> Reply {
    let (reason, message) = (<&str>::from(error.reason), error.message.replace(['\r', '\n'], " "));
    format!("SERVER_ERROR {reason}: {message}").into()
}

#[inline]
pub fn append_item(out: &mut Vec<u8>, item: Item<'_>, with_cas: bool) {
    out.extend_from_slice(b"VALUE ");
    out.extend_from_slice(item.key);
    let numbers = [item.flags.into(), item.value.len() as u64, item.cas];
    for number in &numbers[..2 + usize::from(with_cas)] {
        out.push(b' ');
        out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
    }
    for part in [b"\r\n", item.value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}
