//! The command line. Each command has a file of its own.

mod changelog;
mod demo;
mod serve;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::config::Config;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Serve(ConfigFile),
    /// Run a sample service, its database, the proxy and some traffic
    Demo(demo::Arguments),
    /// Manage the triggers that keep a set current on a busy database
    Changelog(changelog::Arguments),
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

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    start_logging();
    crate::tls::provider();
    let result = match arguments.command {
        Command::Serve(arguments) => block_on(serve::run(arguments)),
        Command::Demo(arguments) => block_on(demo::run(arguments)),
        Command::Changelog(arguments) => changelog::run(arguments),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Libraries stay silent by default, as their messages can quote requests.
fn start_logging() {
    let filter =
        EnvFilter::try_from_env("BLOOMGATE_LOG").unwrap_or_else(|_| "bloomgate=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
}
