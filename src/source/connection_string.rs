//! The parts of a database's connection string that the drivers do not read, chiefly TLS.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Result, bail, ensure};
use percent_encoding::percent_decode_str;
use regex::Regex;
use tracing::warn;

use crate::tls::Verification;

pub(super) const TLS_ADVICE: &str = "to trust a private or self-signed certificate add \
    sslrootcert=FILE, with sslmode=verify-ca if it names another host; for no TLS add sslmode=disable";
/// These change nothing about reading keys.
const IGNORED: [&str; 9] = [
    "charset",
    "collation",
    "client_encoding",
    "fallback_application_name",
    "gsslib",
    "krbsrvname",
    "sslcompression",
    "sslsni",
    "connect-timeout",
];

/// The settings that have been taken out of a connection string.
#[derive(Default)]
pub(super) struct Settings {
    pub mode: Option<String>,
    pub authorities: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Tls {
    /// This is `None` if TLS is not used.
    pub verification: Option<Verification>,
    /// A server without TLS will do.
    pub is_optional: bool,
    /// The system's are trusted unless a file is named.
    pub authorities: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    is_local: bool,
}

impl Settings {
    /// Takes them from a URL or from `name=value` words, and returns the rest.
    pub fn take_from(&mut self, text: &str) -> Result<String> {
        let mut rest = Vec::new();
        if text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('=')) {
            let (base, query) = text.split_once('?').unwrap_or((text, ""));
            for pair in query.split('&').filter(|pair| !pair.is_empty()) {
                let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                rest.extend(
                    (!self.take(name, &percent_decode_str(value).decode_utf8_lossy())?)
                        .then_some(pair),
                );
            }
            return Ok(format!("{base}?{}", rest.join("&")).trim_end_matches('?').into());
        }
        let words =
            Regex::new(r"(\w+)\s*=\s*('(?:[^'\\]|\\.)*'|\S*)|\S+").expect("a valid pattern");
        for word in words.captures_iter(text) {
            let [whole, name, value] =
                [0, 1, 2].map(|group| word.get(group).map_or("", |own| own.as_str()));
            rest.extend((!self.take(name, value.trim_matches('\''))?).then_some(whole));
        }
        Ok(rest.join(" "))
    }

    fn take(&mut self, name: &str, value: &str) -> Result<bool> {
        let setting = match name {
            "sslmode" | "ssl-mode" | "ssl_mode" | "sslMode" => &mut self.mode,
            "sslrootcert" | "ssl-ca" | "ssl_ca" => &mut self.authorities,
            "sslcert" | "ssl-cert" => &mut self.certificate,
            "sslkey" | "ssl-key" => &mut self.key,
            "gssencmode" if value == "require" => bail!("GSSAPI is not supported; use TLS"),
            _ => return Ok(name == "gssencmode" || IGNORED.contains(&name)),
        };
        *setting = Some(value.into());
        Ok(true)
    }

    /// Without a mode, a server on another machine gets TLS with every check.
    pub fn into_tls<'a>(
        self,
        mut hosts: impl Iterator<Item = &'a str>,
        folder: &Path,
    ) -> Result<Tls> {
        let is_loopback = |host: &str| {
            host.trim_matches(['[', ']']).parse().is_ok_and(|own: IpAddr| own.is_loopback())
        };
        let is_local = hosts.all(|host| host == "localhost" || is_loopback(host));
        let mode = self.mode.map(|mode| mode.to_ascii_lowercase().replace('_', "-"));
        let verification = match (mode.as_deref(), self.authorities.as_deref()) {
            (None, None) if is_local => None,
            (Some("disable" | "disabled"), _) => None,
            (None | Some("verify-full" | "verify-identity"), _) => Some(Verification::Name),
            (Some("allow" | "prefer" | "preferred" | "require" | "required"), None) => {
                Some(Verification::Nothing)
            }
            // Anyone can get a certificate from a public authority, so its name must be checked.
            (
                Some("allow" | "prefer" | "preferred" | "require" | "required" | "verify-ca"),
                None | Some("system"),
            ) => Some(Verification::Name),
            (Some("allow" | "prefer" | "preferred" | "require" | "required" | "verify-ca"), _) => {
                Some(Verification::Chain)
            }
            _ => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
        };
        ensure!(
            self.certificate.is_some() == self.key.is_some(),
            "sslcert and sslkey must be given together"
        );
        if !is_local && matches!(verification, None | Some(Verification::Nothing)) {
            static WARNING: Once = Once::new();
            let sslmode = mode.as_deref();
            WARNING.call_once(|| {
                warn!(
                    sslmode,
                    "a remote database is trusted without a check; use sslmode=verify-full"
                )
            });
        }
        let tls = Tls {
            verification,
            is_optional: matches!(mode.as_deref(), Some("allow" | "prefer" | "preferred")),
            authorities: self
                .authorities
                .filter(|name| name != "system")
                .map(|name| folder.join(name)),
            identity: self
                .certificate
                .zip(self.key)
                .map(|(own, key)| (folder.join(own), folder.join(key))),
            is_local,
        };
        tls.client_config().map(|_| tls)
    }
}

impl Tls {
    pub fn client_config(&self) -> Result<rustls::ClientConfig> {
        let verification = self.verification.unwrap_or(Verification::Nothing);
        crate::tls::database_config(
            verification,
            self.authorities.as_deref(),
            self.identity.as_ref(),
        )
    }

    /// The server has no TLS. Says whether to go on without it.
    pub fn allows_plaintext(&self, server: &str) -> bool {
        static WARNING: Once = Once::new();
        if self.is_optional && !self.is_local {
            WARNING.call_once(|| {
                warn!(server, "the database has no TLS, so keys travel in plaintext")
            });
        }
        self.is_optional
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_server_is_reached_without_tls_unless_the_string_says_so() {
        use Verification::*;
        for (text, host, rest, verification) in [
            ("db://u@localhost/app", "localhost", "db://u@localhost/app", None),
            ("db://h/app?charset=utf8mb4&a=b", "[::1]", "db://h/app?a=b", None),
            ("db://h/app", "db.test", "db://h/app", Some(Name)),
            ("db://h/app?sslmode=disable", "db.test", "db://h/app", None),
            ("db://h/app?ssl-mode=REQUIRED", "localhost", "db://h/app", Some(Nothing)),
            (
                "db://h/app?sslmode=verify-ca&sslrootcert=system",
                "localhost",
                "db://h/app",
                Some(Name),
            ),
            (
                "password='a sslmode=disable' gssencmode = disable",
                "db.test",
                "password='a sslmode=disable'",
                Some(Name),
            ),
        ] {
            let mut settings = Settings::default();
            assert_eq!(settings.take_from(text).unwrap(), rest);
            assert_eq!(
                settings.into_tls([host].into_iter(), Path::new("/")).unwrap().verification,
                verification,
                "{text}"
            );
        }
    }
}
