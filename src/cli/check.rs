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
    /// The `Host` to send, for routes without one [default: the upstream's]
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    output: Output,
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

struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, level: Level, place: &str, finding: impl Into<String>, fix: &str) {
        self.0.push(Finding {
            level,
            place: place.into(),
            finding: finding.into(),
            fix: (!fix.is_empty()).then(|| fix.into()),
        });
    }
}

pub fn run(Arguments { config: file, offline, host, output }: Arguments) -> Result<()> {
    let (config, mut findings) = (file.load()?, Findings(Vec::new()));
    findings.add(Level::Ok, "config", "the file is valid", "");
    if !offline {
        eprintln!(
            "Scanning each source, and sending about 150 lookups for each route to the service."
        );
        if let Some(tls) = &config.tls {
            tls.server_config(&config.folder)?;
        }
        let trial = Trial::start(file.load()?.observing())?;
        trial.status().sets.iter().for_each(|report| check_set(&report.set, &mut findings));
        for route in &config.routes {
            let place = format!("route {}", route.name);
            let host = route
                .host
                .clone()
                .or(host.clone())
                .unwrap_or(config.upstream_settings().origins[0].authority());
            if let Err(error) = check_route(&config, route, &trial, &host, &place, &mut findings) {
                findings.add(
                    Level::Unsafe,
                    &place,
                    "it could not be tested",
                    &format!("{error:#}"),
                );
            }
        }
    }
    output.print(&findings.0, || {
        let lines = findings.0.iter().map(|Finding { level, place, finding, fix }| {
            format!(
                "{:<8}{place}: {finding}{}",
                name_of(level),
                fix.as_ref().map(|fix| format!("\n        fix: {fix}")).unwrap_or_default()
            )
        });
        lines.collect::<Vec<_>>().join("\n")
    })?;
    ensure!(
        findings.0.iter().all(|finding| finding.level != Level::Unsafe),
        "the config is not safe to enforce"
    );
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

fn check_route(
    config: &Config,
    route: &RouteConfig,
    trial: &Trial,
    host: &str,
    place: &str,
    findings: &mut Findings,
) -> Result<()> {
    let Some(name) = &route.set else { return Ok(()) };
    let ((settings, source), (built, absent)) =
        (config.sets[name].build(name, config)?, route.build()?);
    if !source.can_scan() {
        findings.add(
            Level::Warning,
            place,
            "a filter file has no keys to try",
            "run check with the list that it was built from as the source",
        );
        return Ok(());
    }
    let (surveyor, stored) = (Surveyor { trial, route: &built, host }, sample_keys(&*source)?);
    let survey = surveyor.survey(&stored)?;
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
            "start with mode: trial",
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
    match (&survey.found[..], &survey.hidden[..]) {
        _ if !absent.is_absent_status(status) => return Ok(()),
        ([], _) => findings.add(
            Level::Unsafe,
            place,
            "the service found none of the stored keys",
            "check that the path and the set's column belong together",
        ),
        (found, _) => findings.add(
            Level::Ok,
            place,
            format!(
                "the service found {} of {} stored keys",
                found.len(),
                found.len() + survey.hidden.len()
            ),
            "",
        ),
    }
    if let Some((stored, sent)) = survey.respellings.first() {
        let fix =
            match survey.tightest_match().filter(|matching| *matching > settings.sizing.matching) {
                Some(matching) => format!("set `match: {}` on set {name}", name_of(matching)),
                None => "narrow key_pattern so that such keys are forwarded".into(),
            };
        findings.add(
            Level::Unsafe,
            place,
            format!("the service finds {stored:?} as {sent:?}, which the filter would deny"),
            &fix,
        );
    } else if !survey.found.is_empty() && settings.sizing.matching != Match::Loose {
        findings.add(
            Level::Ok,
            place,
            format!(
                "no respelling was found that `match: {}` would miss",
                name_of(settings.sizing.matching)
            ),
            "",
        );
    }
    if !survey.respellings.is_empty() {
        return Ok(());
    }
    let observed =
        || trial.status().routes.into_iter().find(|observed| observed.name == route.name);
    if observed().is_some_and(|observed| observed.audit_mismatches > 0) {
        let fix = "add the table that it comes from to the source";
        findings.add(Level::Unsafe, place, "the service found a key that the set lacks", fix);
        return Ok(());
    }
    for (client, headers) in CLIENTS {
        let before = observed().map(|observed| observed.causes).unwrap_or_default();
        if surveyor.can_learn(&stored, headers)? {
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
