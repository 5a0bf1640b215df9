//! Files on Windows.
//!
//! Stable Rust gives no file identity here, so all files have the same one. Instead an owner does
//! not share the right to delete its lock file. Windows then refuses to delete or move that file
//! and its directory, so neither needs to be checked.

use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

pub(super) use super::list_by_path as list;
use super::{a_symbolic_link, not_a_regular_file};
use crate::sys::{Access, Dir, FileId, LockMode, Permissions, RawFile, Space, Stat};

const FILE_SHARE_READ: u32 = 1;
const FILE_SHARE_WRITE: u32 = 2;
/// Opens a link itself, and not its target.
const FILE_FLAG_OPEN_REPARSE_POINT: u32 = 0x0020_0000;
/// Lets a directory be opened.
const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;

pub(super) struct Handle<'a>(&'a Path);

impl<'a> Handle<'a> {
    pub fn open(dir: Dir<'a>, _: Access) -> io::Result<Self> {
        Ok(Self(dir.path))
    }

    /// A flush needs a handle that may write. A file system that cannot flush a directory refuses
    /// either call, each in its own way.
    pub fn sync(&self) -> io::Result<()> {
        const ERROR_INVALID_FUNCTION: i32 = 1;
        const ERROR_ACCESS_DENIED: i32 = 5;
        const ERROR_INVALID_HANDLE: i32 = 6;
        const ERROR_NOT_SUPPORTED: i32 = 50;
        const REFUSALS: [i32; 4] = [
            ERROR_INVALID_FUNCTION,
            ERROR_ACCESS_DENIED,
            ERROR_INVALID_HANDLE,
            ERROR_NOT_SUPPORTED,
        ];
        let mut options = fs::File::options();
        options.write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
        match options.open(self.0).and_then(|dir| dir.sync_all()) {
            Err(error) if error.raw_os_error().is_some_and(|code| REFUSALS.contains(&code)) => {
                Err(io::Error::new(io::ErrorKind::Unsupported, error))
            }
            synced => synced,
        }
    }

    pub fn open_file(&self, name: &str, access: Access) -> io::Result<Box<dyn RawFile>> {
        let path = self.0.join(name);
        match access {
            Access::Read => Ok(Box::new(open_regular(fs::File::options().read(true), &path)?)),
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

fn open_regular(options: &mut fs::OpenOptions, path: &Path) -> io::Result<fs::File> {
    let flags = FILE_FLAG_OPEN_REPARSE_POINT | FILE_FLAG_BACKUP_SEMANTICS;
    let file = options.custom_flags(flags).open(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_symlink() => Err(a_symbolic_link()),
        kind if kind.is_file() => Ok(file),
        _ => Err(not_a_regular_file()),
    }
}

pub(super) fn stat_of(metadata: &fs::Metadata) -> Stat {
    Stat { len: metadata.len(), permissions: Permissions::default() }
}

pub(super) fn space(dir: &Path) -> io::Result<Space> {
    let stats = fs2::statvfs(dir)?;
    Ok(Space { total: stats.total_space(), available: stats.available_space() })
}

pub(super) fn id_of(path: &Path) -> io::Result<FileId> {
    fs::metadata(path).map(|_| FileId::default())
}

/// Windows cannot lock a directory, so nobody else holds that lock either.
pub(super) fn can_lock(path: &Path) -> bool {
    !path.is_dir()
}

/// Also returns whether it has created the file.
pub(super) fn open_to_lock(path: &Path, mode: LockMode) -> io::Result<(fs::File, bool)> {
    let mut options = fs::File::options();
    options.read(true);
    match mode {
        LockMode::Owner(_) => {
            let is_new = !path.try_exists()?;
            options.write(true).create(true).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE);
            Ok((open_regular(&mut options, path)?, is_new))
        }
        LockMode::Reader => Ok((open_regular(&mut options, path)?, false)),
        LockMode::ExclusiveDirectory | LockMode::SharedDirectory => {
            Ok((options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?, false))
        }
    }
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
}

/// Calls on one handle run one at a time. With a second handle for flushing, a put does not wait
/// behind a flush.
struct Writable {
    file: fs::File,
    for_sync: fs::File,
}

impl Writable {
    fn open(path: &Path, is_new: bool) -> io::Result<Box<dyn RawFile>> {
        let file =
            open_regular(fs::File::options().read(true).write(true).create_new(is_new), path)?;
        let for_sync = open_regular(fs::File::options().write(true), path)?;
        Ok(Box::new(Self { file, for_sync }))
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
}
