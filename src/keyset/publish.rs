//! A second, smaller filter of a set, for browsers to download.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use tracing::warn;

use super::Shared;
use crate::clock::Moment;
use crate::filter::{Filter, Kind, Layout, Seeds};
use crate::keyfilter::KeyFilter;
use crate::source::{scan_into, without_panic};

const RATE: f64 = 0.01;
const MAX_BYTES: u64 = 4 << 20;
/// Anyone can read these from the file, so they must not be the gate's own. Being fixed, they
/// give every replica the same file and tag.
const SEEDS: [u64; 4] =
    [0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344, 0xa409_3822_299f_31d0, 0x082e_fa98_ec4e_6c89];
const MIN_REST: Duration = Duration::from_secs(10);

pub struct Publication {
    pub bytes: bytes::Bytes,
    pub tag: String,
}

impl Publication {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { tag: format!("\"{:016x}\"", seahash::hash(&bytes)), bytes: bytes.into() }
    }
}

/// Scans again after the set has changed, for at most a hundredth of the time.
pub(super) fn keep_published(shared: &Weak<Shared>) {
    let (mut published_at, mut due) = (Moment::NEVER, Moment::NEVER);
    while let Some(shared) = shared.upgrade() {
        let changed = shared
            .current
            .load()
            .as_ref()
            .filter(|generation| generation.last_change() > published_at)
            .map(|generation| generation.keys.clone());
        if let (Some(keys), true) = (changed, Moment::now() >= due) {
            let started = Moment::now();
            match without_panic(|| build(&shared, &keys)) {
                Ok(publication) => {
                    shared.publication.store(Some(Arc::new(publication)));
                    published_at = started;
                }
                Err(error) => {
                    warn!(set = shared.settings.name, %error, "cannot publish the filter")
                }
            }
            due = started + MIN_REST.max(Moment::now().since(started) * 100);
        }
        drop(shared);
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn build(shared: &Shared, own: &KeyFilter) -> Result<Publication> {
    let layout =
        Layout::for_capacity(Kind::Bloom, own.filter.keys().max(100), RATE).within(MAX_BYTES);
    let keys = Arc::new(KeyFilter::new(Filter::new(layout, Seeds::distinct(SEEDS))?, own.matching));
    scan_into(keys.clone(), &*shared.source, u64::MAX, |batch| keys.filter.writer().insert(batch))?;
    let mut bytes = Vec::new();
    keys.write_to(&mut bytes, "")?;
    Ok(Publication::new(bytes))
}
