//! One queue's view of the directory that it lives in.

use std::fmt;
use std::io;
use std::io::ErrorKind::{
    InvalidInput, NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem, Unsupported,
};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use super::file::with_context;
use super::identity::{Ownership, Whereabouts};
use super::unreadable::{BadBlocks, Unreadable};
use super::{Access, Dir, File, Lock, LockMode, Owner, Permissions, Space, Stat, Storage};
use crate::error::{Error, Result};
use crate::format::go_names::GoFile;
use crate::format::names::{self, FileName, SocketName};
use crate::format::position::Timestamp;
use crate::sys::logger;
use crate::sys::{Mutex, Rank, Runtime};
use crate::text::Shown;

/// Something that names a file in a queue's directory.
pub(crate) trait Named {
    fn file_name(&self, queue: &str) -> String;
}

impl Named for FileName {
    fn file_name(&self, queue: &str) -> String {
        self.render(queue)
    }
}

impl Named for SocketName {
    fn file_name(&self, queue: &str) -> String {
        self.render(queue)
    }
}

impl Named for GoFile {
    fn file_name(&self, queue: &str) -> String {
        self.render(queue)
    }
}

#[derive(Clone)]
pub(crate) struct Directory {
    storage: Arc<dyn Storage>,
    path: PathBuf,
    queue: String,
    /// For new files.
    permissions: Permissions,
    bad_blocks: BadBlocks,
    health: Arc<Health>,
    /// Files whose fsync after a rename has failed. It is held across a rename and a directory fsync.
    renamed: Arc<Mutex<Vec<File>>>,
}

#[derive(Default)]
struct Health {
    housekeeping_errors: AtomicU64,
    has_warned_of_sync: AtomicBool,
}

impl Directory {
    pub fn new(storage: Arc<dyn Storage>, path: &Path, queue: &str) -> Result<Self> {
        names::check_queue_name(queue).map_err(Error::invalid)?;
        // Segments are opened by path later on, when the working directory may have changed.
        let path = with_context("find the directory", path, || std::path::absolute(path))?;
        let (policy, runtime) = (Unreadable::Fail, storage.runtime());
        let bad_blocks = BadBlocks { policy, runs: Arc::default(), runtime, ownership: None };
        let (queue, permissions) = (queue.to_owned(), Permissions::default());
        let renamed = Arc::new(Mutex::new(Rank::Fsync, Vec::new()));
        Ok(Self { storage, path, queue, permissions, bad_blocks, health: Arc::default(), renamed })
    }

    /// The same directory, whose files treat unreadable blocks by `policy`.
    pub fn on_unreadable(&self, policy: Unreadable) -> Self {
        Self { bad_blocks: BadBlocks { policy, ..self.bad_blocks.clone() }, ..self.clone() }
    }

    /// Takes the queue's lock, and returns whether its file was there before. From then on no call
    /// touches any other directory that comes to have this path.
    ///
    /// New files get the owner of the queue's existing ones, and `mode` or else their mode.
    pub fn take_ownership(&mut self, mode: Option<u32>) -> Result<bool> {
        let existing = match self.stat(FileName::Metadata)? {
            None => self.stat(FileName::Lock)?,
            metadata => metadata,
        };
        self.permissions = existing.map(|stat| stat.permissions).unwrap_or_default();
        self.permissions.mode = mode.unwrap_or(self.permissions.mode);

        let lock_path = self.path_of(FileName::Lock);
        let lock = self.lock(&lock_path, LockMode::Owner(self.permissions))?;
        let dir_id = with_context("stat", &self.path, || self.storage.id_of(&self.path))?;
        let had_lock_file = !lock.is_new();
        let lock_name = FileName::Lock.render(&self.queue);
        let owner = Owner { dir_id, lock_name, lock_id: lock.id() };
        self.bad_blocks.ownership = Some(Arc::new(Ownership::new(owner, lock_path, lock)));
        Ok(had_lock_file)
    }

    pub fn release_ownership(&self) {
        self.ownership().into_iter().for_each(Ownership::release);
    }

    pub fn whereabouts(&self) -> Result<Whereabouts> {
        let look = |ownership: &Ownership| ownership.whereabouts(&*self.storage, &self.path);
        self.ownership().map_or(Ok(Whereabouts::InPlace), look)
    }

