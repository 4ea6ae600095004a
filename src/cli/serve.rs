//! `bloomgate serve`

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::config::Config;
use crate::server::Server;

#[derive(clap::Args)]
pub struct Arguments {
    /// The YAML file
    #[arg(short, long, default_value = "bloomgate.yaml")]
    config: PathBuf,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let config = Config::load(&arguments.config)?;
    Server::start(&config).with_context(|| arguments.config.display().to_string())?.run().await
}
