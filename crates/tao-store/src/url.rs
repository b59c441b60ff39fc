//! Database URLs. Neither one nor an error about one ever shows a password.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use tao_model::Layout;
use tao_model::layout::LayoutError;

#[derive(Clone)]
pub struct DatabaseUrl(pub(crate) Location);

#[derive(Clone)]
pub(crate) enum Location {
    MySql(Box<MySqlConnectOptions>),
    Sqlite(PathBuf),
}

impl DatabaseUrl {
    pub fn sqlite(path: PathBuf) -> Self {
        Self(Location::Sqlite(path))
    }

    pub fn check_siblings(&self, layout: &Layout) -> Result<(), LayoutError> {
        layout.databases.iter().flat_map(|plan| &plan.copies).try_for_each(|copy| {
            self.sibling(&copy.url).map(drop).map_err(|problem| LayoutError::at(copy.line, problem))
        })
    }

    /// The host, port, user and password with which a replica would connect here.
    pub(crate) fn source(&self) -> Option<[String; 4]> {
        let Location::MySql(options) = &self.0 else { return None };
        // sqlx shows a password only inside a URL.
        let url = options.to_url_lossy();
        let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
        let (host, port) = (options.get_host().trim_matches(['[', ']']), options.get_port());
        Some([host.into(), port.to_string(), options.get_username().into(), password.into()])
    }

    /// Reads a URL that has no user or password, and gives it this one's.
    pub fn sibling(&self, url: &str) -> Result<Self, &'static str> {
        let theirs =
            url.parse::<Self>().map_err(|_| "write the url as mysql://HOST:PORT/DATABASE")?;
        match (&self.0, theirs.0) {
            (Location::MySql(_), _) if url.contains('?') => {
                Err("url has options; leave them out, since leaders use those of --db")
            }
            (Location::MySql(ours), _) if ours.get_socket().is_some() => {
                Err("url cannot be reached through the socket that --db names; give --db HOST:PORT")
            }
            (Location::MySql(ours), Location::MySql(theirs)) => {
                let options = ours.clone().host(theirs.get_host()).port(theirs.get_port());
                let options = options.database(theirs.get_database().unwrap_or_default());
                Ok(Self(Location::MySql(options.into())))
            }
            (Location::Sqlite(_), theirs @ Location::Sqlite(_)) => Ok(Self(theirs)),
            _ => Err("the databases of a cluster are all MySQL or all SQLite"),
        }
    }
}

impl FromStr for DatabaseUrl {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const MYSQL: &str = "write a MySQL URL as mysql://USER:PASSWORD@HOST:PORT/DATABASE, \
                             with any @ / ? # in the password percent-encoded";
        match url.trim().split_once("://") {
            Some(("sqlite", "" | ":memory:")) => Err("name a file, as in sqlite://tao.db"),
            Some(("sqlite", path)) => Ok(Self::sqlite(path.into())),
            Some(("mysql" | "mariadb", rest)) => {
                // With a bare / ? or # in it, a password would be taken for a host, and shown.
                let is_cut =
                    rest.split_once(['/', '?', '#']).is_some_and(|(_, tail)| tail.contains('@'));
                let options = MySqlConnectOptions::from_str(url.trim()).ok();
                let options = options.filter(|options| !is_cut && options.get_database().is_some());
                Ok(Self(Location::MySql(options.ok_or(MYSQL)?.into())))
            }
            _ => Err("a database URL starts with mysql:// or sqlite://"),
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Location::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Location::MySql(options) => {
                let (host, port) = (options.get_host(), options.get_port());
                write!(f, "mysql://{host}:{port}/{}", options.get_database().unwrap_or_default())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sibling_is_never_reached_in_another_way_than_it_says() {
        let sibling = |ours: &str, theirs| ours.parse::<DatabaseUrl>().unwrap().sibling(theirs);
        let plain = sibling("mysql://me@a/x", "mysql://b:1/y").unwrap();
        assert_eq!(plain.to_string(), "mysql://b:1/y");
        assert!(sibling("mysql://me@a/x?socket=/run/mysql", "mysql://b:1/y").is_err());
        assert!(sibling("mysql://me@a/x", "mysql://b:1/y?ssl-mode=REQUIRED").is_err());
    }

    #[test]
    fn a_password_is_never_shown() {
        let url: DatabaseUrl = "mysql://me:s%40cret@db:3307/graph".parse().unwrap();
        assert_eq!(url.to_string(), "mysql://db:3307/graph");
        assert_eq!(url.source().unwrap(), ["db", "3307", "me", "s@cret"]);
        for url in
            ["mysql://me:12/cret@db/graph", "mysql://me:12#cret@db/graph", "mysql://me:cret@db"]
        {
            assert!(url.parse::<DatabaseUrl>().is_err(), "{url}");
        }
    }
}
