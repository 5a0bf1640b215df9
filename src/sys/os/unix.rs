//! Files on Unix.

use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

#[cfg(not(target_os = "linux"))]
pub(super) use super::list_by_path as list;
use super::{a_symbolic_link, is_contended, not_a_regular_file};
use crate::sys::logger;
use crate::sys::{Access, Dir, FileId, LockMode, Permissions, RawFile, Space, Stat};

/// Its type in `statfs`.
#[cfg(target_os = "linux")]
pub(super) const XFS: u32 = 0x5846_5342;

/// An open directory. Calls go through its descriptor, so the directory that was checked is the
/// one that is changed, whatever happens to the path meanwhile.
pub(super) struct Handle(fs::File);

impl Handle {
    pub fn open(dir: Dir, access: Access) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened = rustix::fs::open(dir.path, flags, Mode::empty()).map(fs::File::from);
        if let Some(owner) = dir.owner {
            let (dir_id, lock_id) = match &opened {
                Ok(dir) => (id_at(dir, ".")?, id_at(dir, &owner.lock_name)?),
                Err(Errno::NOENT | Errno::NOTDIR) => (None, None),
                Err(error) => return Err((*error).into()),
            };
            owner.admit(dir_id, lock_id, access)?;
        }
        Ok(Self(opened?))
    }

    pub fn sync(&self) -> io::Result<()> {
        or_plain_fsync(&self.0, self.0.sync_all())
    }

    pub fn open_file(&self, name: &str, access: Access) -> io::Result<Box<dyn RawFile>> {
        let flags = if access == Access::Read { OFlags::RDONLY } else { OFlags::RDWR };
        Ok(Box::new(open_regular(&self.0, Path::new(name), flags)?))
    }

    pub fn create(&self, name: &str, with: Permissions) -> io::Result<Box<dyn RawFile>> {
        Ok(Box::new(create_new(&self.0, Path::new(name), with)?))
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }
}

