//! `bloomgate size`

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::Output;
use crate::filter::{Kind, Layout, check_rate};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many keys the filter is to hold
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1 << 48))]
    keys: u64,
    /// The false-positive rate; 0.001 is one in a thousand
    #[arg(long, default_value_t = 0.001)]
    rate: f64,
    /// Hashes per key in the textbook formula, instead of the best number
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=64))]
    hashes: Option<u32>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Row {
    filter: String,
    size_bytes: u64,
    bits_per_key: f64,
    hashes: Option<u32>,
}

pub fn run(Arguments { keys, rate, hashes, output }: Arguments) -> Result<()> {
    check_rate(rate).map_err(|fault| anyhow!("--rate {fault}"))?;
    let row = |filter: String, size_bytes: u64, hashes| Row {
        filter,
        size_bytes,
        bits_per_key: size_bytes as f64 * 8.0 / keys as f64,
        hashes,
    };
    let hashes = hashes.unwrap_or((-rate.log2()).round() as u32);
    let textbook_bits =
        -f64::from(hashes) * keys as f64 / (1.0 - rate.powf(1.0 / f64::from(hashes))).ln();
    let mut rows = vec![row("textbook".into(), (textbook_bits / 8.0).ceil() as u64, Some(hashes))];
    for layout in [Kind::Bloom, Kind::Cuckoo, Kind::Counting]
        .map(|kind| Layout::for_capacity(kind, keys, rate))
    {
        rows.push(row(
            super::name_of(layout.kind),
            layout.size_bytes(),
            Some(layout.hashes()).filter(|hashes| *hashes > 0),
        ));
    }
    output.print(&rows, || {
        let lines = rows.iter().map(|Row { filter, size_bytes, bits_per_key, hashes }| {
            let hashes = hashes.map_or("-".into(), |hashes| hashes.to_string());
            format!(
                "{filter:<10}{:>12.0}{bits_per_key:>12.1}{hashes:>8}\n",
                *size_bytes as f64 / 1024.0
            )
        });
        format!(
            "{:<10}{:>12}{:>12}{:>8}\n{}A set without `capacity` adds a quarter, as headroom.",
            "filter",
            "KiB",
            "bits a key",
            "hashes",
            lines.collect::<String>()
        )
    })
}
