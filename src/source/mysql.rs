//! MySQL or MariaDB as a source.
//!
//! Neither a log table's ids nor the binary log's position follow the order of commits, so there
//! is no cheap proof that nothing has changed. Every batch of misses is probed.

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Row, SslOpts, Value};

use super::server::{KEEPALIVE, Session, TLS_ADVICE};
use super::tracking::{NoProbe, Way};
use super::{
    Change, Column, Cursor, Error, KeyQueries, Numbers, Progress, Result, Scan, Selection,
    ServerUrl, Source, Tracking, text_of_blob,
};
use crate::key::{Match, StoredKey};

const MAX_KEYS_PER_QUERY: usize = 256;
const BINARY_CHARACTER_SET: u16 = 63;

/// MariaDB 12 spells `read_only` as a word. An Aurora reader sets only `innodb_read_only`.
const IS_READ_ONLY: &str = "(@@read_only NOT IN ('0', 'OFF') OR @@innodb_read_only)";
/// Each makes a cluster's node apply all that the others have committed before it reads.
const CLUSTER_SETTINGS: [(&str, &str); 2] = [
    ("wsrep_on", "SET wsrep_sync_wait = 1, wsrep_dirty_reads = 0"),
    ("group_replication_group_name", "SET group_replication_consistency = 'BEFORE'"),
];

pub struct Mysql {
    pub server: ServerUrl,
    pub key_queries: KeyQueries,
}

impl Mysql {
    fn queries(&self) -> Vec<String> {
        self.key_queries.selection.queries(|column| {
            format!("SELECT {} FROM {}", quote(&column.name), quote(&column.table))
        })
    }

    fn open(&self, mut sink: Option<&mut dyn FnMut(StoredKey)>) -> Result<Scan> {
        let queries = self.queries();
        let mut session = Session::new()?;
        let (probe, numeric) = session.run(connect(&self.server), async |connection| {
            let mut numeric = Vec::new();
            for query in &queries {
                numeric.push(is_numeric(connection, query).await?);
                if let Some(sink) = &mut sink {
                    read_keys(connection, query, sink).await?;
                }
            }
            Ok((self.plan_probe(connection, &numeric).await?, numeric))
        })?;
        let cursor = MysqlCursor {
            server: self.server.clone(),
            session,
            probe,
            numeric: !numeric.contains(&false),
        };
        Ok(Scan {
            gapless: queries.len() == 1,
            numbers: Numbers::declared_if(numeric.contains(&true)),
            ..Scan::new(cursor)
        })
    }

    /// A condition that holds if `{key}` exists.
    async fn plan_probe(
        &self,
        connection: &mut Conn,
        numeric: &[bool],
    ) -> Result<Result<String, NoProbe>> {
        let mut selects = Vec::new();
        match (&self.key_queries.probe, &self.key_queries.selection) {
            (Some(own), _) if uses_index(connection, own).await? => selects.push(own.clone()),
            (Some(_), _) => return Ok(Err(NoProbe::own_query_is_slow())),
            (None, Selection::Query(_)) => return Ok(Err(NoProbe::NotATable)),
            (None, Selection::Columns(columns)) => {
                for (column, numeric) in columns.iter().zip(numeric) {
                    let matching = if *numeric { Match::Exact } else { self.key_queries.matching };
                    match select(connection, column, matching).await? {
                        Ok(select) => selects.push(select),
                        no_probe => return Ok(no_probe),
                    }
                }
            }
        }
        Ok(Ok(selects
            .iter()
            .map(|select| format!("EXISTS ({select}\n)"))
            .collect::<Vec<_>>()
            .join(" OR ")))
    }
}

impl Source for Mysql {
    fn describe(&self) -> String {
        format!("{} in {}", self.key_queries.selection, self.server)
    }

    fn verify(&self) -> Result<()> {
        self.open(None).map(drop)
    }

