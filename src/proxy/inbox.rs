//! Bytes that have been read from a connection and not yet used.

use std::io;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const SMALLEST_READ: usize = 2048;
const LARGEST_READ: usize = 128 * 1024;

#[derive(Default)]
pub struct Inbox {
    pub bytes: BytesMut,
    /// Grows while reads fill the buffer, so that only busy connections hold much memory.
    read_size: usize,
}

impl Inbox {
    pub fn consume(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    /// Says whether there was more to read. Nothing is lost if the future is dropped.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        self.bytes.reserve(self.read_size.max(SMALLEST_READ));
        let count = stream.read_buf(&mut self.bytes).await?;
        if self.bytes.len() == self.bytes.capacity() {
            self.read_size = (count * 4).min(LARGEST_READ);
        }
        Ok(count > 0)
    }
}
