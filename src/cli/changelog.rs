//! `bloomgate changelog`

use std::io::Write;

use anyhow::{Context, Result, ensure};

use super::ConfigFile;
use crate::config::Config;
use crate::source::LogAction;

#[derive(clap::Args)]
pub struct Arguments {
    action: Action,
    #[command(flatten)]
    config: ConfigFile,
    /// Only this set, instead of every set that can have a change log
    #[arg(long)]
    set: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Action {
    /// Print the SQL that `install` runs, for your own migrations
    Print,
    /// Create the log tables and their triggers, or repair them
    Install,
    /// Drop them
    Remove,
}

pub fn run(Arguments { action, config, set }: Arguments) -> Result<()> {
    act(action, &config.load()?, set.as_deref(), &mut std::io::stdout())
}

pub fn act(
    action: Action,
    config: &Config,
    wanted: Option<&str>,
    out: &mut dyn Write,
) -> Result<()> {
    let sets = config.sets_named(wanted)?.into_iter();
    let sets = sets
        .map(|(name, set)| Ok((name, set.build(name, config)?.1)))
        .collect::<Result<Vec<_>>>()?;
    let sources = sets.iter().flat_map(|(name, source)| {
        source
            .members()
            .unwrap_or(std::slice::from_ref(source))
            .iter()
            .map(move |source| (name, source))
    });
    let mut done = 0;
    for (name, source) in sources {
        let script = match source.log_script(if action == Action::Remove {
            LogAction::Remove
        } else {
            LogAction::Install
        }) {
            Ok(script) => script,
            Err(cause) => {
                eprintln!("{name}: skipped: {cause}");
                continue;
            }
        };
        match action {
            Action::Print => {
                if let Err(cause) = source.verify() {
                    eprintln!("{name}: warning: {cause}");
                }
                writeln!(out, "-- set {name}\n{script}")?;
            }
            Action::Install => {
                source
                    .verify()
                    .and_then(|()| source.execute(&script))
                    .with_context(|| format!("sets.{name}"))?;
                writeln!(out, "{name}: installed the change log of {}", source.describe())?;
            }
            Action::Remove => {
                source.execute(&script).with_context(|| format!("sets.{name}"))?;
                writeln!(out, "{name}: removed the change log of {}", source.describe())?;
            }
        }
        done += 1;
    }
    ensure!(done > 0, "no set can have a change log");
    Ok(())
}