    fn least_match(&self) -> Result<Match> {
        Session::new()?.run(connect(&self.server), async |connection| {
            let mut least = Match::Exact;
            for query in self.queries() {
                least = least.max(match_of_collation(connection, &query).await?);
            }
            Ok(least)
        })
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        self.open(Some(sink))
    }
}

async fn connect(server: &ServerUrl) -> Result<Conn> {
    const SETTINGS: [&str; 2] = [
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
        "SET autocommit = 1, sql_select_limit = 18446744073709551615, lock_wait_timeout = 2",
    ];
    let options =
        Opts::from_url(server.url.as_str()).map_err(|error| Error::Setup(error.to_string()))?;
    let mut options = OptsBuilder::from_opts(options)
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE))
        .init(SETTINGS.into());
    if server.tls {
        let authorities =
            crate::tls::authorities(server.authorities.as_deref()).map_err(Error::unavailable)?;
        let roots = authorities.iter().map(|certificate| certificate.to_vec().into()).collect();
        options = options
            .ssl_opts(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots));
    }
    let mut connection = Conn::new(options).await?;
    // Few accounts may ask this, and MySQL before 8.0.22 does not know it.
    if let Ok(Some::<Row>(_)) = connection.query_first("SHOW REPLICA STATUS").await {
        return Err(Error::unavailable(
            "the server is a replica, which lags behind commits; name the primary",
        ));
    }
    for (variable, setting) in CLUSTER_SETTINGS {
        let row: Option<(String, Option<String>)> =
            connection.query_first(format!("SHOW VARIABLES LIKE '{variable}'")).await?;
        if row.and_then(|(_, value)| value).is_some_and(|value| !matches!(&*value, "" | "OFF")) {
            connection.query_drop(setting).await?;
        }
    }
    refuse_replica(connection.query_first(format!("SELECT {IS_READ_ONLY}")).await? != Some(0))
        .map(|()| connection)
}

/// How far the collation of the query's keys folds them. Most also ignore trailing spaces.
async fn match_of_collation(connection: &mut Conn, query: &str) -> Result<Match> {
    let ask = format!("SELECT collation((SELECT * FROM ({query}\n) stored_keys LIMIT 0))");
    let name: String = connection.query_first(ask).await?.unwrap_or_default();
    Ok(match &*name {
        _ if name.contains("_ai_") || name.ends_with("_ci") && !name.contains("_as_") => {
            Match::Loose
        }
        _ if name.ends_with("_ci") => Match::CaseInsensitive,
        _ if name == "binary" || name.contains("nopad") || name.contains("_0900_") => Match::Exact,
        _ => Match::CaseInsensitive,
    })
}

fn refuse_replica(is_read_only: bool) -> Result<()> {
    match is_read_only {
        true => Err(Error::unavailable(
            "the server is read-only, so it may be a replica that lags behind commits; name the primary",
        )),
        false => Ok(()),
    }
}

async fn is_numeric(connection: &mut Conn, query: &str) -> Result<bool> {
    use ColumnType::*;
    let statement = connection.prep(query).await?;
    let ([column], 0) = (&*statement.columns(), statement.num_params()) else {
        return Err(Error::not_one_column());
    };
    match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
        | MYSQL_TYPE_LONGLONG => Ok(true),
        text if text.is_character_type() => Ok(false),
        other => Err(Error::unspelled(&format!("{other:?}").replace("MYSQL_TYPE_", ""))),
    }
}

async fn read_keys(
    connection: &mut Conn,
    query: &str,
    sink: &mut dyn FnMut(StoredKey),
) -> Result<()> {
    let mut rows = connection.exec_iter(query, ()).await?;
    let is_binary =
        rows.columns_ref().iter().any(|column| column.character_set() == BINARY_CHARACTER_SET);
    while let Some(row) = rows.next().await? {
        match &row[0] {
            Value::NULL => {}
            Value::Bytes(bytes) if is_binary => sink(StoredKey::Text(text_of_blob(bytes)?)),
            Value::Bytes(bytes) => sink(StoredKey::Text(&String::from_utf8_lossy(bytes))),
            number => sink(StoredKey::Number(&number.as_sql(false))),
        }
    }
    Ok(())
}

