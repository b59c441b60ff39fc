//! Parses a command's line.

use std::str::FromStr;

pub const MAX_KEY_BYTES: usize = 250;
/// Leaves room in an object for the longest key and the item's other fields.
pub const MAX_VALUE_BYTES: usize = tao_model::limits::OBJECT_BYTES - 512;

#[derive(Debug, PartialEq, Eq)]
pub struct Request<'a> {
    pub command: Result<Command<'a>, Refusal>,
    pub noreply: bool,
    /// The length of the value that follows the line. It is known for most refused lines too, so that
    /// their values are skipped and not taken for commands.
    pub value_bytes: Option<usize>,
}

/// Times are as the client wrote them.
#[derive(Debug, PartialEq, Eq)]
pub enum Command<'a> {
    /// `gat` and `gats` have an `exptime`. The keys are separated by spaces.
    Get {
        keys: &'a [u8],
        with_cas: bool,
        exptime: Option<i64>,
    },
    Store {
        mode: Mode,
        key: &'a [u8],
        flags: u32,
        exptime: i64,
    },
    Delete(&'a [u8]),
    Increment(&'a [u8], u64),
    Decrement(&'a [u8], u64),
    Touch(&'a [u8], i64),
    FlushAll(i64),
    Stats,
    Version,
    Verbosity,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
    Cas(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Unknown,
    Format,
    Key,
    Delta,
    TooLarge,
    /// The line opens an HTTP request. A web page can send one, with commands in its body.
    Http,
}

impl Refusal {
    /// Clients recognise some of memcached's own words.
    pub fn reply(self) -> &'static str {
        match self {
            Self::Unknown => "ERROR",
            Self::Format => "CLIENT_ERROR bad command line format",
            Self::Key => "CLIENT_ERROR a key is at most 250 bytes, without control characters",
            Self::Delta => "CLIENT_ERROR invalid numeric delta argument",
            Self::TooLarge => "SERVER_ERROR object too large for cache",
            Self::Http => "CLIENT_ERROR this port speaks the memcached text protocol, not HTTP",
        }
    }
}

/// `cas` with `noreply` has six arguments. One more shows that a line has too many.
const MAX_ARGUMENTS: usize = 7;

pub fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    text.split(|byte| *byte == b' ').filter(|word| !word.is_empty())
}

/// The first word, and all that follows it.
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = &text[text.iter().take_while(|byte| **byte == b' ').count()..];
    text.split_at(text.iter().position(|byte| *byte == b' ').unwrap_or(text.len()))
}

fn number<T: FromStr>(word: &[u8]) -> Result<T, Refusal> {
    str::from_utf8(word).ok().and_then(|text| text.parse().ok()).ok_or(Refusal::Format)
}

fn key(word: &[u8]) -> Result<&[u8], Refusal> {
    let is_valid = word.len() <= MAX_KEY_BYTES && !word.iter().any(u8::is_ascii_control);
    is_valid.then_some(word).ok_or(Refusal::Key)
}

/// The line comes without its line ending.
pub fn parse(line: &[u8]) -> Request<'_> {
    let (name, rest) = split_word(line);
    if matches!(name, b"get" | b"gets" | b"gat" | b"gats") {
        return Request { command: get(name, rest), noreply: false, value_bytes: None };
    }
    // `delete noreply` names a key, and the last three commands always answer.
    let keys = match name {
        b"flush_all" | b"verbosity" => 0,
        b"stats" | b"version" | b"quit" => usize::MAX,
        _ => 1,
    };
    let mut backwards = words(rest).rev().peekable();
    let noreply =
        words(rest).nth(keys).is_some() && backwards.next_if_eq(&&b"noreply"[..]).is_some();
    let mut arguments = Vec::from_iter(backwards.take(MAX_ARGUMENTS));
    arguments.reverse();

    let value_bytes = match (name, arguments.as_slice()) {
        (b"set" | b"add" | b"replace" | b"append" | b"prepend", [.., _, _, _, bytes])
        | (b"cas", [.., _, _, _, bytes, _]) => number::<u32>(bytes).ok().map(|it| it as usize),
        _ => None,
    };
    let command = match (command(name, &arguments, value_bytes), name) {
        // The client will not hear of the refusal, so it must not go on reading the old value.
        (Err(Refusal::TooLarge), b"set") if noreply => Ok(Command::Delete(arguments[0])),
        (command, _) => command,
    };
    // Like memcached, answer an unknown command, whose `noreply` may mean anything.
    Request { noreply: noreply && command != Err(Refusal::Unknown), command, value_bytes }
}

fn get<'a>(name: &[u8], rest: &'a [u8]) -> Result<Command<'a>, Refusal> {
    let (exptime, keys) = if name.starts_with(b"gat") {
        let (exptime, keys) = split_word(rest);
        (Some(exptime), keys)
    } else {
        (None, rest)
    };
    words(keys).next().ok_or(Refusal::Unknown)?;
    words(keys).try_for_each(|word| key(word).map(drop))?;
    Ok(Command::Get {
        keys,
        with_cas: name.ends_with(b"s"),
        exptime: exptime.map(number).transpose()?,
    })
}

