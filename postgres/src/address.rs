//! `postgres://` and `jdbc:postgresql://` URLs.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::Error;
use crate::tls::TlsChoice;

const SCHEMES: [&str; 3] = ["postgres://", "postgresql://", "jdbc:postgresql://"];
const DEFAULT_PORT: u16 = 5432;

/// Options of libpq and the JDBC driver that ask for what we do anyway, or tune only the driver.
const IGNORED_OPTIONS: [&str; 12] = [
    "application_name",
    "applicationname",
    "assumeminserverversion",
    "hostrecheckseconds",
    "keepalives",
    "logintimeout",
    "preparethreshold",
    "rewritebatchedinserts",
    "sockettimeout",
    "target_session_attrs",
    "targetservertype",
    "tcpkeepalive",
];

pub fn is_postgres_url(url: &str) -> bool {
    SCHEMES.iter().any(|scheme| url.starts_with(scheme))
}

/// What is given beside a URL.
#[derive(Clone, Default)]
pub struct Credentials {
    /// Overrides the URL's.
    pub user: Option<String>,
    /// Overrides the URL's.
    pub password: Option<String>,
    /// PEM certificates to trust when the URL asks for verification and has no `sslrootcert`.
    pub ca_file: Option<PathBuf>,
}

/// A database and how to reach it. Of several hosts, the first that accepts writes is used.
///
/// Displays as a URL without the user and password.
#[derive(Clone)]
pub struct Address {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
    description: String,
}

impl Address {
    pub fn parse(url: &str, credentials: &Credentials) -> Result<Self, Error> {
        let rest = SCHEMES
            .iter()
            .find_map(|scheme| url.strip_prefix(scheme))
            .ok_or_else(|| {
                malformed("it starts with neither postgres:// nor jdbc:postgresql://")
            })?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));

        let mut config = Config::new();
        config
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .connect_timeout(Duration::from_secs(2))
            .keepalives_idle(Duration::from_secs(10))
            .application_name("waypost");
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if !user.is_empty() {
            config.user(decode(user)?);
        }
        if !password.is_empty() {
            config.password(decode(password)?);
        }
        if !database.is_empty() {
            config.dbname(decode(database)?);
        }
        for host in hosts.split(',') {
            let (name, port) = split_host(host)?;
            config.host(name).port(port);
        }

        let mut tls = TlsChoice::new(credentials.ca_file.clone());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option
                .split_once('=')
                .ok_or_else(|| malformed("an option has no value"))?;
            // The JDBC driver reads its options as a web form, and libpq does not.
            let plus = if url.starts_with("jdbc:") { " " } else { "+" };
            let value = decode(&value.replace('+', plus))?;
            set_option(&mut config, &mut tls, name, value)?;
        }
        if let Some(user) = &credentials.user {
            config.user(user);
        }
        if let Some(password) = &credentials.password {
            config.password(password);
        }
        config.ssl_mode(tls.ssl_mode());
        Ok(Self {
            config,
            tls: tls.connector()?,
            description: format!("postgres://{hosts}/{database}"),
        })
    }

    /// Sets the name that `pg_stat_activity` shows for these connections.
    pub fn named(mut self, application: &str) -> Self {
        self.config.application_name(application);
        self
    }

    /// Tells what will not pass from what may, and words it.
    pub fn explain(&self, error: &tokio_postgres::Error) -> Error {
        let refused = |cause: &str, remedy: &str| {
            Error::Refused(format!("cannot use the database {self}: {cause}; {remedy}"))
        };
        if let Some(answer) = error.as_db_error() {
            let remedy = match *answer.code() {
                SqlState::INVALID_PASSWORD => "correct the user or password",
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION => {
                    "correct the user, or admit it in pg_hba.conf"
                }
                SqlState::INVALID_CATALOG_NAME => "create it with `createdb`, or correct the URL",
                SqlState::INSUFFICIENT_PRIVILEGE => "grant the user CREATE on the database",
                _ => return self.unavailable(answer.message()),
            };
            return refused(answer.message(), remedy);
        }
        // tokio-postgres tells its kinds of failure apart only in words.
        let (kind, cause) = (error.to_string(), std::error::Error::source(error));
        let cause = cause.map_or_else(|| kind.clone(), ToString::to_string);
        if cause.contains("password missing") {
            refused("it asks for a password", "give one")
        } else if cause.contains("certificate") {
            refused(&cause, "name its authority's PEM file in `sslrootcert`")
        } else if cause.contains("does not support TLS") {
            refused(&cause, "turn on `ssl` in PostgreSQL, or change `sslmode`")
        } else {
            self.unavailable(&cause)
        }
    }

    pub(crate) fn unavailable(&self, cause: &str) -> Error {
        Error::Unavailable {
            database: self.description.clone(),
            cause: cause.to_owned(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.description.fmt(formatter)
    }
}

fn set_option(
    config: &mut Config,
    tls: &mut TlsChoice,
    name: &str,
    value: String,
) -> Result<(), Error> {
    match name.to_ascii_lowercase().as_str() {
        "user" => _ = config.user(value),
        "password" => _ = config.password(value),
        "options" => _ = config.options(value),
        "connect_timeout" | "connecttimeout" => match value.parse::<u16>() {
            Ok(0) => {}
            Ok(seconds) => _ = config.connect_timeout(Duration::from_secs(seconds.into())),
            Err(_) => return Err(malformed("its connect timeout is not a number of seconds")),
        },
        "ssl" => tls.asked = value != "false",
        "sslmode" => tls.mode = Some(value.parse()?),
        "sslrootcert" => tls.roots = Some(value.into()),
        "sslcert" => tls.certificate = Some(value.into()),
        "sslkey" => tls.key = Some(value.into()),
        ignored if IGNORED_OPTIONS.contains(&ignored) => {}
        // Anything but a plain word may be the tail of a password that was not escaped.
        _ if !name.chars().all(|c| c.is_ascii_alphabetic() || c == '_') => {
            return Err(malformed("an option's name is not a word"));
        }
        _ => {
            return Err(Error::Refused(format!(
                "the PostgreSQL URL has the unsupported option `{name}`; remove it"
            )));
        }
    }
    Ok(())
}

fn split_host(host: &str) -> Result<(String, u16), Error> {
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if !host.ends_with(']') => (name, port.parse().ok()),
        _ => (host, Some(DEFAULT_PORT)),
    };
    let port = port.ok_or_else(|| malformed("a port is not a number up to 65535"))?;
    match name.trim_start_matches('[').trim_end_matches(']') {
        "" => Ok(("localhost".to_owned(), port)),
        name => Ok((decode(name)?, port)),
    }
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded
        .map_err(|_| malformed("a %-escape is not UTF-8"))?
        .into_owned())
}

