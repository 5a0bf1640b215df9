//! Files on Windows.
//!
//! Stable Rust gives no file identity here, so all files have the same one. Windows refuses to
//! rename a directory that holds an open file, which rules out most of what identity guards against.

use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

use super::not_a_regular_file;
use crate::storage::{Access, Dir, FileId, LockMode, Permissions, RawFile, Stat};

pub(super) struct Handle<'a>(&'a Path);

impl<'a> Handle<'a> {
    pub fn open(dir: Dir<'a>, access: Access) -> io::Result<Self> {
        if let Some(owner) = dir.owner {
            let id_at = |path: &Path| path.try_exists().map(|is| is.then(FileId::default));
            owner.admit(id_at(dir.path)?, id_at(&dir.path.join(&owner.lock_name))?, access)?;
        }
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
    /// Lets a directory be opened too.
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    let is_owner = matches!(mode, LockMode::Owner(_));
    let flags = if is_owner { 0 } else { FILE_FLAG_BACKUP_SEMANTICS };
    fs::File::options().read(true).write(is_owner).create(is_owner).custom_flags(flags).open(path)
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
}

impl Writable {
    fn open(path: &Path, is_new: bool) -> io::Result<Box<dyn RawFile>> {
        let file = fs::File::options().read(true).write(true).create_new(is_new).open(path)?;
        Ok(Box::new(Self { file, for_sync: fs::File::options().write(true).open(path)? }))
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
        Ok(false)
    }
}
