//! The one door to the outside world, so that the simulated disk runs the code that users run.

mod directory;
mod file;
mod os;

use std::io;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

pub(crate) use directory::{Directory, Entry};
pub(crate) use file::File;
pub(crate) use os::Os;

/// Files, locks, clocks and the background thread. Each method is about one system call; retries
/// and error context belong to [`Directory`] and [`File`].
pub(crate) trait Storage: Send + Sync {
    /// Creates a directory and its missing parents.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// The regular files in `dir` whose names are UTF-8.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Makes the creations, renames and removals in `dir` durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn RawFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// `None` if someone else holds the lock.
    fn try_lock(&self, path: &Path, mode: LockMode) -> io::Result<Option<Lock>>;

    fn wall_clock(&self) -> SystemTime;
    /// Time that never steps, from an arbitrary start.
    fn uptime(&self) -> Duration;
    fn random(&self) -> io::Result<u128>;
    /// Starts the background worker. `None` if a test steps it instead.
    fn spawn(&self, worker: Box<dyn FnOnce() + Send>) -> io::Result<Option<JoinHandle<()>>>;
}

/// An open file. Reads and writes may be short or interrupted.
pub(crate) trait RawFile: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize>;
    fn len(&self) -> io::Result<u64>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Makes the bytes and the length durable.
    fn sync(&self) -> io::Result<()>;
    /// Asks that reads from `offset` on come from the disk, not from cached pages.
    fn drop_cache(&self, offset: u64) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// For reading and writing; fails if the name is taken.
    CreateNew,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockMode {
    /// Exclusive, on a file that is created if need be.
    Owner,
    /// Exclusive, on a file or directory that exists. Writes nothing.
    Exclusive,
    /// Keeps the other two modes out, on a file or directory that exists. Writes nothing.
    Shared,
}

/// Holds a lock until it is dropped.
pub(crate) type Lock = Box<dyn Send + Sync>;
