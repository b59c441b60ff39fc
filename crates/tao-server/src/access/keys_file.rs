//! Reads `--keys-file`. No error quotes it, since any word in it may be a key.

use std::collections::HashMap;

use anyhow::{anyhow, bail, ensure};
use tao_rpc::Bearer;

/// The number of keys is capped because each call's key is compared with every key.
const MAX_KEYS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Role {
    Read,
    Write,
    Admin,
    Peer,
}

/// Returns the keys in the file's order, without duplicates.
pub fn parse(text: &str) -> anyhow::Result<Vec<(Role, &str)>> {
    let (mut keys, mut seen) = (Vec::new(), HashMap::new());
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines) {
        let Some((role, key)) =
            entry(line).map_err(|problem| anyhow!("line {number}: {problem}"))?
        else {
            continue;
        };
        match seen.insert(key, (number, role)) {
            None => keys.push((role, key)),
            Some((_, earlier)) if earlier == role => {}
            Some((earlier, _)) => {
                bail!("line {number}: line {earlier} gives the same key another role")
            }
        }
        ensure!(keys.len() <= MAX_KEYS, "it has more than 1,000 keys");
    }
    ensure!(!keys.is_empty(), "it has no keys; write one `ROLE KEY` a line");
    Ok(keys)
}

fn entry(line: &str) -> Result<Option<(Role, &str)>, &'static str> {
    let words = line.trim_start_matches('\u{feff}').split_whitespace();
    let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).take(3).collect();
    let (role, key) = match words[..] {
        [] => return Ok(None),
        [role, key] => (role, key),
        _ => {
            return Err(
                "write a role and a key, with a space between them. A key has no spaces, and a word that starts with # begins a comment",
            );
        }
    };
    let role = role.parse().map_err(|_| "the first word must be read, write, admin or peer")?;
    if key.starts_with(['"', '\'']) {
        return Err("write the key without quotes");
    }
    Bearer::is_fit(key).then_some(Some((role, key))).ok_or("a key is 1 to 1,024 ASCII characters")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_save_it_gives_the_same_keys() {
        let messy = "\u{feff}# web\r\n\r\n READ\ta#1  # old\r\nread a#1\rPeer\u{a0}b=";
        assert_eq!(parse(messy).unwrap(), [(Role::Read, "a#1"), (Role::Peer, "b=")]);
    }

    #[test]
    fn an_error_names_the_line_and_never_the_key() {
        for line in [
            "s3cret",
            "s3cret read",
            "read s3cret x",
            "read 's3cret'",
            "read s3crét",
            "read #s3cret",
            "write s3cre",
        ] {
            let error = parse(&format!("read s3cre\n{line}")).unwrap_err().to_string();
            assert!(error.starts_with("line 2: ") && !error.contains("s3cr"), "{error}");
        }
        let many: String = (0..=MAX_KEYS).map(|n| format!("read {n}\n")).collect();
        assert!(parse("# none").is_err() && parse(&many).is_err());
    }
}
