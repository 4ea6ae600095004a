//! A file system that can really be filled, in a mount namespace of its own.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub struct SmallDisk {
    folder: TempDir,
    /// Keeps the namespace until its input is closed.
    holder: Child,
}

impl SmallDisk {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut holder = Command::new("unshare")
            .args(["-rm", "sh", "-ec", "mount -t tmpfs -o size=32m none $0; echo mounted; cat"])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(line.is_some(), "this test needs the system to allow user namespaces");
        Self { folder, holder }
    }

    /// The wrapper under which a gate sees this disk.
    pub fn wrapper(&self) -> &'static str {
        format!("nsenter -t {} -U -m --preserve-credentials --wd=.", self.holder.id()).leak()
    }

    pub fn setting(&self) -> String {
        format!("state_dir: {}", self.folder.path().display())
    }

    fn ballast(&self) -> PathBuf {
        format!("/proc/{}/root{}/ballast", self.holder.id(), self.folder.path().display()).into()
    }

    pub fn fill(&self) {
        let error = std::fs::write(self.ballast(), vec![1; 33 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    pub fn clear(&self) {
        std::fs::remove_file(self.ballast()).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.holder.wait().unwrap();
    }
}
