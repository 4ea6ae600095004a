//! `bloomgate init`

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::survey::{Surveyor, sample_keys};
use super::trial::Trial;
use super::{Output, name_of};
use crate::config::Config;
use crate::key::Match;
use crate::message::Request;
use crate::route::Pattern;

#[derive(clap::Args)]
pub struct Arguments {
    /// The service's own database: a SQLite file, or a postgres:// or mysql:// URL
    #[arg(long)]
    database: String,
    #[arg(long)]
    table: String,
    /// The column with the keys
    #[arg(long)]
    column: String,
    /// The service's URL
    #[arg(long)]
    upstream: String,
    /// The lookup, such as '/users/{key}'
    #[arg(long)]
    route: Pattern,
    /// The service's OpenAPI file, from which sibling routes such as /users/top are taken
    #[arg(long)]
    openapi: Option<PathBuf>,
    /// The `Host` to send [default: the upstream's]
    #[arg(long)]
    host: Option<String>,
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: String,
    /// Answer as soon as the absent answer is learned, without a trial
    #[arg(long)]
    enforce: bool,
    /// The file to write. It must not exist
    #[arg(short = 'o', long = "output", default_value = "bloomgate.yaml")]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Choices {
    #[serde(rename = "match")]
    matching: Match,
    absent_status: u16,
    except: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let file = &arguments.file;
    ensure!(!file.exists(), "{} exists; remove it, or name another file with -o", file.display());
    let except = arguments
        .openapi
        .as_deref()
        .map(|path| siblings(path, &arguments.route))
        .transpose()?
        .unwrap_or_default();
    // Under the tightest match, every respelling counts as missing and is tried.
    let mut choices = Choices { matching: Match::Exact, absent_status: 404, except };
    let parse = |choices: &Choices| Config::parse(&render(&arguments, choices)?, PathBuf::new());
    let config = parse(&choices)?;
    let (name, (route, _)) = (&config.routes[0].name, config.routes[0].build()?);
    eprintln!("Scanning the database, and sending about 100 lookups to the service.");
    let trial = Trial::start(parse(&choices)?.observing())?;
    let host = arguments.host.clone().unwrap_or(config.upstream_settings().origins[0].authority());
    let survey = Surveyor { trial: &trial, route: &route, host: &host }
        .survey(&sample_keys(&*config.sets[name].build(name, &config)?.1)?)?;
    match survey.absent_status {
        status @ (401 | 403) => bail!(
            "the service answers {status}; write the config by hand, with trust_credentials_for on its route"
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

    // A database's URL may hold its password.
    let mode = if arguments.database.contains("://") { 0o600 } else { 0o644 };
    let mut created = std::fs::OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(file)
        .with_context(|| file.display().to_string())?;
    created.write_all(render(&arguments, &choices)?.as_bytes())?;
    arguments.output.print(&choices, || {
        format!(
            "{}\n\nWritten. Next: bloomgate serve --config {}",
            super::as_lines(&json!(choices)),
            file.display()
        )
    })
}

/// Values are written as JSON, which YAML reads as it is.
fn render(arguments: &Arguments, choices: &Choices) -> Result<String> {
    let Arguments { database, table, column, upstream, route, listen, .. } = arguments;
    let (kind, database) = match database.split_once("://") {
        Some(("mysql", _)) => ("mysql", json!(database)),
        Some(_) => ("postgres", json!(database)),
        None => ("sqlite", json!(std::path::absolute(database)?)),
    };
    let name = json!(
        table
            .chars()
            .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' })
            .take(64)
            .collect::<String>()
    );
    let [listen, upstream, table, column, path] =
        [listen, upstream, table, column, &route.to_string()].map(|text| json!(text));
    let (matching, status, except) =
        (name_of(choices.matching), choices.absent_status, json!(choices.except));
    let mode = if arguments.enforce { "enforce" } else { "trial" };
    Ok(format!(
        "\
listen: {listen}   # clients connect here
upstream: {upstream}
# admin: 127.0.0.1:9464   # metrics and the status page

sets:
  {name}:
    source:
      {kind}: {database}
      table: {table}
      column: {column}
    # The service reads this very database, so it is checked before each \"no\".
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
    # A trial forwards everything until 1,000 misses and 10 minutes show that the set is complete.
    mode: {mode}
"
    ))
}

/// The fixed paths of an OpenAPI file that the pattern would take for keys.
fn siblings(path: &Path, pattern: &Pattern) -> Result<Vec<String>> {
    let read = || -> Result<Value> { Ok(serde_saphyr::from_str(&std::fs::read_to_string(path)?)?) };
    let document = read().with_context(|| path.display().to_string())?;
    let paths = document["paths"]
        .as_object()
        .with_context(|| format!("{} has no paths; is it an OpenAPI file?", path.display()))?;
    let servers = document["servers"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|server| &server["url"])
        .chain([&document["basePath"]]);
    let bases: Vec<String> = servers
        .filter_map(|url| Request::get("/").resolve(url.as_str()?))
        .chain([String::new()])
        .collect();
    let targets = bases.iter().flat_map(|base| {
        paths.keys().map(move |path| {
            format!("{}{}", base.trim_end_matches('/'), path.trim_end_matches('/'))
        })
    });
    // With or without its last slash, as frameworks redirect from one to the other.
    let targets = targets
        .flat_map(|target| [format!("{target}/"), target])
        .filter(|target| !target.contains('{'));
    let keys: std::collections::BTreeSet<String> = targets
        .filter_map(|target| Some(pattern.values(&Request::get(&target))?.join("/")))
        .collect();
    Ok(keys.into_iter().collect())
}
