//! A directory as a live source. Its keys are the relative paths of its files and folders.
//!
//! The kernel queues an event before the call that caused it returns, so reading the queue is a
//! barrier. Each folder is watched first and listed second, which leaves no gap between the two.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use inotify::{EventMask, EventOwned, Inotify, WatchMask};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::statfs::{self, FsType};
use smallvec::SmallVec;

use super::file_notifier::{LOCAL, visit_way_to};
use super::{
    Change, ChangeCheck, Cursor, Error, KeyMap, Method, Progress, Result, Scan, Source, Tracking,
};
use crate::key::StoredKey;

const SILENT_SYSTEMS: [(FsType, &str); 5] = [
    (statfs::NFS_SUPER_MAGIC, "NFS"),
    (statfs::FUSE_SUPER_MAGIC, "FUSE"),
    (statfs::SMB_SUPER_MAGIC, "SMB"),
    (FsType(0xfe53_4d42u32 as _), "SMB"),
    (statfs::PROC_SUPER_MAGIC, "procfs"),
];

const NEW_NAMES: WatchMask = WatchMask::CREATE
    .union(WatchMask::MOVED_TO)
    .union(WatchMask::ONLYDIR)
    .union(WatchMask::MASK_ADD);

const REPLACED: Error = Error::Changed("target of a link, or the directory itself,");

pub struct Directory {
    pub path: PathBuf,
    pub map: KeyMap,
}

impl Source for Directory {
    fn describe(&self) -> String {
        format!("{}{}", self.path.display(), self.map)
    }

    fn verify(&self) -> Result<()> {
        match self.path.is_dir() {
            true => require_events(&self.path),
            false => Err(Error::Setup(format!(
                "{} is not a folder; check the path under directory:",
                self.path.display()
            ))),
        }
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        self.verify()?;
        let inotify = Inotify::init().map_err(|error| explain(&self.path, &error))?;
        let queue = inotify.as_fd().try_clone_to_owned().map_err(Error::unavailable)?;
        let mut tree = Tree {
            root: self.path.clone(),
            map: self.map.clone(),
            inotify,
            folders: HashMap::default(),
            root_identity: identity(&self.path),
            ways: HashSet::default(),
            check: Arc::new(QueueCheck { queue, is_behind: false.into() }),
        };
        tree.watch_way_to(&self.path);
        tree.list(PathBuf::new(), &mut self.map.before(sink))?;
        Ok(Scan::new(tree))
    }
}

fn require_events(folder: &Path) -> Result<()> {
    let Ok(system) = statfs::statfs(folder).map(|own| own.filesystem_type()) else { return Ok(()) };
    if LOCAL.contains(&system) || system == statfs::OVERLAYFS_SUPER_MAGIC {
        return Ok(());
    }
    let name = SILENT_SYSTEMS.iter().find(|(own, _)| *own == system);
    let name =
        name.map_or(format!("a file system of type {:#x}", system.0), |(_, name)| (*name).into());
    Err(Error::Setup(format!(
        "{} is on {name}, which may not report new files; list them with a command, and use `freshness: snapshot`",
        folder.display()
    )))
}

fn explain(path: &Path, error: &io::Error) -> Error {
    let advice = match error.raw_os_error() {
        Some(nix::libc::ENOSPC) => {
            "; raise fs.inotify.max_user_watches to twice the number of folders"
        }
        Some(nix::libc::EMFILE) => "; raise fs.inotify.max_user_instances",
        _ => "",
    };
    Error::Lost(format!("cannot watch {}: {error}{advice}", path.display()))
}

/// Tells folders apart. A path that leads to none has `None`.
fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().filter(|own| own.is_dir()).map(|own| (own.dev(), own.ino()))
}

struct Tree {
    root: PathBuf,
    map: KeyMap,
    inotify: Inotify,
    /// The relative paths of each watched folder. A link or a move gives it several.
    folders: HashMap<i32, SmallVec<[PathBuf; 1]>>,
    root_identity: Option<(u64, u64)>,
    /// Each name on the way to the root or to a link's target, with the watch of its folder.
    ways: HashSet<(i32, OsString)>,
    check: Arc<QueueCheck>,
}

impl Tree {
    /// The path can lead elsewhere only once a folder on the way gains the next name anew.
    fn watch_way_to(&mut self, path: &Path) {
        let watched = visit_way_to(path, &mut |step| {
            let folder =
                step.parent().and_then(|folder| self.inotify.watches().add(folder, NEW_NAMES).ok());
            let watch = folder.map(|watch| watch.get_watch_descriptor_id());
            self.ways.extend(watch.zip(step.file_name().map(Into::into)));
            Ok(())
        });
        // A loop of links leads to no folder.
        watched.ok();
    }

