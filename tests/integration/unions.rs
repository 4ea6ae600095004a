//! Sets from several tables and folders, with `key`, `where`, `extract` and `prefixes`.

use crate::harness::*;

const TABLES: &str = "
    CREATE TABLE pairs (head varchar(50), tail varchar(50), PRIMARY KEY (head, tail));
    CREATE TABLE meta (kind varchar(9), old varchar(50) UNIQUE);
    CREATE TABLE posts (slug varchar(50) UNIQUE);
    CREATE TABLE links (url varchar(50) UNIQUE)";

fn follows_every_part(database: &dyn Database, settings: &str, method: &str) {
    let (location, folder) = (database.location(), tempfile::tempdir().unwrap());
    database.execute(TABLES);
    let mut parts = vec![
        "table: users, column: name",
        "table: pairs, key: '{head}-{tail}'",
        "table: meta, column: old, where: \"kind = 'slug'\"",
        "table: posts, column: slug, prefixes: true",
    ];
    parts.extend((method != "probe").then_some("table: links, column: url, extract: '([^/]+)/$'"));
    let parts: String = parts.iter().map(|part| format!("{{ {location}, {part} }}, ")).collect();
    let source = format!("[{parts}{{ directory: {} }}]", folder.path().display());
    if method == "change_log" {
        changelog(
            "install",
            &format!("sets: {{ users: {{ source: {source}, freshness: live }} }}"),
        );
    }
    database.execute("INSERT INTO meta VALUES ('other', 'not77777777')");
    let mut scene = Scene::from_source(&source, settings);
    assert!(
        scene.gate.set_status()["tracking"].to_string().contains(method),
        "{}",
        scene.gate.status()
    );
    let mut spared = 0;
    for number in (1000..2000).step_by(10) {
        let keys: Vec<String> = (number..number + 6).map(stored).collect();
        let mut writes = vec![
            (format!("INSERT INTO users (name) VALUES ('{}')", keys[0]), keys[0].clone()),
            (format!("INSERT INTO pairs VALUES ('{}', 'b')", keys[1]), format!("{}-b", keys[1])),
            (
                format!(
                    "INSERT INTO meta VALUES ('other', '{0}'); UPDATE meta SET kind = 'slug' WHERE old = '{0}'",
                    keys[2]
                ),
                keys[2].clone(),
            ),
            (format!("INSERT INTO posts VALUES ('{}more')", keys[3]), keys[3].clone()),
        ];
        let link = (format!("INSERT INTO links VALUES ('/a/{}/')", keys[4]), keys[4].clone());
        writes.extend((method != "probe").then_some(link));
        for (sql, key) in writes {
            database.execute(&sql);
            scene.assert_finds(&key);
        }
        std::fs::write(folder.path().join(&keys[5]), "").unwrap();
        scene.assert_finds(&keys[5]);
        spared += usize::from(scene.spares_a_miss());
    }
    assert!(spared >= 90, "{spared}: {}", scene.gate.status());
    scene.assert_spares_misses();
    assert!(scene.denies("not77777777"));
}

#[test]
fn in_sqlite() {
    follows_every_part(&Sqlite::new("wal", 10), "", "wal");
    follows_every_part(&Sqlite::new("wal", 10), "", "change_log");
    follows_every_part(&Sqlite::new("delete", 10), "match: exact", "probe");
}

#[test]
fn in_postgres() {
    follows_every_part(&Postgres::new(10), "", "change_log");
    follows_every_part(&Postgres::new(10), "match: case_insensitive", "probe");
}

#[test]
fn in_mariadb() {
    follows_every_part(&Mariadb::new(10), "match: case_insensitive", "probe");
}