/// Never quotes the URL: in a malformed one, the password could be anywhere.
fn malformed(cause: &str) -> Error {
    Error::Refused(format!(
        "the PostgreSQL URL is malformed: {cause}; write it as \
         postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters %-escaped"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address, Error> {
        Address::parse(url, &Credentials::default())
    }

    #[test]
    fn both_forms_name_the_same_hosts_and_login() {
        for url in [
            "postgres://ann:a%20b@c@one:5433,[::1]/shop",
            "jdbc:postgresql://one:5433,[::1]/shop?user=ann&password=a+b%40c&tcpKeepAlive=true",
        ] {
            let address = parse(url).unwrap();
            assert_eq!(address.to_string(), "postgres://one:5433,[::1]/shop");
            assert_eq!(address.config.get_ports(), [5433, 5432]);
            assert_eq!(address.config.get_user(), Some("ann"));
            assert_eq!(address.config.get_password(), Some(&b"a b@c"[..]));
            assert_eq!(address.config.get_dbname(), Some("shop"));
        }
    }

    #[test]
    fn refusal_of_a_malformed_url_never_quotes_the_password() {
        for url in [
            "postgres://ann:secret",
            "postgres://ann:secret?x@host/shop",
            "postgres://ann:12?secret@host/shop?ssl=true",
            "postgres://host/shop?password=x&secret",
            "postgres://ann:secret%ff@host/shop",
            "postgres://ann:secret@host/shop?sslmode=maybe",
            "mysql://ann:secret@host/shop",
        ] {
            let refusal = parse(url).err().expect(url).to_string();
            assert!(!refusal.contains("secret"), "{refusal}");
        }
    }
}