    /// Passes all below the folder. Says whether any folder moved away meanwhile.
    fn list(&mut self, top: PathBuf, sink: &mut dyn FnMut(StoredKey)) -> Result<bool> {
        let (mut waiting, mut has_moved) = (vec![top], false);
        while let Some(folder) = waiting.pop() {
            let path = self.root.join(&folder);
            require_events(&path)?;
            match self.list_one(&folder, &mut waiting, sink) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    has_moved = true
                }
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && path.ends_with("lost+found") => {}
                listed => listed.map_err(|error| explain(&path, &error))?,
            }
        }
        Ok(has_moved)
    }

    fn list_one(
        &mut self,
        folder: &Path,
        waiting: &mut Vec<PathBuf>,
        sink: &mut dyn FnMut(StoredKey),
    ) -> io::Result<()> {
        let path = self.root.join(folder);
        let watch = self.inotify.watches().add(&path, NEW_NAMES)?.get_watch_descriptor_id();
        let names = self.folders.entry(watch).or_default();
        names
            .retain(|name| identity(&self.root.join(&*name)) == identity(&path) && *name != folder);
        if names.iter().any(|name| folder.starts_with(name)) {
            return Err(io::Error::other("it is a symbolic link to a folder that holds it"));
        }
        names.push(folder.into());
        let mut key = folder.join("").to_string_lossy().into_owned();
        let start = key.len();
        for entry in path.read_dir()? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            key.replace_range(start.., &name.to_string_lossy());
            sink(StoredKey::Text(&key));
            if kind.is_dir() || kind.is_symlink() && self.is_link_to_folder(entry.path()) {
                waiting.push(folder.join(&name));
            }
        }
        Ok(())
    }

    fn is_link_to_folder(&mut self, path: PathBuf) -> bool {
        let may_be = path.is_symlink() && !path.is_file();
        may_be.then(|| self.watch_way_to(&path));
        may_be && path.is_dir()
    }

    fn take_events(&mut self) -> io::Result<Vec<EventOwned>> {
        let (mut buffer, mut events) = (vec![0; 1 << 14], Vec::new());
        loop {
            match self.inotify.read_events(&mut buffer) {
                Ok(more) => events.extend(more.map(|event| event.to_owned())),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(events),
                Err(error) => return Err(error),
            }
        }
    }

    /// Says whether a folder moved away meanwhile, so that its new name is still in the queue.
    fn apply_events(&mut self, sink: &mut dyn FnMut(StoredKey)) -> Result<bool> {
        let mut has_moved = false;
        for event in self.take_events().map_err(|error| explain(&self.root, &error))? {
            let watch = event.wd.get_watch_descriptor_id();
            if event.mask.intersects(EventMask::Q_OVERFLOW | EventMask::UNMOUNT) {
                return Err(Error::Lost(
                    "the kernel has dropped events about the directory".into(),
                ));
            }
            if event.name.clone().is_some_and(|name| self.ways.contains(&(watch, name))) {
                return Err(REPLACED);
            }
            if event.mask.contains(EventMask::IGNORED) {
                self.folders.remove(&watch);
            }
            let (Some(name), Some(folders)) = (&event.name, self.folders.get(&watch)) else {
                continue;
            };
            for path in folders.iter().map(|folder| folder.join(name)).collect::<SmallVec<[_; 1]>>()
            {
                sink(StoredKey::Text(&path.to_string_lossy()));
                if event.mask.contains(EventMask::ISDIR)
                    || self.is_link_to_folder(self.root.join(&path))
                {
                    has_moved |= self.list(path, sink)?;
                }
            }
        }
        // No event tells of a mount.
        if identity(&self.root) == self.root_identity { Ok(has_moved) } else { Err(REPLACED) }
    }
}

impl Cursor for Tree {
    fn catch_up(&mut self, _: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress> {
        const MAX_ROUNDS: usize = 100;
        let map = self.map.clone();
        self.check.is_behind.store(true, SeqCst);
        for _ in 0..MAX_ROUNDS {
            if !self.apply_events(&mut |key| map.apply(Change::Added(key), apply))? {
                self.check.is_behind.store(false, SeqCst);
                return Ok(Progress::Current);
            }
        }
        Err(Error::unavailable("folders keep moving"))
    }

    fn tracking(&self) -> Tracking {
        Tracking::by(Method::FileEvents)
    }

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        Some(self.check.clone())
    }

    fn wants_prompt_scan(&self) -> bool {
        true
    }

    /// The kernel's queue holds about 16,000 events.
    fn poll_every(&self) -> Duration {
        Duration::from_millis(100)
    }
}

struct QueueCheck {
    queue: OwnedFd,
    /// Events have left the queue, and may not be in the filter yet.
    is_behind: AtomicBool,
}

impl ChangeCheck for QueueCheck {
    fn is_unchanged(&self) -> bool {
        // In this order, an event is always seen in one place or the other.
        poll(&mut [PollFd::new(self.queue.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
            && !self.is_behind.load(SeqCst)
    }
}
