//! All access to files and to the wall clock, behind a trait, so that the simulated disk runs the
//! same code that users run.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use crate::sys::Runtime;

/// A machine's file system, wall clock and randomness. Each method is about one system call;
/// retries and error context belong to [`Directory`](super::Directory) and [`File`](super::File).
pub(crate) trait Storage: Send + Sync {
    /// Creates a directory and its missing parents.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// The entries of `dir` that are not directories, and whose names are UTF-8 and start with `prefix`.
    fn list(&self, dir: Dir, prefix: &str) -> io::Result<Vec<String>>;
    /// The size of the file system that holds `dir`, and what an ordinary user can still take of it.
    fn space(&self, dir: &Path) -> io::Result<Space>;
    /// Makes the creations, renames and removals in `dir` durable.
    fn sync_dir(&self, dir: Dir) -> io::Result<()>;
    /// Opens a regular file, and refuses a link.
    fn open(&self, dir: Dir, name: &str, access: Access) -> io::Result<Box<dyn RawFile>>;
    /// Creates a file for reading and writing. It fails if the name is taken.
    fn create(&self, dir: Dir, name: &str, with: Permissions) -> io::Result<Box<dyn RawFile>>;
    fn rename(&self, dir: Dir, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, dir: Dir, name: &str) -> io::Result<()>;
    /// Of a file. It does not follow a link.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// Of the file or directory that `path` leads to.
    fn id_of(&self, path: &Path) -> io::Result<FileId>;
    /// `None` if someone else holds the lock.
    fn try_lock(&self, path: &Path, mode: LockMode) -> io::Result<Option<Lock>>;

    /// Fails unless [`RawFile::map`] is known to be safe for the files in `dir`.
    fn check_can_map(&self, dir: &Path) -> io::Result<()>;

    fn wall_clock(&self) -> SystemTime;
    fn random(&self, bytes: &mut [u8]) -> io::Result<()>;
    fn runtime(&self) -> Arc<Runtime>;
}

/// An open file. Reads and writes may be short or interrupted.
pub(crate) trait RawFile: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize>;
    fn len(&self) -> io::Result<u64>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Makes the bytes and the length durable.
    fn sync(&self) -> io::Result<()>;

    // The defaults below are for a system that has no such call.

    /// Asks that reads from `offset` on come from the disk, not from cached pages.
    fn drop_cache(&self, _offset: u64) -> io::Result<()> {
        Ok(())
    }
    /// Asks that each block near `offset` is from now on read by itself. Otherwise one bad block may
    /// fail the reads of all that share its page in the cache.
    fn read_blocks_singly(&self, _offset: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Has the available space fall now, and by just so much, for appends within `bytes`. XFS would
    /// otherwise set aside up to the file's length again, and btrfs would count them only once they are
    /// written back. The length does not change.
    fn allocate_exactly(&self, _bytes: Range<u64>) -> io::Result<()> {
        Ok(())
    }
    fn id(&self) -> io::Result<FileId> {
        Ok(FileId::default())
    }
    /// Takes a lock that does not stop reads or writes. It is exclusive for [`Access::Write`], and
    /// otherwise shared. `false` if someone else holds it.
    fn try_lock(&self, _access: Access) -> io::Result<bool> {
        Ok(true)
    }
    fn unlock(&self) -> io::Result<()> {
        Ok(())
    }
    /// Whether the file has no name any more.
    fn is_deleted(&self) -> io::Result<bool> {
        Ok(false)
    }
    /// Maps bytes that have been written before, so that overwriting them needs no system call.
    fn map(&self, _bytes: Range<u64>) -> io::Result<Box<dyn Mapping>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A part of a file that is mapped into memory. The file must not be truncated while it lives.
pub(crate) trait Mapping: Send {
    /// Writes `bytes` at this offset in the file. `false` if they do not all lie in the mapped part.
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> bool;
}

/// The directory that a call works in.
#[derive(Clone, Copy)]
pub(crate) struct Dir<'a> {
    pub path: &'a Path,
    /// If this is set, a call does nothing unless [`Owner::admit`] accepts the directory.
    #[cfg_attr(windows, allow(dead_code, reason = "its lock file is pinned"))]
    pub owner: Option<&'a Owner>,
}

/// What an open queue knows its directory by, since the path may come to name another one.
pub(crate) struct Owner {
    pub dir_id: FileId,
    #[cfg_attr(windows, allow(dead_code, reason = "only Unix checks the lock at each call"))]
    pub lock_name: String,
    pub lock_id: FileId,
}

#[cfg_attr(windows, allow(dead_code, reason = "its lock file is pinned"))]
impl Owner {
    /// Checks the directory and the lock file that are at the path now, if any. Without its lock
    /// file a queue may still read, but change nothing: there may soon be another owner.
    pub fn admit(&self, dir: Option<FileId>, lock: Option<FileId>, to: Access) -> io::Result<()> {
        let is_only_unlocked = lock.is_none() && dir == Some(self.dir_id);
        if lock == Some(self.lock_id) || (is_only_unlocked && to == Access::Read) {
            return Ok(());
        }
        // Not `NotFound`, which would say that a file of ours is gone.
        Err(io::Error::other("the queue's directory or lock file was moved, deleted or replaced"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId {
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stat {
    pub len: u64,
    pub permissions: Permissions,
}

/// They have no effect outside Unix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Permissions {
    pub mode: u32,
    /// The user and the group; `None` for those of the process.
    pub owner: Option<(u32, u32)>,
}

impl Default for Permissions {
    fn default() -> Self {
        Self { mode: 0o600, owner: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockMode {
    /// Exclusive, on a file that is created with these permissions if need be.
    Owner(Permissions),
    /// Keeps an owner out, on a file that exists. Writes nothing.
    Reader,
    /// On a directory, as nsqd takes it.
    ExclusiveDirectory,
    /// Keeps that mode out.
    SharedDirectory,
}

/// Holds a lock until it is dropped.
pub(crate) type Lock = Box<dyn RawLock>;

pub(crate) trait RawLock: Send + Sync {
    fn id(&self) -> FileId;
    /// Whether the file was created for this lock.
    fn is_new(&self) -> bool;
    /// Whether the system refuses to delete or move an owner's lock file while it is held.
    fn is_pinned(&self) -> bool {
        false
    }
    /// The locked file. It can be written under [`LockMode::Owner`].
    fn file(&self) -> &dyn RawFile;
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    /// Zero if the file system reports no size.
    pub total: u64,
    pub available: u64,
}
