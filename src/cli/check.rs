//! `bloomgate check`

use anyhow::{Result, ensure};
use serde::Serialize;

use super::survey::{CLIENTS, Surveyor, sample_keys};
use super::trial::Trial;
use super::{ConfigFile, Output, name_of};
use crate::config::{Config, RouteConfig};
use crate::decide::Reason;
use crate::gate::Advice;
use crate::key::Match;
use crate::keyset::SetStatus;
use crate::source::Method;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigFile,
    /// Only read the file: touch neither the sources nor the service
    #[arg(long)]
    offline: bool,
    /// Send nothing, and say what would have become of the requests in this access log
    #[arg(long, value_name = "ACCESS_LOG", conflicts_with = "offline")]
    replay: Option<std::path::PathBuf>,
    #[command(flatten)]
    caller: Caller,
    #[command(flatten)]
    output: Output,
}

/// What to send with each request to the service.
#[derive(clap::Args)]
pub struct Caller {
    /// The `Host` to send, for routes without one [default: the upstream's]
    #[arg(long)]
    host: Option<String>,
    /// A header to send, such as 'Authorization: Bearer TOKEN'. It is not saved
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header_line)]
    headers: Vec<String>,
}

fn header_line(text: &str) -> Result<String, &'static str> {
    let (name, value) = text.split_once(':').ok_or("write it as 'Name: value'")?;
    Ok(format!("{}: {}", name.trim(), value.trim()))
}

impl Caller {
    pub fn has_headers(&self) -> bool {
        !self.headers.is_empty()
    }

    fn host(&self, config: &Config, own: Option<&String>) -> String {
        own.or(self.host.as_ref())
            .cloned()
            .unwrap_or_else(|| config.upstream_settings().origins[0].authority())
    }

