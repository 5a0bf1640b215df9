//! A checkpoint: sync the log, store the metadata, and remove the files that it no longer needs.
//! This module owns the metadata file and the clean flag.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::consumer::{ConsumerCore, Consumers};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::files::metadata_file::{self, MetadataFile};
use crate::format::metadata::Metadata;
use crate::format::names::FileName;
use crate::format::progress::Progress;
use crate::log::{Log, Roller};
use crate::quota::{Account, MARKS_STEP_BYTES};
use crate::retention::{Goal, Plan, Retention};
use crate::storage::Whereabouts;
use crate::sync::{Guard, Mutex, Rank};

/// What a metadata slot sets aside for each scheduled message. Most take half.
const SCHEDULED_BYTES: usize = 16;

pub(crate) struct Checkpointer {
    context: Arc<Context>,
    log: Arc<Log>,
    consumers: Arc<Consumers>,
    retention: Arc<Retention>,
    /// Checkpoints are numbered from 1 as they begin.
    begun: AtomicU64,
    errors: AtomicU64,
    state: Mutex<MetadataState>,
}

struct MetadataState {
    /// `None` once the queue is closed.
    file: Option<MetadataFile>,
    /// What the next checkpoint stores as the clean flag.
    clean: bool,
    /// The last checkpoint that recorded everything.
    completed: u64,
    /// What the newer slot holds, if it is known and complete. The same is not written again.
    stored_bytes: Vec<u8>,
    /// Each consumer's progress in the newer slot, without its pending messages.
    stored_progress: BTreeMap<String, Progress>,
    /// A compacted segment's rename is not yet durable, so offsets in it must not be stored.
    must_sync_directory: bool,
}

/// How much of the state a stored checkpoint holds.
#[must_use]
pub(crate) enum Recorded {
    Everything,
    /// The metadata file could not grow, so a crash would bring back some acked messages.
    Abridged(Error),
}

impl Recorded {
    pub fn into_result(self) -> Result<()> {
        match self {
            Self::Everything => Ok(()),
            Self::Abridged(error) => Err(error),
        }
    }
}

impl Checkpointer {
    pub fn new(
        (context, log, consumers): (&Arc<Context>, &Arc<Log>, &Arc<Consumers>),
        retention: &Arc<Retention>,
        file: MetadataFile,
        clean: bool,
        stored_progress: BTreeMap<String, Progress>,
    ) -> Self {
        context.quota.lock().set(Account::Metadata, file.len());
        let (file, stored_bytes) = (Some(file), Vec::new());
        let state = MetadataState {
            file,
            clean,
            completed: 0,
            stored_bytes,
            stored_progress,
            must_sync_directory: false,
        };
        Self {
            context: context.clone(),
            log: log.clone(),
            consumers: consumers.clone(),
            retention: retention.clone(),
            begun: AtomicU64::new(0),
            errors: AtomicU64::new(0),
            state: Mutex::new(Rank::Checkpoint, state),
        }
    }

    /// No other checkpoint runs, and no segment is removed, while this is held.
    pub fn lock(&self) -> CheckpointGuard<'_> {
        CheckpointGuard { owner: self, state: self.state.lock() }
    }

    /// Returns once a checkpoint that began after this call is stored. Many callers can share one.
    pub fn sync(&self) -> Result<()> {
        let too_early = self.begun.load(SeqCst);
        let mut guard = self.lock();
        let recorded = match guard.state.completed > too_early {
            true => Ok(()),
            false => guard.run(Goal::Routine, None).and_then(Recorded::into_result),
        };
        // Acks are recorded even after a failed fsync, but that failure is the answer.
        self.log.check().and(recorded)
    }

    pub fn errors(&self) -> u64 {
        self.errors.load(SeqCst)
    }

    /// Whether a checkpoint for `goal` would give any space back.
    pub fn can_free_space(&self, goal: Goal) -> bool {
        let quota = self.context.quota.lock();
        let has_grown = quota.bytes_of(Account::Metadata) > quota.metadata_floor();
        drop(quota);
        let has_no_lists = |consumer: &Arc<ConsumerCore>| {
            consumer.view(|backlog| backlog.unacked().len() + backlog.removed().len() == 0)
        };
        (has_grown && self.consumers.all().iter().all(has_no_lists))
            || self.retention.can_free_space(goal)
    }
}

/// The checkpoint lock.
pub(crate) struct CheckpointGuard<'a> {
    owner: &'a Checkpointer,
    state: Guard<'a, MetadataState>,
}

