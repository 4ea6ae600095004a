//! The command line. Each command has a file of its own.

mod build;
mod changelog;
mod check;
mod demo;
mod explain;
mod init;
mod inspect;
mod progress;
mod query;
mod replay;
mod serve;
mod size;
mod survey;
mod trial;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use serde::Serialize;
use serde_json::Value;
use tracing_subscriber::EnvFilter;

use crate::config::Config;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Write log messages as JSON
    #[arg(long, global = true)]
    log_json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Serve(ConfigFile),
    /// Run a sample service, its database, the proxy and some traffic
    Demo(demo::Arguments),
    /// Write a config for a known application, or for a source and a service
    Init(Box<init::Arguments>),
    /// Test a config against its sources and its service
    Check(check::Arguments),
    /// Say what would become of a request, and why
    Explain(explain::Arguments),
    /// Manage the triggers that keep a set current on a busy database
    Changelog(changelog::Arguments),
    /// Work out how large a filter must be
    Size(size::Arguments),
    /// Make a filter file
    Build(build::Arguments),
    /// Test keys from standard input against a filter file: prints `maybe` or `no`, a tab, the key
    Query(query::Arguments),
    /// Describe a filter file
    Inspect(inspect::Arguments),
    /// Print the JSON Schema of the config
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct ConfigFile {
    /// The YAML file
    #[arg(short = 'c', long = "config", default_value = "bloomgate.yaml")]
    path: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> Result<Config> {
        Config::load(&self.path)
    }
}

#[derive(clap::Args)]
struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    fn print(&self, facts: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        Ok(writeln!(
            io::stdout(),
            "{}",
            if self.json { serde_json::to_string_pretty(facts)? } else { text() }
        )?)
    }
}

/// As the config spells it.
fn name_of(choice: impl Serialize) -> String {
    serde_json::json!(choice).as_str().unwrap_or_default().into()
}

/// An object's fields, one on each line.
fn as_lines(facts: &Value) -> String {
    let fields = facts.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let lines = fields.map(|(name, value)| {
        format!("{name}: {}", value.as_str().map_or_else(|| value.to_string(), Into::into))
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn main() -> ExitCode {
    let Arguments { command, log_json } = Arguments::parse();
    start_logging(matches!(command, Command::Serve(_) | Command::Demo(_)), log_json);
    crate::tls::provider();
    let result = match command {
        Command::Serve(arguments) => block_on(serve::run(arguments)),
        Command::Demo(arguments) => block_on(demo::run(arguments)),
        Command::Init(arguments) => init::run(*arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Changelog(arguments) => changelog::run(arguments),
        Command::Size(arguments) => size::run(arguments),
        Command::Build(arguments) => build::run(arguments),
        Command::Query(arguments) => query::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Schema => Output { json: true }.print(&schemars::schema_for!(Config), String::new),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "bloomgate", &mut script);
            io::stdout().write_all(&script).map_err(Into::into)
        }
    };
    match result {
        // The next program in a pipeline has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Libraries stay silent by default, as their messages can quote requests.
fn start_logging(is_server: bool, as_json: bool) {
    let filter = EnvFilter::try_from_env("BLOOMGATE_LOG")
        .unwrap_or_else(|_| if is_server { "bloomgate=info" } else { "off" }.into());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    if as_json {
        logs.json().flatten_event(true).init()
    } else {
        logs.with_ansi(io::stderr().is_terminal()).init()
    }
}
