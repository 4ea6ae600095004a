//! Files that only their owner can read, and that appear whole or not at all.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

pub fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A temporary file beside `path`. Removes the drafts that killed processes have left there.
pub fn draft(path: &Path) -> io::Result<NamedTempFile> {
    const PREFIX: &str = ".bloomgate-draft-";
    let folder = std::path::absolute(path)?.with_file_name("");
    create_folder(&folder)?;
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        // A draft is locked before anything is written to it.
        let is_abandoned = |file: File| {
            file.metadata().is_ok_and(|file| file.len() > 0) && file.try_lock().is_ok()
        };
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && File::open(entry.path()).is_ok_and(is_abandoned)
        {
            std::fs::remove_file(entry.path()).ok();
        }
    }
    let draft = NamedTempFile::with_prefix_in(PREFIX, folder)?;
    draft.as_file().lock().ok();
    Ok(draft)
}

/// On disk under its name when this returns.
pub fn commit(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    let folder = draft.path().with_file_name("");
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_an_abandoned_draft_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, abandoned) =
            (folder.path().join("file"), folder.path().join(".bloomgate-draft-1"));
        let mut in_use = draft(&path).unwrap();
        in_use.write_all(b"x").unwrap();
        std::fs::write(&abandoned, "x").unwrap();
        draft(&path).unwrap();
        assert!(in_use.path().exists() && !abandoned.exists());
    }
}
