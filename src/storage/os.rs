//! The real disk. Whatever is particular to a platform is here.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use super::{Access, Lock, LockMode, RawFile, Storage};

pub(crate) struct Os;

impl Storage for Os {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let is_file = match entry.file_type() {
                Ok(kind) => kind.is_file() || (kind.is_symlink() && !entry.path().is_dir()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => false,
                Err(error) => return Err(error),
            };
            if is_file {
                names.extend(entry.file_name().into_string());
            }
        }
        Ok(names)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        platform::sync_dir(dir)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn RawFile>> {
        // Opening a FIFO would wait for its other end.
        if access != Access::CreateNew && !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let mut options = private_file();
        options.write(access != Access::Read).create_new(access == Access::CreateNew);
        Ok(Box::new(options.open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn try_lock(&self, path: &Path, mode: LockMode) -> io::Result<Option<Lock>> {
        // Windows cannot lock a directory, so nobody else holds that lock either.
        if cfg!(windows) && path.is_dir() {
            return Ok(Some(Box::new(())));
        }
        // NFS grants an exclusive lock only on a file that is open for writing.
        let owner = mode == LockMode::Owner;
        loop {
            let file = private_file().write(owner).create(owner).open(path)?;
            // By their full names, because `File` has methods that are called the same.
            let attempt = match mode {
                LockMode::Shared => fs2::FileExt::try_lock_shared(&file),
                LockMode::Owner | LockMode::Exclusive => fs2::FileExt::try_lock_exclusive(&file),
            };
            let lock = match attempt {
                Ok(()) => FileLock(file),
                Err(error) if is_contended(&error) => return Ok(None),
                Err(error) => return Err(error),
            };
            // `delete` removes the lock file while it holds it. A lock on that file keeps nobody out.
            if platform::is_at(&lock.0, path)? {
                return Ok(Some(Box::new(lock)));
            }
        }
    }

    fn wall_clock(&self) -> SystemTime {
        SystemTime::now()
    }

    fn uptime(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn random(&self) -> io::Result<u128> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        Ok(u128::from_le_bytes(bytes))
    }

    fn spawn(&self, worker: Box<dyn FnOnce() + Send>) -> io::Result<Option<JoinHandle<()>>> {
        thread::Builder::new().name("diskq-worker".into()).spawn(worker).map(Some)
    }
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true);
    options
}

fn is_contended(error: &io::Error) -> bool {
    error.raw_os_error() == fs2::lock_contended_error().raw_os_error()
}

struct FileLock(fs::File);

impl Drop for FileLock {
    /// Closing is not enough: a forked child shares the lock until its exec.
    fn drop(&mut self) {
        if let Err(error) = fs2::FileExt::unlock(&self.0) {
            log::warn!("cannot unlock {:?}: {error}", self.0);
        }
    }
}

impl RawFile for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        platform::read_at(self, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        platform::write_at(self, bytes, offset)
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
}

#[cfg(unix)]
mod platform {
    use std::os::unix::fs::{FileExt, MetadataExt};
    use std::path::Path;
    use std::{fs, io};

    pub fn read_at(file: &fs::File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.read_at(buffer, offset)
    }

    pub fn write_at(file: &fs::File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        file.write_at(bytes, offset)
    }

    pub fn sync_dir(dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    pub fn is_at(file: &fs::File, path: &Path) -> io::Result<bool> {
        let held = file.metadata()?;
        match fs::metadata(path) {
            Ok(named) => Ok((named.dev(), named.ino()) == (held.dev(), held.ino())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }
}

#[cfg(windows)]
mod platform {
    use std::os::windows::fs::FileExt;
    use std::path::Path;
    use std::{fs, io};

    pub fn read_at(file: &fs::File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.seek_read(buffer, offset)
    }

    pub fn write_at(file: &fs::File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        file.seek_write(bytes, offset)
    }

    /// Windows documents no way to sync a directory.
    pub fn sync_dir(_: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Stable Rust gives no file identity on Windows.
    pub fn is_at(_: &fs::File, path: &Path) -> io::Result<bool> {
        path.try_exists()
    }
}