async fn select(
    connection: &mut Conn,
    column: &Column,
    matching: Match,
) -> Result<Result<String, NoProbe>> {
    let (table, key) = (quote(&column.table), quote(&column.name));
    let select = format!("SELECT 1 FROM {table} WHERE {key} = {{key}}");
    let collation: Option<String> = connection
        .query_first(format!("SELECT collation((SELECT {key} FROM {table} LIMIT 0))"))
        .await?;
    Ok(match matching {
        Match::Loose => Err(NoProbe::TooStrict(column.clone())),
        Match::CaseInsensitive if !collation.is_some_and(|name| name.ends_with("_ci")) => {
            Err(NoProbe::NoIndex(format!(
                "{column} has a case-sensitive collation; set `match: exact` if the service is that strict, or add `probe:` SQL"
            )))
        }
        _ if uses_index(connection, &select).await? => Ok(select),
        _ => Err(NoProbe::NoIndex(format!("ALTER TABLE {table} ADD INDEX ({key})"))),
    })
}

async fn uses_index(connection: &mut Conn, select: &str) -> Result<bool> {
    let steps: Vec<Row> = connection
        .query(format!("EXPLAIN FORMAT=TRADITIONAL {}", select.replace("{key}", "'1'")))
        .await?;
    let field =
        |step: &Row, name| step.get::<Option<String>, _>(name).flatten().unwrap_or_default();
    Ok(!steps.iter().any(|step| {
        matches!(&*field(step, "type"), "ALL" | "index")
            || field(step, "Extra").contains("skip scan")
    }))
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

struct MysqlCursor {
    server: ServerUrl,
    session: Session<Conn>,
    probe: Result<String, NoProbe>,
    numeric: bool,
}

impl Cursor for MysqlCursor {
    fn catch_up(&mut self, waiting: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress> {
        let exists = self.probe.as_ref().map_err(Error::unavailable)?;
        self.session.ask(connect(&self.server), async |connection| {
            for keys in waiting.chunks(MAX_KEYS_PER_QUERY) {
                // Padded, so that a few prepared statements serve batches of every size.
                let slots = keys.len().next_power_of_two();
                let query = format!(
                    "SELECT {IS_READ_ONLY}{}",
                    format!(", {}", exists.replace("{key}", "?")).repeat(slots)
                );
                let padded = keys.iter().cycle().take(slots);
                let values: Vec<&str> =
                    padded.flat_map(|key| exists.matches("{key}").map(|_| *key)).collect();
                let row: Option<Row> = connection.exec_first(query, values).await?;
                let mut is_true = row
                    .map(Row::unwrap)
                    .into_iter()
                    .flatten()
                    .map(|value| !matches!(value, Value::Int(0) | Value::UInt(0)));
                refuse_replica(is_true.next() != Some(false))?;
                for (key, _) in keys.iter().zip(is_true).filter(|(_, found)| *found) {
                    apply(Change::Found(StoredKey::new(key, self.numeric)));
                }
            }
            Ok(Progress::Probed)
        })
    }

    fn tracking(&self) -> Tracking {
        Way::choose(Vec::new(), self.probe.clone()).1
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        match &error {
            // Bad credentials, database, SQL or privileges.
            mysql_async::Error::Server(said)
                if ["28", "3D", "42"].iter().any(|class| said.state.starts_with(class)) =>
            {
                Self::Setup(said.message.clone())
            }
            _ if ["SSL", "TLS", "certificate"]
                .iter()
                .any(|word| error.to_string().contains(word)) =>
            {
                Self::Unavailable(format!("{error}; {TLS_ADVICE}"))
            }
            _ => Self::unavailable(error),
        }
    }
}
