//! Files that only their owner can read, and that appear whole or not at all.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

pub fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A temporary file beside `path`.
pub fn draft(path: &Path) -> io::Result<NamedTempFile> {
    let folder = std::path::absolute(path)?.with_file_name("");
    create_folder(&folder)?;
    NamedTempFile::new_in(folder)
}

/// On disk under its name when this returns.
pub fn commit(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    let folder = draft.path().with_file_name("");
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}