/// It allocates nothing for other queues' files, of which a directory may hold thousands.
#[cfg(target_os = "linux")]
pub(super) fn list(dir: Dir, prefix: &str) -> io::Result<Vec<String>> {
    let Handle(dir) = Handle::open(dir, Access::Read)?;
    let mut buffer = Vec::with_capacity(32 << 10);
    let mut entries = rustix::fs::RawDir::new(&dir, buffer.spare_capacity_mut());
    let mut names = Vec::new();
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name().to_str().ok();
        let Some(name) = name.filter(|name| name.starts_with(prefix)) else { continue };
        let kind = match entry.file_type() {
            FileType::Unknown => match rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                stat => FileType::from_raw_mode(stat?.st_mode),
            },
            kind => kind,
        };
        if kind != FileType::Directory {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

/// Whoever may write to the directory could otherwise make root write to any file, or wait for ever
/// at a FIFO.
fn open_regular(dir: impl AsFd, path: &Path, flags: OFlags) -> io::Result<fs::File> {
    // Opening a device can have effects of its own, so the kind is checked before it too.
    let found = rustix::fs::statat(&dir, path, AtFlags::SYMLINK_NOFOLLOW)?;
    match FileType::from_raw_mode(found.st_mode) {
        FileType::RegularFile => {}
        FileType::Symlink => return Err(a_symbolic_link()),
        _ => return Err(not_a_regular_file()),
    }
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::File::from(rustix::fs::openat(&dir, path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(not_a_regular_file()) }
}

fn create_new(dir: impl AsFd, path: &Path, with: Permissions) -> io::Result<fs::File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = fs::File::from(rustix::fs::openat(dir, path, flags, Mode::RUSR | Mode::WUSR)?);
    grant(&file, with);
    Ok(file)
}

pub(super) fn id_of(path: &Path) -> io::Result<FileId> {
    // Once a file's times have been asked for, Linux dirties its inode at the next write. That would
    // slow every `Synced` put by a third.
    #[cfg(target_os = "linux")]
    match rustix::fs::statx(CWD, path, AtFlags::empty(), rustix::fs::StatxFlags::INO) {
        Err(Errno::NOSYS) => {}
        stat => {
            let stat = stat?;
            let device = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
            return Ok(FileId { device, inode: stat.stx_ino });
        }
    }
    fs::metadata(path).map(|metadata| id_in(&metadata))
}

fn id_in(metadata: &fs::Metadata) -> FileId {
    FileId { device: metadata.dev(), inode: metadata.ino() }
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
fn id_at(dir: &fs::File, name: &str) -> io::Result<Option<FileId>> {
    match rustix::fs::statat(dir, name, AtFlags::empty()) {
        Ok(stat) => Ok(Some(FileId { device: stat.st_dev as u64, inode: stat.st_ino as u64 })),
        Err(Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Gives a new file its owner and its mode, whatever the umask is. Only root may give a file away,
/// and some file systems have no modes; the file is of use all the same.
fn grant(file: &fs::File, Permissions { mode, owner }: Permissions) {
    let chown = |(user, group)| {
        fchown(file, Some(user), Some(group)).or_else(|_| fchown(file, None, Some(group)))
    };
    let chowned = owner.map_or(Ok(()), chown);
    if let Err(error) = file.set_permissions(fs::Permissions::from_mode(mode)).and(chowned) {
        logger::info!("cannot set the owner and mode of {file:?}: {error}");
    }
}

pub(super) fn space(dir: &Path) -> io::Result<Space> {
    let stats = rustix::fs::statvfs(dir)?;
    Ok(space_of(stats.f_frsize, stats.f_blocks, stats.f_bavail))
}

/// A full XFS can report a negative number of available blocks, which arrives as a huge one.
fn space_of(block_bytes: u64, blocks: u64, available: u64) -> Space {
    let available = if available.cast_signed() < 0 { 0 } else { available };
    Space {
        total: blocks.saturating_mul(block_bytes),
        available: available.saturating_mul(block_bytes),
    }
}

pub(super) fn stat_of(metadata: &fs::Metadata) -> Stat {
    let owner = Some((metadata.uid(), metadata.gid()));
    let permissions = Permissions { mode: metadata.mode() & 0o777, owner };
    // Those of a link say nothing about who should own the queue's files.
    let permissions = if metadata.is_file() { permissions } else { Permissions::default() };
    Stat { len: metadata.len(), permissions }
}

pub(super) fn can_lock(_: &Path) -> bool {
    true
}

/// Also returns whether it has created the file.
pub(super) fn open_to_lock(path: &Path, mode: LockMode) -> io::Result<(fs::File, bool)> {
    let permissions = match mode {
        LockMode::Owner(permissions) => permissions,
        LockMode::Reader => return Ok((open_regular(CWD, path, OFlags::RDONLY)?, false)),
        LockMode::SharedDirectory | LockMode::ExclusiveDirectory => {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            return Ok((rustix::fs::open(path, flags, Mode::empty())?.into(), false));
        }
    };
    loop {
        match create_new(CWD, path, permissions) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return Ok((created?, true)),
        }
        // NFS grants an exclusive lock only on a file that is open for writing.
        match open_regular(CWD, path, OFlags::RDWR) {
            // Its owner has just deleted the queue.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => return Ok((opened?, false)),
        }
    }
}

/// On macOS the standard library uses `F_FULLFSYNC`, which SMB mounts and others do not support.
fn or_plain_fsync(file: &fs::File, synced: io::Result<()>) -> io::Result<()> {
    match synced {
        Err(error) if cfg!(target_vendor = "apple") && is_unsupported_request(&error) => {
            Ok(rustix::fs::fsync(file)?)
        }
        synced => synced,
    }
}

fn is_unsupported_request(error: &io::Error) -> bool {
    const CODES: [Errno; 4] = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL];
    Errno::from_io_error(error).is_some_and(|code| CODES.contains(&code))
}

/// The largest page of Linux's cache. It keeps a page that advice covers only in part.
#[cfg(target_os = "linux")]
const MAX_PAGE_BYTES: u64 = 2 << 20;

impl RawFile for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        // On Linux this bypasses the C library, whose cancellation point adds 3% to a put.
        Ok(rustix::io::pwrite(self, bytes, offset)?)
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        fs::File::set_len(self, len)
    }

    fn sync(&self) -> io::Result<()> {
        or_plain_fsync(self, self.sync_data())
    }

    #[cfg(target_os = "linux")]
    fn drop_cache(&self, offset: u64) -> io::Result<()> {
        let offset = offset - offset % MAX_PAGE_BYTES;
        Ok(rustix::fs::fadvise(self, offset, None, rustix::fs::Advice::DontNeed)?)
    }

    #[cfg(target_os = "linux")]
    fn read_blocks_singly(&self, offset: u64) -> io::Result<()> {
        use rustix::fs::{Advice, fadvise};
        let (start, len) = (offset - offset % MAX_PAGE_BYTES, MAX_PAGE_BYTES.try_into().ok());
        fadvise(self, 0, None, Advice::Random)?;
        Ok(fadvise(self, start, len, Advice::DontNeed)?)
    }

    #[cfg(target_os = "linux")]
    fn allocate_exactly(&self, bytes: std::ops::Range<u64>) -> io::Result<()> {
        const BTRFS: u32 = 0x9123_683E;
        if ![XFS, BTRFS].contains(&(rustix::fs::fstatfs(self)?.f_type as u32)) {
            return Ok(());
        }
        let flags = rustix::fs::FallocateFlags::KEEP_SIZE;
        Ok(rustix::fs::fallocate(self, flags, bytes.start, bytes.end - bytes.start)?)
    }

    fn id(&self) -> io::Result<FileId> {
        Ok(id_in(&self.metadata()?))
    }

    fn try_lock(&self, access: Access) -> io::Result<bool> {
        let attempt = match access {
            Access::Read => fs2::FileExt::try_lock_shared(self),
            Access::Write => fs2::FileExt::try_lock_exclusive(self),
        };
        match attempt {
            Err(error) if is_contended(&error) => Ok(false),
            attempt => attempt.map(|()| true),
        }
    }

    fn unlock(&self) -> io::Result<()> {
        fs2::FileExt::unlock(self)
    }

    fn is_deleted(&self) -> io::Result<bool> {
        Ok(self.metadata()?.nlink() == 0)
    }

    #[cfg(all(feature = "mmap", target_os = "linux"))]
    fn map(&self, bytes: std::ops::Range<u64>) -> io::Result<Box<dyn crate::sys::Mapping>> {
        Ok(Box::new(super::mapping::Pages::map(self, bytes)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_negative_number_of_available_blocks_is_no_space() {
        let available = |blocks: i64| space_of(4096, 1000, blocks.cast_unsigned()).available;
        assert_eq!([-8, -1, 0, 2].map(available), [0, 0, 0, 8192]);
    }

    #[test]
    fn only_a_refused_request_falls_back_to_a_plain_fsync() {
        let codes = [Errno::NOTSUP, Errno::NOTTY, Errno::INVAL, Errno::IO, Errno::NOSPC];
        let falls_back = codes.map(|code| is_unsupported_request(&code.into()));
        assert_eq!(falls_back, [true, true, true, false, false]);
    }
}
