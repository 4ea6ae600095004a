//! A connection to a PostgreSQL primary.

use std::collections::HashMap;

use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::source::server::{KEEPALIVE, TLS_ADVICE};
use crate::source::{Error, Result, ServerUrl};

/// With `row_security` on, a policy would silently hide keys; off, it is an error. A barrier's plan
/// must stay on indexes, however small a table is at first.
///
/// These are start-up options, since a `SET` would leak through a pooler into the service's sessions.
const SETTINGS: &str = "-c row_security=off -c lock_timeout=2s -c statement_timeout=5s -c jit=off \
    -c enable_seqscan=off -c plan_cache_mode=force_generic_plan -c default_transaction_isolation=read\\ committed";
const POOLER: &str = "a pooler is in the way; connect to PostgreSQL itself";

/// A crash can lose commits whose transaction ids are then used again. It resets the statistics.
/// A clone of the database has the same catalog, but another row in `pg_database`.
const SERVER_STATE: &str = "
    SELECT pg_is_in_recovery(),
           concat(extract(epoch FROM pg_postmaster_start_time()), ' ',
                  (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver), ' ',
                  (SELECT concat(oid, ':', xmin) FROM pg_database WHERE datname = current_database())),
           current_setting('row_security') = 'off'";

pub struct Connection {
    pub client: Client,
    /// Differs for another server or database, and after any restart.
    pub epoch: String,
    statements: HashMap<String, Statement>,
}

impl Connection {
    pub async fn open(server: &ServerUrl) -> Result<Self> {
        let mut config: Config =
            server.url.as_str().parse().map_err(|error| Error::Setup(explain(&error)))?;
        config.options(format!("{} {SETTINGS}", config.get_options().unwrap_or_default()));
        config.application_name("bloomgate").keepalives_idle(KEEPALIVE);
        config.ssl_mode(if server.tls { SslMode::Require } else { SslMode::Disable });
        let tls = server.tls_config().map_err(Error::unavailable)?;
        let (client, driver) = config.connect(MakeRustlsConnect::new(tls)).await?;
        tokio::spawn(driver);
        let state = client.query_typed_one(SERVER_STATE, &[]).await?;
        if !state.get::<_, bool>(2) {
            return Err(Error::Setup(POOLER.into()));
        }
        if state.get(0) {
            return Err(Error::unavailable(
                "the server is a standby, which lags behind commits; name the primary",
            ));
        }
        Ok(Self { client, epoch: state.get(1), statements: HashMap::new() })
    }

    pub async fn prepared(&mut self, query: &str) -> Result<Statement> {
        if !self.statements.contains_key(query) {
            self.statements.insert(query.into(), self.client.prepare(query).await?);
        }
        Ok(self.statements[query].clone())
    }

    /// The query's plan, as text.
    pub async fn explain(&self, query: &str) -> Result<String> {
        let rows = self.client.query(&format!("EXPLAIN (VERBOSE, COSTS OFF) {query}"), &[]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect::<Vec<&str>>().join("\n"))
    }
}

fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => error
            .hint()
            .map_or_else(|| error.message().into(), |hint| format!("{}. {hint}", error.message())),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let message = explain(&error);
        match error.code().map(|code| &code.code()[..2]) {
            // Bad credentials, database, schema, data, SQL or privileges; or a stale prepared query.
            Some("28" | "3D" | "3F" | "22" | "42" | "0A" | "25") => Self::Setup(message),
            _ if message.contains("startup parameter") => {
                Self::Setup(format!("{message}: {POOLER}"))
            }
            None if message.contains("TLS") => {
                Self::Unavailable(format!("{message}; {TLS_ADVICE}"))
            }
            _ => Self::Unavailable(message),
        }
    }
}
