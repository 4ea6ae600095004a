//! Reads every key, in transactions too short to hold up a writer or a checkpoint.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, OptionalExtension, Rows, params_from_iter};

use super::database::Database;
use super::value::{Saved, with_key};
use super::{raw, shortcut};
use crate::key::{Match, StoredKey};
use crate::source::selection::quote;
use crate::source::{Error, Part, Result, Selection};

const TRANSACTION_TIME: Duration = Duration::from_millis(5);
const KEYS_BETWEEN_CLOCK_READS: usize = 256;

/// With these, the keys could change while the database does not.
const UNSTEADY_FUNCTIONS: [&str; 12] = [
    "random",
    "randomblob",
    "date",
    "time",
    "datetime",
    "julianday",
    "unixepoch",
    "strftime",
    "timediff",
    "current_date",
    "current_time",
    "current_timestamp",
];

pub struct Plan {
    query: String,
    pieces: Option<Pieces>,
    pub gapless: bool,
    pub numeric: bool,
    /// Whether the keys are declared to be text.
    pub textual: bool,
    pub least_match: Match,
    /// The keys are declared to be bytes, such as those of a UUID.
    pub is_binary: bool,
}

/// Each query yields the key, and last the value that it is ordered by.
struct Pieces {
    first: String,
    ties: String,
    next: String,
}

impl Plan {
    pub fn all(database: &mut Database, selection: &Selection) -> Result<Vec<Self>> {
        let connection = &mut database.connection;
        match selection {
            Selection::Parts(parts) => {
                shortcut::install(connection)?;
                parts.iter().map(|part| Self::for_part(connection, part)).collect()
            }
            Selection::Query(query, _) => Ok(vec![Self::for_query(connection, query)?]),
        }
    }

    fn for_query(connection: &mut Connection, query: &str) -> Result<Self> {
        let (report, functions) = mpsc::channel();
        connection.authorizer(Some(move |context: AuthContext| {
            if let AuthAction::Function { function_name } = context.action {
                report.send(function_name.to_ascii_lowercase()).ok();
            }
            Authorization::Allow
        }))?;
        connection.prepare(query).ok();
        connection.authorizer(None::<fn(AuthContext) -> Authorization>)?;
        if let Some(name) = functions.iter().find(|name| UNSTEADY_FUNCTIONS.contains(&&**name)) {
            return Err(Error::unsteady(&format!("{name}()")));
        }
        Self::for_declared(connection, query)
    }

    fn for_declared(connection: &Connection, query: &str) -> Result<Self> {
        let statement = connection.prepare(query)?;
        let columns = statement.columns().collect::<Vec<_>>();
        let ([column], true, 0) = (&*columns, statement.readonly(), statement.parameter_count())
        else {
            return Err(Error::not_one_column());
        };
        let declared = column.decl_type().unwrap_or_default().to_ascii_uppercase();
        let (numeric, textual) = (
            declared.contains("INT"),
            ["CHAR", "CLOB", "TEXT"].iter().any(|name| declared.contains(name)),
        );
        let collation =
            statement.column_metadata(0)?.and_then(|(_, _, _, _, collation, ..)| collation);
        let is_binary = ["BLOB", "BINARY"].iter().any(|name| declared.contains(name));
        let least_match =
            match collation.map(|name| name.to_bytes().to_ascii_uppercase()).as_deref() {
                _ if is_binary => Match::Loose,
                None | Some(b"BINARY") => Match::Exact,
                Some(b"NOCASE" | b"RTRIM") => Match::CaseInsensitive,
                Some(_) => Match::Loose,
            };
        Ok(Self {
            query: query.into(),
            pieces: None,
            gapless: true,
            numeric,
            textual,
            least_match,
            is_binary,
        })
    }

    pub fn for_column(connection: &Connection, table: &str, column: &str) -> Result<Self> {
        require_column(connection, table, column)?;
        // Without an index, so that a collation which only the service knows is not needed.
        Self::for_declared(
            connection,
            &format!("SELECT {} FROM {} NOT INDEXED", quote(column), quote(table)),
        )
    }

    fn for_part(connection: &mut Connection, part: &Part) -> Result<Self> {
        let (table, key) = (quote(&part.table), key_expression(part));
        let columns = part.key.names().map(|name| Self::for_column(connection, &part.table, name));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        let least_match = columns.iter().map(|own| own.least_match).max().unwrap_or(Match::Exact);
        let query =
            Self::for_query(connection, &format!("SELECT {key} FROM {table} NOT INDEXED"))?.query;
        let numeric =
            columns[0].numeric && part.key.only_name().is_some() && part.map.extract.is_none();
        let whole = Self { query, least_match, numeric, ..columns.remove(0) };
        let is_table = connection
            .prepare("SELECT 1 FROM pragma_table_list(?1) WHERE type = 'table'")?
            .exists([&part.table])?;
        // In key order, a row that REPLACE or VACUUM gives a new rowid is still met. Row order is
        // the last resort.
        let orders = part.key.names().map(quote).flat_map(|name| {
            [
                name.clone(),
                format!("{name} COLLATE NOCASE"),
                format!("{name} COLLATE BINARY"),
                format!("lower({name})"),
            ]
        });
        let orders = orders.map(|order| (order, true)).chain([("_rowid_".into(), false)]);
        for (order, gapless) in orders.filter(|_| is_table) {
            let columns =
                if order.starts_with(&key) { key.clone() } else { format!("{key}, {order}") };
            let select = |condition: &str| {
                format!("SELECT {columns} FROM {table} WHERE {order} {condition} ORDER BY {order}")
            };
            let in_bulk =
                |range: &str| select(&format!("{range} AND {}({key})", shortcut::CONDITION));
            let pieces = Pieces {
                first: in_bulk("IS NOT NULL"),
                ties: select("= ?1"),
                next: in_bulk("> ?1"),
            };
            if uses_index(connection, &pieces.next) {
                return Ok(Self { pieces: Some(pieces), gapless, ..whole });
            }
        }
        Ok(whole)
    }