impl CheckpointGuard<'_> {
    /// Makes a checkpoint. Puts and gets go on meanwhile, unless the caller holds `roller`.
    pub fn run(&mut self, goal: Goal, roller: Option<&Roller>) -> Result<Recorded> {
        let Checkpointer { context, errors, begun, .. } = self.owner;
        self.file()?;
        let number = begun.fetch_add(1, SeqCst) + 1;
        context.timers.begin_checkpoint();
        let outcome = self.store_and_remove(goal, roller);
        if let Ok((Recorded::Everything, _)) = outcome {
            self.state.completed = number;
        }
        if !matches!(outcome, Ok((Recorded::Everything, true))) {
            errors.fetch_add(1, SeqCst);
            context.timers.note_change();
        }
        context.putters.wake_first();
        outcome.map(|(recorded, _)| recorded)
    }

    /// Stores a checkpoint in both slots. Files are removed after the second store, or earlier if
    /// there is no room for the first.
    pub fn run_in_both_slots(&mut self, goal: Goal, roller: Option<&Roller>) -> Result<Recorded> {
        self.owner.log.sync()?;
        self.owner.log.check_identity()?;
        self.state.stored_bytes.clear();
        match self.store(&self.snapshot()) {
            // Removing files may make the room.
            Err(error) if error.is_no_space() => drop(self.run(goal, roller)?),
            stored => drop(stored?),
        }
        self.state.stored_bytes.clear();
        self.run(goal, roller)
    }

    /// Also returns whether every file that was to be removed is gone.
    fn store_and_remove(
        &mut self,
        goal: Goal,
        roller: Option<&Roller>,
    ) -> Result<(Recorded, bool)> {
        let Checkpointer { context, log, retention, .. } = self.owner;
        let (synced, is_routine) = (log.sync(), matches!(goal, Goal::Background | Goal::Routine));
        let whereabouts = log.check_identity()?;
        // A failure stays in the log, for puts, `sync` and `close` to return. Acks are still
        // recorded, but no message is dropped for a put that cannot happen.
        if is_routine {
            retention.retry_quarantine();
        } else if whereabouts == Whereabouts::Moved {
            return Err(context.directory.moved_error());
        } else {
            synced?;
        }
        let plan = match whereabouts {
            Whereabouts::InPlace => retention.prepare(goal, roller),
            _ => Plan::default(),
        };
        let metadata = self.snapshot();
        match self.store(&metadata) {
            Ok(Recorded::Everything) => {
                let is_removed = retention.remove(&plan) && whereabouts == Whereabouts::InPlace;
                self.shrink(&metadata).map(|()| (Recorded::Everything, is_removed))
            }
            // No message in these files is wanted, so if they stand in the way they go first.
            Ok(Recorded::Abridged(error)) | Err(error)
                if error.is_no_space() && !plan.is_empty() =>
            {
                let is_removed = retention.remove(&plan);
                self.store(&metadata).map(|recorded| (recorded, is_removed))
            }
            other => other.map(|recorded| (recorded, false)),
        }
    }

    /// The log's part comes first, so that each consumer has seen all that it describes.
    fn snapshot(&self) -> Metadata {
        let Checkpointer { context, log, consumers, .. } = self.owner;
        let mut metadata =
            Metadata { clean: self.state.clean && log.check().is_ok(), ..log.metadata() };
        for consumer in consumers.all().iter() {
            let backlog = &mut consumer.lock().backlog;
            backlog.flow.cannot_secure = false;
            metadata.consumers.push(backlog.progress(&metadata.write));
            // Format 1 has no due times. The next timed checkpoint moves to format 2.
            if metadata.settings.is_none() && backlog.unacked().scheduled() > 0 {
                context.timers.note_change();
            }
        }
        metadata.settings.iter_mut().for_each(|settings| settings.consumers = consumers.names());
        metadata
    }

    fn store(&mut self, metadata: &Metadata) -> Result<Recorded> {
        let Checkpointer { context, log, consumers, .. } = self.owner;
        let (directory, bytes) = (&context.directory, metadata.encode(0));
        let was_deleted = self.file()?.forget_if_deleted(directory)?;
        if was_deleted {
            log::warn!("{directory}: the metadata file was deleted; writing it again");
        }
        if std::mem::take(&mut self.state.stored_bytes) != bytes || was_deleted {
            if self.state.must_sync_directory {
                self.sync_directory()?;
            }
            let set_aside = context.quota.lock().fixed_slot_bytes();
            let list_bytes = bytes.len() - metadata.bytes_before_lists();
            let mut abridged = None;
            if let Err(error) = self.grow(metadata_file::len_for(set_aside + list_bytes)) {
                let room = self.file()?.slot_bytes().checked_sub(set_aside);
                let Some(room) = room.filter(|_| error.is_no_space()) else { return Err(error) };
                let stored =
                    |name| self.state.stored_progress.get(&name).cloned().unwrap_or_default();
                let stored: Vec<_> = consumers.names().into_iter().map(stored).collect();
                abridged.insert((metadata.clone(), error)).0.abridge(room, &stored);
            }
            let metadata = abridged.as_ref().map_or(metadata, |(abridged, _)| abridged);
            self.file()?.store(directory, metadata)?;
            self.state.stored_progress = metadata.progress_by_name();
            if !metadata.clean {
                log.marked_unclean();
            }
            if let Some((_, error)) = abridged {
                return Ok(Recorded::Abridged(error));
            }
        }
        self.state.stored_bytes = bytes;
        Ok(Recorded::Everything)
    }

    fn file(&mut self) -> Result<&mut MetadataFile> {
        self.state.file.as_mut().ok_or(Error::Closed)
    }

    /// Makes the file at least `len` long. A lack of room under the cap counts as a lack of space.
    fn grow(&mut self, len: u64) -> Result<()> {
        let Checkpointer { context, log, .. } = self.owner;
        let file = self.file()?;
        if len <= file.len() {
            return Ok(());
        }
        if !log.reserve(Account::Metadata, len) {
            let cause = io::Error::new(io::ErrorKind::StorageFull, "max_disk_bytes is reached");
            return Err(Error::io("grow", &context.directory.path_of(FileName::Metadata), cause));
        }
        let grown = file.grow(&context.directory, len);
        context.quota.lock().set(Account::Metadata, file.len());
        grown
    }

    /// Gives back the space that long lists of messages took, once there are none.
    fn shrink(&mut self, metadata: &Metadata) -> Result<()> {
        let Checkpointer { context, consumers, .. } = self.owner;
        let has_lists =
            |progress: &Progress| !progress.pending.is_empty() || !progress.removed.is_empty();
        if metadata.consumers.iter().any(has_lists) {
            return Ok(());
        }
        consumers.all().iter().for_each(|consumer| consumer.lock().backlog.flow.secured = 0);
        let mut quota = context.quota.lock();
        quota.set_scheduled_room(0);
        let floor = quota.metadata_floor();
        drop(quota);
        let file = self.file()?;
        if file.len() <= floor {
            return Ok(());
        }
        // Into the other slot too, so that both survive the truncation.
        file.store(&context.directory, metadata)?;
        let shrunk = file.shrink(&context.directory, floor);
        context.quota.lock().set(Account::Metadata, file.len());
        shrunk
    }

    /// Sets more of the metadata file aside for marks, without taking from the lists of messages.
    pub fn grow_marks(&mut self) -> Result<()> {
        let slot_bytes = self.file()?.slot_bytes();
        self.grow(metadata_file::len_for(slot_bytes + MARKS_STEP_BYTES))?;
        self.owner.context.quota.lock().add_marks_room();
        Ok(())
    }

    /// Sets room aside for a consumer's parked messages, if they hold up its unread ones.
    pub fn secure_room(&mut self, consumer: &ConsumerCore, wanted: usize) -> Result<()> {
        let Checkpointer { context, log, .. } = self.owner;
        let (secured, parked) = consumer.view(|b| (b.flow.secured, b.flow.parked(b.unacked())));
        for messages in [wanted, wanted.min(parked)].into_iter().filter(|&n| n > secured) {
            let stored = log.table().size().messages;
            let mut quota = context.quota.lock();
            let old_room = quota.scheduled_room();
            quota.set_scheduled_room(old_room + (messages - secured) * SCHEDULED_BYTES);
            let len = quota.metadata_len(stored);
            drop(quota);
            match self.grow(len).inspect_err(|_| context.quota.lock().set_scheduled_room(old_room))
            {
                Err(error) if error.is_no_space() => log::debug!("{consumer}: {error}"),
                grown => {
                    return grown
                        .map(|()| consumer.change(|it| it.backlog.flow.secured = messages));
                }
            }
        }
        if wanted > secured {
            consumer.lock().backlog.flow.cannot_secure = true;
            context.timers.note_change();
        }
        Ok(())
    }

    /// Decides the clean flag of the checkpoints from now on. It may be set only while nothing can
    /// be appended.
    pub fn set_clean(&mut self, clean: bool) {
        self.state.clean = clean;
        // A new queue has one slot so far, and the clean flag counts only if both are valid.
        self.state.stored_bytes.clear();
    }

    /// If this fails, it is tried again before the next metadata is stored.
    pub fn sync_directory(&mut self) -> Result<()> {
        let synced = self.owner.context.directory.sync();
        self.state.must_sync_directory = synced.is_err();
        synced
    }

    pub fn close_file(&mut self) {
        (self.state.file, self.state.stored_bytes) = (None, Vec::new());
    }
}
