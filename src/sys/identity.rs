//! An open queue's hold on its directory: the lock, and the check that the path still leads to it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::with_context;
use super::{Lock, Owner, Storage};
use crate::error::Result;
use crate::sys::{Mutex, Rank};

/// What has become of an open queue's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    InPlace,
    /// Nothing is at the path, but the files still exist. Those that are open keep working.
    Moved,
    /// The next open of this path will not find the files, or another owner may have them.
    DeletedOrReplaced,
}

pub(super) struct Ownership {
    pub owner: Owner,
    pub lock_path: PathBuf,
    pub is_pinned: bool,
    /// `None` once the queue is closed.
    lock: Mutex<Option<Arc<Lock>>>,
}

impl Ownership {
    pub fn new(owner: Owner, lock_path: PathBuf, lock: Lock) -> Self {
        let is_pinned = lock.is_pinned();
        Self { owner, lock_path, is_pinned, lock: Mutex::new(Rank::Leaf, Some(Arc::new(lock))) }
    }

    pub fn release(&self) {
        let _lock = self.lock.lock().take();
    }

    fn held(&self) -> io::Result<Arc<Lock>> {
        self.lock.lock().clone().ok_or_else(|| io::Error::other("the queue is closed"))
    }

    pub fn whereabouts(&self, storage: &dyn Storage, dir: &Path) -> Result<Whereabouts> {
        let id_at = |path: &Path| match storage.id_of(path) {
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(None)
            }
            id => id.map(Some),
        };
        with_context("stat", &self.lock_path, || {
            if self.is_pinned || id_at(&self.lock_path)? == Some(self.owner.lock_id) {
                return Ok(Whereabouts::InPlace);
            }
            Ok(match id_at(dir)? {
                _ if self.held()?.file().is_deleted()? => Whereabouts::DeletedOrReplaced,
                None => Whereabouts::Moved,
                // It may have been moved back between the two looks.
                Some(_) if id_at(&self.lock_path)? == Some(self.owner.lock_id) => {
                    Whereabouts::InPlace
                }
                Some(_) => Whereabouts::DeletedOrReplaced,
            })
        })
    }

    /// Shows that the disk is there, with a write and an fsync. They go to the lock file, whose
    /// content means nothing.
    pub fn probe_disk(&self) -> Result<()> {
        with_context("write", &self.lock_path, || {
            let lock = self.held()?;
            let file = lock.file();
            match file.write_at(&[0], 0) {
                // A new length takes no space, and still has to reach the disk.
                Err(error) if crate::error::is_no_space(error.kind()) => file.set_len(1)?,
                written => drop(written?),
            }
            file.sync().and(file.set_len(0))
        })
    }
}
