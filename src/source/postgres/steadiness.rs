//! Refuses a query whose keys could change although nothing is committed.

use std::sync::LazyLock;

use regex::Regex;

use super::connection::Connection;
use crate::source::{Error, Result};

const MOMENTS: &str = "now|today|tomorrow|yesterday";

/// The name and body of each function with one of these names that is not written in C.
const OWN_FUNCTIONS: &str = "
    SELECT proname::text, provolatile = 'i', pg_get_functiondef(pg_proc.oid)
    FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
    WHERE proname = ANY ($1::text[]::name[]) AND prokind = 'f' AND lanname NOT IN ('c', 'internal')
      AND pronamespace <> 'pg_catalog'::regnamespace";

pub(super) async fn require_steady(connection: &Connection, query: &str) -> Result<()> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let unsteady = format!(
            r"Foreign Scan|\b(now|age|timeofday|random|gen_random_uuid|dblink|(clock|statement|transaction)_timestamp)\s*\(|\b(CURRENT_(DATE|TIME)|LOCALTIME)|'({MOMENTS})'::\w+\)::(date|time)"
        );
        [unsteady, format!(r"'\s*({MOMENTS})\b[^']*'"), r#"(\w+)"?\s*\("#.into()]
            .map(|pattern| Regex::new(&format!("(?i){pattern}")).expect("a valid pattern"))
    });
    let [unsteady, moment, call] = &*PATTERNS;
    let plan = connection.explain(query).await?;
    // The parser turns `'now'` into the time at which it runs, so the plan no longer shows it.
    let mut moments = moment.find_iter(query).filter(|literal| !plan.contains(literal.as_str()));
    if let Some(found) = unsteady.find(&plan).or_else(|| moments.next()) {
        return Err(Error::unsteady(found.as_str().trim_end_matches('(')));
    }
    let calls = [query, &plan].into_iter().flat_map(|text| call.captures_iter(text));
    let names: Vec<String> =
        calls.flat_map(|call| [call[1].into(), call[1].to_lowercase()]).collect();
    for function in connection.client.query(OWN_FUNCTIONS, &[&names]).await? {
        let (name, is_immutable, body): (&str, bool, &str) =
            (function.get(0), function.get(1), function.get(2));
        if !is_immutable || unsteady.is_match(body) || moment.is_match(body) {
            return Err(Error::unsteady(&format!("{name}(), which may read the clock")));
        }
    }
    Ok(())
}
