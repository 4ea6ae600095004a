//! The YAML file, checked and turned into each module's settings.

mod route;
mod set;
mod source;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::proxy::{Address, ForwardedHeaders, Limits, Origin, Timeouts, UpstreamSettings};
use crate::source::list::as_text;
pub use route::RouteConfig;
pub use set::SetConfig;
use value::{OneOrMany, Parsed, Secret};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_THREADS: usize = 1024;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    listen: OneOrMany<Parsed<Address>>,
    upstream: OneOrMany<Parsed<Origin>>,
    pub tls: Option<TlsConfig>,
    upstream_ca_file: Option<PathBuf>,
    health_check: Option<String>,
    #[serde(default)]
    pub forwarded_headers: ForwardedHeaders,
    #[serde(default)]
    pub explain_header: bool,
    access_log: Option<PathBuf>,
    #[schemars(with = "Option<String>")]
    cache_size: Option<bytesize::ByteSize>,
    admin: Option<Parsed<Address>>,
    threads: Option<NonZeroUsize>,
    state_dir: Option<PathBuf>,
    redis: Option<Secret>,
    admin_token: Option<Secret>,
    #[serde(default)]
    pub timeouts: Timeouts,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub sets: BTreeMap<String, SetConfig>,
    #[serde(default)]
    pub routes: Vec<RouteConfig>,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    listen: OneOrMany<Parsed<Address>>,
    certificate: PathBuf,
    key: PathBuf,
}

