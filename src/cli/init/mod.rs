//! `bloomgate init`

mod history;
mod openapi;
mod recipe;

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::check::{self, Caller};
use super::survey::{Surveyor, sample_keys};
use super::trial::Trial;
use super::{Output, changelog, name_of};
use crate::config::Config;
use crate::key::Match;
use crate::route::Pattern;
use recipe::App;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("keys").required(true).multiple(true).args(["app", "database", "directory", "list"]))]
pub struct Arguments {
    /// Write the recipe of this application
    #[arg(long, conflicts_with_all = ["table", "column", "route", "list", "openapi"])]
    app: Option<App>,
    /// The service's own database: a SQLite file, or a postgres:// or mysql:// URL
    #[arg(long)]
    database: Option<String>,
    #[arg(long, requires_all = ["database", "column"])]
    table: Option<String>,
    /// The column with the keys
    #[arg(long)]
    column: Option<String>,
    /// What the names of WordPress's tables begin with
    #[arg(long, default_value = "wp_")]
    table_prefix: String,
    /// A folder whose files are the keys
    #[arg(long)]
    directory: Option<PathBuf>,
    /// A file that lists the keys, and that the service itself reads
    #[arg(long, conflicts_with_all = ["database", "directory"])]
    list: Option<PathBuf>,
    /// The service's URL
    #[arg(long)]
    upstream: String,
    /// The lookup, such as '/users/{key}'
    #[arg(long, required_unless_present = "app")]
    route: Option<Pattern>,
    /// The service's OpenAPI file, from which sibling routes such as /users/top are taken
    #[arg(long)]
    openapi: Option<PathBuf>,
    #[command(flatten)]
    caller: Caller,
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: String,
    /// Where to serve metrics and the status page
    #[arg(long, default_value = "127.0.0.1:9464")]
    admin: String,
    /// Answer as soon as the absent answer is learned, without a trial
    #[arg(long)]
    enforce: bool,
    /// Also install the change log, which writes to the database
    #[arg(long, requires = "database")]
    changelog: bool,
    /// The file to write. It must not exist
    #[arg(short = 'o', long = "output", default_value = "bloomgate.yaml")]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

/// What a survey of the service has shown.
#[derive(Serialize)]
struct Choices {
    #[serde(rename = "match")]
    matching: Match,
    absent_status: u16,
    except: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    prefixes: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    trust_credentials_for: Option<&'static str>,
    /// They hold the database's URL, so they are not printed.
    #[serde(skip)]
    more_sources: Vec<String>,
}

impl Arguments {
    fn mode(&self) -> &'static str {
        if self.enforce { "enforce" } else { "trial" }
    }

    /// Values are written as JSON, which YAML reads as it is.
    fn head(&self) -> String {
        let [listen, upstream, admin] =
            [&self.listen, &self.upstream, &self.admin].map(|text| json!(text));
        format!(
            "listen: {listen}   # clients connect here\nupstream: {upstream}\nadmin: {admin}   # metrics and the status page\n\n"
        )
    }

    fn database_setting(&self) -> Result<Option<String>> {
        let Some(database) = &self.database else { return Ok(None) };
        Ok(Some(match database.split_once("://") {
            Some(("mysql" | "mariadb", _)) => format!("mysql: {}", json!(database)),
            None if !database.contains('=') => {
                format!("sqlite: {}", json!(std::path::absolute(database)?))
            }
            _ => format!("postgres: {}", json!(database)),
        }))
    }
}

fn parse(yaml: &str) -> Result<Config> {
    Config::parse(yaml, PathBuf::new())
}

pub fn run(arguments: Arguments) -> Result<()> {
    let file = &arguments.file;
    ensure!(!file.exists(), "{} exists; remove it, or name another file with -o", file.display());
    eprintln!("Scanning the keys, and sending about 200 lookups for each route to the service.");
    let (yaml, facts, summary) = match (arguments.app, &arguments.route) {
        (Some(app), _) => {
            let yaml = arguments.head() + &app.render(&arguments)?;
            let (config, trial) = (parse(&yaml)?, Trial::start(parse(&yaml)?.observing())?);
            app.check_preconditions(&trial, &arguments.caller.header_lines(&config, None))?;
            let findings = check::examine(&config, &trial, &arguments.caller);
            ensure!(findings.are_safe(), "the recipe does not fit this service:\n{findings}");
            (yaml, json!(findings), findings.to_string())
        }
        (None, route) => {
            let route = route.as_ref().context("give --route")?;
            let choices = choose(&arguments, route)?;
            (render(&arguments, route, &choices)?, json!(choices), super::as_lines(&json!(choices)))
        }
    };
    if arguments.changelog {
        changelog::act(changelog::Action::Install, &parse(&yaml)?, None, &mut std::io::stderr())?;
    }
    // A database's URL may hold its password.
    let mode = if yaml.contains("mysql: ") || yaml.contains("postgres: ") { 0o600 } else { 0o644 };
    let created = std::fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(file);
    created
        .and_then(|mut own| own.write_all(yaml.as_bytes()))
        .with_context(|| file.display().to_string())?;
    let next =
        || format!("{summary}\n\nWritten. Next: bloomgate serve --config {}", file.display());
    arguments.output.print(&facts, next)
}

