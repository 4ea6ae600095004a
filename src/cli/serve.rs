//! `bloomgate serve`

use anyhow::{Context, Result};

use super::ConfigFile;
use crate::server::{Server, Sockets};

pub async fn run(file: ConfigFile) -> Result<()> {
    let server = Server::start(file.load()?, Sockets::inherit()?)
        .with_context(|| file.path.display().to_string())?;
    server.run(Some(&file.path)).await
}