    pub fn header_lines(&self, config: &Config, host: Option<&String>) -> String {
        [&[format!("Host: {}", self.host(config, host))], &self.headers[..]].concat().join("\n")
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    /// A key that exists could be denied, or that could not be ruled out.
    Unsafe,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    place: String,
    finding: String,
    fix: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Findings(Vec<Finding>);

impl std::fmt::Display for Findings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let lines = self.0.iter().map(|Finding { level, place, finding, fix }| {
            let fix = fix.as_ref().map(|fix| format!("\n        fix: {fix}")).unwrap_or_default();
            format!("{:<8}{place}: {finding}{fix}", name_of(level))
        });
        formatter.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

impl Findings {
    pub fn are_safe(&self) -> bool {
        self.0.iter().all(|finding| finding.level != Level::Unsafe)
    }

    fn add(&mut self, level: Level, place: &str, finding: impl Into<String>, fix: &str) {
        self.0.push(Finding {
            level,
            place: place.into(),
            finding: finding.into(),
            fix: (!fix.is_empty()).then(|| fix.into()),
        });
    }
}

pub fn run(Arguments { config: file, offline, replay, caller, output }: Arguments) -> Result<()> {
    let (config, mut findings) = (file.load()?, Findings::default());
    if let Some(log) = replay {
        let host = caller.host(
            &config,
            config
                .routes
                .iter()
                .find_map(|route| route.host.as_ref())
                .filter(|_| caller.host.is_none()),
        );
        return super::replay::run(&Trial::start(config.observing())?, &log, &host, &output);
    }
    findings.add(Level::Ok, "config", "the file is valid", "");
    if !offline {
        eprintln!(
            "Scanning each source, and sending about 200 lookups for each route to the service."
        );
        if let Some(tls) = &config.tls {
            tls.server_config(&config.folder)?;
        }
        findings.0.extend(examine(&config, &Trial::start(file.load()?.observing())?, &caller).0);
    }
    output.print(&findings, || findings.to_string())?;
    ensure!(findings.are_safe(), "the config is not safe to enforce");
    Ok(())
}

pub fn examine(config: &Config, trial: &Trial, caller: &Caller) -> Findings {
    let mut findings = Findings::default();
    for report in trial.status().sets {
        check_set(&report.set, &mut findings);
        if let Err(error) = check_routes(config, &report.set.name, trial, caller, &mut findings) {
            let place = format!("set {}", report.set.name);
            findings.add(
                Level::Unsafe,
                &place,
                "its routes could not be tested",
                &format!("{error:#}"),
            );
        }
    }
    findings
}

fn check_routes(
    config: &Config,
    set: &str,
    trial: &Trial,
    caller: &Caller,
    findings: &mut Findings,
) -> Result<()> {
    let (place, (settings, source)) = (format!("set {set}"), config.sets[set].build(set, config)?);
    if !source.can_scan() {
        let fix = "run check with the list that it was built from as the source";
        findings.add(Level::Warning, &place, "a filter file has no keys to try", fix);
        return Ok(());
    }
    let routes: Vec<_> =
        config.routes.iter().filter(|route| route.set.as_deref() == Some(set)).collect();
    let built = routes.iter().map(|route| Ok(route.build()?.0)).collect::<Result<Vec<_>>>()?;
    let samples = sample_keys(&*source, &built.iter().collect::<Vec<_>>())?;
    let mut has_found = None;
    for ((route, built), stored) in routes.iter().zip(&built).zip(samples) {
        let surveyor = Surveyor {
            trial,
            route: built,
            headers: caller.header_lines(config, route.host.as_ref()),
        };
        has_found = has_found.max(check_route(
            route,
            settings.sizing.matching,
            &surveyor,
            &stored,
            findings,
        )?);
    }
    if has_found == Some(false) {
        let fix = "check that the path and the set's column belong together";
        // Most keys of such a set are prefixes, which the service need not have.
        let level = if config.sets[set].has_prefixes() { Level::Warning } else { Level::Unsafe };
        findings.add(level, &place, "the service found none of the stored keys", fix);
    }
    Ok(())
}

fn check_set(set: &SetStatus, findings: &mut Findings) {
    let (place, Some(filter), Some(tracking)) =
        (&format!("set {}", set.name), &set.filter, &set.health.tracking)
    else {
        return;
    };
    findings.add(
        Level::Ok,
        place,
        format!("{} keys in {}", filter.keys, bytesize::ByteSize(filter.size_bytes)),
        "",
    );
    if filter.saturation_ratio > 1.0 {
        let fix = format!(
            "raise capacity to {}, or max_memory to {}",
            filter.recommended_capacity_keys,
            bytesize::ByteSize(filter.recommended_size_bytes)
        );
        findings.add(Level::Warning, place, "the filter is overfull", &fix);
    }
    match (tracking.method, &tracking.advice) {
        (Method::ChangeLog, _) => {
            findings.add(Level::Ok, place, "changes are followed through the change log", "")
        }
        (Method::Wal, _) => {
            findings.add(Level::Ok, place, "changes are followed through the WAL", "")
        }
        (Method::FileEvents, _) => findings.add(Level::Ok, place, "new files are seen at once", ""),
        (Method::Probe, _) => {
            findings.add(Level::Ok, place, "after a change, misses are probed in the database", "")
        }
        (Method::Rescan, None) => {
            findings.add(Level::Ok, place, "it is read again when it changes", "")
        }
        (Method::Rescan, Some(advice)) => findings.add(
            Level::Warning,
            place,
            "after each commit, misses are forwarded until the next scan",
            advice,
        ),
    }
    if let Some(fault) = &tracking.change_log_fault {
        findings.add(Level::Warning, place, "the change log cannot be used", fault);
    }
}

/// Returns whether the service found a stored key, unless none could be tried.
fn check_route(
    route: &RouteConfig,
    matching: Match,
    surveyor: &Surveyor,
    stored: &[String],
    findings: &mut Findings,
) -> Result<Option<bool>> {
    let (place, absent) = (&format!("route {}", route.name), route.build()?.1);
    let Some(survey) = surveyor.survey(stored)? else {
        let fix = "run check again once it has one, or set key_pattern to what your keys look like";
        findings.add(Level::Warning, place, "the set has no plain key to try", fix);
        return Ok(None);
    };
    for (setting, name) in route.ignored_credentials()? {
        findings.add(
            if survey.is_private { Level::Unsafe } else { Level::Warning },
            place,
            format!("{name} under {setting} ignores a credential, so a bad one is told which keys are missing"),
            "remove it; a route that needs credentials takes trust_credentials_for instead",
        );
    }
    let status = survey.absent_status;
    match status {
        _ if absent.is_absent_status(status) => {
            findings.add(Level::Ok, place, format!("missing keys get {status}"), "")
        }
        500.. => findings.add(
            Level::Unsafe,
            place,
            format!("missing keys get {status}, so nothing could be tested"),
            "start the service, or correct upstream",
        ),
        401 | 403 if absent.trust_credentials_for.is_some() => findings.add(
            Level::Warning,
            place,
            format!("missing keys get {status} without credentials, so nothing could be tested"),
            "give one with --header",
        ),
        401 | 403 => findings.add(
            Level::Warning,
            place,
            format!("missing keys get {status}, so none will be answered"),
            "set trust_credentials_for to how long a revoked credential may go on testing names",
        ),
        _ => findings.add(
            Level::Warning,
            place,
            format!("missing keys get {status}, so none will be answered"),
            &format!(
                "check path and --host; if {status} means absent, set absent_status: {status}"
            ),
        ),
    }
    if !absent.is_absent_status(status) {
        return Ok(None);
    }
    let (found, tried) = (survey.found.len(), survey.found.len() + survey.hidden.len());
    findings.add(Level::Ok, place, format!("the service found {found} of {tried} stored keys"), "");
    let name = route.set.as_deref().unwrap_or_default();
    if survey.finds_prefixes {
        let fix = format!("add `prefixes: true` to the source of set {name}");
        findings.add(Level::Unsafe, place, "the service finds a key by its first letters", &fix);
    }
    if !survey.route_words.is_empty() {
        let (words, level) = (
            survey.route_words.join(", "),
            if absent.asks_words_first { Level::Warning } else { Level::Unsafe },
        );
        findings.add(
            level,
            place,
            format!("the service finds {words}, which the set lacks"),
            &format!("add `except: [{words}]`"),
        );
    }
    if let Some((stored, sent)) = survey.respellings.first() {
        let fix = match survey.tightest_match().filter(|own| *own > matching) {
            Some(matching) => format!("set `match: {}` on set {name}", name_of(matching)),
            None => "narrow key_pattern so that such keys are forwarded".into(),
        };
        findings.add(
            Level::Unsafe,
            place,
            format!("the service finds {stored:?} as {sent:?}, which the filter would deny"),
            &fix,
        );
    } else if !survey.found.is_empty() && matching != Match::Loose {
        findings.add(
            Level::Ok,
            place,
            format!("no respelling was found that `match: {}` would miss", name_of(matching)),
            "",
        );
    }
    if survey.respellings.is_empty() && !survey.finds_prefixes {
        check_learning(surveyor, stored, place, findings)?;
    }
    Ok(Some(found > 0))
}

fn check_learning(
    surveyor: &Surveyor,
    stored: &[String],
    place: &str,
    findings: &mut Findings,
) -> Result<()> {
    let Surveyor { trial, route, .. } = surveyor;
    let observed =
        || trial.status().routes.into_iter().find(|observed| observed.name == route.name);
    if observed().is_some_and(|observed| observed.audit_mismatches > 0) {
        let fix = "add the table that it comes from to the source";
        findings.add(Level::Unsafe, place, "the service found a key that the set lacks", fix);
        return Ok(());
    }
    for (client, headers) in CLIENTS {
        let before = observed().map(|observed| observed.causes).unwrap_or_default();
        if surveyor.can_learn(stored, headers)? {
            findings.add(
                Level::Ok,
                place,
                format!("the absent answer can be learned for {client}"),
                "",
            );
            continue;
        }
        // The cause that these misses added the most to.
        let growth = |advice: &Advice| {
            advice.share
                - before.iter().find(|old| old.cause == advice.cause).map_or(0.0, |old| old.share)
        };
        let causes = observed().into_iter().flat_map(|observed| observed.causes);
        let causes = causes.filter(|advice| !Reason::Observe.meaning().starts_with(&advice.cause));
        let (cause, fix) = causes
            .max_by(|a, b| growth(a).total_cmp(&growth(b)))
            .map(|advice| (advice.cause, advice.fix))
            .unwrap_or_default();
        findings.add(
            Level::Warning,
            place,
            format!("the absent answer was not learned for {client}: {cause}"),
            &fix,
        );
    }
    Ok(())
}