fn command<'a>(
    name: &[u8],
    arguments: &[&'a [u8]],
    value_bytes: Option<usize>,
) -> Result<Command<'a>, Refusal> {
    let store = |mode| {
        let &[word, flags, exptime, _] =
            &arguments[..arguments.len() - usize::from(name == b"cas")]
        else {
            return Err(Refusal::Format);
        };
        let (key, flags, exptime) = (key(word)?, number(flags)?, number(exptime)?);
        match value_bytes.ok_or(Refusal::Format)? {
            ..=MAX_VALUE_BYTES => Ok(Command::Store { mode, key, flags, exptime }),
            _ => Err(Refusal::TooLarge),
        }
    };
    let delta = |word| number(word).map_err(|_| Refusal::Delta);
    match (name, arguments) {
        (b"set", _) => store(Mode::Set),
        (b"add", _) => store(Mode::Add),
        (b"replace", _) => store(Mode::Replace),
        (b"append", _) => store(Mode::Append),
        (b"prepend", _) => store(Mode::Prepend),
        (b"cas", [.., cas]) => store(Mode::Cas(number(cas)?)),
        // Old clients send a delay of 0.
        (b"delete", [word] | [word, b"0"]) => Ok(Command::Delete(key(word)?)),
        (b"delete", [_, _]) => Err(Refusal::Format),
        (b"incr", [word, by]) => Ok(Command::Increment(key(word)?, delta(by)?)),
        (b"decr", [word, by]) => Ok(Command::Decrement(key(word)?, delta(by)?)),
        (b"touch", [word, exptime]) => Ok(Command::Touch(key(word)?, number(exptime)?)),
        (b"flush_all", []) => Ok(Command::FlushAll(0)),
        (b"flush_all", [delay]) => Ok(Command::FlushAll(number(delay)?)),
        (b"verbosity", []) => Err(Refusal::Format),
        (b"verbosity", [level]) => number::<u32>(level).map(|_| Command::Verbosity),
        (b"stats", []) => Ok(Command::Stats),
        (b"version", []) => Ok(Command::Version),
        (b"quit", []) => Ok(Command::Quit),
        (_, [.., last]) if last.starts_with(b"HTTP/") => Err(Refusal::Http),
        _ => Err(Refusal::Unknown),
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Writes a command as clients do.
    fn print(command: &Command<'_>, value_bytes: Option<usize>) -> String {
        let text = |bytes| String::from_utf8_lossy(bytes);
        match *command {
            Command::Get { keys, with_cas, exptime } => {
                let (name, s) = (exptime.map_or("get", |_| "gat"), if with_cas { "s" } else { "" });
                format!(
                    "{name}{s} {}{}",
                    exptime.map_or(String::new(), |it| it.to_string()),
                    text(keys)
                )
            }
            Command::Store { mode, key, flags, exptime } => {
                let middle = format!("{} {flags} {exptime} {}", text(key), value_bytes.unwrap());
                match mode {
                    Mode::Cas(cas) => format!("cas {middle} {cas}"),
                    mode => format!("{} {middle}", format!("{mode:?}").to_lowercase()),
                }
            }
            Command::Delete(key) => format!("delete {}", text(key)),
            Command::Increment(key, by) => format!("incr {} {by}", text(key)),
            Command::Decrement(key, by) => format!("decr {} {by}", text(key)),
            Command::Touch(key, exptime) => format!("touch {} {exptime}", text(key)),
            Command::FlushAll(delay) => format!("flush_all {delay}"),
            Command::Verbosity => "verbosity 1".into(),
            ref other => format!("{other:?}").to_lowercase(),
        }
    }

    #[test]
    fn any_line_is_refused_or_means_just_what_its_words_say() {
        let names = "get gets gat gats set add replace append prepend cas delete incr decr touch \
                     flush_all verbosity stats version quit POST";
        let (names, long) = (Vec::from_iter(names.split(' ')), "k".repeat(251));
        let pieces = [
            "0",
            "7",
            "7",
            "7",
            "-1",
            "4294967296",
            "noreply",
            "k",
            "名",
            "a\tb",
            "",
            &long,
            &long[1..],
        ];
        let (random, mut accepted) =
            (&mut StdRng::seed_from_u64(1), std::collections::BTreeSet::new());
        for _ in 0..50_000 {
            let name = *names.choose(random).unwrap();
            let len = random.random_range(0..9);
            let given = Vec::from_iter(
                [name].into_iter().chain((0..len).map(|_| *pieces.choose(random).unwrap())),
            );
            let line = given.join(" ");
            let Request { command: Ok(command), noreply, value_bytes } = parse(line.as_bytes())
            else {
                continue;
            };
            let printed = print(&command, value_bytes) + if noreply { " noreply" } else { "" };
            let request = Request { command: Ok(command), noreply, value_bytes };
            if matches!(name, "delete" | "flush_all" | "verbosity") {
                assert_eq!(parse(printed.as_bytes()), request, "{line}");
            } else {
                assert!(words(printed.as_bytes()).eq(words(line.as_bytes())), "{line}");
            }
            assert!(!line.contains('\t') && !line.contains(&long), "{line}");
            accepted.insert(name);
        }
        assert_eq!(accepted.len(), names.len() - 1, "{accepted:?}");
    }

    #[test]
    fn a_refused_line_still_says_how_long_its_value_is() {
        for (line, refusal, value_bytes) in [
            ("set two words 0 0 9", Refusal::Format, Some(9)),
            ("cas a b c d e f g h 0 0 9 1 noreply", Refusal::Format, Some(9)),
            ("set a\x01 0 0 9", Refusal::Key, Some(9)),
            ("add a -1 0 9", Refusal::Format, Some(9)),
            ("set a 0 0 4000000000", Refusal::TooLarge, Some(4_000_000_000)),
            ("set a 0 0 -1", Refusal::Format, None),
            ("set a 0 9", Refusal::Format, None),
            ("incr a -1", Refusal::Delta, None),
            ("POST /a HTTP/1.1", Refusal::Http, None),
        ] {
            let request = parse(line.as_bytes());
            assert_eq!(
                (request.command, request.value_bytes),
                (Err(refusal), value_bytes),
                "{line}"
            );
        }
    }
}
