//! The real disk. What is particular to a platform is in `unix` and `windows`.

#[cfg(all(feature = "mmap", target_os = "linux"))]
#[allow(unsafe_code, reason = "a memory map cannot be used without it")]
mod mapping;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
mod threads;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use super::{Access, Dir, FileId, Lock, LockMode, Permissions, RawFile, RawLock, Stat, Storage};
use crate::sys::logger;
use crate::sys::{Process, Runtime};

pub(crate) struct Os;

impl Storage for Os {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)
    }

    fn list(&self, dir: Dir, prefix: &str) -> io::Result<Vec<String>> {
        platform::list(dir, prefix)
    }

    fn space(&self, dir: &Path) -> io::Result<super::Space> {
        platform::space(dir)
    }

    fn sync_dir(&self, dir: Dir) -> io::Result<()> {
        platform::Handle::open(dir, Access::Write)?.sync()
    }

    fn open(&self, dir: Dir, name: &str, access: Access) -> io::Result<Box<dyn RawFile>> {
        platform::Handle::open(dir, access)?.open_file(name, access)
    }

    fn create(&self, dir: Dir, name: &str, with: Permissions) -> io::Result<Box<dyn RawFile>> {
        platform::Handle::open(dir, Access::Write)?.create(name, with)
    }

    fn rename(&self, dir: Dir, from: &str, to: &str) -> io::Result<()> {
        platform::Handle::open(dir, Access::Write)?.rename(from, to)
    }

    fn remove(&self, dir: Dir, name: &str) -> io::Result<()> {
        platform::Handle::open(dir, Access::Write)?.remove(name)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        Ok(platform::stat_of(&fs::symlink_metadata(path)?))
    }

    fn id_of(&self, path: &Path) -> io::Result<FileId> {
        platform::id_of(path)
    }

    fn try_lock(&self, path: &Path, mode: LockMode) -> io::Result<Option<Lock>> {
        loop {
            let (file, is_new) = match platform::open_to_lock(path, mode) {
                Err(error) if is_contended(&error) => return Ok(None),
                file => file?,
            };
            let id = file.id()?;
            // By their full names, because `File` has methods that are called the same.
            let attempt = match mode {
                _ if !platform::can_lock(path) => Ok(()),
                LockMode::Reader | LockMode::SharedDirectory => {
                    fs2::FileExt::try_lock_shared(&file)
                }
                LockMode::Owner(_) | LockMode::ExclusiveDirectory => {
                    fs2::FileExt::try_lock_exclusive(&file)
                }
            };
            let lock = match attempt {
                Ok(()) => {
                    let holder = platform::can_lock(path).then(Process::current);
                    FileLock { file, id, is_new, holder }
                }
                Err(error) if is_contended(&error) => return Ok(None),
                Err(error) => return Err(error),
            };
            // `delete` removes the lock file while it holds it. A lock on that file keeps nobody out.
            match self.id_of(path) {
                Ok(named) if named == id => return Ok(Some(Box::new(lock))),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }

    #[cfg(all(feature = "mmap", target_os = "linux"))]
    fn check_can_map(&self, dir: &Path) -> io::Result<()> {
        mapping::check_file_system(dir)
    }

    #[cfg(not(all(feature = "mmap", target_os = "linux")))]
    fn check_can_map(&self, _: &Path) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "mapped appends need Linux"))
    }

    fn wall_clock(&self) -> SystemTime {
        SystemTime::now()
    }

    fn random(&self, bytes: &mut [u8]) -> io::Result<()> {
        Ok(getrandom::fill(bytes)?)
    }

    fn runtime(&self) -> Arc<Runtime> {
        threads::runtime()
    }
}

#[cfg(not(target_os = "linux"))]
pub(in crate::sys) fn list_by_path(dir: Dir, prefix: &str) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir.path)? {
        let entry = entry?;
        let is_file = match entry.file_type() {
            Ok(kind) => !kind.is_dir(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            Err(error) => return Err(error),
        };
        let name = entry.file_name().into_string().ok();
        names.extend(name.filter(|name| is_file && name.starts_with(prefix)));
    }
    // The listing is of our directory only if that is still at the path.
    platform::Handle::open(dir, Access::Read).map(|_| names)
}

fn is_contended(error: &io::Error) -> bool {
    /// The last owner is just deleting the lock file.
    const ERROR_SHARING_VIOLATION: i32 = 32;
    error.raw_os_error() == fs2::lock_contended_error().raw_os_error()
        || (cfg!(windows) && error.raw_os_error() == Some(ERROR_SHARING_VIOLATION))
}

struct FileLock {
    file: fs::File,
    id: FileId,
    is_new: bool,
    /// `None` if the system has no lock for this kind of file.
    holder: Option<Process>,
}

impl RawLock for FileLock {
    fn id(&self) -> FileId {
        self.id
    }

    fn is_new(&self) -> bool {
        self.is_new
    }

    fn is_pinned(&self) -> bool {
        cfg!(windows)
    }

    fn file(&self) -> &dyn RawFile {
        &self.file
    }
}

impl Drop for FileLock {
    /// Closing is not enough, because a forked child shares the lock until its exec. For the same
    /// reason that child must leave the lock alone.
    fn drop(&mut self) {
        if self.holder.as_ref().is_some_and(|holder| !holder.is_forked())
            && let Err(error) = fs2::FileExt::unlock(&self.file)
        {
            logger::warn!("cannot unlock {:?}: {error}", self.file);
        }
    }
}

fn not_a_regular_file() -> io::Error {
    io::Error::other("not a regular file")
}

fn a_symbolic_link() -> io::Error {
    io::Error::other("it is a symbolic link, and not a regular file; link the directory instead")
}
