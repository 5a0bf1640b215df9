//! A checkpoint: sync the log, store the metadata, and remove the files that it no longer needs.
//!
//! It always fits in the metadata file, because [`records`](super::records) makes the room first.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::plan::Plan;
use super::{Files, Goal};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::metadata::Metadata;
use crate::format::metadata_file::MetadataFile;
use crate::sys::{Whereabouts, logger};

pub(super) struct Checkpoints {
    /// `None` once the queue is closed.
    pub file: Option<MetadataFile>,
    /// What the next checkpoint stores as the clean flag.
    is_clean: bool,
    /// The next one is written even if it says the same as the last.
    must_write: bool,
    /// The number of the last one that was stored.
    completed: u64,
    /// A removal or a compacted segment's rename is not yet durable, so no position may be stored.
    must_sync_directory: bool,
    /// The last one in the background has failed.
    is_failing: bool,
    /// An uptime.
    pub next_prompt_shrink: Duration,
}

impl Checkpoints {
    pub fn new(file: MetadataFile, is_clean: bool) -> Self {
        Self {
            file: Some(file),
            is_clean,
            must_write: false,
            completed: 0,
            must_sync_directory: false,
            is_failing: false,
            next_prompt_shrink: Duration::ZERO,
        }
    }
}

impl Engine {
    /// Returns once a checkpoint that began after this call is stored. Many callers can share one.
    pub fn sync(&self) -> Result<()> {
        let log = &self.log;
        log.directory.check_process()?;
        log.check_open().or_else(|closed| log.check().and(Err(closed)))?;
        let too_early = self.checkpoints_begun.load(SeqCst);
        let mut files = self.files();
        let is_shared = files.state.checkpoints.completed > too_early;
        let recorded = if is_shared { Ok(()) } else { files.checkpoint(Goal::Requested) };
        // Acks are recorded even after a failed fsync, but that failure is the answer.
        log.check().and(recorded)
    }
}