    /// In row order, a row can move behind the scan without its key changing, or being logged.
    pub fn leave_no_gap(&mut self) {
        self.pieces.take_if(|_| !self.gapless);
        self.gapless = true;
    }

    pub fn run(&self, database: &mut Database, sink: &mut dyn FnMut(StoredKey)) -> Result<()> {
        let connection = &mut database.connection;
        match &self.pieces {
            None => raw::giving_way_to_writers(connection, |connection| {
                read_piece(connection.prepare(&self.query)?.query([])?, None, sink).map(drop)
            })?,
            Some(Pieces { first, ties, next }) => {
                let mut position: Option<LastRow> = None;
                loop {
                    let transaction = connection.unchecked_transaction()?;
                    let mut statement =
                        connection.prepare_cached(if position.is_some() { next } else { first })?;
                    let rows = statement
                        .query(params_from_iter(position.iter().map(|last| last.order.bind())))?;
                    let deadline = Instant::now() + TRANSACTION_TIME;
                    let Some(last) = read_piece(rows, Some(deadline), sink)? else { return Ok(()) };
                    read_ties(
                        connection.prepare_cached(ties)?.query([last.order.bind()])?,
                        &last,
                        sink,
                    )?;
                    transaction.rollback()?;
                    position = Some(last);
                }
            }
        }
    }
}

/// A row that does not meet the part's condition has NULL for its key.
pub(super) fn key_expression(part: &Part) -> String {
    let key = part.expression(quote);
    if part.condition.is_some() {
        format!("CASE WHEN {} THEN {key} END", part.filter())
    } else {
        key
    }
}

fn require_column(connection: &Connection, table: &str, name: &str) -> Result<()> {
    let names = |query: &str, parameters: &[&str]| -> Result<Vec<String>> {
        let mut statement = connection.prepare(query)?;
        let names = statement.query_map(params_from_iter(parameters), |row| row.get(0))?;
        Ok(names.collect::<rusqlite::Result<_>>()?)
    };
    let kind: Option<String> = connection
        .query_row("SELECT type FROM pragma_table_list(?1)", [table], |row| row.get(0))
        .optional()?;
    if kind.is_none() {
        let tables = names(
            "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%' ORDER BY 1",
            &[],
        )?;
        return Err(Error::Setup(format!(
            "there is no table {table:?}; the database has: {}",
            tables.join(", ")
        )));
    }
    let columns = names("SELECT name FROM pragma_table_xinfo(?1)", &[table])?;
    if !columns
        .iter()
        .map(String::as_str)
        .chain(["rowid"])
        .any(|own| own.eq_ignore_ascii_case(name))
    {
        return Err(Error::Setup(format!(
            "table {table:?} has no column {name:?}; it has: {}",
            columns.join(", ")
        )));
    }
    Ok(())
}

/// Whether SQLite can run the query by a search in an index, with no sort.
pub(super) fn uses_index(connection: &Connection, query: &str) -> bool {
    let steps = || -> rusqlite::Result<Vec<String>> {
        let mut statement = connection.prepare(&format!("EXPLAIN QUERY PLAN {query}"))?;
        statement.raw_query().mapped(|row| row.get("detail")).collect()
    };
    let is_slow = |step: &String| {
        step.starts_with("SCAN") && step != "SCAN CONSTANT ROW"
            || ["TEMP B-TREE", "AUTOMATIC", "ANY("].iter().any(|sign| step.contains(sign))
    };
    steps().is_ok_and(|steps| !steps.iter().any(is_slow))
}

/// The last row of a piece.
struct LastRow {
    key: Saved,
    order: Saved,
}

/// Reads until the deadline, and says where it stopped if that was before the end.
fn read_piece(
    mut rows: Rows,
    deadline: Option<Instant>,
    sink: &mut dyn FnMut(StoredKey),
) -> Result<Option<LastRow>> {
    shortcut::clear();
    let mut count = 0;
    while let Some(row) = rows.next()? {
        let key = row.get_ref(0)?;
        count += 1 + shortcut::drain(sink)?;
        with_key(key, &mut *sink)?;
        if count >= KEYS_BETWEEN_CLOCK_READS {
            if deadline.is_some_and(|end| Instant::now() > end) {
                let order = row.get_ref(row.as_ref().column_count() - 1)?;
                return Ok(Some(LastRow { key: Saved::new(key), order: Saved::new(order) }));
            }
            count = 0;
        }
    }
    shortcut::drain(sink).map(|_| None)
}

/// The next piece starts after every row that sorts like the last one, so those are read now.
fn read_ties(mut rows: Rows, last: &LastRow, sink: &mut dyn FnMut(StoredKey)) -> Result<()> {
    let mut skipped_last = false;
    while let Some(row) = rows.next()? {
        let key = row.get_ref(0)?;
        if !skipped_last && Saved::new(key) == last.key {
            skipped_last = true;
        } else {
            with_key(key, &mut *sink)?;
        }
    }
    Ok(())
}
