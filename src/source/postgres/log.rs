//! The change log: for each column, a table of recent additions and removals that a trigger fills.
//!
//! Each row carries its transaction's id. The rows that are new to us are those that our last
//! snapshot could not see, in whatever order their transactions committed.

use super::connection::Connection;
use super::{literal, table_name};
use crate::source::selection::quote;
use crate::source::tracking::LogHealth;
use crate::source::{LOG_ROWS_KEPT, Part, Result};

/// With more new rows than this, a scan is as good.
pub const MAX_ROWS_AT_ONCE: usize = 1_000_000;

/// Whatever deletes from a log leaves a marker: a row without `added`, whose key is the newest
/// transaction id that was deleted.
const MARK_DELETIONS: &str = "
BEGIN
  INSERT INTO {log} (key) SELECT xid::text FROM gone ORDER BY gone.xid DESC LIMIT 1;
  RETURN NULL;
END";

/// Only the two exception blocks can fail, and the first writes nothing, so it takes no transaction id.
const RECORD: &str = "
DECLARE old_key text; new_key text; row_number bigint;
BEGIN
  BEGIN
    old_key := {old_key}; new_key := {new_key};
  EXCEPTION WHEN OTHERS THEN -- the column was dropped, or changed its type
    old_key := NULL; new_key := {new_key_by_name};
  END;
  IF old_key IS NOT DISTINCT FROM new_key OR to_regclass('{log}') IS NULL THEN RETURN NULL; END IF;
  WITH logged AS (
    INSERT INTO {log} (added, key)
    SELECT * FROM (VALUES (true, new_key), (false, old_key)) change (added, key) WHERE key IS NOT NULL
    RETURNING n
  ) SELECT max(n) FILTER (WHERE n % 512 = 0) INTO row_number FROM logged;
  -- Pruning can conflict with other serializable transactions, so they do it seldom.
  IF current_setting('transaction_isolation') = 'serializable' AND row_number % 32768 > 0 THEN RETURN NULL; END IF;
  IF row_number > {kept} AND pg_try_advisory_xact_lock(hashtextextended('{log}', 0)) THEN
    BEGIN
      DELETE FROM {log} WHERE n < row_number - {kept} AND ctid = ANY (ARRAY(
        SELECT ctid FROM {log} WHERE xid < pg_snapshot_xmin(pg_current_snapshot()) ORDER BY xid
        LIMIT CASE WHEN row_number % 32768 = 0 THEN 65536 ELSE 2048 END));
    EXCEPTION WHEN OTHERS THEN NULL; -- a later write prunes instead
    END;
  END IF;
  RETURN NULL;
END";

/// Unlogged, the table stays out of replication; a crash empties it, but needs a new scan anyway.
/// It is readable by exactly the roles that can read the column at this time. They may also read
/// its sequence, or their `pg_dump` would fail.
const INSTALL: &str = "\
CREATE SCHEMA IF NOT EXISTS bloomgate;
GRANT USAGE ON SCHEMA bloomgate TO PUBLIC;
CREATE UNLOGGED TABLE {log} (
  n bigint GENERATED ALWAYS AS IDENTITY, xid xid8 DEFAULT pg_current_xact_id(), added boolean, key text);
CREATE INDEX ON {log} (xid);
CREATE FUNCTION {log}_mark() RETURNS trigger LANGUAGE plpgsql
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body${mark}$body$;
CREATE FUNCTION {log}_record() RETURNS trigger LANGUAGE plpgsql
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body${record}$body$;
REVOKE ALL ON FUNCTION {log}_mark(), {log}_record() FROM PUBLIC;
CREATE TRIGGER {trigger} AFTER DELETE ON {log} REFERENCING OLD TABLE AS gone EXECUTE FUNCTION {log}_mark();
CREATE TRIGGER {trigger} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION {log}_record();
ALTER TABLE {log} ENABLE ALWAYS TRIGGER {trigger};
ALTER TABLE {table} ENABLE ALWAYS TRIGGER {trigger};
DO $body$ DECLARE reader name; BEGIN
  FOR reader IN SELECT rolname FROM pg_roles
    WHERE {may_read} AND rolname !~ '^pg_'
      AND (rolbypassrls OR (SELECT NOT relrowsecurity OR pg_has_role(pg_roles.oid, relowner, 'USAGE')
                            FROM pg_class WHERE oid = {table_literal}::regclass))
  LOOP EXECUTE format('GRANT SELECT ON {log}, %s TO %I', pg_get_serial_sequence('{log}', 'n'), reader); END LOOP;
