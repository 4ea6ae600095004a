//! What the sources on a database server share: its address, and a connection that is renewed.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tokio::runtime::Runtime;
use url::Url;

use super::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// After a failover the name leads to another server, while the old one may keep our connection.
const CONNECTION_LASTS: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
pub(super) const KEEPALIVE: Duration = Duration::from_secs(30);
pub(super) const TLS_ADVICE: &str =
    "for a private CA add sslrootcert=FILE to the URL, and for no TLS add sslmode=disable";

/// Prints without its credentials.
#[derive(Clone)]
pub struct ServerUrl {
    /// Without the settings for TLS.
    pub(super) url: Url,
    pub(super) tls: bool,
    pub(super) authorities: Option<PathBuf>,
}

impl ServerUrl {
    /// A server on another machine gets verified TLS, unless the URL says `sslmode=disable`.
    pub fn parse(text: &str, schemes: &[&str], folder: &Path) -> anyhow::Result<Self> {
        let example = || {
            format!(
                "write a URL like {}://user:password@host/database, with special characters %-encoded",
                schemes[0]
            )
        };
        let mut url = Url::parse(text).with_context(example)?;
        // An unescaped slash in a password would move the rest of it into the path, which we print.
        ensure!(schemes.contains(&url.scheme()) && !url.path().contains('@'), example());
        let (mut tls, mut authorities, mut others) = (None, None, Vec::new());
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "disable")) => tls = Some(false),
                Some(("sslmode", "require" | "verify-ca" | "verify-full")) => tls = Some(true),
                Some(("sslmode", _)) => bail!("sslmode must be disable or verify-full"),
                Some(("sslrootcert", path)) => {
                    authorities = Some(
                        folder.join(&*percent_encoding::percent_decode_str(path).decode_utf8()?),
                    );
                }
                _ => others.push(pair),
            }
        }
        let others = others.join("&");
        url.set_query(Some(&*others).filter(|query| !query.is_empty()));
        let named_host = url.query_pairs().find(|pair| pair.0 == "host").map(|pair| pair.1);
        let host = named_host
            .as_deref()
            .or(url.host_str())
            .unwrap_or("localhost")
            .trim_matches(['[', ']']);
        let is_local = host == "localhost"
            || host.starts_with(['/', '%'])
            || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
        let tls = tls.unwrap_or(!is_local || authorities.is_some());
        let server = Self { url, tls, authorities };
        server.tls_config().map(|_| server)
    }

    pub(super) fn tls_config(&self) -> anyhow::Result<rustls::ClientConfig> {
        match self.tls {
            true => crate::tls::client_config(self.authorities.as_deref()),
            false => crate::tls::trusting(rustls::RootCertStore::empty()),
        }
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}://{}",
            self.url.scheme(),
            &self.url[url::Position::BeforeHost..url::Position::AfterPath]
        )
    }
}

/// Runs an async driver from a thread that may block.
pub(super) struct Session<C> {
    /// With the moment at which it was opened.
    connection: Option<(C, Instant)>,
    failed_at: Option<Instant>,
    runtime: Runtime,
}

impl<C> Session<C> {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            connection: None,
            failed_at: None,
            runtime: runtime.map_err(Error::unavailable)?,
        })
    }

    /// For a barrier, which must not hang on a server that does.
    pub fn ask<T>(
        &mut self,
        connect: impl Future<Output = Result<C>>,
        work: impl AsyncFnOnce(&mut C) -> Result<T>,
    ) -> Result<T> {
        self.run(connect, async |connection| within(QUERY_TIMEOUT, work(connection)).await)
    }

    /// Connects first if need be. After any error the connection is dropped, as its state is unknown.
    pub fn run<T>(
        &mut self,
        connect: impl Future<Output = Result<C>>,
        work: impl AsyncFnOnce(&mut C) -> Result<T>,
    ) -> Result<T> {
        if self.failed_at.is_some_and(|moment| moment.elapsed() < RECONNECT_PAUSE) {
            return Err(Error::unavailable("waiting to reconnect to the database"));
        }
        let result = self.runtime.block_on(async {
            let kept =
                self.connection.take().filter(|(_, opened)| opened.elapsed() < CONNECTION_LASTS);
            let (mut connection, opened) = match kept {
                Some(kept) => kept,
                None => (within(CONNECT_TIMEOUT, connect).await?, Instant::now()),
            };
            let value = work(&mut connection).await?;
            self.connection = Some((connection, opened));
            Ok(value)
        });
        self.failed_at = result.is_err().then(Instant::now);
        result
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work)
        .await
        .map_err(|_| Error::unavailable("the database did not answer in time"))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_server_is_reached_without_tls_and_no_secret_is_shown() {
        for (url, tls) in [
            ("db://u:secret@localhost/app", false),
            ("db://u:secret@[::1]:5/app", false),
            ("db:///app?host=/run/db&password=secret", false),
            ("db:///app?host=db.test", true),
            ("db://u:secret@db.test/app", true),
            ("db://u:secret@db.test/app?sslmode=disable", false),
            ("db://u:secret@127.0.0.1/app?sslmode=require", true),
        ] {
            let parsed = ServerUrl::parse(url, &["db"], Path::new("/")).unwrap();
            assert_eq!((parsed.tls, parsed.to_string().contains("secret")), (tls, false), "{url}");
        }
    }
}
