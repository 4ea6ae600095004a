use super::*;

const KINDS: [Kind; 3] = [Kind::Bloom, Kind::Cuckoo, Kind::Counting];

fn empty(kind: Kind, capacity: u64, rate: f64) -> Filter {
    let seeds = Seeds::distinct([SPREAD, SPREAD << 7, !SPREAD, SPREAD.rotate_left(29)]);
    Filter::new(Layout::for_capacity(kind, capacity, rate), seeds).unwrap()
}

fn hashes(filter: &Filter, prefix: &str, count: u64) -> Vec<KeyHash> {
    (0..count).map(|n| filter.hash(format!("{prefix}{n}").as_bytes())).collect()
}

fn maybe_ratio(filter: &Filter, hashes: &[KeyHash]) -> f64 {
    hashes.iter().filter(|hash| filter.may_contain(**hash)).count() as f64 / hashes.len() as f64
}

#[test]
fn meets_its_rate_at_capacity_and_knows_it() {
    let strangers = hashes(&empty(Kind::Bloom, 1, 0.1), "stranger", 1_000_000);
    for kind in KINDS {
        for rate in [0.1, 0.01, 0.001] {
            let filter = empty(kind, 100_000, rate);
            let members = hashes(&filter, "member", 100_000);
            filter.writer().insert(&members);
            assert_eq!(maybe_ratio(&filter, &members), 1.0);
            let measured = maybe_ratio(&filter, &strangers);
            let estimated = filter.occupancy().false_positive_ratio;
            let bits = filter.layout.size_bytes() as f64 * 8.0 / 100_000.0;
            println!("{kind:?} {rate}: measured {measured}, estimated {estimated}, {bits} bits");
            assert!(measured <= rate * 1.2, "{kind:?} at {rate}: {measured}");
            assert!((0.75..1.25).contains(&(measured / estimated)), "{kind:?}: {estimated}");
        }
    }
}

#[test]
fn a_bloom_filter_needs_at_most_16_bits_a_key_for_one_in_a_thousand() {
    for keys in [10_000, 1_000_000, 10_000_000_000] {
        assert!(Layout::for_capacity(Kind::Bloom, keys, 0.001).size_bytes() * 8 <= 16 * keys);
    }
}

#[test]
fn addresses_lines_beyond_32_bits() {
    assert_eq!(scale(u64::MAX, 1 << 40), (1 << 40) - 1);
}

#[test]
fn holds_no_key_or_one() {
    for kind in KINDS {
        let filter = empty(kind, 0, 0.001);
        let keys = hashes(&filter, "key", 100);
        assert_eq!(maybe_ratio(&filter, &keys), 0.0);
        filter.writer().insert(&keys[..1]);
        assert!(filter.may_contain(keys[0]));
        assert_eq!(maybe_ratio(&filter, &keys[1..]), 0.0);
    }
}

#[test]
fn a_memory_limit_lowers_the_capacity_in_step() {
    let layout = Layout::for_capacity(Kind::Bloom, 1_000_000, 0.001);
    let halved = layout.within(layout.size_bytes() / 2);
    assert!(halved.size_bytes() <= layout.size_bytes() / 2);
    assert!((499_000..=500_000).contains(&halved.capacity));
    assert_eq!(layout.within(u64::MAX), layout);
}

#[test]
fn loses_no_key_to_overfilling_or_to_removals_of_strangers() {
    for kind in KINDS {
        for members in [5_000, 50_000] {
            let filter = empty(kind, 5_000, 0.001);
            let members = hashes(&filter, "member", members);
            filter.writer().insert(&members);
            hashes(&filter, "stranger", 100_000)
                .into_iter()
                .for_each(|hash| filter.writer().remove(hash));
            assert_eq!(maybe_ratio(&filter, &members), 1.0, "{kind:?}");
        }
    }
}

#[test]
fn forgets_removed_keys_and_keeps_the_rest() {
    for kind in [Kind::Cuckoo, Kind::Counting] {
        let filter = empty(kind, 20_000, 0.001);
        let keys = hashes(&filter, "member", 20_000);
        filter.writer().insert(&keys);
        let (removed, kept) = keys.split_at(10_000);
        removed.iter().for_each(|hash| filter.writer().remove(*hash));
        assert_eq!(maybe_ratio(&filter, kept), 1.0);
        assert!(maybe_ratio(&filter, removed) < 0.01);
        assert_eq!(filter.keys(), 10_000);
    }
}

#[test]
fn agrees_with_a_multiset_under_random_duplicates_and_removals() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let filter = empty(KINDS[seed as usize % 3], 200, 0.01);
        let universe = hashes(&filter, "key", random.u64(1..300));
        let mut held = Vec::new();
        for _ in 0..600 {
            if held.is_empty() || random.u8(..10) < 6 {
                held.push(universe[random.usize(..universe.len())]);
                filter.writer().insert(&held[held.len() - 1..]);
            } else {
                filter.writer().remove(held.swap_remove(random.usize(..held.len())));
            }
            assert!(held.iter().all(|hash| filter.may_contain(*hash)), "seed {seed}");
        }
    }
}

#[test]
fn a_reader_never_misses_a_cuckoo_entry_on_the_move() {
    let filter = empty(Kind::Cuckoo, 50, 0.001);
    let members = hashes(&filter, "member", 20);
    let flood = hashes(&filter, "flood", 44);
    filter.writer().insert(&members);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            // Straight to the table, which stays so full that most insertions move entries.
            flood.iter().for_each(|hash| filter.cuckoo().insert(hash.0));
            for hash in flood.iter().cycle().take(300_000) {
                filter.cuckoo().remove(hash.0);
                filter.cuckoo().insert(hash.0);
            }
        });
        while !writer.is_finished() {
            assert_eq!(maybe_ratio(&filter, &members), 1.0);
        }
    });
}

#[test]
fn writers_on_several_threads_lose_no_key() {
    for kind in [Kind::Bloom, Kind::Cuckoo, Kind::Counting] {
        let filter =
            Filter::new(Layout::for_capacity(kind, 40_000, 0.01), Seeds::random()).unwrap();
        let members = hashes(&filter, "member", 40_000);
        std::thread::scope(|scope| {
            for share in members.chunks(10_000) {
                scope.spawn(|| share.chunks(50).for_each(|batch| filter.writer().insert(batch)));
            }
        });
        assert!(members.iter().all(|hash| filter.may_contain(*hash)), "{kind:?}");
    }
}
