//! The shapes of real URLs.

use crate::harness::*;

/// The service has exactly the targets that are listed, and the set has the keys.
fn site(keys: &[&str], found: &'static [&str], route: &str) -> (Sqlite, Scene) {
    let database = Sqlite::new("wal", 0);
    keys.iter().for_each(|key| database.insert(key));
    let service = Service::start(|request| {
        respond(if found.contains(&request.target()) { 200 } else { 404 }, &[], "")
    });
    let yaml = format!("{}\nroutes: [{{ name: page, set: users, {route} }}]", database.set(""));
    (database, Scene::start(service, &yaml))
}

#[track_caller]
fn assert_spares(scene: &mut Scene, shape: &str) {
    let mut is_spared = || scene.client.get(&shape.replace('*', &missing())).is_local();
    eventually(shape, &mut is_spared);
    let spared = (0..300).filter(|_| is_spared()).count();
    assert!(spared >= 285, "{shape}: {spared}: {}", scene.gate.status());
}

#[test]
fn the_plain_alphabet_follows_the_stored_keys() {
    const FOUND: [&str; 4] = ["/p/a.b", "/p/@scope/name", "/p/sha256:00ff", "/p/Main_Page"];
    let (_database, mut scene) =
        site(&FOUND.map(|target| &target[3..]), &FOUND, "path: '/p/{*key}'");
    for shape in ["/p/b.*", "/p/@scope/*", "/p/sha256:*", "/p/Other_*"] {
        assert_spares(&mut scene, shape);
    }
    FOUND.iter().for_each(|target| assert_eq!(scene.client.get(target).reason(), "maybe"));
    for target in ["/p/x/../a.b", "/p/./a.b", "/p/x/%2e%2e/a.b", "/p/a%2", "/p/a%zz"] {
        assert!(!scene.client.get(target).is_local(), "{target}");
    }
}

#[test]
fn a_key_can_join_the_host_and_several_segments() {
    const FOUND: [&str; 3] = ["/v1/ann/r/tool", "/v2/ann/r/tool/issues/1", "/v1/ann/r/new-1"];
    let route = "path: '/*/{owner}/r/{repo}/**', key: '{host}/{owner}/{repo}', except: ['api.test/*/new-*']";
    let (database, mut scene) = site(&["api.test/ann/tool"], &FOUND, route);
    assert_spares(&mut scene, "/v1/ann/r/*");
    FOUND.iter().for_each(|target| assert_eq!(scene.client.get(target).status(), 200));
    database.insert("other.test/ann/late");
    assert_eq!(
        scene.client.send("GET /v1/ann/r/late", &["Host: Other.test:80"], "").reason(),
        "maybe"
    );
}

#[test]
fn a_trailing_slash_can_be_optional() {
    const FOUND: [&str; 2] = ["/about", "/about/"];
    let (_database, mut scene) =
        site(&["about"], &FOUND, "path: '/{key}', trailing_slash: optional");
    ["/*", "/*/"].into_iter().for_each(|shape| assert_spares(&mut scene, shape));
    FOUND.iter().for_each(|target| assert_eq!(scene.client.get(target).reason(), "maybe"));
}

#[test]
fn a_path_that_gives_two_keys_as_it_is_divided_is_forwarded() {
    const FOUND: [&str; 1] = ["/tool-2-rc1.tgz"];
    let (_database, mut scene) =
        site(&["tool/2-rc1"], &FOUND, "path: '/{name}-{version}.tgz', key_pattern: '.+'");
    assert_spares(&mut scene, "/tool-*.tgz");
    assert_eq!(scene.client.get(FOUND[0]).reason(), "odd_key");
}

#[test]
fn an_excepted_key_is_forwarded_with_a_suffix_too() {
    let (_database, mut scene) = site(&["j.doe"], &[], "path: '/{key}', except: [v2beta1]");
    assert_spares(&mut scene, "/*.json");
    assert_eq!(scene.client.get("/v2beta1.json").reason(), "excepted");
}

#[test]
fn the_host_alone_can_be_the_key() {
    let (_database, mut scene) = site(&["site/api.test"], &[], "path: '/**', key: 'site/{host}'");
    eventually("the key is looked up", || scene.client.get("/page").reason() == "maybe");
}