impl TlsConfig {
    pub fn server_config(&self, folder: &Path) -> Result<std::sync::Arc<rustls::ServerConfig>> {
        crate::tls::server_config(&folder.join(&self.certificate), &folder.join(&self.key))
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "the file is larger than 4 MiB");
            let folder = std::path::absolute(path)?.with_file_name("");
            Self::parse(&std::io::read_to_string(as_text(std::fs::File::open(path)?))?, folder)
        };
        read().with_context(|| path.display().to_string())
    }

    pub fn parse(yaml: &str, folder: PathBuf) -> Result<Self> {
        // Text that was copied from a web page has these, and they cannot be seen.
        Self::parse_and_validate(yaml, folder).map_err(|error| {
            match yaml.lines().position(|line| line.contains('\u{a0}')) {
                Some(index) => error.context(format!(
                    "line {} has a no-break space; type an ordinary one",
                    index + 1
                )),
                None => error,
            }
        })
    }

    fn parse_and_validate(yaml: &str, folder: PathBuf) -> Result<Self> {
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        // A snippet of the file could show a password.
        let options =
            serde_saphyr::options! { with_snippet: false }.with_properties(environment.collect());
        let mut config = Self {
            folder,
            ..serde_saphyr::from_str_with_options(yaml, options).map_err(|error| {
                let number = regex::Regex::new(r"^invalid [uif]\d+").expect("a valid pattern");
                anyhow!(
                    "{}",
                    number.replace(&error.to_string(), "expected a number, without quotes,")
                )
            })?
        };
        for route in &mut config.routes {
            route
                .read_body_file(&config.folder)
                .with_context(|| format!("route {:?}", route.name))?;
        }
        config.validate()?;
        Ok(config)
    }

    /// Each address, and whether it has TLS.
    pub fn listeners(&self) -> Vec<(Address, bool)> {
        let with_tls = self.tls.iter().flat_map(|tls| &tls.listen.0).map(|address| (address, true));
        self.listen
            .0
            .iter()
            .map(|address| (address, false))
            .chain(with_tls)
            .map(|(address, is_tls)| (self.locate(&address.0), is_tls))
            .collect()
    }

    pub fn access_log(&self) -> Option<PathBuf> {
        self.access_log.as_ref().map(|path| self.folder.join(path))
    }

    pub fn cache_bytes(&self) -> u64 {
        self.cache_size.unwrap_or(bytesize::ByteSize::mib(64)).as_u64()
    }

    /// Whether a set that is running for `self` also serves `other`.
    pub fn builds_same_set(&self, other: &Self, name: &str) -> bool {
        let sets = self.sets.get(name).zip(other.sets.get(name));
        sets.is_some_and(|(own, other)| own.has_same_keys(other))
            && (self.state_dir(), &self.redis) == (other.state_dir(), &other.redis)
    }

    /// Returns the URL without its password, which may change at any time.
    pub fn redis_address(&self) -> Option<&str> {
        self.redis.as_ref()?.0.rsplit('@').next()?.rsplit("://").next()
    }

    /// With every request forwarded.
    pub fn observing(mut self) -> Self {
        self.routes.iter_mut().for_each(|route| route.mode = crate::route::Mode::Observe);
        self
    }

    /// For a private copy of the gate, which must not get in the way of a running one.
    pub fn for_trial(self, state_dir: &Path) -> Self {
        let anywhere = || Parsed(Address::Tcp(([127, 0, 0, 1], 0).into()));
        let (listen, admin, threads) =
            (OneOrMany(vec![anywhere()]), Some(anywhere()), Some(NonZeroUsize::MIN));
        Self {
            listen,
            admin,
            threads,
            state_dir: Some(state_dir.into()),
            tls: None,
            redis: None,
            access_log: None,
            health_check: None,
            ..self
        }
    }

    pub fn admin(&self) -> Address {
        self.admin
            .as_ref()
            .map_or(Address::Tcp(([127, 0, 0, 1], 9464).into()), |address| self.locate(&address.0))
    }

    pub fn admin_token(&self) -> Option<String> {
        self.admin_token.clone().map(|token| token.0)
    }

    pub fn upstream_settings(&self) -> UpstreamSettings {
        let origins = self.upstream.0.iter().map(|origin| match &origin.0 {
            Origin::Unix(path) => Origin::Unix(self.folder.join(path)),
            origin => origin.clone(),
        });
        UpstreamSettings {
            origins: origins.collect(),
            ca_file: self.upstream_ca_file.as_ref().map(|path| self.folder.join(path)),
            health_check: self.health_check.clone(),
            connect_timeout: self.timeouts.connect,
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
            .or_else(|| std::thread::available_parallelism().ok())
            .map_or(1, NonZeroUsize::get)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.join(self.state_dir.as_deref().unwrap_or(Path::new("state")))
    }

    /// The set with this name, or else all of them.
    pub fn sets_named(&self, name: Option<&str>) -> Result<Vec<(&String, &SetConfig)>> {
        if let Some(name) = name.filter(|name| !self.sets.contains_key(*name)) {
            let known: Vec<_> = self.sets.keys().map(String::as_str).collect();
            bail!("there is no set {name:?}; sets: has {}", known.join(", "));
        }
        Ok(self.sets.iter().filter(|set| name.is_none_or(|name| name == set.0)).collect())
    }

    fn locate(&self, address: &Address) -> Address {
        match address {
            Address::Unix(path) => Address::Unix(self.folder.join(path)),
            Address::Tcp(_) => address.clone(),
        }
    }

    fn validate(&self) -> Result<()> {
        ensure!(!self.listeners().is_empty(), "listen: name at least one address");
        ensure!(!self.upstream.0.is_empty(), "upstream: name at least one URL");
        ensure!(
            self.admin_token().is_none_or(|token| token.len() >= 16),
            "admin_token: use at least 16 characters, as from `openssl rand -hex 16`"
        );
        let is_target =
            |path: &str| path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            self.health_check.as_deref().is_none_or(is_target),
            "health_check: write a path like /healthz"
        );
        ensure!(self.threads() <= MAX_THREADS, "threads: at most {MAX_THREADS}");
        let Timeouts { header, idle, connect, upstream, drain } = self.timeouts;
        let in_range =
            |time: &std::time::Duration| (1..=86_400_000 * 365).contains(&time.as_millis());
        ensure!(
            [header, idle, connect, upstream, drain].iter().all(in_range),
            "timeouts: each must be between 1ms and 1year"
        );
        ensure!(
            (1 << 10..1 << 20).contains(&self.limits.header_size.as_u64()),
            "limits.header_size: must be at least 1KiB and below 1MiB"
        );
        ensure!(self.limits.connections > 0, "limits.connections: must be at least 1");
        for (name, set) in &self.sets {
            check_name(name)
                .and_then(|()| set.build(name, self))
                .with_context(|| format!("sets.{name}"))?;
        }
        for (index, route) in self.routes.iter().enumerate() {
            let check = || {
                check_name(&route.name)?;
                route.build()?;
                self.sets_named(route.set.as_deref())?;
                self.routes[..index]
                    .iter()
                    .try_for_each(|earlier| route.check_distinct_from(earlier))
            };
            check().with_context(|| format!("route {:?}", route.name))?;
        }
        Ok(())
    }
}

/// Names become labels and file names.
fn check_name(name: &str) -> Result<()> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    ensure!(
        is_word && (1..=64).contains(&name.len()),
        "a name must be 1 to 64 ASCII letters, digits, - or _"
    );
    Ok(())
}
