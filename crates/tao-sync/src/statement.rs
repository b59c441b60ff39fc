//! Judges the statements in the log, which come without the rows that they change.

#[derive(Debug, PartialEq)]
pub enum Statement {
    Begin,
    BeginXa,
    /// It ends an XA transaction whose rows were logged earlier.
    EndXa {
        commits: bool,
    },
    Commit,
    /// The log has a rollback only if its transaction also wrote a table without transactions.
    Rollback {
        is_end: bool,
    },
    /// It may have changed a synced table's definition, but none of its rows.
    Harmless,
    /// It concerns no synced table.
    Other,
    /// It may have changed rows. The text says which, and why.
    Harmful(String),
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Quoted(String),
    Dot,
}

/// Words of an `ALTER TABLE` that changes stored values or the order of columns.
const REWRITING: [&str; 10] = [
    "modify", "change", "convert", "first", "after", "truncate", "exchange", "discard", "import",
    "rename",
];
/// What may be dropped or renamed without that.
const STRUCTURE: [&str; 6] = ["index", "key", "foreign", "check", "constraint", "default"];

/// `is_current` says whether the synced database was the session's default one.
pub fn judge(sql: &str, database: &str, is_current: bool, tables: &[&str]) -> Statement {
    let tokens = tokens(sql);
    let word =
        |at: usize| if let Some(Token::Word(it)) = tokens.get(at) { it.as_str() } else { "" };
    let is_name = |at: usize, name: &str| matches!(tokens.get(at), Some(Token::Word(it) | Token::Quoted(it)) if *it == name.to_lowercase());
    let is_dot = |at: usize| tokens.get(at) == Some(&Token::Dot);
    let table_at = |at: usize| {
        let (is_ours, at) = if is_dot(at + 1) {
            (is_name(at, database), at + 2)
        } else {
            (is_current && !is_dot(at.wrapping_sub(1)), at)
        };
        tables.iter().find(|table| is_ours && is_name(at, table))
    };
    let (mut all, is_near) =
        (0..tokens.len(), is_current || (0..tokens.len()).any(|at| is_name(at, database)));
    let harm = |table: Option<&&str>, what: &str| {
        table.map_or(Statement::Harmless, |table| {
            Statement::Harmful(format!("table {table}: {what}"))
        })
    };
    match (word(0), word(1)) {
        ("begin", _) => Statement::Begin,
        ("xa", "start") => Statement::BeginXa,
        ("xa", end @ ("commit" | "rollback")) => Statement::EndXa { commits: end == "commit" },
        ("commit", _) => Statement::Commit,
        ("rollback", next) => Statement::Rollback { is_end: next != "to" },
        ("savepoint" | "xa", _) => Statement::Other,
        _ if !is_near => Statement::Other,
        // Triggers and views can lead from any table of the database to a synced one.
        (
            "insert" | "update" | "delete" | "replace" | "load" | "select" | "with" | "do" | "call",
            _,
        ) => {
            let subject = all
                .find_map(table_at)
                .map_or(format!("database {database}"), |table| format!("table {table}"));
            Statement::Harmful(format!(
                "{subject}: a write was logged as a statement, without its rows; keep \
                 binlog_format = ROW in every session"
            ))
        }
        ("truncate", _) => {
            harm(all.find_map(table_at), "it was truncated, and the log does not have the rows")
        }
        ("drop" | "rename", "table" | "tables") => harm(
            all.find_map(table_at),
            "it was dropped or renamed, as online schema tools do to swap tables",
        ),
        ("drop", "database" | "schema") => harm(
            tables.first().filter(|_| all.any(|at| is_name(at, database))),
            "its database was dropped",
        ),
        ("alter", "table")
            if all.clone().any(|at| {
                (REWRITING.contains(&word(at)) || word(at) == "drop")
                    && !STRUCTURE.contains(&word(at + 1))
            }) =>
        {
            harm(
                all.filter(|at| word(*at) == "table").find_map(|at| table_at(at + 1)),
                "an ALTER may have changed its rows or the order of its columns",
            )
        }
        _ => Statement::Harmless,
    }
}

/// The names and keywords in lower case. Comments are left out, unless MySQL runs them.
fn tokens(sql: &str) -> Vec<Token> {
    let (mut tokens, mut rest) = (Vec::new(), sql);
    let is_letter = |c: char| c.is_alphanumeric() || "_$".contains(c);
    while let Some(first) = rest.chars().next() {
        let past = |end: &str| rest.split_once(end).map_or("", |(_, after)| after);
        rest = match first {
            '/' if rest.starts_with("/*!") => {
                rest[3..].trim_start_matches(|c: char| c.is_ascii_digit())
            }
            '/' if rest.starts_with("/*") => past("*/"),
            '-' if rest.starts_with("--") && rest[2..].starts_with(char::is_whitespace) => {
                past("\n")
            }
            '#' => past("\n"),
            '\'' | '"' | '`' => {
                let (text, after) = quoted(&rest[1..], first);
                tokens.extend((first != '\'').then(|| Token::Quoted(text.to_lowercase())));
                after
            }
            c if is_letter(c) => {
                let (word, after) =
                    rest.split_at(rest.find(|c| !is_letter(c)).unwrap_or(rest.len()));
                tokens.push(Token::Word(word.to_lowercase()));
                after
            }
            c => {
                tokens.extend((c == '.').then_some(Token::Dot));
                &rest[c.len_utf8()..]
            }
        };
    }
    tokens
}

/// The text up to the closing quote, and what follows that.
fn quoted(rest: &str, quote: char) -> (String, &str) {
    let (mut text, mut chars) = (String::new(), rest.chars());
    while let Some(c) = chars.next() {
        if c == quote && !chars.as_str().starts_with(quote) {
            break;
        }
        text.extend(if c == quote || (c == '\\' && quote != '`') { chars.next() } else { Some(c) });
    }
    (text, chars.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_change_a_synced_tables_rows_is_harmful() {
        for (sql, is_current, is_harmful) in [
            ("TRUNCATE users", true, true),
            ("TRUNCATE users", false, false),
            ("truncate /* users */ table other.users", true, false),
            (
                "rename /* tool */ table `shop`.`users` to `shop`.`_old`, shop._new to shop.users",
                false,
                true,
            ),
            ("DROP TABLE IF EXISTS `logs`,`Users` /* generated by server */", true, true),
            ("DROP DATABASE shop", false, true),
            ("DROP DATABASE other", true, false),
            (
                "ALTER TABLE users ADD bio TEXT COMMENT 'it''s the first', DROP INDEX a, RENAME \
                 KEY b TO c",
                true,
                false,
            ),
            ("ALTER TABLE users ADD `after` INT", true, false),
            ("ALTER TABLE users ADD bio TEXT AFTER id", true, true),
            ("-- deploy\n/*!50100 ALTER TABLE users DROP PARTITION p1 */", true, true),
            ("ALTER TABLE archive EXCHANGE PARTITION p WITH TABLE users", true, true),
            ("ALTER TABLE logs DROP a, ADD FOREIGN KEY (b) REFERENCES users (id)", true, false),
            ("CREATE TABLE _new LIKE users", true, false),
            ("UPDATE logs SET a = 1", true, true),
            ("UPDATE shop.users SET a = 1", false, true),
            ("UPDATE heartbeat SET a = 'shop'", false, false),
        ] {
            assert_eq!(
                matches!(judge(sql, "shop", is_current, &["users"]), Statement::Harmful(_)),
                is_harmful,
                "{sql}"
            );
        }
    }
}
