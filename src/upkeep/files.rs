//! The lock on a queue's files. While it is held, nobody else makes a checkpoint, or creates, replaces
//! or removes a segment. Gets go on meanwhile, and so do puts unless its holder pauses them.

use std::ops::Range;

use super::candidates::Candidates;
use super::checkpoint::Checkpoints;
use super::retention::Retention;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::metadata_file::MetadataFile;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::quarantine::{self, Quarantine};
use crate::log::Account;
use crate::recovery::Recovered;
use crate::sys::{File, Guard, Lease};

pub(crate) struct FileState {
    pub(super) checkpoints: Checkpoints,
    pub(super) retention: Retention,
    pub(super) candidates: Candidates,
    pub(super) quarantine: Quarantine,
    /// `None` once the queue is closed.
    lease: Option<Lease>,
}

impl FileState {
    pub fn new(
        found: &Recovered,
        metadata: MetadataFile,
        quarantine: Quarantine,
        lease: Lease,
    ) -> Self {
        Self {
            // After a crash the flag stays unset until a close, so that `inspect` tells the truth.
            checkpoints: Checkpoints::new(metadata, !found.is_rotated),
            retention: Retention::new(found.settings.retain_acked),
            candidates: Candidates::default(),
            quarantine,
            lease: Some(lease),
        }
    }
}

pub(crate) struct Files<'a> {
    pub engine: &'a Engine,
    pub(super) state: Guard<'a, FileState>,
    has_paused: bool,
}

impl<'a> Files<'a> {
    pub fn new(engine: &'a Engine, state: Guard<'a, FileState>) -> Self {
        Self { engine, state, has_paused: false }
    }

    /// No frame is appended until this lock is released.
    pub fn pause_appends(&mut self) {
        if !std::mem::replace(&mut self.has_paused, true) {
            self.engine.log.set_paused(true);
        }
    }

    /// Counts the files other than the segments against the cap. `names` are those that exist.
    pub fn count_other_files(&mut self, names: &[FileName]) -> Result<()> {
        let log = &self.engine.log;
        let (metadata, quarantine) = (self.metadata_file()?.len(), self.state.quarantine.bytes());
        log.table().cap.set(Account::Metadata, metadata);
        log.table().cap.set(Account::Quarantine, quarantine);
        for (name, account) in
            [(FileName::Compacting, Account::Compacting), (FileName::InFlight, Account::InFlight)]
        {
            if names.contains(&name)
                && let Some(stat) = log.directory.stat(name)?
            {
                log.table().cap.set(account, stat.len);
            }
        }
        Ok(())
    }

    /// Keeps a copy of corrupted bytes in a `.bad` file, if the cap has room.
    pub fn keep_copy(
        &mut self,
        segment: SegmentNumber,
        file: &File,
        bytes: Range<u64>,
    ) -> Result<()> {
        let log = &self.engine.log;
        // Text that was cleared during the read must not stay on the disk.
        let table = log.table();
        let is_discarded = match table.get(segment) {
            Some(segment) => table.is_below_floor(segment),
            // It may also have gone because the corruption was all that was left of it.
            None => table.floor() > segment.id(0),
        };
        drop(table);
        if is_discarded || log.check_open().is_err() {
            return Ok(());
        }
        let bytes = file.read(bytes.start..bytes.end.min(bytes.start + quarantine::MAX_BYTES))?;
        let quarantine = &mut self.state.quarantine;
        let wanted = quarantine.bytes() + bytes.len() as u64;
        if bytes.is_empty() || !log.table().cap.reserve(Account::Quarantine, wanted) {
            return Ok(());
        }
        let kept = quarantine.keep(&log.directory, segment, &bytes);
        log.table().cap.set(Account::Quarantine, quarantine.bytes());
        kept
    }

    /// Removes the `.bad` files of the segments up to `last`.
    pub fn remove_copies(&mut self, last: SegmentNumber) -> Result<()> {
        let (log, quarantine) = (&self.engine.log, &mut self.state.quarantine);
        let removed = quarantine.remove_through(&log.directory, last);
        log.table().cap.set(Account::Quarantine, quarantine.bytes());
        removed
    }

    /// Lets go of the files, the lock and the threads. The jobs must have been stopped.
    pub fn close(&mut self) {
        let log = &self.engine.log;
        self.state.checkpoints.file = None;
        self.state.candidates.end_running();
        log.close_files();
        self.engine.notes.close(log, false);
        log.directory.release_ownership();
        self.state.lease.take();
    }
}

impl Drop for Files<'_> {
    fn drop(&mut self) {
        if self.has_paused {
            self.engine.log.set_paused(false);
        }
    }
}
