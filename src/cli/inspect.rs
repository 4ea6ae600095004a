//! `bloomgate inspect`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Output;
use crate::keyfilter::{FORMAT_VERSION, KeyFilter};

#[derive(clap::Args)]
pub struct Arguments {
    filter: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub fn run(Arguments { filter: path, output }: Arguments) -> Result<()> {
    let (keys, _) = KeyFilter::load(&path).with_context(|| path.display().to_string())?;
    let (layout, occupancy) = (keys.filter.layout(), keys.filter.occupancy());
    let facts = serde_json::json!({
        "format_version": FORMAT_VERSION,
        "filter": layout.kind,
        "match": keys.matching,
        "keys": keys.filter.keys(),
        "capacity_keys": layout.capacity,
        "size_bytes": layout.size_bytes(),
        "hashes": layout.hashes(),
        "fill_ratio": occupancy.fill_ratio,
        "estimated_false_positive_ratio": occupancy.false_positive_ratio,
    });
    output.print(&facts, || super::as_lines(&facts))
}
