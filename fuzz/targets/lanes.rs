//! The fast lane against Pingora's, and the decoder of chunks against itself.
#![no_main]

use std::sync::LazyLock;

use bloomgate::proxy::framing_checks::{chunks_agree, lanes_agree};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    RUNTIME.block_on(lanes_agree(bytes));
    chunks_agree(bytes);
});
