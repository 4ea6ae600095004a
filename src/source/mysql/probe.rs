//! Looks waiting keys up in the database itself. One statement asks every table, so that a key
//! which moves between two is seen in one of them.

use std::sync::LazyLock;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};
use regex::Regex;

use super::server::{IS_READ_ONLY, refuse_replica};
use super::{KeyType, key_expression, key_type, quote};
use crate::key::{KeyTemplate, Match};
use crate::source::case_walk::CaseWalk;
use crate::source::tracking::NoProbe;
use crate::source::{KeyQueries, Part, Result, Selection, uuid_in};

const MAX_SEARCHES_PER_QUERY: usize = 256;
/// Each round trip of a walk tries every spelling of this many letters.
const LETTERS_PER_ROUND: usize = 3;
const LACKS_SHOW_VIEW: u16 = 1345;

pub struct Probe(Vec<Seek>);

/// How one part is searched.
struct Seek {
    /// A query with `{key}`, and with `{value}` for the searched column's.
    select: String,
    key: KeyTemplate,
    column: usize,
    form: Form,
    /// For a column that tells letter cases apart: a query for rows that are `LIKE {value}`.
    walk: Option<String>,
}

#[derive(Clone, Copy)]
enum Form {
    Same,
    Prefix,
    Uuid,
}

impl Form {
    fn values(self, text: &str) -> Vec<Value> {
        match self {
            Self::Same => vec![text.into()],
            Self::Prefix => {
                vec![(text.replace('!', "!!").replace('%', "!%").replace('_', "!_") + "%").into()]
            }
            Self::Uuid => {
                let orders = uuid_in(text).map(|id| id.into_bytes()).into_iter().flat_map(|id| {
                    [id.to_vec(), [&id[6..8], &id[4..6], &id[..4], &id[8..]].concat()]
                });
                orders.map(Value::Bytes).chain([text.into()]).collect()
            }
        }
    }
}

impl Probe {
    pub async fn plan(
        connection: &mut Conn,
        key_queries: &KeyQueries,
    ) -> Result<Result<Self, NoProbe>> {
        let mut seeks = Vec::new();
        match (&key_queries.probe, &key_queries.selection) {
            (Some(own), _) => seeks.push(match uses_index(connection, own).await? {
                Ok(true) => Ok(Seek {
                    select: own.clone(),
                    key: KeyTemplate::of_name("key"),
                    column: 0,
                    form: Form::Same,
                    walk: None,
                }),
                other => other.and(Err(NoProbe::own_query_is_slow())),
            }),
            (None, Selection::Query(..)) => seeks.push(Err(NoProbe::NotATable)),
            (None, Selection::Parts(parts)) => {
                for part in parts {
                    seeks.push(Seek::plan(connection, key_queries, part).await?);
                }
            }
        }
        Ok(seeks.into_iter().collect::<Result<_, _>>().map(Self))
    }

    /// Returns those of the keys that may exist.
    pub async fn run<'a>(
        &self,
        connection: &mut Conn,
        waiting: &[&'a str],
    ) -> Result<Vec<&'a str>> {
        let (mut found, mut searches) = (Vec::new(), Vec::new());
        for &key in waiting {
            let mut values = Vec::new();
            for seek in &self.0 {
                values.push(seek.values(connection, key).await?);
            }
            let Some(values) = values.into_iter().collect::<Option<Vec<_>>>() else {
                found.push(key);
                continue;
            };
            for round in 0..values.iter().map(Vec::len).max().unwrap_or(0) {
                let parameters = self.0.iter().zip(&values).flat_map(|(seek, values)| {
                    PLACES.find_iter(&seek.select).map(move |place| match place.as_str() {
                        "{key}" => key.into(),
                        _ => values.get(round).cloned().unwrap_or(Value::NULL),
                    })
                });
                searches.push((key, parameters.collect()));
            }
        }
        let (keys, parameters): (Vec<_>, Vec<_>) = searches.into_iter().unzip();
        let selects: Vec<_> = self.0.iter().map(|seek| &*seek.select).collect();
        let exist = exist(connection, &selects, &parameters).await?;
        found.extend(keys.into_iter().zip(exist).filter_map(|(key, exists)| exists.then_some(key)));
        Ok(found)
    }
}

static PLACES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{key\}|\{value\}").expect("a valid pattern"));