END $body$;
";

const REMOVE: &str = "\
DROP FUNCTION IF EXISTS {log}_record(), {log}_mark() CASCADE;
DROP TABLE IF EXISTS {log};
";

/// Whether the log can be read, and each of the table's parts has its trigger, always enabled.
const IS_SOUND: &str = "
    WITH RECURSIVE parts (oid) AS (
      SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN parts ON inhparent = oid)
    SELECT has_table_privilege(to_regclass($2), 'SELECT'), bool_and(EXISTS (
      SELECT FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
      WHERE tgrelid = wanted.oid AND tgname = $3 AND tgenabled = 'A' AND tgtype = kind
        AND tgqual IS NULL AND tgattr = '' AND prosrc = body))
    FROM (SELECT oid, 29, $4::text FROM parts UNION ALL SELECT to_regclass($2), 8, $5) wanted (oid, kind, body)";

pub struct Log<'a>(pub &'a Part);

impl Log<'_> {
    pub fn table(&self) -> String {
        format!("bloomgate.log_{}", self.0.tag())
    }

    fn trigger(&self) -> String {
        format!("bloomgate_{}", self.0.tag())
    }

    fn fill(&self, template: &str) -> String {
        let (part, table) = (self.0, table_name(&self.0.table));
        let key_in = |row: &str| part.expression(|column| format!("{row}.{}::text", quote(column)));
        let by_name =
            part.expression(|column| format!("rtrim(to_jsonb(NEW) ->> {})", literal(column)));
        let may_read = part.key.names().map(|column| {
            format!("has_column_privilege(oid, {}, {}, 'SELECT')", literal(&table), literal(column))
        });
        // Any write may make a row meet the condition, so each is logged as an addition.
        let old_key = if part.condition.is_some() { "NULL".into() } else { key_in("OLD") };
        let may_read = may_read.collect::<Vec<_>>().join(" AND ");
        let values = [
            ("{mark}", MARK_DELETIONS.into()),
            ("{record}", RECORD.into()),
            ("{log}", self.table()),
            ("{trigger}", self.trigger()),
            ("{kept}", LOG_ROWS_KEPT.to_string()),
            ("{table_literal}", literal(&table)),
            ("{table}", table),
            ("{may_read}", may_read),
            ("{old_key}", old_key),
            ("{new_key}", key_in("NEW")),
            ("{new_key_by_name}", by_name),
        ];
        values.iter().fold(template.into(), |text, (name, value)| text.replace(name, value))
    }

    pub fn installation(&self) -> String {
        self.removal() + &self.fill(INSTALL)
    }

    pub fn removal(&self) -> String {
        self.fill(REMOVE)
    }

    pub async fn health(&self, connection: &Connection) -> Result<LogHealth> {
        let (table, bodies) =
            (table_name(&self.0.table), [RECORD, MARK_DELETIONS].map(|body| self.fill(body)));
        let row = connection
            .client
            .query_one(IS_SOUND, &[&table, &self.table(), &self.trigger(), &bodies[0], &bodies[1]])
            .await?;
        Ok(match (row.get(0), row.get(1)) {
            (None, _) => LogHealth::Absent,
            (Some(true), true) if self.is_from_elsewhere(connection).await? => LogHealth::Faulty(
                format!("{} was restored from another cluster's dump", self.table()),
            ),
            (Some(true), true) => LogHealth::Sound,
            (Some(false), _) => {
                LogHealth::Faulty(format!("this role may not read {}", self.table()))
            }
            (_, false) => LogHealth::Faulty(format!(
                "a trigger of the change log of {} is missing, altered or disabled",
                self.0
            )),
        })
    }

    /// Rows with transaction ids that are yet to come would be read again and again.
    async fn is_from_elsewhere(&self, connection: &Connection) -> Result<bool> {
        let query = format!(
            "SELECT FROM {} WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) LIMIT 1",
            self.table()
        );
        Ok(connection.client.query_opt(&query, &[]).await?.is_some())
    }

    /// Selects the rows that the snapshot in `$1` could not see.
    pub fn news(&self, index: usize, numeric: bool) -> String {
        format!(
            "(SELECT {numeric}, added, {index}, key FROM {} WHERE xid >= pg_snapshot_xmax($1::text::pg_snapshot)
              OR xid = ANY (ARRAY(SELECT pg_snapshot_xip($1::text::pg_snapshot))) LIMIT {MAX_ROWS_AT_ONCE})",
            self.table()
        )
    }
}
