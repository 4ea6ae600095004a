//! Says, more cheaply than `stat`, that some files have been neither written nor replaced.

use std::path::PathBuf;

pub struct FileNotifier {
    paths: Vec<PathBuf>,
    /// Without it, every check reports an event, and the caller looks for itself.
    notifier: Option<system::Notifier>,
}

impl FileNotifier {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        // Closing a notifier takes the kernel milliseconds, which a simulation cannot afford.
        #[cfg(test)]
        if crate::clock::virtual_time::read_calendar().is_some() {
            return Self { notifier: None, paths };
        }
        Self { notifier: system::Notifier::new(&paths).ok(), paths }
    }

    /// False only if nothing has happened since the last call, or since `new`.
    ///
    /// The kernel queues an event before the call that caused it returns. It reports neither
    /// mounts nor writes through a memory map.
    pub fn has_event(&mut self) -> bool {
        let has_event = self.notifier.as_mut().map(|notifier| notifier.take_events(&self.paths));
        has_event.and_then(Result::ok).unwrap_or_else(|| {
            self.notifier = None;
            true
        })
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::path::{Path, PathBuf};

    use inotify::{EventMask, Inotify, WatchMask};
    use nix::sys::statfs::{self, FsType};

    /// On others, such as NFS or a virtual machine's share, a file can change unannounced.
    const LOCAL: [FsType; 5] = [
        statfs::EXT4_SUPER_MAGIC,
        statfs::XFS_SUPER_MAGIC,
        statfs::BTRFS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        statfs::F2FS_SUPER_MAGIC,
    ];
    const MAX_LINKS: u32 = 8;

    pub struct Notifier(Inotify);

    impl Notifier {
        pub fn new(paths: &[PathBuf]) -> io::Result<Self> {
            let notifier = Self(Inotify::init()?);
            for path in paths {
                if !LOCAL.contains(&statfs::statfs(path)?.filesystem_type()) {
                    return Err(io::ErrorKind::Unsupported.into());
                }
                notifier.watch(path, MAX_LINKS)?;
            }
            Ok(notifier)
        }

        pub fn take_events(&mut self, paths: &[PathBuf]) -> io::Result<bool> {
            let (mut any, mut moved) = (false, false);
            loop {
                match self.0.read_events(&mut [0; 512]) {
                    Ok(mut events) => {
                        (any, moved) =
                            (true, moved | events.any(|event| event.mask != EventMask::MODIFY))
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                }
            }
            if moved {
                paths.iter().try_for_each(|path| self.watch(path, MAX_LINKS))?;
            }
            Ok(any)
        }

        /// Watches the file, and every folder and link on the way to it.
        fn watch(&self, path: &Path, links_left: u32) -> io::Result<()> {
            for step in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
                let kind = step.symlink_metadata()?.file_type();
                let mut mask =
                    WatchMask::MOVE_SELF | WatchMask::DELETE_SELF | WatchMask::DONT_FOLLOW;
                // `ATTRIB` includes the loss of a name. On a folder, these would report its files.
                mask.set(WatchMask::MODIFY | WatchMask::ATTRIB, !kind.is_dir());
                self.0.watches().add(step, mask)?;
                if kind.is_symlink() {
                    let links_left = links_left.checked_sub(1).ok_or(io::ErrorKind::Unsupported)?;
                    self.watch(&step.with_file_name("").join(step.read_link()?), links_left)?;
                }
            }
            Ok(())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::path::PathBuf;

    pub enum Notifier {}

    impl Notifier {
        pub fn new(_: &[PathBuf]) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn take_events(&mut self, _: &[PathBuf]) -> io::Result<bool> {
            match *self {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_change_what_a_path_holds_is_an_event() {
        for change in [
            "echo more >> v1/keys",
            "touch new && mv new v1/keys",
            "rm v1/keys",
            "mv v1 old && mv v2 v1",
            "ln -sfn v2 current",
            "ln -s v2/keys new && mv new link",
        ] {
            let folder = tempfile::tempdir().unwrap();
            let run = |script: &str| {
                let status = std::process::Command::new("sh")
                    .args(["-c", script])
                    .current_dir(&folder)
                    .status();
                assert!(status.unwrap().success());
            };
            run(
                "mkdir v1 v2 && touch v1/keys v2/keys && ln -s v1 current && ln -s current/keys link",
            );
            let mut notifier = FileNotifier::new(vec![folder.path().join("link")]);
            run("touch v1/other && cat link");
            assert_eq!(notifier.has_event(), notifier.notifier.is_none());
            run(change);
            assert!(notifier.has_event(), "{change}");
        }
    }
}
