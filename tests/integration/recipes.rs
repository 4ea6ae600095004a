//! Real applications behind the configs that `init --app` writes.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use regex::Regex;

use crate::commands::succeed;
use crate::harness::*;

const BROWSER: [&str; 4] = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) Chrome/140.0",
    "Accept: text/html,*/*;q=0.8",
    "Accept-Encoding: gzip, br",
    "Cookie: _ga=GA1.1.1",
];

fn guard(application: &Daemon, options: &str) -> Gate {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "$B init {options} --enforce --upstream http://127.0.0.1:{} --listen 127.0.0.1:0 --admin 127.0.0.1:0",
        application.port
    );
    succeed(folder.path(), &script);
    let yaml = std::fs::read_to_string(folder.path().join("bloomgate.yaml")).unwrap();
    Gate::start(&format!("explain_header: true\n{yaml}"))
}

/// Follows every link and redirect from these targets, and returns how many there were.
fn assert_same_statuses(application: &Daemon, gate: &Gate, starts: &[&str]) -> usize {
    let link = Regex::new(r#"(?:http://api\.test|href=["'])(/[^\s"'<>#\\]*)"#).unwrap();
    let (address, mut guarded) = (([127, 0, 0, 1], application.port).into(), gate.client());
    let mut waiting: Vec<String> = starts.iter().map(|target| target.to_string()).collect();
    let mut seen = BTreeSet::new();
    while let Some(target) = waiting.pop() {
        if target.starts_with("/wp-json")
            || target.starts_with("//")
            || !seen.insert(target.clone())
        {
            continue;
        }
        let response = Client::new(address).get(&target);
        assert_eq!(guarded.get(&target).status(), response.status(), "{target}");
        let text = format!(
            "{} {}",
            response.header("location").unwrap_or_default(),
            String::from_utf8_lossy(&response.body)
        );
        waiting.extend(link.captures_iter(&text).map(|found| found[1].to_owned()));
    }
    seen.len()
}

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/wordpress/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn wordpress() {
    let (database, mut site) = (Mariadb::new(0), Daemon::new("KILL"));
    run(&mut site.command(
        "cp -rL /usr/share/wordpress www || test -d www; cp -rL /var/lib/wordpress/wp-content www",
    ));
    let settings = std::fs::read_to_string(fixture("wp-config.php")).unwrap();
    std::fs::write(
        site.path("www/wp-config.php"),
        settings.replace("DATABASE_PORT", &database.daemon.port.to_string()),
    )
    .unwrap();
    std::fs::copy(fixture("router.php"), site.path("router.php")).unwrap();
    let php = |script| {
        let mut php = Command::new("php");
        php.arg(fixture(script)).current_dir(site.path("www"));
        php
    };
    run(&mut php("install.php"));
    let mut editor =
        php("editor.php").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut orders, mut receipts) =
        (editor.stdin.take().unwrap(), BufReader::new(editor.stdout.take().unwrap()).lines());
    let mut publish = move |slug: &str, old_slug: &str| {
        writeln!(orders, "{slug} {old_slug}").unwrap();
        assert_eq!(receipts.next().unwrap().unwrap(), slug);
    };
    site.start("php -S 127.0.0.1:$PORT -t www router.php");
    ["first-story", "old-headline"].into_iter().for_each(|slug| publish(slug, ""));
    publish("new-headline", "old-headline");
    let url = format!("mysql://admin:s3cret@127.0.0.1:{}/app", database.daemon.port);
    let gate = guard(
        &site,
        &format!("--app wordpress --database {url} --directory {}", site.path("www").display()),
    );

    let (mut client, mut random) = (gate.client(), fastrand::Rng::with_seed(3));
    let mut is_spared = move || {
        let name: String = (0..random.usize(5..12)).map(|_| random.lowercase()).collect();
        let shapes = ["/*/", "/*", "/*.php", "/*.zip", "/.*", "/wp-content/plugins/*/readme.txt"];
        let shape = random.choice(shapes).unwrap();
        let headers: &[&str] = if shape == "/*/" { &BROWSER } else { &["User-Agent: scanner"] };
        client.send(&format!("GET {}", shape.replace('*', &name)), headers, "").is_local()
    };
    (0..1000).for_each(|_| _ = is_spared());
    let starts = [
        "/",
        "/wp-sitemap.xml",
        "/robots.txt",
        "/feed",
        "/old-headline/",
        "/first-st",
        "/login",
        "/wp-admin",
        "/readme.html",
    ];
    assert!(assert_same_statuses(&site, &gate, &starts) > 30);

    // The absent page lists the latest posts, so it is learned anew after each of these.
    let mut spared = 0;
    for number in 0..2 {
        publish(&format!("news-{number}-a"), "");
        spared += (0..3000).filter(|_| is_spared()).count();
    }
    println!("spared {spared} of 6000");
    assert!(spared >= 5700, "{spared}: {}", gate.status());

    let mut client = gate.client();
    for number in 0..500 {
        let (slug, old) = (format!("story-{number}-a"), format!("story-{}-a", number - 1));
        publish(&slug, if number % 2 == 1 { &old } else { "" });
        let response = client.send(&format!("HEAD /{slug}/"), &[], "");
        assert!(
            response.status() == 200
                && ["maybe", "stale", "slow_source"].contains(&response.reason()),
            "{slug}: {response:?}"
        );
    }
    drop(publish);
    editor.wait().unwrap();
}

#[test]
fn pypiserver() {
    let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/target/pypiserver/bin");
    let mut index = Daemon::new("KILL");
    let packages = index.path("packages");
    std::fs::create_dir(&packages).unwrap();
    let publish = |name: &str| {
        std::fs::write(packages.join(format!("{name}-1.0-py3-none-any.whl")), "").unwrap()
    };
    ["first_tool", "Dotted.Name"].into_iter().for_each(publish);
    index.start_as_ourselves(&format!(
        "{tools}/pypi-server run -i 127.0.0.1 -p $PORT --disable-fallback -a . -P . packages"
    ));
    let gate = guard(&index, &format!("--app pypiserver --directory {}", packages.display()));

    let ask_with = |client: &str| {
        let command = match client {
            "pip" => "pip download --isolated --disable-pip-version-check --no-cache-dir",
            _ => "uv pip install --no-config --no-cache --dry-run --target .",
        };
        let script = format!(
            "PATH={tools}:$PATH; ! {command} --index-url http://{}/simple/ {}",
            gate.address,
            missing()
        );
        succeed(index.folder.path(), &script);
    };
    let mut client = gate.client();
    let mut is_spared = move || client.get(&format!("/simple/{}/", missing())).is_local();
    (0..1000).for_each(|_| _ = is_spared());
    for name in ["uv", "pip"] {
        let before = gate.forwards("missing");
        (0..30)
            .take_while(|_| gate.forwards("missing") < before + 3.0)
            .for_each(|_| ask_with(name));
        assert!(gate.forwards("missing") >= before + 3.0, "{name}: {}", gate.status());
    }
    let starts = [
        "/",
        "/simple",
        "/simple/first-tool/",
        "/simple/First_Tool/",
        "/simple/dotted-name/",
        "/simple/dotted-name",
    ];
    assert!(assert_same_statuses(&index, &gate, &starts) > 8);

    let (mut client, mut spared) = (gate.client(), 0);
    for number in 0..500 {
        publish(&format!("tool_{number}x"));
        assert_eq!(client.get(&format!("/simple/tool-{number}x/")).status(), 200);
        spared += usize::from(is_spared());
    }
    assert!(spared >= 475, "{spared}: {}", gate.status());
}
