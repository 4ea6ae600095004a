//! `bloomgate check --replay`

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};

use super::Output;
use super::trial::Trial;
use crate::compression::decompressed;
use crate::decide::Reason;
use crate::gate::Forecast;
use crate::message::{Header, Request};
use crate::source::list::for_each_line;

const MAX_LISTED_URLS: usize = 10_000;

#[derive(Debug, PartialEq, Deserialize)]
pub struct LoggedRequest<'a> {
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow, rename = "path")]
    target: Cow<'a, str>,
    status: u16,
    /// Our own log has no query, and says this instead.
    reason: Option<&'a str>,
}

impl<'a> LoggedRequest<'a> {
    /// Reads a line in the common or combined format, or of our own log.
    pub fn parse(line: &'a str) -> Option<Self> {
        if line.starts_with('{') {
            return serde_json::from_str(line).ok();
        }
        let request = &line[memchr::memchr(b'"', line.as_bytes())? + 1..];
        let (method, rest) = request.split_once(' ')?;
        let (target, rest) = rest.split_once(' ')?;
        let status = rest.strip_prefix("HTTP/")?.split_once('"')?.1.get(1..4)?.parse().ok()?;
        Some(Self { method: method.into(), target: target.into(), status, reason: None })
    }
}

#[derive(Default, Serialize)]
struct Report {
    requests: u64,
    unreadable_lines: u64,
    /// Requests that got an absent status.
    misses: u64,
    spared: u64,
    /// Why the other misses would be forwarded.
    forwarded: BTreeMap<Reason, u64>,
    /// Each target that was found and would now be denied, with its status.
    denied: BTreeMap<String, u16>,
}

pub fn run(trial: &Trial, log: &Path, host: &str, output: &Output) -> Result<()> {
    let (site, mut report) = (trial.site(), Report::default());
    let (mut forecast, headers) =
        (Forecast::new(&site.gate), [Header { name: "Host", value: host.as_bytes() }]);
    let bare = Request { headers: &headers, ..Request::get("/") };
    let mut read = || {
        let file = File::open(log)?;
        let style =
            ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
        let bar = ProgressBar::new(file.metadata()?.len()).with_style(style);
        for_each_line(decompressed(bar.wrap_read(file))?, |line| {
            let Some(LoggedRequest { method, mut target, status, reason }) =
                LoggedRequest::parse(line)
            else {
                report.unreadable_lines += 1;
                return Ok(());
            };
            report.requests += 1;
            if reason == Some(Reason::UnknownParam.label()) {
                target += "?unlogged";
            }
            match forecast.judge(&Request { method: &method, target: &target, ..bare }, status) {
                (Reason::Missing, true) => report.spared += 1,
                (reason, true) => *report.forwarded.entry(reason).or_default() += 1,
                (Reason::Missing, false)
                    if status < 400 && report.denied.len() < MAX_LISTED_URLS =>
                {
                    report.denied.insert(target.into(), status);
                }
                _ => {}
            }
            Ok(())
        })?;
        bar.finish_and_clear();
        ensure!(report.requests > 0, "no line is in the combined format, or in bloomgate's own");
        anyhow::Ok(())
    };
    read().with_context(|| log.display().to_string())?;
    report.misses = report.spared + report.forwarded.values().sum::<u64>();
    output.print(&report, || report.text())?;
    ensure!(
        report.denied.is_empty(),
        "found URLs would be denied; unless they were deleted since, add their source or an `except`"
    );
    Ok(())
}

impl Report {
    fn text(&self) -> String {
        let share = |count: u64| count as f64 * 100.0 / self.misses.max(1) as f64;
        let mut text = format!(
            "{} requests, {} unreadable lines, {} misses\n{:5.1}% of the misses would be spared, once their answer is learned",
            self.requests,
            self.unreadable_lines,
            self.misses,
            share(self.spared)
        );
        let mut forwarded: Vec<_> = self.forwarded.iter().collect();
        forwarded.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        for (reason, count) in forwarded {
            _ = write!(text, "\n{:5.1}% {}: {}", share(*count), reason.label(), reason.meaning());
        }
        _ = write!(text, "\n{} found URLs would be denied", self.denied.len());
        for (target, status) in &self.denied {
            _ = write!(text, "\n  {status} {}", target.escape_debug());
        }
        text
    }
}
