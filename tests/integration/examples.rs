//! The examples in `config/`, each before a service of its kind.

use crate::commands::succeed;
use crate::harness::*;

/// The example, with its files in `folder`.
fn example(name: &str, service: Service, folder: &std::path::Path) -> Scene {
    let text =
        std::fs::read_to_string(format!("{}/config/{name}.yaml", env!("CARGO_MANIFEST_DIR")))
            .unwrap();
    let lines =
        text.lines().filter(|line| !line.starts_with("listen:") && !line.starts_with("upstream:"));
    let yaml = regex::Regex::new(r"(sqlite|filter): (\w)")
        .unwrap()
        .replace(&lines.collect::<Vec<_>>().join("\n"), format!("$1: {}/${{2}}", folder.display()))
        .into_owned();
    Scene::start(service, &format!("access_log: access.log\n{yaml}"))
}

#[test]
fn availability() {
    let database = Sqlite::new("wal", 100);
    let service = Service::start(|request| {
        respond(200, &[], if request.target().contains("=yes") { "taken" } else { "free" })
    });
    let mut scene = example("availability", service, database.path.parent().unwrap());
    eventually("answers", || {
        scene.client.get(&format!("/available?name={}", missing())).text() == "free"
            && scene.gate.forwards("missing") > 20.0
    });
    (0..100).for_each(|number| {
        assert_eq!(scene.client.get(&format!("/available?name={}", stored(number))).text(), "taken")
    });

    let target = "/.well-known/bloomgate/users.filter";
    eventually("the published filter", || scene.client.get(target).status() == 200);
    let tag = format!("If-None-Match: {}", scene.client.get(target).header("etag").unwrap());
    assert_eq!(scene.client.send(&format!("GET {target}"), &[&tag], "").status(), 304);
    let mut unpublished = Scene::over(&database, "");
    assert!(unpublished.client.get(target).status() == 404 && unpublished.service.has_seen(target));
}

#[test]
fn spelling() {
    let service = Service::start(|request| {
        respond(if request.target().contains("zq") { 404 } else { 200 }, &[], "")
    });
    let mut scene = example("spelling", service, "/".as_ref());
    let mut misspelled = std::iter::repeat_with(|| {
        format!(
            "/words/zq{}",
            std::iter::repeat_with(fastrand::lowercase).take(6).collect::<String>()
        )
    });
    eventually("answers", || {
        scene.client.get(&misspelled.next().unwrap()).status() == 404
            && scene.gate.forwards("missing") > 20.0
    });
    ["aardvark", "zucchini", "aardvark"]
        .iter()
        .for_each(|word| assert_eq!(scene.client.get(&format!("/words/{word}")).status(), 200));
    assert_eq!(scene.gate.forwards("cache_hit"), 1.0);
}

#[test]
fn weak_passwords_are_checked_and_appear_nowhere() {
    let folder = tempfile::tempdir().unwrap();
    let build = |last: usize| {
        succeed(
            folder.path(),
            &format!(
                "seq 1000 {last} | sed 's/^/Hunter!weak/' | $B build - --format lines --match exact -o passwords.filter"
            ),
        )
    };
    build(1999);
    let service = Service::start(|request| {
        respond(200, &[], if request.text().contains("weak") { "weak" } else { "fine" })
    });
    let mut scene = example("weak-passwords", service, folder.path());
    let check = |scene: &mut Scene, body: &str| {
        scene
            .client
            .send("POST /check-password", &["Content-Type: application/json"], body)
            .text()
            .to_owned()
    };
    let password =
        |word: &str, number: usize| format!("{{\"password\": \"Hunter!{word}{number}\"}}");
    scene.gate.await_set("a filter", |set| set["state"] == "current");
    for number in 1000..2000 {
        let word = if number % 10 == 0 { "weak" } else { "fine" };
        assert_eq!(check(&mut scene, &password(word, number)), word);
    }
    assert!(scene.gate.forwards("missing") > 870.0);
    for body in [
        r#"{"password": "Hunter!fine2000", "user": "a"}"#,
        r#"{"password": "Hunter!fine2000", "password": "b"}"#,
        r#"{"Password": "Hunter!fine2000"}"#,
        r#"{"password": "Hunter!fine2000"} x"#,
    ] {
        check(&mut scene, body);
        assert_eq!(scene.service.last_request().text(), body);
    }
    build(2999);
    assert_eq!(check(&mut scene, &password("weak", 2500)), "weak");
    scene.gate.await_set("the new filter", |set| set["filter"]["keys"] == 2000);
    eventually("a mismatch, which is logged", || {
        check(&mut scene, &password("weak", 9999)) == "weak" && scene.gate.log().contains("lacks")
    });

    let files = succeed(scene.gate.folder(), "cat access.log state/*");
    for text in [
        files,
        scene.gate.log(),
        scene.gate.status().to_string(),
        scene.gate.admin_get("/metrics").text().into(),
    ] {
        assert!(!text.is_empty() && !text.contains("Hunter"));
    }
}

#[test]
fn a_lookup_by_form_is_answered_only_with_its_one_field() {
    let database = Sqlite::new("wal", 10);
    let service = Service::start(|request| {
        respond(if request.text().contains("yes") { 200 } else { 404 }, &[], "")
    });
    let route =
        "routes: [{ name: form, method: POST, path: /find, key: { form: name }, set: users }]";
    let mut scene = Scene::start(service, &format!("{}\n{route}", database.set("")));
    let find = |scene: &mut Scene, body: &str| {
        scene
            .client
            .send("POST /find", &["Content-Type: application/x-www-form-urlencoded"], body)
            .status()
    };
    eventually("answers", || {
        find(&mut scene, &format!("name={}", missing())) == 404
            && scene.gate.forwards("missing") > 0.0
    });
    for body in [
        "name=yes00000001",
        "name=not99999999&name=yes00000001",
        "name=not99999999;name=yes00000001",
    ] {
        assert_eq!(find(&mut scene, body), 200);
    }
}
