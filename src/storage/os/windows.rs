//! Files on Windows.
//!
//! Stable Rust gives no file identity here, so all files have the same one. Instead an owner does
//! not share the right to delete its lock file. Windows then refuses to delete or move that file
//! and its directory, so neither needs to be checked.

use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::not_a_regular_file;
use crate::storage::{Access, Dir, FileId, LockMode, Permissions, RawFile, Stat};

pub(super) struct Handle<'a>(&'a Path);

impl<'a> Handle<'a> {
    pub fn open(dir: Dir<'a>, _: Access) -> io::Result<Self> {
        Ok(Self(dir.path))
    }

    /// Windows documents no way to sync a directory.
    pub fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    pub fn open_file(&self, name: &str, access: Access) -> io::Result<Box<dyn RawFile>> {
        let path = self.0.join(name);
        if !fs::metadata(&path)?.is_file() {
            return Err(not_a_regular_file());
        }
        match access {
            Access::Read => Ok(Box::new(fs::File::open(path)?)),
            Access::Write => Writable::open(&path, false),
        }
    }

    pub fn create(&self, name: &str, _: Permissions) -> io::Result<Box<dyn RawFile>> {
        Writable::open(&self.0.join(name), true)
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }
}

pub(super) fn stat_of(metadata: &fs::Metadata) -> Stat {
    Stat { id: FileId::default(), len: metadata.len(), permissions: Permissions::default() }
}

/// Windows cannot lock a directory, so nobody else holds that lock either.
pub(super) fn can_lock(path: &Path) -> bool {
    !path.is_dir()
}

pub(super) fn open_to_lock(path: &Path, mode: LockMode) -> io::Result<fs::File> {
    const FILE_SHARE_READ: u32 = 1;
    const FILE_SHARE_WRITE: u32 = 2;
    /// Lets a directory be opened too.
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    let mut options = fs::File::options();
    match mode {
        LockMode::Owner(_) => {
            options.write(true).create(true).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE)
        }
        LockMode::Exclusive | LockMode::Shared => options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS),
    };
    options.read(true).open(path)
}

impl RawFile for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.seek_read(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.seek_write(bytes, offset)
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        fs::File::set_len(self, len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn drop_cache(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn is_deleted(&self) -> io::Result<bool> {
        Ok(false)
    }
}

/// Calls on one handle run one at a time. With a second handle for flushing, a put does not wait
/// behind a flush.
struct Writable {
    file: fs::File,
    for_sync: fs::File,
    path: PathBuf,
}

impl Writable {
    fn open(path: &Path, is_new: bool) -> io::Result<Box<dyn RawFile>> {
        let file = fs::File::options().read(true).write(true).create_new(is_new).open(path)?;
        let for_sync = fs::File::options().write(true).open(path)?;
        Ok(Box::new(Self { file, for_sync, path: path.into() }))
    }
}

impl RawFile for Writable {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.file.write_at(bytes, offset)
    }

    fn len(&self) -> io::Result<u64> {
        self.file.len()
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.for_sync.sync_data()
    }

    fn drop_cache(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn is_deleted(&self) -> io::Result<bool> {
        Ok(!self.path.try_exists()?)
    }
}