/// Says for each list of parameters whether any of the queries has a row.
async fn exist(
    connection: &mut Conn,
    selects: &[&str],
    parameters: &[Vec<Value>],
) -> Result<Vec<bool>> {
    let any =
        selects.iter().map(|select| format!("EXISTS ({}\n)", PLACES.replace_all(select, "?")));
    let (any, mut all) = (format!(", {}", any.collect::<Vec<_>>().join(" OR ")), Vec::new());
    // Without keys, the round trip still shows how far away the server is.
    for batch in
        parameters.chunks(MAX_SEARCHES_PER_QUERY).chain(parameters.is_empty().then_some(parameters))
    {
        // Padded, so that a few prepared statements serve batches of every size.
        let slots = if batch.is_empty() { 0 } else { batch.len().next_power_of_two() };
        let values: Vec<_> = batch.iter().cycle().take(slots).flatten().cloned().collect();
        let row: Option<Row> = connection
            .exec_first(format!("SELECT {IS_READ_ONLY}{}", any.repeat(slots)), values)
            .await?;
        let mut is_true = row
            .into_iter()
            .flat_map(Row::unwrap)
            .map(|value| !matches!(value, Value::Int(0) | Value::UInt(0)));
        refuse_replica(is_true.next() != Some(false))?;
        all.extend(is_true.take(batch.len()));
    }
    Ok(all)
}

impl Seek {
    async fn plan(
        connection: &mut Conn,
        key_queries: &KeyQueries,
        part: &Part,
    ) -> Result<Result<Self, NoProbe>> {
        let (table, mut rest) = (quote(&part.table), part.filter());
        if part.key.only_name().is_none() {
            rest += &format!(
                " AND lower(convert({} USING utf8mb4)) = lower({{key}})",
                key_expression(part)
            );
        }
        let columns: Vec<_> = part.key.names().map(quote).collect();
        // The last column is likely to be the most selective.
        for (column, name) in columns.iter().enumerate().rev() {
            let query = format!("SELECT {name} FROM {table}");
            let key_type = key_type(connection, &query).await?;
            if let Err(cause) = key_queries.check_probe(part, key_type != KeyType::Text) {
                return Ok(Err(cause));
            }
            let like = format!("SELECT 1 FROM {table} WHERE {name} LIKE {{value}} ESCAPE '!'");
            let equal = format!("SELECT 1 FROM {table} WHERE {name} = {{value}}");
            let (select, form) = match key_type {
                KeyType::Uuid => (&equal, Form::Uuid),
                _ if part.map.has_prefixes => (&like, Form::Prefix),
                _ => (&equal, Form::Same),
            };
            let collation: Option<String> =
                connection.query_first(format!("SELECT collation(({query} LIMIT 0))")).await?;
            let needs_walk = key_type == KeyType::Text
                && key_queries.matching != Match::Exact
                && !collation.is_some_and(|name| name.ends_with("_ci"));
            let select = format!("{select} AND {rest}");
            match uses_index(connection, if needs_walk { &like } else { &select }).await? {
                Ok(true) => {
                    return Ok(Ok(Self {
                        select,
                        key: part.key.clone(),
                        column,
                        form,
                        walk: needs_walk.then_some(like),
                    }));
                }
                Ok(false) => {}
                Err(cause) => return Ok(Err(cause)),
            }
        }
        Ok(Err(NoProbe::NoIndex(format!(
            "ALTER TABLE {table} ADD INDEX ({})",
            columns[columns.len() - 1]
        ))))
    }

    /// Returns what the column may hold in a row with this key, or `None` if that is too much.
    async fn values(&self, connection: &mut Conn, key: &str) -> Result<Option<Vec<Value>>> {
        let (Some(texts), mut values) = (self.key.values_in(key, self.column), Vec::new()) else {
            return Ok(None);
        };
        for text in texts {
            let Some(like) = &self.walk else {
                values.extend(self.form.values(text));
                continue;
            };
            let mut walk = CaseWalk::new(text);
            while walk.advance(LETTERS_PER_ROUND) {
                let prefixes: Vec<_> =
                    walk.prefixes.iter().map(|own| Form::Prefix.values(own)).collect();
                let mut is_stored = exist(connection, &[like], &prefixes).await?.into_iter();
                walk.prefixes.retain(|_| is_stored.next() != Some(false));
            }
            if walk.is_too_wide() {
                return Ok(None);
            }
            values.extend(walk.prefixes.iter().flat_map(|spelling| self.form.values(spelling)));
        }
        Ok(Some(values))
    }
}

async fn uses_index(connection: &mut Conn, select: &str) -> Result<Result<bool, NoProbe>> {
    const MAX_ROWS_READ: u64 = 10_000;
    let select = PLACES.replace_all(select, "'1'");
    let steps: Vec<Row> = match connection
        .query(format!("EXPLAIN FORMAT=TRADITIONAL {select}"))
        .await
    {
        Err(mysql_async::Error::Server(said)) if said.code == LACKS_SHOW_VIEW => {
            return Ok(Err(NoProbe::NoIndex("or this account may not see that one does: grant it SHOW VIEW, and SELECT on the view's tables".into())));
        }
        steps => steps?,
    };
    Ok(Ok(!steps.iter().any(|step| {
        let field = |name| step.get::<Option<String>, _>(name).flatten().unwrap_or_default();
        // A table is read whole although it has an index, if it is small or most of it matches.
        matches!(&*field("type"), "ALL" | "index") && field("possible_keys").is_empty()
            || field("rows").parse().is_ok_and(|rows: u64| rows > MAX_ROWS_READ)
            || field("Extra").contains("skip scan")
    })))
}
