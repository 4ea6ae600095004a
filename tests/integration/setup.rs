//! What `init` finds out about a service, and what `check` says of a config and a log.

use serde_json::{Value, json};

use crate::commands::{shell, succeed};
use crate::harness::*;

/// Has the targets under `/users/` for which `has` holds.
fn service(has: impl Fn(&Message, &str) -> u16 + Send + Sync + 'static) -> Service {
    Service::start(move |request| {
        respond(has(request, request.target().strip_prefix("/users/").unwrap_or_default()), &[], "")
    })
}

fn found_if(is_found: bool) -> u16 {
    if is_found { 200 } else { 404 }
}

#[test]
fn init_finds_old_names_route_words_and_prefixes() {
    let (database, folder) = (Sqlite::new("wal", 0), tempfile::tempdir().unwrap());
    const NAMES: [&str; 3] = ["marguerite", "bartholomew", "wilhelmina"];
    NAMES.iter().for_each(|name| database.insert(name));
    database.execute("CREATE TABLE user_redirects (old_name TEXT); INSERT INTO user_redirects VALUES ('formername')");
    let service = service(|request, key| match request.header("authorization") {
        Some("Bearer good") => found_if(
            ["formername", "me"].contains(&key) || NAMES.iter().any(|name| name.starts_with(key)),
        ),
        _ => 401,
    });
    let init = format!(
        "$B init --database {} --table users --column name --upstream http://{} --route /users/{{key}}",
        database.path.display(),
        service.address
    );
    assert!(shell(folder.path(), &init).1.contains("--header"));
    let header = "--header 'Authorization: Bearer good'";
    let yaml = succeed(
        folder.path(),
        &format!("{init} {header} --changelog >/dev/null 2>&1; cat bloomgate.yaml"),
    );
    for part in ["user_redirects", "prefixes: true", "\"me\"", "trust_credentials_for"] {
        assert!(yaml.contains(part), "{part}: {yaml}");
    }
    assert!(!yaml.contains("good"));
    assert!(succeed(folder.path(), &format!("$B check {header}")).contains("change log"));
}

#[test]
fn init_takes_a_directory_or_a_list_and_check_passes_what_works() {
    let digest = format!("sha256:{}", "0a".repeat(32));
    for (key, option) in [("Main_Page", "--directory pages"), (&*digest, "--list keys.txt")] {
        let (folder, own) = (tempfile::tempdir().unwrap(), key.to_owned());
        let service = service(move |_, key| found_if(key.replace("%3A", ":") == own));
        let script = format!(
            "mkdir pages; touch pages/{key}; echo {key} >keys.txt
             $B init {option} --upstream http://{} --route /users/{{key}}; $B check
             echo \"    key_pattern: 'sha256:[0-9a-f]{{64}}|[A-Z][a-z]+_[A-Z][a-z]+'\" >>bloomgate.yaml; $B check",
            service.address
        );
        let said = succeed(folder.path(), &script);
        assert_eq!(said.matches("found 1 of 1 stored keys").count(), 2, "{said}");
    }
}

#[test]
fn a_recipe_is_refused_unless_the_service_shows_that_it_has_no_other_keys() {
    let folder = tempfile::tempdir().unwrap();
    for (status, advice) in [(200, "uplinks"), (401, "--header")] {
        let service = service(move |_, _| status);
        let init =
            format!("$B init --app verdaccio --directory . --upstream http://{}", service.address);
        let (is_written, said) = shell(folder.path(), &init);
        assert!(!is_written && said.contains(advice), "{said}");
    }
}

#[test]
fn a_replay_sends_nothing_and_lists_found_urls_that_would_be_denied() {
    let (database, folder, service) =
        (Sqlite::new("wal", 10), tempfile::tempdir().unwrap(), Service::start(directory));
    Gate::write_config(
        folder.path(),
        &format!("upstream: http://{}\n{}\n{USER_ROUTE}", service.address, database.set("")),
    );
    let line = |target: &str, status| {
        format!(
            "::1 - - [01/Jan/2027:00:00:00 +0000] \"GET {target} HTTP/1.1\" {status} 9 \"-\" \"curl\"\r\n"
        )
    };
    let mut log: String = (0..8).map(|_| line(&format!("/users/{}", missing()), 404)).collect();
    log += &(line("/other", 404) + &line(&format!("/users/{}", stored(1)), 200) + "damaged\n");
    log +=
        &format!("{}\n", json!({ "method": "GET", "path": "/users/not99999999", "status": 404 }));
    log += &format!(
        "{}\n",
        json!({ "method": "GET", "path": "/users/not88888888", "status": 200, "reason": "unknown_param" })
    );
    let replay = |log: &str, script: &str| {
        std::fs::write(folder.path().join("log"), log).unwrap();
        shell(folder.path(), script)
    };
    let (is_safe, said) = replay(&log, "gzip -k log; $B check --replay log.gz --json 2>/dev/null");
    let report: Value = serde_json::from_str(&said).unwrap();
    let counts =
        ["requests", "unreadable_lines", "misses", "spared"].map(|name| report[name].clone());
    assert_eq!((is_safe, counts), (true, [12, 1, 10, 9].map(Value::from)));
    let (is_safe, said) =
        replay(&(log + &line(&format!("/users/{}", stored(77)), 301)), "$B check --replay log");
    assert!(!is_safe && said.contains(&format!("301 /users/{}", stored(77))), "{said}");
    assert_eq!(service.requests(), 0);
}
