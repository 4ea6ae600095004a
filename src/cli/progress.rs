//! Shows on a terminal how far a long scan has come.

use indicatif::{ProgressBar, ProgressStyle};

use crate::key::StoredKey;
use crate::source::{Result, Scan, Source};

const KEYS_PER_TICK: u64 = 1 << 16;

pub struct WithProgress<'a>(pub &'a dyn Source);

impl Source for WithProgress<'_> {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn verify(&self) -> Result<()> {
        self.0.verify()
    }

    fn least_match(&self) -> Result<crate::key::Match> {
        self.0.least_match()
    }

    fn estimate_keys(&self) -> u64 {
        self.0.estimate_keys()
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        let style =
            ProgressStyle::with_template("{spinner} {human_pos} keys in {elapsed} from {wide_msg}")
                .expect("a valid template");
        let (bar, mut count) =
            (ProgressBar::no_length().with_style(style).with_message(self.describe()), 0u64);
        let scan = self.0.scan(&mut |key| {
            count += 1;
            if count.is_multiple_of(KEYS_PER_TICK) {
                bar.set_position(count);
            }
            sink(key);
        });
        bar.finish_and_clear();
        scan
    }
}
