//! Access to the database file through SQLite's own handle.
//!
//! We must never open the file ourselves: closing any other descriptor on it drops every POSIX
//! lock that this process holds there, after which a writer may delete the WAL under us.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ffi};

/// SQLite's handle on a connection's main file. Valid as long as that connection.
#[derive(Clone, Copy)]
struct File(*mut ffi::sqlite3_file);

// SAFETY: a `File` is used only by the thread that has its connection at the time.
unsafe impl Send for File {}

impl File {
    fn of(connection: &Connection) -> Option<Self> {
        let mut file: *mut ffi::sqlite3_file = ptr::null_mut();
        // SAFETY: the connection is open, and this control writes one pointer to its argument.
        // SQLite keeps that object alive; it has no methods if the file is not open.
        let is_open = unsafe {
            let (handle, control) = (connection.handle(), ffi::SQLITE_FCNTL_FILE_POINTER);
            ffi::sqlite3_file_control(handle, ptr::null(), control, (&raw mut file).cast());
            !file.is_null() && !(*file).pMethods.is_null()
        };
        is_open.then_some(Self(file))
    }

    fn methods(&self) -> &ffi::sqlite3_io_methods {
        // SAFETY: `of` checked both pointers, and the table of methods is static.
        unsafe { &*(*self.0).pMethods }
    }

    fn has_writer(self) -> bool {
        let mut reserved: c_int = 0;
        let Some(check) = self.methods().xCheckReservedLock else { return false };
        // SAFETY: the file is open, and the method writes one integer.
        unsafe { check(self.0, &raw mut reserved) };
        reserved != 0
    }
}

/// The file's format versions, change counter, size and free list: bytes 18 to 39.
pub type FileHeader = [u8; 22];

/// Takes no lock. An empty file reads as zeros.
pub fn file_header(connection: &Connection) -> Option<FileHeader> {
    let file = File::of(connection)?;
    let mut header = FileHeader::default();
    let length = header.len() as c_int;
    // SAFETY: the file is open, and the buffer has the length given.
    let code = unsafe { file.methods().xRead?(file.0, header.as_mut_ptr().cast(), length, 18) };
    matches!(code, ffi::SQLITE_OK | ffi::SQLITE_IOERR_SHORT_READ).then_some(header)
}

pub fn says_wal(header: &FileHeader) -> bool {
    header[1] == 2
}

/// Both copies of the WAL index's header, which every commit rewrites, and the state of checkpoints.
pub type WalHeader = [u32; 33];

/// What a [`WalHeader`] says.
#[derive(Clone, Copy, PartialEq)]
pub struct WalIndex {
    pub commits: u32,
    pub frames: u32,
    /// Every frame has it, until the WAL is restarted.
    pub salt: [u8; 8],
    /// How many frames the latest checkpoint has copied, and set out to copy.
    checkpoint: [u32; 2],
}

impl WalIndex {
    /// Returns `None` while a writer is between the two copies.
    pub fn of(header: &WalHeader) -> Option<Self> {
        let salt = [header[8], header[9]].map(u32::to_ne_bytes).as_flattened().try_into().ok()?;
        let index = Self {
            commits: header[2],
            frames: header[4],
            salt,
            checkpoint: [header[24], header[32]],
        };
        (header[..12] == header[12..24]).then_some(index)
    }

    pub fn has_checkpointed_since(&self, earlier: &Self) -> bool {
        let [copied, begun] = earlier.checkpoint;
        (self.salt, self.checkpoint) != (earlier.salt, earlier.checkpoint) || copied != begun
    }
}

/// Takes no lock and makes no system call.
///
/// Only for a connection that has already read in WAL mode: it then holds the mapping, and the
/// lock that keeps others from truncating the index.
pub fn wal_header(connection: &Connection) -> Option<WalHeader> {
    const REGION_BYTES: c_int = 32_768;
    let file = File::of(connection)?;
    let mut region = ptr::null_mut();
    // SAFETY: the file is open; this asks for the first region, without extending the index.
    let code = unsafe { file.methods().xShmMap?(file.0, 0, REGION_BYTES, 0, &raw mut region) };
    if !matches!(code, ffi::SQLITE_OK | ffi::SQLITE_READONLY) || region.is_null() {
        return None;
    }
    // SAFETY: the region is page-aligned, larger than the header, and mapped until the connection
    // closes. Other processes write to it, hence atomics; relaxed loads also work on read-only pages.
    let words = unsafe { &*region.cast::<[AtomicU32; 33]>() };
    std::sync::atomic::fence(Ordering::SeqCst);
    Some(std::array::from_fn(|index| words[index].load(Ordering::Relaxed)))
}

/// Runs a long read, but interrupts it when a rollback-journal writer would have to wait for it.
pub fn giving_way_to_writers<T>(
    connection: &mut Connection,
    read: impl FnOnce(&Connection) -> T,
) -> rusqlite::Result<T> {
    const GRACE: Duration = Duration::from_millis(5);
    const STEPS_BETWEEN_CHECKS: c_int = 20_000;
    let (file, started) = (File::of(connection), Instant::now());
    // The connection owns the handler, so the handler cannot outlive the file.
    let handler = move || started.elapsed() > GRACE && file.is_some_and(File::has_writer);
    connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(handler))?;
    let result = read(connection);
    connection.progress_handler(0, None::<fn() -> bool>)?;
    Ok(result)
}
