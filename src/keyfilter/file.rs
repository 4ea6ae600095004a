//! The filter file. docs/filter-files.md specifies it.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, BufMut};

use super::KeyFilter;
use crate::filter::{Filter, Kind, Layout, OutOfMemory, Seeds};
use crate::key::{Marks, Match};

pub const FORMAT_VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"BLOOMGAT";
const HEADER_BYTES: usize = 80;
const CHECKSUM_BYTES: usize = 4;
const PIECE_BYTES: usize = 1 << 16;
const MAX_NOTE_BYTES: u64 = 1 << 20;
/// The file holds an index into each of these.
const KINDS: [Kind; 3] = [Kind::Bloom, Kind::Cuckoo, Kind::Counting];
const MATCHES: [Match; 3] = [Match::Exact, Match::CaseInsensitive, Match::Loose];
const HAS_NUMBERS: u8 = 1;
const HAS_TEXT: u8 = 2;
const TRUSTS_REMOVALS: u8 = 4;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("this is not a bloomgate filter file")]
    NotAFilter,
    #[error(
        "the file has format version {0}, and this bloomgate reads up to {FORMAT_VERSION}; upgrade it"
    )]
    Newer(u32),
    #[error("the file is damaged: {0}; build or copy it again")]
    Damaged(&'static str),
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl KeyFilter {
    /// Writers wait meanwhile. The note is kept with it, and means nothing here.
    pub fn write_to(&self, mut out: impl Write, note: &str) -> io::Result<()> {
        let _unchanging = self.filter.writer();
        let (layout, types) = (self.filter.layout(), self.types());
        let flags = [
            (types.numbers, HAS_NUMBERS),
            (types.text, HAS_TEXT),
            (self.filter.trusts_removals(), TRUSTS_REMOVALS),
        ];
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(FORMAT_VERSION);
        bytes.put_u8(KINDS.iter().take_while(|kind| **kind != layout.kind).count() as u8);
        bytes.put_u8(MATCHES.iter().take_while(|matching| **matching != self.matching).count() as u8);
        bytes.put_u8(layout.hashes() as u8);
        let flags: u8 = flags.iter().map(|(is_set, flag)| u8::from(*is_set) * flag).sum();
        bytes.put_u8(flags | self.marks().0 & Marks::FOLLOWED.0);
        let counts = [layout.capacity, self.filter.keys(), layout.size_bytes(), note.len() as u64];
        counts
            .into_iter()
            .chain(self.filter.seeds().values())
            .for_each(|number| bytes.put_u64_le(number));

        let mut checksum = crc32fast::Hasher::new();
        for word in self.filter.words() {
            bytes.put_u64_le(word.load(Relaxed));
            if bytes.len() >= PIECE_BYTES {
                checksum.update(&bytes);
                out.write_all(&bytes)?;
                bytes.clear();
            }
        }
        bytes.put_slice(note.as_bytes());
        checksum.update(&bytes);
        bytes.put_u32_le(checksum.finalize());
        out.write_all(&bytes)
    }

    pub fn load(path: &Path) -> Result<(Self, String), FileError> {
        let file = std::fs::File::open(path)?;
        Self::read_from(&file, file.metadata()?.len())
    }

    /// Returns the filter and its note. `length` keeps a damaged header from claiming memory.
    pub fn read_from(mut input: impl Read, length: u64) -> Result<(Self, String), FileError> {
        let mut checksum = crc32fast::Hasher::new();
        let mut read = |count: u64| -> io::Result<Vec<u8>> {
            let mut bytes = vec![0; count as usize];
            input.read_exact(&mut bytes)?;
            checksum.update(&bytes);
            Ok(bytes)
        };
        let (keys, note_bytes) =
            Self::from_header(&read(length.min(HEADER_BYTES as u64))?, length)?;
        {
            let (mut words, mut left) = (keys.filter.words(), keys.filter.layout().size_bytes());
            while left > 0 {
                let piece = read(left.min(PIECE_BYTES as u64))?;
                let values = piece.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
                values.zip(&mut words).for_each(|(value, word)| word.store(value, Relaxed));
                left -= piece.len() as u64;
            }
        }
        let note = String::from_utf8_lossy(&read(note_bytes)?).into();
        let mut stored = [0; CHECKSUM_BYTES];
        input.read_exact(&mut stored)?;
        match u32::from_le_bytes(stored) == checksum.finalize() {
            true => Ok((keys, note)),
            false => Err(FileError::Damaged("its checksum is wrong")),
        }
    }

    /// An empty filter of the header's dimensions, and the length of the note.
    fn from_header(header: &[u8], length: u64) -> Result<(Self, u64), FileError> {
        let mut header = header.strip_prefix(MAGIC).ok_or(FileError::NotAFilter)?;
        let version = header.try_get_u32_le().unwrap_or_default();
        if version > FORMAT_VERSION {
            return Err(FileError::Newer(version));
        }
        if header.len() < HEADER_BYTES - MAGIC.len() - size_of_val(&version) {
            return Err(FileError::Damaged("it is cut short"));
        }
        let [kind, matching, hashes, flags] = std::array::from_fn(|_| header.get_u8());
        let [capacity, keys, size_bytes, note_bytes, seeds @ ..]: [u64; 8] =
            std::array::from_fn(|_| header.get_u64_le());
        let layout = KINDS
            .get(usize::from(kind))
            .and_then(|kind| Layout::exact(*kind, capacity, size_bytes, hashes.into()));
        let (Some(layout), Some(matching), ..=MAX_NOTE_BYTES) =
            (layout, MATCHES.get(usize::from(matching)), note_bytes)
        else {
            return Err(FileError::Damaged("its header makes no sense"));
        };
        match length
            .cmp(&size_bytes.saturating_add(note_bytes + (HEADER_BYTES + CHECKSUM_BYTES) as u64))
        {
            std::cmp::Ordering::Less => return Err(FileError::Damaged("it is cut short")),
            std::cmp::Ordering::Greater => {
                return Err(FileError::Damaged("it is longer than its header says"));
            }
            std::cmp::Ordering::Equal => {}
        }
        let filter = Filter::new(layout, Seeds::distinct(seeds))?
            .with_history(keys, flags & TRUSTS_REMOVALS != 0);
        let (has_numbers, has_text) =
            ((flags & HAS_NUMBERS != 0).into(), (flags & HAS_TEXT != 0).into());
        Ok((
            Self {
                filter,
                matching: *matching,
                has_numbers,
                has_text,
                marks: (flags & Marks::FOLLOWED.0).into(),
                parents: None.into(),
            },
            note_bytes,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::StoredKey;

    const NAMES: [&str; 4] =
        ["Alice", "josé", "東京", "a-key-that-is-longer-than-thirty-two-bytes"];
    const FIXTURES: [&[u8]; 3] = [
        include_bytes!("../../tests/fixtures/bloom.v1.filter"),
        include_bytes!("../../tests/fixtures/cuckoo.v1.filter"),
        include_bytes!("../../tests/fixtures/counting.v1.filter"),
    ];

    fn read(bytes: &[u8]) -> Result<(KeyFilter, String), FileError> {
        KeyFilter::read_from(bytes, bytes.len() as u64)
    }

    #[test]
    fn version_1_is_pinned() {
        for (kind, fixture) in KINDS.into_iter().zip(FIXTURES) {
            let layout =
                Layout::exact(kind, 20, 256, if kind == Kind::Cuckoo { 0 } else { 7 }).unwrap();
            let keys = KeyFilter::new(
                Filter::new(layout, Seeds::distinct([11, 22, 33, 44])).unwrap(),
                Match::Loose,
            );
            NAMES.iter().for_each(|name| keys.insert(StoredKey::Text(name)));
            let mut written = Vec::new();
            keys.write_to(&mut written, "a note").unwrap();
            assert_eq!(written, fixture);

            let (keys, note) = read(fixture).unwrap();
            assert!(
                NAMES.iter().all(|name| keys.may_contain(&name.to_uppercase()))
                    && !keys.may_contain("bob")
            );
            assert_eq!(
                (keys.filter.keys(), keys.filter.layout(), keys.types().text, &*note),
                (4, layout, true, "a note")
            );
        }
    }

    #[test]
    fn any_cut_or_flipped_bit_is_refused() {
        let file = FIXTURES[0];
        assert!((0..file.len()).all(|length| read(&file[..length]).is_err()));
        for bit in 0..file.len() * 8 {
            let mut damaged = file.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&damaged).is_err(), "bit {bit}");
        }
        assert!(matches!(read(b"BLOOMGAT\x02\0\0\0"), Err(FileError::Newer(2))));
    }
}
