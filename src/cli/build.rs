//! `bloomgate build`

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

use super::progress::WithProgress;
use crate::config::Config;
use crate::filter::{Kind, check_rate};
use crate::key::Match;
use crate::source::list::{Decode, Format, List, Location, Reading};
use crate::source::{BuildOrder, Extract, Sizing, Source};
use crate::state;

#[derive(clap::Args)]
pub struct Arguments {
    /// A list of keys: lines, CSV, TSV or JSON Lines, perhaps gzip or zstd. `-` is standard input
    #[arg(required_unless_present = "set", conflicts_with = "set")]
    keys: Option<PathBuf>,
    /// The filter file to write
    #[arg(short, long)]
    output: PathBuf,
    /// The header, position or JSON field that has the keys
    #[arg(long, requires = "keys")]
    column: Option<String>,
    /// [default: judged by the first lines]
    #[arg(long, requires = "keys")]
    format: Option<Format>,
    /// A regular expression whose first group is the key
    #[arg(long, requires = "keys")]
    extract: Option<Extract>,
    /// How the keys are encoded
    #[arg(long, requires = "keys")]
    decode: Option<Decode>,
    /// Take the keys and the settings from this set of the config
    #[arg(long)]
    set: Option<String>,
    #[arg(short, long, default_value = "bloomgate.yaml")]
    config: PathBuf,
    /// Which spellings count as one key [default: loose]
    #[arg(long = "match")]
    matching: Option<Match>,
    /// The false-positive rate [default: 0.001]
    #[arg(long)]
    rate: Option<f64>,
    /// [default: bloom]
    #[arg(long)]
    filter: Option<Kind>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (mut spooled, list) = (None, arguments.keys.as_ref().and_then(|path| path.metadata().ok()));
    let (mut sizing, source): (_, Box<dyn Source>) = match (arguments.keys, &arguments.set) {
        (Some(mut path), _) => {
            // The keys are read twice, first to count them, which a pipe does not allow.
            if !path.is_file() {
                let copy = spooled.insert(tempfile::NamedTempFile::new()?);
                let name = if path.as_os_str() == "-" { "/dev/stdin".into() } else { path };
                std::fs::File::open(&name)
                    .and_then(|mut input| std::io::copy(&mut input, copy))
                    .with_context(|| name.display().to_string())?;
                path = copy.path().into();
            }
            let Arguments { format, column, extract, decode, .. } = arguments;
            let reading = Reading { format, column, extract, decode };
            (
                Sizing { max_memory: u64::MAX, ..Sizing::default() },
                Box::new(List { location: Location::File(path), reading }),
            )
        }
        (None, set) => {
            let config = Config::load(&arguments.config)?;
            let (name, set) = config.sets_named(set.as_deref())?[0];
            set.build(name, &config).map(|(settings, source)| (settings.sizing, source))?
        }
    };
    sizing.matching = arguments.matching.unwrap_or(sizing.matching);
    sizing.kind = arguments.filter.unwrap_or(sizing.kind);
    sizing.false_positive_rate = arguments.rate.unwrap_or(sizing.false_positive_rate);
    check_rate(sizing.false_positive_rate).map_err(|fault| anyhow!("--rate {fault}"))?;

    let keys = WithProgress(&*source).build(BuildOrder::urgent(sizing, 0))?.keys;
    ensure!(keys.filter.keys() > 0, "{} holds no key", source.describe());
    let write = || {
        let draft = state::draft(&arguments.output)?;
        keys.write_to(&draft, "")?;
        // A filter tells who reads it which keys exist, so it is no more readable than their list.
        if let Some(list) = list.filter(std::fs::Metadata::is_file) {
            draft
                .as_file()
                .set_permissions(PermissionsExt::from_mode(list.permissions().mode() & 0o644))?;
        }
        state::commit(draft, &arguments.output)
    };
    write().with_context(|| arguments.output.display().to_string())?;
    eprintln!(
        "{} keys in {}",
        keys.filter.keys(),
        bytesize::ByteSize(keys.filter.layout().size_bytes())
    );
    Ok(())
}
