//! The bare filters beside `fastbloom` at the same rate, and a bare scan of a SQLite table.
//!
//! `filters KEYS` times the filters; `filters DATABASE` times the scan.

use std::time::Instant;

use bloomgate::filter::{Filter, Kind, Layout, Seeds};

const RATE: f64 = 0.001;
const LOOKUPS: u64 = 5_000_000;

fn key(number: u64) -> [u8; 16] {
    u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).to_le_bytes()
}

fn report(name: &str, keys: u64, bits: u64, insert: Instant, may_contain: impl Fn(&[u8]) -> bool) {
    let (insert, started) = (insert.elapsed().as_nanos() as u64 / keys, Instant::now());
    let passed = (keys..keys + LOOKUPS).filter(|number| may_contain(&key(*number))).count();
    let (lookup, rate) =
        (started.elapsed().as_nanos() as u64 / LOOKUPS, 100.0 * passed as f64 / LOOKUPS as f64);
    println!(
        "| {name} | {keys} | {:.1} | {rate:.3}% | {insert} | {lookup} |",
        bits as f64 / keys as f64
    );
}

fn main() -> anyhow::Result<()> {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let Ok(keys) = argument.parse::<u64>() else { return scan(&argument) };
    for kind in [Kind::Bloom, Kind::Cuckoo, Kind::Counting] {
        let (layout, started) = (Layout::for_capacity(kind, keys, RATE), Instant::now());
        let filter = Filter::new(layout, Seeds::random())?;
        for first in (0..keys).step_by(64) {
            filter.writer().insert(&std::array::from_fn::<_, 64, _>(|offset| {
                filter.hash(&key(first + offset as u64))
            }));
        }
        report(&format!("{kind:?}"), keys, layout.size_bytes() * 8, started, |key| {
            filter.may_contain(filter.hash(key))
        });
    }
    let (started, mut peer) = (
        Instant::now(),
        fastbloom::BloomFilter::with_false_pos(RATE).expected_items(keys as usize),
    );
    (0..keys).for_each(|number| _ = peer.insert(&key(number)[..]));
    report("fastbloom", keys, peer.num_bits() as u64, started, |key| peer.contains(key));
    Ok(())
}

fn scan(path: &str) -> anyhow::Result<()> {
    let (connection, started) = (rusqlite::Connection::open(path)?, Instant::now());
    let mut statement = connection.prepare("SELECT name FROM users")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        std::hint::black_box(row.get_ref(0)?);
    }
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
