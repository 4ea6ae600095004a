//! One line of JSON for each request. Lines are dropped rather than ever making a request wait.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::decide::Reason;
use crate::message::Request;

const MAX_QUEUED_LINES: usize = 16_384;
const MAX_PATH_BYTES: usize = 1024;

pub struct AccessLog {
    writer: NonBlocking,
    _flush_on_drop: WorkerGuard,
}

impl AccessLog {
    /// `-` is standard output.
    pub fn open(path: &Path) -> io::Result<Self> {
        let builder =
            NonBlockingBuilder::default().lossy(true).buffered_lines_limit(MAX_QUEUED_LINES);
        let (writer, _flush_on_drop) = match path.file_name() == Some("-".as_ref()) {
            true => builder.finish(io::stdout()),
            false => builder.finish(io::BufWriter::new(
                OpenOptions::new().append(true).create(true).mode(0o640).open(path)?,
            )),
        };
        Ok(Self { writer, _flush_on_drop })
    }

    /// Leaves out the query, which often holds a token.
    pub(super) fn record(&self, request: &Request, status: u16, reason: Reason, took: Duration) {
        let path = request.path_and_query().0;
        let line = serde_json::json!({
            "time": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            "client": request.client,
            "method": &request.method[..request.method.floor_char_boundary(32)],
            "path": &path[..path.floor_char_boundary(MAX_PATH_BYTES)],
            "status": status,
            "outcome": reason.outcome().label(),
            "reason": reason,
            "seconds": took.as_secs_f64(),
        });
        self.writer.clone().write_all(format!("{line}\n").as_bytes()).ok();
    }
}
