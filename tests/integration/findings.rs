//! Keys that the service finds although the set lacks them, and stored keys that it fails to find.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::answers::scene;
use crate::harness::*;

#[test]
fn after_an_outage_stored_keys_are_found_at_once_and_its_page_goes() {
    let is_down = Arc::new(AtomicBool::new(true));
    let down = is_down.clone();
    let service = move |request: &Message| {
        if down.load(Relaxed) { respond(404, &[], "down") } else { directory(request) }
    };
    let (_database, mut scene) = scene(service, "");
    scene.await_answers();
    (0..200).for_each(|number| assert_eq!(scene.status_of(&stored(number / 2)), 404));
    is_down.store(false, Relaxed);
    (0..100).for_each(|number| scene.assert_finds(&stored(number)));
    assert!((0..50).all(|_| scene.client.get(&format!("/users/{}", missing())).text() != "down"));
    scene.assert_spares_misses();
}

#[test]
fn an_instance_that_lacks_a_key_denies_it_only_for_itself() {
    let turn = AtomicUsize::new(0);
    let service = move |request: &Message| match request.target() {
        "/users/yes00000001" if turn.fetch_add(1, Relaxed).is_multiple_of(2) => {
            respond(404, &["Content-Type: text/plain"], "no such key: yes00000001")
        }
        _ => directory(request),
    };
    let (_database, mut scene) = scene(service, "");
    scene.assert_spares_misses();
    assert_eq!((0..100).filter(|_| scene.status_of(&stored(1)) == 404).count(), 50);
}

#[test]
fn routes_and_redirects_that_are_spelled_with_words_are_never_denied() {
    const ROUTES: [(&str, u16); 4] =
        [("wp-admin", 302), ("wp-json", 200), ("old-headline", 301), ("hello", 301)];
    let site =
        |request: &Message| match ROUTES.iter().find(|route| route.0 == &request.target()[7..]) {
            Some((_, status)) => respond(*status, &[], ""),
            None => directory(request),
        };
    let (_database, mut scene) = scene(site, "");
    let mut random = fastrand::Rng::with_seed(1);
    let mut like = |key: &str| {
        key.chars()
            .map(|letter| if letter == '-' { letter } else { random.char('p'..='z') })
            .collect::<String>()
    };
    for (key, status) in ROUTES {
        eventually("such keys are answered", || (0..5).all(|_| scene.denies(&like(key))));
        assert_eq!([(); 3].map(|()| scene.status_of(key)), [status; 3]);
    }
    assert_eq!(scene.gate.metric("audit_mismatches_total", ""), 0.0);
    scene.assert_spares_misses();
}

#[test]
fn a_key_is_denied_only_if_every_likely_reading_of_it_is_absent() {
    let database = Sqlite::new("wal", 100);
    database.insert("Müller7");
    let route = USER_ROUTE.replace("set: users", "set: users, key_pattern: '[\\w.-]+'");
    let mut scene = Scene::start(
        Service::start(|_| respond(404, &[], "")),
        &format!("{}\n{route}", database.set("")),
    );
    let mut numbers = 1000..;
    for (key, model) in [
        ("yes00000001.json", "not0000#.json"),
        ("mueller7", "muel#"),
        ("1001-any-title", "#a-any-title"),
    ] {
        eventually("such keys are answered", || {
            (0..5).all(|_| scene.denies(&model.replace('#', &numbers.next().unwrap().to_string())))
        });
        let reason = if key.starts_with("1001") { "odd_key" } else { "maybe" };
        assert_eq!(scene.client.get(&format!("/users/{key}")).reason(), reason, "{key}");
    }
    scene.assert_spares_misses();
}

#[test]
fn a_key_that_only_the_service_has_is_denied_once_at_most_also_across_restarts() {
    let (_database, mut scene) = scene(directory, "");
    scene.await_answers();
    let repeating: Vec<String> = (0..200).map(|_| missing()).collect();
    let mut denials = [0; 2];
    for (round, signal) in ["", "", "KILL", "TERM", "", "TERM"].into_iter().enumerate() {
        for (index, key) in repeating.iter().cycle().take(600).enumerate() {
            scene.status_of(key);
            // The second key is asked for only once before each restart.
            for (own, denied) in denials.iter_mut().enumerate() {
                if own == 0 && index % 100 == 50 || own == 1 && round >= 3 && index == 599 {
                    *denied += usize::from(scene.status_of(&stored(777 + own)) == 404);
                }
            }
        }
        if !signal.is_empty() {
            scene.restart(signal, || {});
            scene.await_answers();
        }
    }
    assert!(denials.iter().all(|denied| *denied <= 1), "{denials:?}");
    scene.assert_spares_misses();
}

#[test]
fn a_suspension_a_pause_and_learned_answers_outlast_a_restart() {
    let (_database, mut scene) = scene(directory, "");
    let state = |scene: &Scene| scene.gate.status()["routes"][0]["state"].take();
    scene.await_answers();
    scene.restart("TERM", || {});
    scene.gate.await_set("a filter", |set| set["state"] == "current");
    assert!(!scene.denies(&missing()) && scene.spared(5) >= 0.8);

    let mut keys = (700..).map(stored);
    eventually("a denied key is found", || {
        let key = keys.next().unwrap();
        [(); 2].map(|()| scene.status_of(&key)) == [404, 200]
    });
    scene.gate.act("/routes/user/pause");
    scene.restart("KILL", || {});
    assert_eq!(state(&scene), "paused");
    scene.gate.act("/routes/user/resume");
    assert_eq!(state(&scene), "suspended");
    scene.assert_never_answers();
    scene.assert_spares_misses();

    let findings = scene.gate.folder().join("state/user.findings");
    scene.restart("TERM", || std::fs::write(&findings, "{").unwrap());
    assert!(findings.with_added_extension("damaged").exists());
    scene.assert_spares_misses();
}

#[test]
fn a_trial_forwards_everything_and_its_end_is_kept() {
    let (_database, mut scene) = scene(directory, "mode: trial");
    assert_eq!(scene.spared(1100), 0.0);
    let route = scene.gate.status()["routes"][0].take();
    assert_eq!(
        (&route["state"], &route["learning"]["trial_needs"]["misses"]),
        (&"trial".into(), &0.into())
    );
    // The learner's own tests let the ten minutes pass.
    let findings = scene.gate.folder().join("state/user.findings");
    scene.restart("TERM", || {
        let saved = std::fs::read_to_string(&findings).unwrap();
        std::fs::write(&findings, saved.replace("trial\":false", "trial\":true")).unwrap();
    });
    scene.assert_spares_misses();
}

#[test]
fn no_hash_of_a_key_from_a_body_is_saved_and_a_purge_removes_saved_answers() {
    let database = Sqlite::new("wal", 10);
    let route = "routes: [{ name: weak, method: POST, path: /, key: { form: word }, set: users }]";
    let mut scene = Scene::start(
        Service::start(|_| respond(404, &[], "")),
        &format!("{}\n{route}", database.set("")),
    );
    let form = ["Content-Type: application/x-www-form-urlencoded"];
    eventually("a password is denied", || {
        scene.client.send("POST /", &form, &format!("word={}", missing())).reason() == "missing"
    });
    scene.restart("TERM", || {});
    let path = scene.gate.folder().join("state/weak.answers");
    let saved = std::fs::read_to_string(&path).unwrap();
    for empty in [r#""denied_keys":[]"#, r#""first_keys":[0,0,"#, r#""last_key":null"#] {
        assert!(saved.contains(empty), "{saved}");
    }
    scene.gate.act("/routes/weak/purge");
    assert!(!path.exists());
}
