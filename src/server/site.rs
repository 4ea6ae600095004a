//! Builds everything that a configuration describes, keeping what an earlier one can lend.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tracing::warn;

use crate::cache::{Cache, RouteCache};
use crate::config::{Config, RouteConfig, SetConfig};
use crate::gate::{Gate, GuardedRoute, RouteFiles, WatchedSet};
use crate::keyset::KeySet;
use crate::proxy::{AccessLog, Origin, Site, Upstreams};
use crate::source::{self, export::Export};

type Previous<'a> = Option<(&'a Config, &'a Site)>;

/// Blocks.
pub fn build_site(config: &Config, previous: Previous) -> Result<Site> {
    let upstream = config.upstream_settings();
    // What was learned from one service says nothing about another.
    let same_service =
        previous.filter(|(old, _)| old.upstream_settings().origins == upstream.origins);
    let tls = config
        .tls
        .as_ref()
        .map(|tls| tls.server_config(&config.folder))
        .transpose()
        .context("tls")?;
    let access_log = config
        .access_log()
        .map(|path| {
            AccessLog::open(&path).with_context(|| format!("access_log: {}", path.display()))
        })
        .transpose()?;
    let upstreams = Upstreams::start(upstream, config.threads())?;

    let mut sets = BTreeMap::new();
    for (name, set) in &config.sets {
        let unchanged = previous
            .filter(|(old, _)| old.builds_same_set(config, name))
            .and_then(|(_, site)| site.gate.set(name).cloned());
        sets.insert(
            name,
            unchanged
                .map_or_else(|| start_set(name, set, config), Ok)
                .with_context(|| format!("sets.{name}"))?,
        );
    }
    let cache = same_service.map_or_else(
        || Arc::new(Cache::new(config.cache_bytes())),
        |(_, site)| site.gate.cache().clone(),
    );
    let routes = config.routes.iter().map(|route| {
        let set = route.set.as_ref().map(|name| &sets[name]);
        let old = previous.and_then(|(_, site)| site.gate.route(&route.name));
        let is_unchanged = same_service.is_some_and(|(old, site)| {
            old.routes.contains(route)
                && set.is_none_or(|set| {
                    site.gate.set(set.name()).is_some_and(|old| Arc::ptr_eq(old, set))
                })
        });
        old.filter(|_| is_unchanged).cloned().map_or_else(
            || new_route(config, route, set, &cache, old.map(|old| old.is_paused())),
            Ok,
        )
    });
    let routes = routes.collect::<Result<_>>()?;
    let mut watched = Vec::new();
    for (name, set) in &config.sets {
        let writes = sets[name].source().as_export().and_then(Export::writes).cloned();
        watched
            .extend(writes.zip(set.write_rules()?).map(|(log, rules)| WatchedSet::new(log, rules)));
    }
    cache.resize(config.cache_bytes());
    Ok(Site {
        gate: Gate::new(
            sets.into_values().collect(),
            routes,
            watched,
            cache,
            previous.map(|(_, site)| &site.gate),
        ),
        upstreams,
        tls,
        timeouts: config.timeouts,
        limits: config.limits,
        forwarded_headers: config.forwarded_headers,
        explain_header: config.explain_header,
        access_log,
        admin_token: config.admin_token(),
    })
}

fn start_set(name: &str, set: &SetConfig, config: &Config) -> Result<Arc<KeySet>> {
    let (settings, mut source) = set.build(name, config)?;
    if let Some(export) = set.export(name, config)? {
        source = Box::new(Export::start(source, export)?);
    }
    // A source may run an event loop of its own, which cannot start within ours.
    match std::thread::scope(|scope| scope.spawn(|| source.verify()).join()) {
        Ok(Ok(())) => {}
        Ok(Err(source::Error::Setup(cause))) => bail!("source: {cause}"),
        Ok(Err(cause)) => warn!(set = name, %cause, "forwarding until the source answers"),
        Err(_) => bail!("the source panicked"),
    }
    KeySet::start(settings, source).map(Arc::new)
}

fn new_route(
    site: &Config,
    config: &RouteConfig,
    set: Option<&Arc<KeySet>>,
    cache: &Arc<Cache>,
    is_paused: Option<bool>,
) -> Result<Arc<GuardedRoute>> {
    let (route, absent) = config.build()?;
    let cache = config.cache_ttl().map(|ttl| {
        RouteCache::new(cache.clone(), ttl, set.map(|set| set.changes()).unwrap_or_default())
    });
    let services: Vec<_> = site.upstream_settings().origins.iter().map(Origin::authority).collect();
    let files = RouteFiles::new(
        site.state_dir().join(&config.name),
        format!("{} {}", config.subject(), services.join(" ")),
    );
    let route = GuardedRoute::new(route, set.cloned(), cache, absent, Some(files));
    is_paused.into_iter().for_each(|is_paused| route.set_paused(is_paused));
    Ok(Arc::new(route))
}
