//! Any file with a right checksum is refused, or is a filter that works and can be saved.
#![no_main]

use bloomgate::key::StoredKey;
use bloomgate::keyfilter::KeyFilter;

fn read(file: &[u8]) -> Option<KeyFilter> {
    KeyFilter::read_from(file, file.len() as u64).ok().map(|(keys, _note)| keys)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((contents, _)) = bytes.split_last_chunk::<4>() else { return };
    let Some(keys) = read(&[contents, &crc32fast::hash(contents).to_le_bytes()].concat()) else {
        return;
    };
    let names = ["ann", "bob", "José", "東京"];
    let before: Vec<String> =
        (0..50).map(|n| format!("k{n}")).filter(|key| keys.may_contain(key)).collect();
    names.iter().for_each(|name| keys.insert(StoredKey::Text(name)));
    keys.insert(StoredKey::Text("brief"));
    keys.filter.writer().remove(keys.hash("brief"));
    assert!((0.0..=1.0).contains(&keys.filter.occupancy().false_positive_ratio));

    let mut file = Vec::new();
    keys.write_to(&mut file, "").unwrap();
    let again = read(&file).unwrap();
    assert!(again.filter.is_copy_of(&keys.filter));
    assert!(before.iter().map(|key| &**key).chain(names).all(|key| again.may_contain(key)));
});
