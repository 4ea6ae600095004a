//! Looks in a database for the tables of old names and redirects.

use anyhow::Result;
use regex::Regex;
use serde_json::json;

use super::Arguments;
use crate::cli::survey::{Surveyor, sample_keys};
use crate::config::Config;
use crate::source::Source;

const MAX_CANDIDATES: usize = 20;

fn open(arguments: &Arguments, source: &str) -> Result<Box<dyn Source>> {
    let yaml =
        format!("{}sets: {{ keys: {{ freshness: live, source: {source} }} }}", arguments.head());
    let config = Config::parse(&yaml, Default::default())?;
    Ok(config.sets["keys"].build("keys", &config)?.1)
}

/// Returns a source for each column whose name suggests old keys, unless the service lacks them.
pub(super) fn sources(
    arguments: &Arguments,
    database: &str,
    surveyor: &Surveyor,
) -> Result<Vec<String>> {
    let catalog = match database.split(':').next() {
        Some("sqlite") => {
            "SELECT m.name || ' ' || c.name FROM sqlite_schema m, pragma_table_info(m.name) c WHERE m.type = 'table'"
        }
        Some("mysql") => {
            "SELECT concat(table_name, ' ', column_name) FROM information_schema.columns WHERE table_schema = database()"
        }
        _ => {
            "SELECT concat(attrelid::regclass, ' ', attname) FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid \
              WHERE attnum > 0 AND relkind IN ('r', 'p') AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)"
        }
    };
    let pattern = |text: &str| Regex::new(&format!("(?i){text}")).expect("a valid pattern");
    let is_history =
        pattern(r"redirect|alias|histor|renam|friendly_id|(^|[_ ])(old|former|previous)");
    let is_key = pattern(r" (\w*(slug|name|path|url|alias|handle|login|key)|old|source|from)$");
    let mut candidates = Vec::new();
    let query = format!("{{ {database}, query: {} }}", json!(catalog));
    open(arguments, &query)?.scan(&mut |name| {
        let name = name.text().replace('"', "");
        if is_history.is_match(&name) && is_key.is_match(&name) && !name.starts_with("bloomgate") {
            candidates.push(name);
        }
    })?;
    let mut sources = Vec::new();
    for (table, column) in
        candidates.iter().take(MAX_CANDIDATES).filter_map(|name| name.rsplit_once(' '))
    {
        let has_paths = pattern("(path|url)$").is_match(column);
        let extract = if has_paths { ", extract: '([^/]+)/?$'" } else { "" };
        let source = format!(
            "{{ {database}, table: {}, column: {}{extract} }}",
            json!(table),
            json!(column)
        );
        // A column of another type, or one that we may not read, holds no keys.
        let Ok(keys) =
            open(arguments, &source).and_then(|own| sample_keys(&*own, &[surveyor.route]))
        else {
            continue;
        };
        let stem = arguments.table.as_deref().unwrap_or_default().trim_end_matches('s');
        let is_about_keys = table.contains(stem) || table.contains("slug");
        if keys[0].is_empty() && is_about_keys
            || !surveyor.found_although_missing(&keys[0])?.is_empty()
        {
            sources.push(source);
        }
    }
    Ok(sources)
}
