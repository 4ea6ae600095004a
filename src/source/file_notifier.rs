//! Says, more cheaply than `stat`, that some files have been neither written nor replaced.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::shared::shared;
pub(super) use system::is_local;
#[cfg(target_os = "linux")]
pub(super) use system::{LOCAL, visit_way_to};

pub struct FileNotifier {
    paths: Vec<PathBuf>,
    /// All the sets on these files share it.
    watcher: Arc<Mutex<Watcher>>,
    seen: u64,
}

#[derive(Default)]
struct Watcher {
    /// Without it, every check reports an event, and the caller looks for itself.
    notifier: Option<system::Notifier>,
    events: u64,
}

impl FileNotifier {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        let mut own = Self { watcher: shared(&format!("{paths:?}")), paths, seen: 0 };
        // Closing a notifier takes the kernel milliseconds, which a simulation cannot afford.
        #[cfg(test)]
        if crate::clock::virtual_time::read_calendar().is_some() {
            return own;
        }
        own.has_event();
        if let watcher @ Watcher { notifier: None, .. } = &mut *own.watcher.lock() {
            watcher.notifier = system::Notifier::new(&own.paths).ok();
        }
        own
    }

    /// False only if nothing has happened since the last call, or since `new`.
    ///
    /// The kernel queues an event before the call that caused it returns. It reports neither
    /// mounts nor writes through a memory map.
    pub fn has_event(&mut self) -> bool {
        let watcher = &mut *self.watcher.lock();
        let taken = watcher.notifier.as_mut().and_then(|own| own.take_events(&self.paths).ok());
        if taken.is_none() {
            watcher.notifier = None;
        }
        watcher.events += u64::from(taken != Some(false));
        std::mem::replace(&mut self.seen, watcher.events) != watcher.events
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::path::{Path, PathBuf};

    use inotify::{EventMask, Inotify, WatchMask};
    use nix::sys::statfs::{self, FsType};

    /// On others, such as NFS or a virtual machine's share, a file can change unannounced.
    pub const LOCAL: [FsType; 6] = [
        statfs::EXT4_SUPER_MAGIC,
        statfs::XFS_SUPER_MAGIC,
        statfs::BTRFS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        statfs::F2FS_SUPER_MAGIC,
        ZFS,
    ];
    const ZFS: FsType = FsType(0x2fc1_2fc1);
    const MAX_LINKS: u32 = 40;

    pub fn is_local(path: &Path) -> bool {
        statfs::statfs(path).is_ok_and(|system| LOCAL.contains(&system.filesystem_type()))
    }

    pub struct Notifier(Inotify);

    impl Notifier {
        pub fn new(paths: &[PathBuf]) -> io::Result<Self> {
            let notifier = Self(Inotify::init()?);
            for path in paths {
                if !is_local(path) {
                    return Err(io::ErrorKind::Unsupported.into());
                }
                notifier.watch_way_to(path)?;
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
                paths.iter().try_for_each(|path| self.watch_way_to(path))?;
            }
            Ok(any)
        }

        fn watch_way_to(&self, path: &Path) -> io::Result<()> {
            visit_way_to(path, &mut |step| {
                let mut mask = WatchMask::MOVE_SELF
                    | WatchMask::DELETE_SELF
                    | WatchMask::DONT_FOLLOW
                    | WatchMask::MASK_ADD;
                // `ATTRIB` includes the loss of a name. On a folder, these would report its files.
                mask.set(WatchMask::MODIFY | WatchMask::ATTRIB, !step.symlink_metadata()?.is_dir());
                self.0.watches().add(step, mask).map(drop)
            })
        }
    }

    /// Visits the path, and every folder and link on the way to it.
    pub fn visit_way_to(
        path: &Path,
        visit: &mut dyn FnMut(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut paths, mut links) = (vec![path.to_owned()], 0);
        while let Some(path) = paths.pop() {
            let steps: Vec<_> = path.ancestors().collect();
            for step in steps.iter().rev() {
                visit(step)?;
                if step.is_symlink() {
                    links += 1;
                    paths.push(step.with_file_name("").join(step.read_link()?));
                }
                if links > MAX_LINKS {
                    return Err(io::ErrorKind::Unsupported.into());
                }
            }
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::path::PathBuf;

    pub enum Notifier {}

    pub fn is_local(_: &std::path::Path) -> bool {
        true
    }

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
            assert_eq!(notifier.has_event(), !is_local(folder.path()));
            run(change);
            assert!(notifier.has_event(), "{change}");
        }
    }
}