fn choose(arguments: &Arguments, pattern: &Pattern) -> Result<Choices> {
    let siblings = arguments.openapi.as_deref().map(|path| openapi::siblings(path, pattern));
    // Under the tightest match, every respelling counts as missing and is tried.
    let mut choices = Choices {
        matching: Match::Exact,
        absent_status: 404,
        except: siblings.transpose()?.unwrap_or_default(),
        prefixes: false,
        trust_credentials_for: None,
        more_sources: Vec::new(),
    };
    let yaml = render(arguments, pattern, &choices)?;
    let (config, trial) = (parse(&yaml)?, Trial::start(parse(&yaml)?.observing())?);
    let (name, (route, _)) = (&config.routes[0].name, config.routes[0].build()?);
    let surveyor = Surveyor {
        trial: &trial,
        route: &route,
        headers: arguments.caller.header_lines(&config, None),
    };
    let stored = sample_keys(&*config.sets[name].build(name, &config)?.1, &[&route])?.remove(0);
    let survey = surveyor
        .survey(&stored)?
        .context("the source has no key that fits the route; check --route and --column")?;
    match survey.absent_status {
        status @ (401 | 403) => bail!(
            "the service answers {status}; give a credential, as in --header 'Authorization: Bearer TOKEN'"
        ),
        status @ (408 | 429 | 500..) => {
            bail!("the service answers {status}; is it running at {}?", arguments.upstream)
        }
        status if survey.found.is_empty() => bail!(
            "the service answers {status} to stored keys too; check --route, --column and --host"
        ),
        status => choices.absent_status = status,
    }
    if let (Some((stored, sent)), None) = (survey.respellings.first(), survey.tightest_match()) {
        bail!(
            "the service finds {stored:?} as {sent:?}, which no `match` allows for; write a config whose key_pattern leaves such keys out"
        );
    }
    choices.matching = survey.tightest_match().unwrap_or_default();
    choices.prefixes = survey.finds_prefixes;
    ensure!(
        !choices.prefixes || arguments.list.is_none(),
        "the service finds keys by their prefixes, which a list cannot hold"
    );
    choices.trust_credentials_for = arguments.caller.has_headers().then_some("10s");
    choices.except.extend(survey.route_words);
    if let Some(database) = arguments.database_setting()? {
        choices.more_sources = history::sources(arguments, &database, &surveyor)?;
    }
    Ok(choices)
}

fn render(arguments: &Arguments, pattern: &Pattern, choices: &Choices) -> Result<String> {
    let Arguments { table, column, directory, list, .. } = arguments;
    let column =
        column.as_ref().map(|name| format!(", column: {}", json!(name))).unwrap_or_default();
    let mut sources = Vec::new();
    if let Some(database) = arguments.database_setting()? {
        sources.push(format!(
            "{database}, table: {}{column}",
            json!(table.as_ref().context("--database needs --table and --column")?)
        ));
    }
    for (kind, path, more) in [("directory", directory, ""), ("file", list, &*column)] {
        let path = path.as_ref().map(std::path::absolute).transpose()?;
        sources.extend(path.map(|path| format!("{kind}: {}{more}", json!(path))));
    }
    let prefixes = if choices.prefixes { ", prefixes: true" } else { "" };
    let sources = sources
        .iter()
        .map(|source| format!("{{ {source}{prefixes} }}"))
        .chain(choices.more_sources.clone());
    let sources: String = sources.map(|source| format!("      - {source}\n")).collect();
    let letters = table.as_deref().unwrap_or("keys").chars().take(64);
    let name = json!(
        letters.map(|own| if own.is_ascii_alphanumeric() { own } else { '_' }).collect::<String>()
    );
    let (head, path, mode) = (arguments.head(), json!(pattern.to_string()), arguments.mode());
    let (matching, status, except) =
        (name_of(choices.matching), choices.absent_status, json!(choices.except));
    let trust = choices.trust_credentials_for.map(|time| {
        format!("    # A revoked credential can test which keys exist for this long.\n    trust_credentials_for: {time}\n")
    });
    let more = trust.unwrap_or_default();
    Ok(format!(
        "\
{head}sets:
  {name}:
    source:
{sources}    # The service reads this very source, so it is checked before each \"no\".
    freshness: live
    # The tightest that a sample of keys allowed. If in doubt, `loose` is the safest.
    match: {matching}

routes:
  - name: {name}
    path: {path}
    set: {name}
    absent_status: {status}
    # Keys that are routes of their own, and are always forwarded.
    except: {except}
{more}    # A trial forwards everything until 1,000 misses and 10 minutes show that the set is complete.
    mode: {mode}
"
    ))
}
