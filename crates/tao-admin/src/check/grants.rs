//! Compares our user's privileges, those of its roles included, with what tao needs.

use super::{Purpose, Shortfall};
use tao_store::Result;
use tao_store::sql::connection::Connection;

/// The error that `SHOW GRANTS` returns if MySQL runs with `--skip-grant-tables`.
const NO_ACCOUNTS: u16 = 1290;
const FOR_SERVING: [&str; 6] = ["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER"];
/// Each privilege, and whether `SUPER` can replace it.
const FOR_PROMOTION: [(&str, bool); 5] = [
    ("RELOAD", false),
    ("REPLICATION SLAVE", false),
    ("CONNECTION_ADMIN", true),
    ("REPLICATION_SLAVE_ADMIN", true),
    ("SYSTEM_VARIABLES_ADMIN", true),
];

pub struct Grants {
    /// Quoted for a statement.
    account: String,
    lines: Vec<Line>,
}

#[derive(Debug, PartialEq)]
struct Line {
    is_revoked: bool,
    privileges: Vec<String>,
    /// A pattern as for `LIKE`, or `None` for the whole server.
    database: Option<String>,
}

impl Line {
    /// `None` for the grant of a role.
    fn parse(text: &str) -> Option<Self> {
        let (verb, rest) = text.split_once(' ')?;
        let (privileges, scope) = rest.split_once(" ON ")?;
        let database = match scope.strip_prefix('`') {
            Some(quoted) => Some(quoted.split_once("`.")?.0.replace("``", "`")),
            None => scope.starts_with("*.*").then_some(None)?,
        };
        let privileges = privileges.split(',').map(|name| name.trim().to_owned()).collect();
        Some(Self { is_revoked: verb == "REVOKE", privileges, database })
    }

    fn has(&self, privilege: &str) -> bool {
        self.privileges.iter().any(|name| name == privilege || name == "ALL PRIVILEGES")
    }
}

impl Grants {
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        let user = connection.text("SELECT CURRENT_USER()", &[]).await?;
        let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
        let lines = match connection.select("SHOW GRANTS", &[], |row| row.text(0)).await {
            Err(_) if connection.last_error == Some(NO_ACCOUNTS) => {
                vec![Some("GRANT ALL PRIVILEGES ON *.*".into())]
            }
            lines => lines?,
        };
        let lines = lines.iter().flatten().filter_map(|text| Line::parse(text)).collect();
        Ok(Self { account: format!("{}@{}", quote(name), quote(host)), lines })
    }

    fn has_globally(&self, privilege: &str) -> bool {
        self.lines.iter().any(|line| line.database.is_none() && line.has(privilege))
    }

    /// Returns the missing privileges. A grant on one table counts for its whole database.
    async fn lacking<'p>(
        &self,
        connection: &mut Connection,
        database: &str,
        privileges: &[&'p str],
    ) -> Result<Vec<&'p str>> {
        let mut lines = Vec::new();
        for line in &self.lines {
            let pattern = line.database.as_deref().unwrap_or("%");
            if connection.text("SELECT CAST(? LIKE ? AS CHAR)", &[database, pattern]).await? == "1"
            {
                lines.push(line);
            }
        }
        let has = |privilege: &str| {
            let naming = || lines.iter().filter(|line| line.has(privilege));
            naming().any(|line| !line.is_revoked) && !naming().any(|line| line.is_revoked)
        };
        Ok(privileges.iter().copied().filter(|privilege| !has(privilege)).collect())
    }

    fn shortfall(&self, purpose: Purpose, lacking: &[&str], scope: &str) -> Option<Shortfall> {
        let (names, account) = (lacking.join(", "), &self.account);
        (!lacking.is_empty()).then(|| {
            let problem = format!("{account} lacks {names} on {scope}");
            Shortfall::new(purpose, problem, format!("GRANT {names} ON {scope} TO {account};"))
        })
    }

    pub async fn for_serving(
        &self,
        connection: &mut Connection,
        database: &str,
    ) -> Result<Vec<Shortfall>> {
        let (scope, mut found) = (format!("{}.*", quote(database)), Vec::new());
        // DROP is needed only to rename a table that a restore has left behind.
        for (purpose, privileges) in
            [(Purpose::Serving, &FOR_SERVING[..]), (Purpose::Advice, &["DROP"])]
        {
            let lacking = self.lacking(connection, database, privileges).await?;
            found.extend(self.shortfall(purpose, &lacking, &scope));
        }
        Ok(found)
    }

    pub async fn for_promotion(&self, connection: &mut Connection) -> Result<Vec<Shortfall>> {
        let is_super = self.has_globally("SUPER");
        let global: Vec<_> = FOR_PROMOTION
            .into_iter()
            .filter(|(name, is_in_super)| !(self.has_globally(name) || is_super && *is_in_super))
            .map(|(name, _)| name)
            .collect();
        let reading = self.lacking(connection, "performance_schema", &["SELECT"]).await?;
        let found = [(global, "*.*"), (reading, "performance_schema.*")];
        Ok(found
            .iter()
            .filter_map(|(lacking, scope)| self.shortfall(Purpose::Promotion, lacking, scope))
            .collect())
    }
}

/// Quotes a name for a statement that is printed as a remedy.
pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_as_the_server_prints_them() {
        let read =
            |text| Line::parse(text).map(|it| (it.is_revoked, it.has("INSERT"), it.database));
        let on = |name: &str| Some(name.to_owned());
        assert_eq!(read("GRANT SELECT, INSERT ON *.* TO `a`@`%`"), Some((false, true, None)));
        assert_eq!(
            read("GRANT ALL PRIVILEGES ON `g\\_%`.* TO `a`@`%`"),
            Some((false, true, on("g\\_%")))
        );
        assert_eq!(read("REVOKE INSERT ON `a``b`.* FROM `a`@`%`"), Some((true, true, on("a`b"))));
        assert_eq!(read("GRANT SELECT ON `g`.`t` TO `a`@`%`"), Some((false, false, on("g"))));
        assert_eq!(read("GRANT `writer`@`%` TO `a`@`%`"), None);
    }
}
