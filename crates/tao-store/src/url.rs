//! Database URLs. A password never appears in a displayed URL or in an error.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use tao_model::Layout;
use tao_model::layout::LayoutError;

use crate::SqlLimits;

#[derive(Clone)]
pub struct DatabaseUrl {
    pub(crate) location: Location,
    /// Sibling URLs inherit these limits, along with the user and the password.
    pub limits: SqlLimits,
}

#[derive(Clone)]
pub(crate) enum Location {
    MySql(Box<MySqlConnectOptions>),
    Sqlite(PathBuf),
}

impl DatabaseUrl {
    pub fn sqlite(path: PathBuf) -> Self {
        Self::at(Location::Sqlite(path))
    }

    fn at(location: Location) -> Self {
        Self { location, limits: SqlLimits::default() }
    }

    #[must_use]
    pub fn with_limits(self, limits: SqlLimits) -> Self {
        Self { limits, ..self }
    }

    pub fn check_siblings(&self, layout: &Layout) -> Result<(), LayoutError> {
        layout.databases.iter().flat_map(|plan| &plan.copies).try_for_each(|copy| {
            self.sibling(&copy.url).map(drop).map_err(|problem| LayoutError::at(copy.line, problem))
        })
    }

    /// The host, port, user and password with which a replica would connect here.
    pub fn source(&self) -> Option<[String; 4]> {
        let Location::MySql(options) = &self.location else { return None };
        // sqlx shows a password only inside a URL.
        let url = options.to_url_lossy();
        let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
        let (host, port) = (options.get_host().trim_matches(['[', ']']), options.get_port());
        Some([host.into(), port.to_string(), options.get_username().into(), password.into()])
    }

    /// A URL for the same server's `information_schema`, which every user may open, and the name of
    /// this URL's database. `None` for SQLite.
    pub fn server_and_database(&self) -> Option<(Self, String)> {
        let Location::MySql(options) = &self.location else { return None };
        let server = Location::MySql(options.clone().database("information_schema").into());
        Some((Self { location: server, ..*self }, options.get_database()?.to_owned()))
    }

    pub fn warn_if_exposed(&self) {
        if self.is_exposed() {
            tracing::warn!(
                "{self} is reached without verified TLS; give --db the option ssl-ca=FILE, and no ssl-mode"
            );
        }
    }

    /// `VERIFY_CA` is no protection, since sqlx then takes any certificate of a public authority.
    fn is_exposed(&self) -> bool {
        let Location::MySql(options) = &self.location else { return false };
        let host = options.get_host().trim_matches(['[', ']']);
        let is_local = options.get_socket().is_some()
            || host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        !is_local && !matches!(self.tls(), MySqlSslMode::VerifyIdentity)
    }

    pub fn tls(&self) -> MySqlSslMode {
        match &self.location {
            Location::MySql(options) => options.get_ssl_mode(),
            Location::Sqlite(_) => MySqlSslMode::Disabled,
        }
    }

    /// Parses a URL that has no user or password, and gives it the credentials of `self`.
    pub fn sibling(&self, url: &str) -> Result<Self, &'static str> {
        let theirs =
            url.parse::<Self>().map_err(|_| "write the url as mysql://HOST:PORT/DATABASE")?;
        match (&self.location, theirs.location) {
            (Location::MySql(_), _) if url.contains('?') => {
                Err("url has options; leave them out, since leaders use those of --db")
            }
            (Location::MySql(ours), _) if ours.get_socket().is_some() => {
                Err("url cannot be reached through the socket that --db names; give --db HOST:PORT")
            }
            (Location::MySql(ours), Location::MySql(theirs)) => {
                let options = ours.clone().host(theirs.get_host()).port(theirs.get_port());
                let options = options.database(theirs.get_database().unwrap_or_default());
                Ok(Self { location: Location::MySql(options.into()), ..*self })
            }
            (Location::Sqlite(_), location @ Location::Sqlite(_)) => Ok(Self { location, ..*self }),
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
                // Any other character set would mangle users' text.
                let options = MySqlConnectOptions::from_str(url.trim()).ok();
                let options = options.map(|options| options.charset("utf8mb4"));
                let options = options.filter(|options| !is_cut && options.get_database().is_some());
                Ok(Self::at(Location::MySql(with_tls(options.ok_or(MYSQL)?, rest)?.into())))
            }
            _ => Err("a database URL starts with mysql:// or sqlite://"),
        }
    }
}

/// sqlx would skip a misspelt option, and by default use TLS without verifying anything.
fn with_tls(options: MySqlConnectOptions, url: &str) -> Result<MySqlConnectOptions, &'static str> {
    const KNOWN: [&str; 9] = [
        "ssl-mode",
        "sslmode",
        "ssl-ca",
        "sslca",
        "ssl-cert",
        "sslcert",
        "ssl-key",
        "sslkey",
        "tls-sni-servername",
    ];
    let pairs = url.split_once('?').map_or("", |(_, query)| query).split('&');
    let is_about_tls =
        |name: &&str| ["ssl", "tls"].iter().any(|word| name.to_lowercase().contains(word));
    let names: Vec<_> =
        pairs.filter_map(|pair| pair.split('=').next()).filter(is_about_tls).collect();
    if !names.iter().all(|name| KNOWN.contains(name)) {
        return Err("the URL's options for TLS are ssl-mode, ssl-ca, ssl-cert and ssl-key");
    }
    Ok(match names.as_slice() {
        [] => options.ssl_mode(MySqlSslMode::Disabled),
        _ if names.iter().any(|name| name.ends_with("mode")) => options,
        _ => options.ssl_mode(MySqlSslMode::VerifyIdentity),
    })
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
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
    fn tls_is_verified_unless_the_url_says_otherwise_and_a_misspelling_is_refused() {
        let parse = |options: &str| format!("mysql://me@db/graph{options}").parse::<DatabaseUrl>();
        let options = ["", "?ssl-mode=VERIFY_CA", "?ssl-ca=ca.pem", "?ssl-mode=VERIFY_IDENTITY"];
        assert_eq!(options.map(|it| parse(it).unwrap().is_exposed()), [true, true, false, false]);
        assert!(!parse("?ssl-ca=ca.pem").unwrap().sibling("mysql://b/y").unwrap().is_exposed());
        assert!(parse("?ssl_mode=VERIFY_IDENTITY").is_err() && parse("?useSSL=true").is_err());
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
