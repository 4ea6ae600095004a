//! A list gives the same keys however its bytes arrive, and none that is empty or spans lines.
#![no_main]

use std::io::{self, Read};

use bloomgate::source::list::{Format, Reading};

struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(3).read(buffer)
    }
}

fn keys(reading: &Reading, input: impl Read) -> Option<Vec<String>> {
    let mut keys = Vec::new();
    reading.read(input, &mut |key| keys.push(key.to_owned())).ok().map(|_| keys)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Decompression is a library's work, and can make megabytes of a few bytes.
    let [choice, list @ ..] = bytes else { return };
    if matches!(list, [0x1f, 0x8b, ..] | [0x28, 0xb5, ..] | [_, 0x2a, 0x4d, ..]) {
        return;
    }
    let reading = Reading {
        format: [None, Some(Format::Lines), Some(Format::Csv), Some(Format::Jsonl)]
            [usize::from(choice & 3)],
        column: [None, Some("name"), Some("2"), Some("/a/*/name")][usize::from(choice >> 2 & 3)]
            .map(Into::into),
        ..Reading::default()
    };
    let whole = keys(&reading, list);
    assert!(whole.iter().flatten().all(|key| !key.is_empty() && !key.contains(['\n', '\r'])));
    assert_eq!(whole, keys(&reading, Trickle(list)));
});
