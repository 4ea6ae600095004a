//! A PostgreSQL server, as a connection string of psql's names it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, anyhow, ensure};
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{Connection, explain, startup_options};
use crate::source::connection_string::{Settings, Tls};
use crate::source::server::{KEEPALIVE, Server};
use crate::source::{Error, Result};

const EXAMPLE: &str =
    "write a URL like postgres://user:password@host/database, with special characters %-encoded";

/// Prints without its credentials.
#[derive(Clone)]
pub struct PostgresServer {
    id: String,
    config: Config,
    tls: Tls,
    /// A pooler has refused our start-up options.
    refuses_options: Arc<AtomicBool>,
}

impl PostgresServer {
    /// What the string leaves out is taken from the `PG*` variables.
    pub fn parse(text: &str, folder: &Path) -> anyhow::Result<Self> {
        let variable = |name| std::env::var(name).ok();
        let mut settings = Settings::default();
        (settings.mode, settings.authorities) = (variable("PGSSLMODE"), variable("PGSSLROOTCERT"));
        let parsed = settings.take_from(text)?.parse();
        let mut config: Config =
            parsed.map_err(|error| anyhow!(explain(&error))).context(EXAMPLE)?;
        // An unescaped slash in a password would move the rest of it into the name, which we print.
        ensure!(!config.get_dbname().unwrap_or_default().contains('@'), EXAMPLE);
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            let hosts = variable("PGHOST").unwrap_or("/var/run/postgresql".into());
            hosts.split(',').for_each(|host| _ = config.host(host));
        }
        if let (Some(port), []) = (variable("PGPORT"), config.get_ports()) {
            config.port(port.parse().context("PGPORT")?);
        }
        variable("PGUSER").filter(|_| config.get_user().is_none()).map(|user| config.user(user));
        variable("PGPASSWORD")
            .filter(|_| config.get_password().is_none())
            .map(|word| config.password(word));
        variable("PGDATABASE")
            .filter(|_| config.get_dbname().is_none())
            .map(|name| config.dbname(name));
        if config.get_hosts().len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        config.application_name("bloomgate").keepalives_idle(KEEPALIVE);
        let names = config.get_hosts().iter().filter_map(|host| match host {
            Host::Tcp(name) => Some(name.clone()),
            Host::Unix(_) => None,
        });
        let names: Vec<_> =
            names.chain(config.get_hostaddrs().iter().map(|own| own.to_string())).collect();
        let tls = settings.into_tls(names.iter().map(String::as_str), folder)?;
        Ok(Self { id: format!("{text} {tls:?}"), config, tls, refuses_options: Arc::default() })
    }

    async fn open(&self, mut config: Config) -> Result<Client> {
        let connector =
            MakeRustlsConnect::new(self.tls.client_config().map_err(Error::unavailable)?);
        let mode =
            if self.tls.verification.is_some() { SslMode::Require } else { SslMode::Disable };
        let (client, driver) = match config.ssl_mode(mode).connect(connector.clone()).await {
            Err(error)
                if explain(&error).contains("server does not support TLS")
                    && self.tls.allows_plaintext(&self.to_string()) =>
            {
                config.ssl_mode(SslMode::Disable).connect(connector).await?
            }
            connected => connected?,
        };
        tokio::spawn(driver);
        Ok(client)
    }
}

impl Server for PostgresServer {
    type Connection = Connection;

    fn id(&self) -> &str {
        &self.id
    }

    async fn connect(&self) -> Result<Connection> {
        if !self.refuses_options.load(Relaxed) {
            let mut config = self.config.clone();
            config.options(format!(
                "{} {}",
                self.config.get_options().unwrap_or_default(),
                startup_options()
            ));
            match self.open(config).await {
                Err(error)
                    if error.to_string().contains("option")
                        || error.to_string().contains("startup parameter") =>
                {
                    self.refuses_options.store(true, Relaxed)
                }
                opened => return Connection::over(opened?).await,
            }
        }
        Connection::over(self.open(self.config.clone()).await?).await
    }
}

impl fmt::Display for PostgresServer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let hosts = self.config.get_hosts().iter().enumerate().map(|(index, host)| {
            let port = self.config.get_ports().get(index).map(|port| format!(":{port}"));
            let name = match host {
                Host::Tcp(name) => name.clone(),
                Host::Unix(folder) => folder.display().to_string(),
            };
            name + &port.unwrap_or_default()
        });
        let database = self.config.get_dbname().unwrap_or_default();
        write!(formatter, "postgres://{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}