    /// Whether the next open would not find `file` under its name. A link count does not tell: a
    /// backup may hold a hard link, and NFS renames a deleted file for as long as it is open.
    pub fn has_lost(&self, file: &File) -> Result<bool> {
        let is_at_its_path = || {
            let found = with_context("stat", file.path(), || self.storage.id_of(file.path()));
            match found {
                Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(false),
                found => Ok::<_, Error>(found? == file.id()?),
            }
        };
        if is_at_its_path()? {
            return Ok(false);
        }
        match self.whereabouts()? {
            // The directory may have been moved back between the two looks.
            Whereabouts::InPlace => Ok(!is_at_its_path()?),
            Whereabouts::Moved | Whereabouts::DeletedOrReplaced => file.is_deleted(),
        }
    }

    /// Fails in a forked child, where a write would destroy the parent's messages.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.runtime().is_forked() { Err(self.fork_error()) } else { Ok(()) }
    }

    #[cold]
    fn fork_error(&self) -> Error {
        let cause = "the queue was opened before a fork, so only the parent process may use it";
        Error::io("use", &self.path_of(FileName::Metadata), io::Error::other(cause))
    }

    pub fn no_such_queue(&self, operation: &'static str) -> Error {
        let cause = io::Error::new(NotFound, "there is no such queue");
        Error::io(operation, &self.path_of(FileName::Metadata), cause)
    }

    /// The error of a call that needs the directory to be at its path, while it is not.
    pub fn moved_error(&self) -> Error {
        let cause = io::Error::other("the queue's directory was moved");
        Error::io("find", &self.path, cause)
    }

    /// Says why appends cannot go through a memory map here, if they cannot.
    pub fn check_can_map(&self) -> Result<()> {
        with_context("map the files in", &self.path, || self.storage.check_can_map(&self.path))
    }

    fn ownership(&self) -> Option<&Ownership> {
        self.bad_blocks.ownership.as_deref()
    }

    fn dir(&self) -> Dir<'_> {
        Dir { path: &self.path, owner: self.ownership().map(|ownership| &ownership.owner) }
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.bad_blocks.runtime
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        self.storage.wall_clock().into()
    }

    #[inline]
    pub(super) fn wall_clock(&self) -> SystemTime {
        self.storage.wall_clock()
    }

    pub fn no_thread(&self, cause: io::Error) -> Error {
        Error::io("start a thread for", &self.path, cause)
    }

    pub fn random<const N: usize>(&self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        with_context("draw random bytes for", &self.path, || self.storage.random(&mut bytes))?;
        Ok(bytes)
    }

    pub fn space(&self) -> Result<Space> {
        with_context("measure the free space of", &self.path, || self.storage.space(&self.path))
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn path_of(&self, file: impl Named) -> PathBuf {
        self.path.join(file.file_name(&self.queue))
    }

    pub fn create(&self) -> Result<()> {
        with_context("create the directory", &self.path, || self.storage.create_dir(&self.path))
    }

    /// Makes the directory's own name durable, and those of its parents.
    pub fn sync_parents(&self) -> Result<()> {
        for path in self.path.ancestors().skip(1) {
            match self.sync_dir(Dir { path, owner: None }) {
                // We cannot have created anything in such a directory, nor above it.
                Err(error)
                    if matches!(
                        error.kind(),
                        PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported
                    ) =>
                {
                    logger::debug!("{self}: {error}");
                    break;
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Makes the creations, renames and removals so far durable.
    pub fn sync(&self) -> Result<()> {
        let mut renamed = self.renamed.lock();
        while let Some(file) = renamed.last() {
            file.sync()?;
            renamed.pop();
        }
        match self.sync_dir(self.dir()) {
            Err(error) if matches!(error.kind(), InvalidInput | Unsupported) => {
                if !self.health.has_warned_of_sync.swap(true, Relaxed) {
                    logger::warn!(
                        "{self}: {error}; the file system has no directory fsync, so a power cut \
                         may undo the creation of a file"
                    );
                }
                Ok(())
            }
            result => result,
        }
    }

    fn sync_dir(&self, dir: Dir) -> Result<()> {
        with_context("sync the directory", dir.path, || self.storage.sync_dir(dir))
    }

    /// Makes what will be read from `offset` on the same as what is on the disk. A killed process
    /// leaves pages that are not yet written, and a failed fsync leaves pages that never will be.
    pub fn sync_and_drop_cache(&self, file: &File, offset: u64) -> Result<()> {
        file.sync()?;
        match file.drop_cache(offset) {
            // The file system or a sandbox does not offer this, so no later attempt would do better.
            Err(error) if matches!(error.kind(), Unsupported | InvalidInput | PermissionDenied) => {
                self.housekeeping_failed(&error, log::Level::Warn);
                Ok(())
            }
            dropped => dropped,
        }
    }

    /// Logs and counts a failure that is no reason to stop the queue.
    pub fn housekeeping_failed(&self, error: &Error, level: log::Level) {
        self.health.housekeeping_errors.fetch_add(1, Relaxed);
        logger::log!(level, "{self}: {error}");
    }

    pub fn housekeeping_errors(&self) -> u64 {
        self.health.housekeeping_errors.load(Relaxed)
    }

    /// The names of all files in the directory, whoever they belong to.
    pub fn list_all(&self) -> Result<Vec<String>> {
        with_context("list", &self.path, || self.storage.list(self.dir(), ""))
    }

    /// The names that may be those of this queue, or of the Go queue of the same name.
    pub fn list(&self) -> Result<Vec<String>> {
        let prefix = format!("{}.diskq", self.queue);
        with_context("list", &self.path, || self.storage.list(self.dir(), &prefix))
    }

    /// This queue's files among `names`, in order.
    pub fn own_files(&self, names: &[String]) -> Vec<FileName> {
        let parsed = names.iter().filter_map(|name| FileName::parse(name));
        let mut files: Vec<_> =
            parsed.filter_map(|(queue, file)| (queue == self.queue).then_some(file)).collect();
        files.sort_unstable();
        files
    }

    /// `None` if nothing has that name at the directory's path.
    pub fn stat(&self, file: impl Named) -> Result<Option<Stat>> {
        let path = self.path_of(file);
        unless_missing(with_context("stat", &path, || self.storage.stat(&path)))
    }

    pub fn open(&self, file: impl Named, access: Access) -> Result<File> {
        let name = file.file_name(&self.queue);
        let path = self.path.join(&name);
        let raw = with_context("open", &path, || self.storage.open(self.dir(), &name, access))?;
        Ok(File::new(raw, path, self.bad_blocks.clone()))
    }

    /// `None` if there is no such file. Any other failure says nothing about the file's content.
    pub fn open_if_present(&self, file: impl Named, access: Access) -> Result<Option<File>> {
        unless_missing(self.open(file, access))
    }

    /// Fails if the name is taken.
    pub fn create_file(&self, file: impl Named) -> Result<File> {
        let name = file.file_name(&self.queue);
        let path = self.path.join(&name);
        let create = || self.storage.create(self.dir(), &name, self.permissions);
        Ok(File::new(with_context("create", &path, create)?, path, self.bad_blocks.clone()))
    }

    pub fn open_or_create(&self, file: impl Named + Copy) -> Result<File> {
        self.open_if_present(file, Access::Write)?.map_or_else(|| self.create_file(file), Ok)
    }

    /// Renames a file whose content is synced.
    ///
    /// FAT keeps a file's length and first cluster in its directory entry, and only an fsync of the
    /// file fills in the new entry. So that fsync must come before the directory's.
    pub fn rename(&self, from: impl Named + Copy, to: impl Named) -> Result<()> {
        let file = self.open(from, Access::Write)?;
        let (from, to) = (from.file_name(&self.queue), to.file_name(&self.queue));
        let mut renamed = self.renamed.lock();
        with_context("rename", file.path(), || self.storage.rename(self.dir(), &from, &to))?;
        if let Err(error) = file.sync() {
            renamed.push(file);
            self.housekeeping_failed(&error, log::Level::Warn);
        }
        Ok(())
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, file: impl Named) -> Result<()> {
        let name = file.file_name(&self.queue);
        let remove = || self.storage.remove(self.dir(), &name);
        unless_missing(with_context("remove", &self.path.join(&name), remove)).map(drop)
    }

    /// Removes the lock file, and makes that durable. Nothing can be changed afterwards.
    pub fn remove_lock(&self) -> Result<()> {
        if let Some(pinned) = self.ownership().filter(|ownership| ownership.is_pinned) {
            pinned.release();
            // It fails if the next owner has been quicker, and the file is then theirs.
            if let Err(error) = self.remove(FileName::Lock) {
                self.housekeeping_failed(&error, log::Level::Info);
            }
        } else {
            self.remove(FileName::Lock)?;
        }
        Self {
            bad_blocks: BadBlocks { ownership: None, ..self.bad_blocks.clone() },
            ..self.clone()
        }
        .sync()
    }

    /// Locks `path`, which is this directory or a file in it.
    pub fn lock(&self, path: &Path, mode: LockMode) -> Result<Lock> {
        with_context("lock", path, || self.storage.try_lock(path, mode))?
            .ok_or_else(|| Error::Locked { path: path.to_owned() })
    }
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

/// Names the queue in log lines.
impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {:?} in {}", self.queue, Shown(&self.path))
    }
}
