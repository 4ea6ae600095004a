//! One entry under `routes:`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arc_swap::ArcSwap;
use http::{HeaderName, HeaderValue, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{OneOrMany, Parsed};
use crate::absent::{self, Template};
use crate::key::Syntax;
use crate::message::is_hop_by_hop;
use crate::route::{BodyKey, Exceptions, HeaderRules, Mode, Pattern, Role, Route};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteConfig {
    pub name: String,
    path: Parsed<Pattern>,
    /// Without one, the route only caches.
    pub set: Option<String>,
    pub host: Option<String>,
    method: Option<String>,
    key: Option<BodyKey>,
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
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenAnswer {
    status: u16,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: String,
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

impl RouteConfig {
    /// Nothing if the route does not cache; else how long a response without cache headers is fresh.
    pub fn cache_ttl(&self) -> Option<Option<Duration>> {
        match self.cache {
            Some(CacheConfig::Enabled(false)) => None,
            Some(CacheConfig::Ttl { ttl }) => {
                Some(Some(ttl.min(Duration::from_secs(u32::MAX.into()))))
            }
            _ => Some(None),
        }
    }

    fn check_key_place(&self) -> Result<()> {
        let method = self.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        match (&*method, &self.key, self.path.0.has_key()) {
            ("GET", None, true) | ("POST", Some(_), false) => Ok(()),
            ("GET", None, false) => bail!("path must contain {{key}}, as in /users/{{key}}"),
            _ => bail!(
                "a lookup is a GET with {{key}} in its path, or has `method: POST` and `key: {{ json: /name }}` or `key: {{ form: name }}`"
            ),
        }
    }

    pub fn build(&self) -> Result<(Route, absent::Settings)> {
        self.check_key_place()?;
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
            pattern: self.path.0.clone(),
            body_key: self.key.clone(),
            mode: self.mode,
            syntax: syntax.unwrap_or_default(),
            except: if self.set.is_some() && self.key.is_none() {
                Exceptions::with_reserved_words(&self.except.0)
            } else {
                Exceptions::new(&self.except.0)
            },
            headers: ArcSwap::from_pointee(self.header_rules()?),
            ignore_params: self.ignore_params.0.clone(),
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

    fn header_rules(&self) -> Result<HeaderRules> {
        let mut rules = HeaderRules::default();
        let lists = [
            ("ignore_headers", &self.ignore_headers, Role::Ignored),
            ("vary_headers", &self.vary_headers, Role::Variant),
        ];
        for (setting, names, role) in lists {
            for name in &names.0 {
                rules.assign(name, role).map_err(|error| anyhow!("{setting}: {error}"))?;
            }
        }
        Ok(rules)
    }

    fn absent_settings(&self) -> Result<absent::Settings> {
        let absent_status = match (&self.absent_status, &self.absent) {
            (Some(statuses), _) => statuses.0.clone(),
            (None, Some(written)) => vec![written.status],
            (None, None) => vec![404, 410],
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
        Ok(absent::Settings { written: written.transpose().context("absent")?, absent_status })
    }
}

impl WrittenAnswer {
    fn template(&self) -> Result<Template> {
        for (name, value) in &self.headers {
            let parsed = HeaderName::try_from(name).with_context(|| format!("header {name:?}"))?;
            HeaderValue::try_from(value).with_context(|| format!("header {name}"))?;
            let is_ours =
                is_hop_by_hop(name) || ["content-length", "date"].contains(&parsed.as_str());
            ensure!(!is_ours, "bloomgate writes {name} itself; remove it");
        }
        ensure!(self.status != 204 || self.body.is_empty(), "a 204 has no body");
        let headers: Vec<_> = self.headers.clone().into_iter().collect();
        Ok(Template::written(StatusCode::from_u16(self.status)?, &headers, &self.body))
    }
}
