//! A MySQL or MariaDB primary, as a URL names it.

use std::fmt;
use std::path::Path;

use anyhow::{Context, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, Opts, OptsBuilder, Row, SslOpts};

use crate::source::connection_string::{Settings, TLS_ADVICE, Tls};
use crate::source::server::{KEEPALIVE, Server};
use crate::source::{Error, Result};
use crate::tls::Verification;

const EXAMPLE: &str =
    "write a URL like mysql://user:password@host/database, with special characters %-encoded";
const SETTINGS: [&str; 2] = [
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
    "SET autocommit = 1, sql_select_limit = 18446744073709551615, lock_wait_timeout = 2",
];
/// MariaDB 12 spells `read_only` as a word. An Aurora reader sets only `innodb_read_only`.
pub(super) const IS_READ_ONLY: &str = "(@@read_only NOT IN ('0', 'OFF') OR @@innodb_read_only)";
/// Each makes a cluster's node apply all that the others have committed before it reads.
const CLUSTER_SETTINGS: [(&str, &str); 2] = [
    ("wsrep_on", "SET wsrep_sync_wait = 1, wsrep_dirty_reads = 0"),
    ("group_replication_group_name", "SET group_replication_consistency = 'BEFORE'"),
];

/// Prints without its credentials.
#[derive(Clone)]
pub struct MysqlServer {
    id: String,
    options: Opts,
    tls: Tls,
}

impl MysqlServer {
    pub fn parse(text: &str, folder: &Path) -> anyhow::Result<Self> {
        let mut settings = Settings::default();
        let url = settings.take_from(&text.replacen("mariadb://", "mysql://", 1))?;
        let options = Opts::from_url(&url).context(EXAMPLE)?;
        // An unescaped slash in a password would move the rest of it into the name, which we print.
        ensure!(!options.db_name().unwrap_or_default().contains('@'), EXAMPLE);
        let tls = settings.into_tls([options.ip_or_hostname()].into_iter(), folder)?;
        let password = options.pass().map(Into::into).or(std::env::var("MYSQL_PWD").ok());
        let options = OptsBuilder::from_opts(options)
            .pass(password)
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .init(SETTINGS.into());
        Ok(Self { id: format!("{text} {tls:?}"), options: options.into(), tls })
    }

    async fn open(&self) -> Result<Conn> {
        let Some(verification) = self.tls.verification else {
            return Ok(Conn::new(self.options.clone()).await?);
        };
        let authorities =
            crate::tls::authorities(self.tls.authorities.as_deref()).map_err(Error::unavailable)?;
        let identity =
            self.tls.identity.clone().map(|(own, key)| ClientIdentity::new(own.into(), key.into()));
        let tls = SslOpts::default()
            .with_disable_built_in_roots(true)
            .with_root_certs(authorities.iter().map(|own| own.to_vec().into()).collect())
            .with_client_identity(identity)
            .with_danger_accept_invalid_certs(verification == Verification::Nothing)
            .with_danger_skip_domain_validation(verification != Verification::Name);
        match Conn::new(OptsBuilder::from_opts(self.options.clone()).ssl_opts(tls)).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if self.tls.allows_plaintext(&self.to_string()) =>
            {
                Ok(Conn::new(self.options.clone()).await?)
            }
            connected => Ok(connected?),
        }
    }
}

impl Server for MysqlServer {
    type Connection = Conn;

    fn id(&self) -> &str {
        &self.id
    }

    async fn connect(&self) -> Result<Conn> {
        let mut connection = self.open().await?;
        // Few accounts may ask this, and MySQL before 8.0.22 does not know it.
        if let Ok(Some::<Row>(_)) = connection.query_first("SHOW REPLICA STATUS").await {
            return Err(Error::unavailable(
                "the server is a replica, which lags behind commits; name the primary",
            ));
        }
        for (variable, setting) in CLUSTER_SETTINGS {
            let row: Option<(String, Option<String>)> =
                connection.query_first(format!("SHOW VARIABLES LIKE '{variable}'")).await?;
            if row.and_then(|(_, value)| value).is_some_and(|value| !matches!(&*value, "" | "OFF"))
            {
                connection.query_drop(setting).await?;
            }
        }
        refuse_replica(connection.query_first(format!("SELECT {IS_READ_ONLY}")).await? != Some(0))
            .map(|()| connection)
    }
}

impl fmt::Display for MysqlServer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (host, port) = (self.options.ip_or_hostname(), self.options.tcp_port());
        write!(formatter, "mysql://{host}:{port}/{}", self.options.db_name().unwrap_or_default())
    }
}

pub(super) fn refuse_replica(is_read_only: bool) -> Result<()> {
    match is_read_only {
        true => Err(Error::unavailable(
            "the server is read-only, so it may be a replica that lags behind commits; name the primary",
        )),
        false => Ok(()),
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        match &error {
            // Bad credentials, database, SQL or privileges.
            mysql_async::Error::Server(said)
                if ["28", "3D", "42"].iter().any(|class| said.state.starts_with(class)) =>
            {
                Self::Setup(said.message.clone())
            }
            _ if ["SSL", "TLS", "certificate"]
                .iter()
                .any(|word| error.to_string().contains(word)) =>
            {
                Self::Unavailable(format!("{error}; {TLS_ADVICE}"))
            }
            _ => Self::unavailable(error),
        }
    }
}
