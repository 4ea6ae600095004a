//! `bloomgate serve`

use anyhow::{Context, Result};

use super::ConfigFile;
use crate::server::Server;

pub async fn run(file: ConfigFile) -> Result<()> {
    Server::start(&file.load()?).with_context(|| file.path.display().to_string())?.run().await
}
