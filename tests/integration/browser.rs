//! The status page and the browser module, in headless Chromium and Node.

use std::process::Command;

use bloomgate::filter::{Filter, Kind, Layout, Seeds};
use bloomgate::key::{FoldBuffer, Match, StoredKey};
use bloomgate::keyfilter::KeyFilter;

use crate::harness::*;

fn node(script: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(format!("{}/web/test/{script}.mjs", env!("CARGO_MANIFEST_DIR")));
    node
}

/// With `BLOOMGATE_SCREENSHOTS` set to a folder, this also saves pictures of the page there.
#[test]
fn the_status_page_and_the_sign_up_form_work() {
    let demo = Demo::start(10_000);
    eventually("the published filter", || {
        Client::new(demo.address).get("/.well-known/bloomgate/users.filter").status() == 200
    });
    let [proxy, admin] = [demo.address, demo.admin].map(|address| format!("http://{address}"));
    println!("{}", run(node("signup").args([&proxy, "10000"])));
    run(node("status")
        .args([&admin, &proxy, &demo.token])
        .args(std::env::var_os("BLOOMGATE_SCREENSHOTS")));
}

#[test]
fn javascript_and_rust_agree() {
    let alphabet: Vec<char> =
        "abcdefgXYZ0189-_. @éÉßẞİıΣςσǅ\u{212a}\u{301}øÆłþяЯ東京한ｆ７½😀".chars().collect();
    let (mut random, folder) = (fastrand::Rng::with_seed(6), tempfile::tempdir().unwrap());
    for (matching, count) in
        [(Match::Loose, 60_000), (Match::CaseInsensitive, 20_000), (Match::Exact, 20_000)]
    {
        let keys: Vec<String> = (0..count)
            .map(|_| (0..random.usize(1..40)).map(|_| random.choice(&alphabet).unwrap()).collect())
            .collect();
        let seeds = Seeds::distinct([(); 4].map(|()| random.u64(..)));
        let filter = KeyFilter::new(
            Filter::new(Layout::for_capacity(Kind::Bloom, count / 2, 0.05), seeds).unwrap(),
            matching,
        );
        keys.iter().step_by(2).for_each(|key| filter.insert(StoredKey::Text(key)));
        let fold = |key: &str| {
            String::from_utf8(matching.fold(key, &mut FoldBuffer::new()).into()).unwrap()
        };
        let vectors: Vec<_> =
            keys.iter().map(|key| (key, filter.may_contain(key), fold(key))).collect();
        filter.write_to(std::fs::File::create(folder.path().join("filter")).unwrap(), "").unwrap();
        std::fs::write(folder.path().join("vectors"), serde_json::to_vec(&vectors).unwrap())
            .unwrap();
        run(node("vectors").args(["filter", "vectors"]).current_dir(&folder));
    }
}