impl Files<'_> {
    pub(super) fn metadata_file(&mut self) -> Result<&mut MetadataFile> {
        self.state.checkpoints.file.as_mut().ok_or(Error::Closed)
    }

    /// Whether a checkpoint for `goal` would give any space back.
    pub fn can_free_space(&mut self, goal: Goal) -> bool {
        self.can_shrink(goal) || self.can_remove(goal)
    }

    pub fn checkpoint(&mut self, goal: Goal) -> Result<()> {
        let engine = self.engine;
        self.metadata_file()?;
        let number = engine.checkpoints_begun.fetch_add(1, SeqCst) + 1;
        engine.log.upkeep.begin_checkpoint();
        let outcome = self.store_and_remove(goal);
        if outcome.is_ok() {
            self.state.checkpoints.completed = number;
        }
        let is_complete = matches!(outcome, Ok(true));
        engine.checkpoint_errors.fetch_add((!is_complete).into(), SeqCst);
        if !is_complete || !goal.retries_removals() || self.can_shrink(Goal::Background) {
            engine.log.upkeep.note_change();
        }
        // Room that the upkeep has made is passed on there.
        if engine.log.lacks_room() && matches!(goal, Goal::Background | Goal::Requested) {
            engine.log.upkeep.wake();
        }
        outcome.map(drop)
    }

    /// Returns whether every file that was to be removed is gone.
    fn store_and_remove(&mut self, goal: Goal) -> Result<bool> {
        let log = &self.engine.log;
        let synced = log.sync();
        let whereabouts = log.check_identity()?;
        // A failure stays in the log, for puts, `sync` and `close` to return. Acks are still
        // recorded, but no message is dropped for a put that cannot happen.
        if matches!(goal, Goal::Background | Goal::Requested) {
            self.state.retention.retry_quarantine();
        } else if whereabouts == Whereabouts::Moved {
            return Err(log.directory.moved_error());
        } else {
            synced?;
        }
        let is_in_place = whereabouts == Whereabouts::InPlace;
        let plan = if is_in_place { self.plan_removals(goal) } else { Plan::default() };
        let shorter_len = self.give_back_room(goal);
        let metadata = self.snapshot();

        let is_removed = match self.store(&metadata) {
            // The metadata file is lost or too short. No message in these files is wanted, so if they
            // stand in its way they go first.
            Err(error) if error.is_no_space() && !plan.is_empty() => {
                let is_removed = self.remove(&plan);
                self.store(&metadata).map(|()| is_removed)?
            }
            stored => stored.map(|()| self.remove(&plan))?,
        };
        if let Some(len) = shorter_len {
            // Into the other slot too, so that both survive the truncation.
            self.state.checkpoints.must_write = true;
            self.store(&metadata)?;
            self.shrink_metadata(len)?;
        }
        log.table().cap.obtain_reserve();
        Ok(is_removed && is_in_place)
    }

    /// The log's part comes first, so that each consumer has seen all that it describes.
    fn snapshot(&self) -> Metadata {
        let log = &self.engine.log;
        let mut metadata = log.metadata();
        metadata.clean = self.state.checkpoints.is_clean && log.check().is_ok();
        let write = metadata.write;
        metadata.consumers = self.engine.each_backlog(|it| it.begin_checkpoint(&write)).collect();
        let mut pending = metadata.consumers.iter().flat_map(|progress| &progress.pending);
        if pending.any(|pending| pending.due().is_some()) {
            metadata.time = log.clock.due_now().into();
        }
        metadata
    }

    fn store(&mut self, metadata: &Metadata) -> Result<()> {
        let (log, directory) = (&self.engine.log, &self.engine.log.directory);
        if self.metadata_file()?.forget_if_deleted(directory)? {
            logger::warn!("{directory}: the metadata file was deleted; writing it again");
        }
        if self.state.checkpoints.must_sync_directory {
            self.sync_directory()?;
        }
        self.grow_metadata(self.needed_len())?;
        let (head_bytes, must_write) =
            (log.table().cap.head_bytes(), self.state.checkpoints.must_write);
        self.metadata_file()?.store(directory, metadata, head_bytes, must_write)?;
        self.state.checkpoints.must_write = false;

        if !metadata.clean {
            log.marked_unclean();
        }
        for (consumer, progress) in self.engine.consumers().iter().zip(&metadata.consumers) {
            consumer.end_checkpoint(progress.oldest());
        }
        Ok(())
    }

    /// Stores a checkpoint in both slots. Files are removed after the second store, or earlier if
    /// there is no room for the first.
    pub(super) fn checkpoint_in_both_slots(&mut self, goal: Goal) -> Result<()> {
        self.engine.log.sync()?;
        self.engine.log.check_identity()?;
        self.state.checkpoints.must_write = true;
        match self.store(&self.snapshot()) {
            // Removing files may make the room.
            Err(error) if error.is_no_space() => self.checkpoint(goal)?,
            stored => stored?,
        }
        self.state.checkpoints.must_write = true;
        self.checkpoint(goal)
    }

    pub(super) fn checkpoint_in_background(&mut self) {
        let log = &self.engine.log;
        // The checkpoint returns any error of this check.
        if log.check_identity().is_ok()
            && let Err(error) = log.pad_last_page()
        {
            log.directory.housekeeping_failed(&error, log::Level::Debug);
        }
        // Otherwise the next put would have to create a segment, and wait for its fsyncs.
        if log.spare_offset().is_some()
            && self.preview(Goal::Background).removals.last() == Some(&log.written().segment)
        {
            log.prepare_spare(true);
        }
        let recorded = self.checkpoint(Goal::Background);
        // `stats` counts each failure. The log gets only the first of a series.
        let was_failing =
            std::mem::replace(&mut self.state.checkpoints.is_failing, recorded.is_err());
        if let Err(error) = recorded {
            let level = if was_failing { log::Level::Debug } else { log::Level::Error };
            logger::log!(level, "{}: a background checkpoint failed: {error}", log.directory);
        }
    }

    /// Decides the clean flag of the checkpoints from now on. It may be set only while nothing can
    /// be appended.
    pub fn set_clean(&mut self, is_clean: bool) {
        // A new queue has one slot so far, and the clean flag counts only if both are valid.
        (self.state.checkpoints.is_clean, self.state.checkpoints.must_write) = (is_clean, true);
    }

    pub fn unset_clean_flag(&mut self) -> Result<()> {
        self.set_clean(false);
        self.checkpoint(Goal::Requested)
    }

    /// If this fails, it is tried again before the next metadata is stored.
    pub(super) fn sync_directory(&mut self) -> Result<()> {
        let synced = self.engine.log.directory.sync();
        self.state.checkpoints.must_sync_directory = synced.is_err();
        synced
    }
}
