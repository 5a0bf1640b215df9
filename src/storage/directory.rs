//! One queue's view of the directory that it lives in.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::with_context;
use super::{Access, File, Lock, LockMode, Storage};
use crate::error::{Error, Result};
use crate::format::names::{self, FileName};

/// Something that names a file in a queue's directory.
pub(crate) trait Entry {
    fn file_name(&self, queue: &str) -> String;
}

impl Entry for FileName {
    fn file_name(&self, queue: &str) -> String {
        self.render(queue)
    }
}

#[derive(Clone)]
pub(crate) struct Directory {
    storage: Arc<dyn Storage>,
    path: PathBuf,
    queue: String,
}

impl Directory {
    pub fn new(storage: Arc<dyn Storage>, path: &Path, queue: &str) -> Result<Self> {
        if !names::is_queue_name(queue) {
            return Err(Error::invalid(format!(
                "the queue name {queue:?} must be 1 to {} bytes, without '/', '\\' or NUL",
                names::MAX_NAME_BYTES
            )));
        }
        // Segments are opened by path later on, when the working directory may have changed.
        let path = with_context("find the directory", path, || std::path::absolute(path))?;
        Ok(Self { storage, path, queue: queue.to_owned() })
    }

    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn path_of(&self, entry: impl Entry) -> PathBuf {
        self.path.join(entry.file_name(&self.queue))
    }

    pub fn create(&self) -> Result<()> {
        with_context("create the directory", &self.path, || self.storage.create_dir(&self.path))
    }

    /// Makes the directory's own name durable, and those of its parents.
    pub fn sync_parents(&self) -> Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        for parent in self.path.ancestors().skip(1) {
            match self.sync_dir(parent) {
                // We cannot have created anything in such a directory, nor above it.
                Err(error)
                    if matches!(
                        error.kind(),
                        PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported
                    ) =>
                {
                    log::debug!("{self}: {error}");
                    break;
                }
                result => result?,
            }
        }
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.sync_dir(&self.path)
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        with_context("sync the directory", dir, || self.storage.sync_dir(dir))
    }

    /// The names of all files in the directory, whoever they belong to.
    pub fn list_all(&self) -> Result<Vec<String>> {
        with_context("list", &self.path, || self.storage.list(&self.path))
    }

    /// This queue's files among `names`, in order.
    pub fn own_files(&self, names: &[String]) -> Vec<FileName> {
        let candidates = names.iter().filter(|name| name.starts_with(&self.queue));
        let mut files: Vec<_> = candidates
            .filter_map(|name| FileName::parse(name))
            .filter_map(|(queue, file)| (queue == self.queue).then_some(file))
            .collect();
        files.sort_unstable();
        files
    }

    pub fn open(&self, entry: impl Entry, access: Access) -> Result<File> {
        let path = self.path_of(entry);
        let operation = if access == Access::CreateNew { "create" } else { "open" };
        let raw = with_context(operation, &path, || self.storage.open(&path, access))?;
        Ok(File::new(raw, path))
    }

    /// `None` if there is no such file. Any other failure says nothing about the file's content.
    pub fn open_if_present(&self, entry: impl Entry, access: Access) -> Result<Option<File>> {
        unless_missing(self.open(entry, access))
    }

    pub fn rename(&self, from: impl Entry, to: impl Entry) -> Result<()> {
        let (from, to) = (self.path_of(from), self.path_of(to));
        with_context("rename", &from, || self.storage.rename(&from, &to))
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, entry: impl Entry) -> Result<()> {
        let path = self.path_of(entry);
        unless_missing(with_context("remove", &path, || self.storage.remove(&path))).map(drop)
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
        write!(f, "queue {:?} in {}", self.queue, self.path.display())
    }
}
