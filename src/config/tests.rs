use super::*;

const BASE: &str = "
listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000
sets:
  users:
    source: { sqlite: app.db, table: users, column: name }
    freshness: live
routes:
  - name: user
    path: /users/{key}
    set: users
";

fn error_after(from: &str, to: &str) -> String {
    assert!(BASE.contains(from));
    format!("{:#}", Config::parse(&BASE.replace(from, to), "/etc".into()).unwrap_err())
}

#[test]
fn each_mistake_is_named_with_its_place_and_its_fix() {
    for (from, to, expected) in [
        ("freshness: live", "freshnes: live", &["freshnes", "freshness", "line 7"][..]),
        ("freshness: live", "match: loose", &["sets.users", "freshness: live"]),
        ("live", "live\n    false_positive_rate: 5", &["sets.users", "0.001"]),
        ("live", "live\n    rebuild_every: soon", &["line 8", "duration"]),
        ("live", "live\n    match: fuzzy", &["line 8", "case_insensitive"]),
        (", column: name", "", &["sets.users", "table and column"]),
        ("127.0.0.1:8080", "8080", &["line 2", "127.0.0.1:8080"]),
        ("http://127.0.0.1:3000", "127.0.0.1:3000", &["line 3", "http://"]),
        (":3000", ":3000/api", &["line 3", "scheme, host and port"]),
        ("/{key}", "", &["route \"user\"", "{key}"]),
        ("{key}", "{name", &["line 10", "stray brace"]),
        ("set: users", "set: users\n    key: '{name}'", &["route \"user\"", "no {name}"]),
        ("set: users", "set: people", &["route \"user\"", "people", "users"]),
        ("set: users", "set: users\n    absent_status: 503", &["route \"user\"", "499"]),
        ("set: users", "set: users\n    key_pattern: '['", &["route \"user\"", "key_pattern"]),
        ("set: users", "set: users\n    ignore_headers: host", &["ignore_headers", "framing"]),
        (
            "set: users",
            "set: users\n    ignore_cookies: 'a=1'",
            &["ignore_cookies", "can match no name"],
        ),
        (
            "set: users",
            "set: users\n    ignore_params: 'a, b'",
            &["ignore_params", "can match no name"],
        ),
        ("set: users", "set: users\n    except: '/admin/**'", &["except", "against the key"]),
        (
            "set: users",
            "set: users\n    absent: { status: 404, body_file: no.html }",
            &["body_file", "no.html"],
        ),
        ("/{key}", "?n={key}\n    ignore_params: [n]", &["ignore_params", "route's path"]),
        ("live", "live\n    complete: true", &["sets.users", "export or a list"]),
        ("sets:", "threads: '2'\nsets:", &["line 4", "without quotes"]),
        ("set: users", "set: users\n    except: no", &["line 12", "in brackets"]),
        ("live", "snapshot\n    writes: [{ method: 'POST, PUT', path: '/{key}' }]", &["one word"]),
        ("live", "snapshot\n    writes: [{ path: '/users/:id', harmless: true }]", &["{name}"]),
        ("sets:", "redis: redis+sentinel://a:26379/main\nsets:", &["redis", "Sentinel"]),
        ("sets:", "redis: redis://a:6379,b:6379\nsets:", &["redis", "Cluster"]),
        ("    set: users", "\u{a0}   set: users", &["line 11", "no-break space"]),
        ("app.db", "'x', query: ${BLOOMGATE_UNSET}", &["line 6"]),
    ] {
        let error = error_after(from, to);
        assert!(expected.iter().all(|part| error.contains(part)), "{to}: {error}");
    }
}

#[test]
fn every_shipped_example_is_valid() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap();
    let examples: Vec<_> =
        examples.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    assert!(!examples.is_empty());
    for path in examples {
        Config::load(&path).unwrap();
    }
}
