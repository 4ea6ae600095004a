//! The commands other than `serve`, as a user runs them.

use std::io::{BufRead, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;

const WORDS: &str = "/usr/share/dict/american-english-insane";

/// The script finds the binary as `$B`. Returns whether it succeeded, and all that it printed.
pub fn shell(folder: &Path, script: &str) -> (bool, String) {
    let output = Command::new("sh")
        .args(["-ec", &format!("exec 2>&1; {script}")])
        .env("B", bloomgate().get_program())
        .current_dir(folder)
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8_lossy(&output.stdout).into())
}

#[track_caller]
pub fn succeed(folder: &Path, script: &str) -> String {
    let (succeeded, said) = shell(folder, script);
    assert!(succeeded, "{script}: {said}");
    said
}

fn json_of(folder: &Path, command: &str) -> Value {
    serde_json::from_str(&succeed(folder, &format!("$B {command} --json 2>/dev/null"))).unwrap()
}

/// Has the first hundred stored keys, compared after `fold`.
fn folding(fold: fn(&str) -> String) -> Service {
    Service::start(move |request| {
        let key = fold(&request.target()[7..]);
        respond(if (0..100).any(|number| stored(number) == key) { 200 } else { 410 }, &[], "")
    })
}

#[test]
fn init_finds_the_tightest_match_and_check_catches_a_tighter_one() {
    let database = Sqlite::new("wal", 100);
    for (service, matching) in [
        (folding(str::to_owned), "exact"),
        (folding(str::to_lowercase), "case_insensitive"),
        (folding(|key| key.parse().map_or(key.into(), stored)), "loose"),
        (folding(|key| key.replace('-', "")), "loose"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        std::fs::write(folder.join("api.yaml"), "servers: [{ url: 'https://api.test/users' }]\npaths: { /top: {}, '/{name}': {}, /top/week: {} }").unwrap();
        let init = format!(
            "init --database {} --table users --column name --upstream http://{} --route /users/{{key}} --openapi api.yaml",
            database.path.display(),
            service.address
        );
        assert_eq!(
            json_of(folder, &init),
            json!({ "match": matching, "absent_status": 410, "except": ["top"] })
        );
        assert!(shell(folder, &format!("$B {init}")).1.contains("exists"));
        assert!(succeed(folder, "cat bloomgate.yaml").contains("mode: trial"));
        assert!(
            succeed(folder, &format!("$B {init} --enforce -o now.yaml; cat now.yaml"))
                .contains("mode: enforce")
        );
        assert_eq!(
            succeed(folder, "$B check").matches("the absent answer can be learned").count(),
            2
        );

        let (is_safe, said) =
            shell(folder, "sed -i 's/match: .*/match: exact/' bloomgate.yaml; $B check");
        assert_eq!(
            (is_safe, said.contains(&format!("set `match: {matching}`"))),
            (matching == "exact", matching != "exact"),
            "{said}"
        );
        service.stop();
        assert!(
            !shell(folder, "$B check").0 && json_of(folder, "check --offline")[0]["level"] == "ok"
        );
    }
}

#[test]
fn check_asks_as_a_browser_too_and_fails_a_private_route_that_ignores_credentials() {
    let (database, folder) = (Sqlite::new("wal", 100), tempfile::tempdir().unwrap());
    let check = |service: &Service, route: &str| {
        let routes = USER_ROUTE.replace("set: users", &format!("set: users, {route}"));
        Gate::write_config(
            folder.path(),
            &format!("upstream: http://{}\n{}\n{routes}", service.address, database.set("")),
        );
        shell(folder.path(), "$B check")
    };
    let with_session = Service::start(|request| {
        match request.header("accept-encoding").is_some_and(|codings| codings.contains("br")) {
            true => respond(404, &["Set-Cookie: session=1"], ""),
            false
                if request.target().len() == "/users/yes00000001".len()
                    && request.target().contains("yes0") =>
            {
                directory(request)
            }
            false => respond(404, &[], ""),
        }
    });
    let (is_safe, said) = check(&with_session, "ignore_headers: Authorization");
    for part in [
        "can be learned for a tool",
        "for a browser: the absent answer sets a cookie",
        "body_file",
        "ignores a credential",
    ] {
        assert!(is_safe && said.contains(part), "{part}: {said}");
    }
    let private = Service::start(|_| respond(401, &[], ""));
    for (route, is_safe) in [
        ("ignore_headers: 'auth*'", false),
        ("ignore_cookies: sid", false),
        ("trust_credentials_for: 1m", true),
    ] {
        let (passed, said) = check(&private, route);
        assert_eq!((passed, said.contains("ignores a credential")), (is_safe, !is_safe), "{said}");
    }
}

#[test]
fn explain_asks_the_running_gate_or_else_a_new_one() {
    let (database, port) = (Sqlite::new("wal", 10), free_port());
    let yaml = format!(
        "admin: 127.0.0.1:{port}\n{}\n{USER_ROUTE}",
        database.set("false_positive_rate: 0.000001")
    );
    let mut scene = Scene::start(Service::start(directory), &yaml);
    scene.await_answers();
    let (requests, counted) = (scene.service.requests(), scene.gate.metric("requests_total", ""));
    let reason = |gate: &Gate, arguments: &str| {
        json_of(gate.folder(), &format!("explain {arguments}"))["reason"].take()
    };
    for (arguments, expected) in [
        ("/users/not99999999", "missing"),
        ("http://other.test/users/not99999999", "learning"),
        ("/users/yes00000001", "maybe"),
        ("/users/not99999999 -H 'Cookie: a=1'", "credential"),
        ("/users/ann -X post", "method"),
        ("/elsewhere", "no_route"),
    ] {
        assert_eq!(reason(&scene.gate, arguments), expected);
    }
    assert_eq!(
        (scene.service.requests(), scene.gate.metric("requests_total", "")),
        (requests, counted)
    );
    scene.gate.signal("TERM");
    scene.gate.process.wait().unwrap();
    assert_eq!(reason(&scene.gate, "/users/not99999999"), "learning");
}

#[test]
fn size_agrees_with_the_textbook_and_the_helpers_print() {
    let folder = Path::new("/");
    for (rate, kibibytes) in [(0.1, 612.0), (0.001, 2110.0)] {
        let rows = json_of(folder, &format!("size --keys 1000000 --rate {rate} --hashes 5"));
        assert_eq!(
            ((rows[0]["size_bytes"].as_f64().unwrap() / 1024.0).round(), &rows[3]["filter"]),
            (kibibytes, &json!("counting"))
        );
    }
    assert!(succeed(folder, "$B completions bash").contains("changelog"));
    let schema: Value = serde_json::from_str(&succeed(folder, "$B schema")).unwrap();
    assert!(
        schema["$defs"]["SetConfig"]["properties"]["false_positive_rate"].is_object()
            && schema["additionalProperties"] == false
    );
}

#[test]
fn a_dictionary_filter_has_every_word_and_meets_its_rate() {
    let folder = tempfile::tempdir().unwrap();
    let count = |script: &str| {
        succeed(folder.path(), &format!("{script} | wc -l")).trim().parse::<f64>().unwrap()
    };
    succeed(folder.path(), &format!("$B build {WORDS} -o words"));
    assert_eq!(count(&format!("$B query words --only no < {WORDS}")), 0.0);
    let rate = count("seq 300000 | sed s/^/zq/ | $B query words --only maybe") / 300_000.0;
    println!("rate on non-words: {rate}");
    assert!(rate <= 0.0012);
    assert_eq!(succeed(folder.path(), "yes word | $B query words | head -1"), "maybe\tword\n");
}

#[test]
fn filters_are_built_from_pipes_and_sets_and_damage_is_refused() {
    let (database, folder) = (Sqlite::new("wal", 10), tempfile::tempdir().unwrap());
    let folder = folder.path();
    Gate::write_config(
        folder,
        &format!("upstream: http://127.0.0.1:9\n{}", database.set("match: exact")),
    );
    for kind in ["bloom", "cuckoo", "counting"] {
        for (source, matching) in [
            ("printf 'id;Name\\n1;yes00000001' | gzip | $B build - --column name", "loose"),
            ("$B build --set users", "exact"),
        ] {
            succeed(folder, &format!("{source} --filter {kind} -o keys"));
            assert_eq!(
                succeed(folder, "printf 'yes00000001\\r\\n\\nbob' | $B query keys"),
                "maybe\tyes00000001\nno\tbob\n"
            );
            let facts = json_of(folder, "inspect keys");
            assert_eq!((&facts["filter"], &facts["match"]), (&json!(kind), &json!(matching)));
        }
    }
    let whole = std::fs::read(folder.join("keys")).unwrap();
    let changed = |index: usize, bits: u8| {
        whole
            .iter()
            .enumerate()
            .map(|(place, byte)| byte ^ if place == index { bits } else { 0 })
            .collect()
    };
    for (bytes, message) in [
        (whole[..200].to_vec(), "cut short"),
        (changed(300, 1), "checksum"),
        (changed(8, 3), "version 2"),
        (b"ann\n".into(), "not a bloomgate filter"),
    ] {
        std::fs::write(folder.join("bad"), bytes).unwrap();
        let (succeeded, said) = shell(folder, "echo ann | $B query bad");
        assert!(!succeeded && said.contains(message), "{said}");
    }

    let mut query = bloomgate()
        .args(["query", "keys"])
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    query.stdin.as_ref().unwrap().write_all(b"bob\n").unwrap();
    let first = std::io::BufReader::new(query.stdout.take().unwrap()).lines().next();
    assert_eq!(
        first.unwrap().unwrap(),
        "no\tbob",
        "an answer does not wait for the end of the input"
    );
    query.wait().unwrap();
}
