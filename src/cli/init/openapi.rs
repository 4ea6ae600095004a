//! Takes sibling routes from a service's OpenAPI file.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::message::Request;
use crate::route::Pattern;

/// The fixed paths of an OpenAPI file that the pattern would take for keys.
pub fn siblings(path: &Path, pattern: &Pattern) -> Result<Vec<String>> {
    let read = || -> Result<Value> { Ok(serde_saphyr::from_str(&std::fs::read_to_string(path)?)?) };
    let document = read().with_context(|| path.display().to_string())?;
    let paths = document["paths"]
        .as_object()
        .with_context(|| format!("{} has no paths; is it an OpenAPI file?", path.display()))?;
    let servers = document["servers"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|server| &server["url"])
        .chain([&document["basePath"]]);
    let bases: Vec<String> = servers
        .filter_map(|url| Request::get("/").resolve(url.as_str()?))
        .chain([String::new()])
        .collect();
    let targets = bases.iter().flat_map(|base| {
        paths.keys().map(move |path| {
            format!("{}{}", base.trim_end_matches('/'), path.trim_end_matches('/'))
        })
    });
    // With or without its last slash, as frameworks redirect from one to the other.
    let targets = targets
        .flat_map(|target| [format!("{target}/"), target])
        .filter(|target| !target.contains('{'));
    let keys: std::collections::BTreeSet<String> = targets
        .filter_map(|target| Some(pattern.values(&Request::get(&target))?.join("/")))
        .collect();
    Ok(keys.into_iter().collect())
}
