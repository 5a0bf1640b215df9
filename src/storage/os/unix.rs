//! Files on Unix.

use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::not_a_regular_file;
use crate::storage::{Access, Dir, FileId, LockMode, Permissions, RawFile, Stat};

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
        // Opening a FIFO would wait for its other end.
        let mode = rustix::fs::statat(&self.0, name, AtFlags::empty())?.st_mode;
        if !rustix::fs::FileType::from_raw_mode(mode).is_file() {
            return Err(not_a_regular_file());
        }
        let flags = if access == Access::Read { OFlags::RDONLY } else { OFlags::RDWR };
        Ok(Box::new(self.open_at(name, flags)?))
    }

    pub fn create(&self, name: &str, with: Permissions) -> io::Result<Box<dyn RawFile>> {
        let file = self.open_at(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        grant(&file, with);
        Ok(Box::new(file))
    }

    fn open_at(&self, name: &str, flags: OFlags) -> io::Result<fs::File> {
        let private = Mode::RUSR | Mode::WUSR;
        Ok(rustix::fs::openat(&self.0, name, flags | OFlags::CLOEXEC, private)?.into())
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }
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
        log::info!("cannot set the owner and mode of {file:?}: {error}");
    }
}

pub(super) fn stat_of(metadata: &fs::Metadata) -> Stat {
    let owner = Some((metadata.uid(), metadata.gid()));
    Stat {
        id: FileId { device: metadata.dev(), inode: metadata.ino() },
        len: metadata.len(),
        permissions: Permissions { mode: metadata.mode() & 0o777, owner },
    }
}

pub(super) fn can_lock(_: &Path) -> bool {
    true
}

pub(super) fn open_to_lock(path: &Path, mode: LockMode) -> io::Result<fs::File> {
    let LockMode::Owner(permissions) = mode else { return fs::File::open(path) };
    // NFS grants an exclusive lock only on a file that is open for writing.
    let mut options = fs::File::options();
    options.read(true).write(true).mode(0o600);
    match options.clone().create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            options.create(true).open(path)
        }
        created => created.inspect(|file| grant(file, permissions)),
    }
}

/// On macOS the standard library uses `F_FULLFSYNC`, which SMB mounts do not support.
fn or_plain_fsync(file: &fs::File, synced: io::Result<()>) -> io::Result<()> {
    let code = synced.as_ref().err().and_then(Errno::from_io_error);
    if cfg!(target_vendor = "apple") && code == Some(Errno::NOTSUP) {
        return Ok(rustix::fs::fsync(file)?);
    }
    synced
}

impl RawFile for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        FileExt::write_at(self, bytes, offset)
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
        // Linux keeps a page, of up to 2 MiB, that the range covers only in part.
        let offset = offset - offset % (2 << 20);
        Ok(rustix::fs::fadvise(self, offset, None, rustix::fs::Advice::DontNeed)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn drop_cache(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn is_deleted(&self) -> io::Result<bool> {
        // Once a file's times have been asked for, Linux dirties its inode at the next write. That
        // would slow every `Synced` put by a third.
        #[cfg(target_os = "linux")]
        if let Ok(stat) =
            rustix::fs::statx(self, "", AtFlags::EMPTY_PATH, rustix::fs::StatxFlags::NLINK)
        {
            return Ok(stat.stx_nlink == 0);
        }
        Ok(self.metadata()?.nlink() == 0)
    }

    #[cfg(all(feature = "mmap", target_os = "linux"))]
    fn map(&self, bytes: std::ops::Range<u64>) -> io::Result<Box<dyn crate::storage::Mapping>> {
        Ok(Box::new(super::mapping::Pages::map(self, bytes)?))
    }
}
