//! One entry under `routes:`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arc_swap::ArcSwap;
use http::{HeaderName, HeaderValue, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{OneOrMany, Parsed};
use crate::absent::{self, Template};
use crate::key::{KeyTemplate, Syntax};
use crate::message::{MAX_COLLECTED_BODY_BYTES, is_hop_by_hop};
use crate::route::{
    BodyKey, Exceptions, Kind, Mode, NameRules, Pattern, Role, Route, RouteKey, TargetKey,
};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteConfig {
    pub name: String,
    path: Parsed<Pattern>,
    /// Without one, the route only caches.
    pub set: Option<String>,
    pub host: Option<String>,
    method: Option<String>,
    key: Option<KeyConfig>,
    trailing_slash: Option<TrailingSlash>,
    cache: Option<CacheConfig>,
    #[serde(default)]
    pub mode: Mode,
    absent_status: Option<OneOrMany<u16>>,
    absent: Option<WrittenAnswer>,
    key_pattern: Option<String>,
    #[serde(default)]
    except: OneOrMany<String>,
    #[serde(default)]
    ignore_headers: OneOrMany<String>,
    #[serde(default)]
    vary_headers: OneOrMany<String>,
    #[serde(default)]
    ignore_params: OneOrMany<String>,
    #[serde(default)]
    ignore_cookies: OneOrMany<String>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    trust_credentials_for: Option<Duration>,
    ask_first: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenAnswer {
    status: u16,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
    body_file: Option<PathBuf>,
    /// The file's content is part of the settings, so that a reload notices a change to it.
    #[serde(skip)]
    file_content: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "cache must be true, false or { ttl: 30s }")]
enum CacheConfig {
    Enabled(bool),
    Ttl {
        #[serde(with = "humantime_serde")]
        #[schemars(with = "String")]
        ttl: Duration,
    },
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "key must be like \"{owner}/{repo}\" in quotes, a list of such, { json: /name } or { form: name }"
)]
enum KeyConfig {
    Body(BodyKey),
    /// Any after the first is another key under which the service may find the same request.
    Target(OneOrMany<Parsed<KeyTemplate>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TrailingSlash {
    AsWritten,
    Optional,
}

impl RouteConfig {
    /// Returns how long a response without cache headers is fresh, or `None` if the route does not cache.
    pub fn cache_ttl(&self) -> Option<Option<Duration>> {
        match self.cache {
            Some(CacheConfig::Enabled(false)) => None,
            Some(CacheConfig::Ttl { ttl }) => {
                Some(Some(ttl.min(Duration::from_secs(u32::MAX.into()))))
            }
            _ => Some(None),
        }
    }

    pub(super) fn read_body_file(&mut self, folder: &Path) -> Result<()> {
        if let Some(WrittenAnswer { body, body_file: Some(path), file_content, .. }) =
            &mut self.absent
        {
            ensure!(body.is_none(), "absent: give either body or body_file");
            let path = folder.join(path);
            let read = || {
                ensure!(
                    path.metadata()?.len() <= MAX_COLLECTED_BODY_BYTES as u64,
                    "the file is larger than 1 MiB"
                );
                Ok(std::fs::read(&path)?)
            };
            *file_content =
                read().with_context(|| format!("absent.body_file: {}", path.display()))?;
        }
        Ok(())
    }

    /// What a route's saved answers and the end of its trial are about.
    pub fn subject(&self) -> String {
        serde_json::json!([self.path.0.to_string(), self.host, self.set]).to_string()
    }

    /// The settings that call a credential inert, each with the name or glob that does.
    pub fn ignored_credentials(&self) -> Result<Vec<(&'static str, &str)>> {
        let mut found = Vec::new();
        for (setting, kind, globs, _) in
            self.name_lists().into_iter().filter(|list| list.3 == Role::Ignored)
        {
            for glob in &globs.0 {
                let mut rules = NameRules::default();
                rules.assign(kind, glob, Role::Ignored).map_err(anyhow::Error::msg)?;
                let usual = [
                    "authorization",
                    "cookie",
                    "x-api-key",
                    "x-auth-token",
                    "access_token",
                    "api_key",
                ];
                if usual
                    .into_iter()
                    .chain([&**glob])
                    .any(|name| rules.ignores_credential(kind, name))
                {
                    found.push((setting, &**glob));
                }
            }
        }
        Ok(found)
    }

    fn name_lists(&self) -> [(&'static str, Kind, &OneOrMany<String>, Role); 4] {
        [
            ("ignore_headers", Kind::Header, &self.ignore_headers, Role::Ignored),
            ("ignore_cookies", Kind::Cookie, &self.ignore_cookies, Role::Ignored),
            ("ignore_params", Kind::Param, &self.ignore_params, Role::Ignored),
            ("vary_headers", Kind::Header, &self.vary_headers, Role::Negotiation),
        ]
    }

    fn route_key(&self, pattern: &Pattern) -> Result<RouteKey> {
        let method = self.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        let templates = match (&*method, &self.key) {
            ("POST", Some(KeyConfig::Body(place))) if pattern.names().count() == 0 => {
                return Ok(RouteKey::Body(place.clone()));
            }
            ("GET", None) => Vec::new(),
            ("GET", Some(KeyConfig::Target(keys))) => {
                keys.0.iter().map(|key| key.0.clone()).collect()
            }
            _ => bail!(
                "a lookup is a GET with {{key}} in its path, or has `method: POST` and `key: {{ json: /name }}` or `key: {{ form: name }}`"
            ),
        };
        TargetKey::new(pattern, templates).map(RouteKey::Target).map_err(anyhow::Error::msg)
    }

    pub fn build(&self) -> Result<(Route, absent::Settings)> {
        let path = match self.trailing_slash {
            Some(TrailingSlash::Optional) => {
                self.path.0.with_optional_slash().map_err(anyhow::Error::msg)?
            }
            _ => self.path.0.clone(),
        };
        // Without a set no key is judged, so any that is unambiguous will do.
        let pattern = self.key_pattern.as_deref().or(self.set.is_none().then_some(".+"));
        let syntax = pattern.map(Syntax::pattern).transpose().context("key_pattern")?;
        if let Some(host) = &self.host {
            host.parse::<http::uri::Authority>()
                .context("host: write a name like api.example.com")?;
        }
        let route = Route {
            name: self.name.clone(),
            host: self.host.clone(),
            key: self.route_key(&path)?,
            pattern: path,
            mode: self.mode,
            syntax: syntax.unwrap_or_default(),
            except: Exceptions::new(&self.except.0).map_err(|error| anyhow!("except: {error}"))?,
            names: ArcSwap::from_pointee(self.name_rules()?),
        };
        Ok((route, self.absent_settings()?))
    }

    pub(super) fn check_distinct_from(&self, other: &Self) -> Result<()> {
        ensure!(self.name != other.name, "an earlier route has the same name");
        ensure!(
            (&self.path, &self.host) != (&other.path, &other.host),
            "route {:?} has the same path and host",
            other.name
        );
        Ok(())
    }

    fn name_rules(&self) -> Result<NameRules> {
        if let Some(name) = self.ignore_params.0.iter().find(|name| self.path.0.has_param(name)) {
            bail!("ignore_params: {name} is part of the route's path; remove it from the list");
        }
        let mut rules = NameRules::default();
        for (setting, kind, globs, role) in self.name_lists() {
            for glob in &globs.0 {
                rules.assign(kind, glob, role).map_err(|error| anyhow!("{setting}: {error}"))?;
            }
        }
        Ok(rules)
    }

    fn absent_settings(&self) -> Result<absent::Settings> {
        let absent_status = match (&self.absent_status, &self.absent) {
            (Some(statuses), _) => statuses.0.clone(),
            (None, Some(written)) => vec![written.status],
            (None, None) => absent::Settings::default().absent_status,
        };
        ensure!(
            !absent_status.is_empty()
                && absent_status
                    .iter()
                    .all(|status| (200..500).contains(status) && ![304, 408, 429].contains(status)),
            "absent_status must list statuses from 200 to 499, other than 304, 408 and 429"
        );
        let written = self.absent.as_ref().map(|written| {
            ensure!(absent_status.contains(&written.status), "its status must be in absent_status");
            written.template()
        });
        Ok(absent::Settings {
            written: written.transpose().context("absent")?,
            absent_status,
            trust_credentials_for: self.trust_credentials_for,
            asks_retries: self.ask_first != Some(false),
            // A key in a body is no part of a path, so it cannot be the name of another route.
            asks_words_first: self
                .ask_first
                .unwrap_or(!matches!(self.key, Some(KeyConfig::Body(_)))),
            starts_with_trial: self.mode == Mode::Trial,
        })
    }
}

impl WrittenAnswer {
    fn template(&self) -> Result<Template> {
        for (name, value) in &self.headers {
            let parsed = HeaderName::try_from(name).with_context(|| format!("header {name:?}"))?;
            HeaderValue::try_from(value).with_context(|| format!("header {name}"))?;
            let is_ours = is_hop_by_hop(name)
                || ["content-length", "content-encoding", "date"].contains(&parsed.as_str());
            ensure!(!is_ours, "bloomgate writes {name} itself; remove it");
        }
        let body = self.body.as_ref().map_or(&*self.file_content, String::as_bytes);
        ensure!(self.status != 204 || body.is_empty(), "a 204 has no body");
        let headers: Vec<_> = self.headers.clone().into_iter().collect();
        Ok(Template::written(StatusCode::from_u16(self.status)?, &headers, body))
    }
}
