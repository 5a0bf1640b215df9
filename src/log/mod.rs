//! The append-only log: the segments, and the one that takes writes. It knows nothing of consumers.
//!
//! | File | Job |
//! |---|---|
//! | `append` | Writes one frame, under the append lock. |
//! | `commit` | Syncs, and lets concurrent puts share an fsync. |
//! | `roll` | Creates, trims and seals segments, while appends are paused. |
//! | `writer` | The state of those three. |
//! | `table` | What readers see: each segment's summary, and totals. |

mod append;
mod commit;
mod group;
mod marks;
mod roll;
mod table;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub(crate) use self::append::{AppendLock, Appended, Appender, Prerequisite};
use self::marks::Marks;
pub(crate) use self::roll::{Pause, Roller};
pub(crate) use self::table::{SegmentTable, Subscription};
pub(crate) use self::writer::Phase;
use self::writer::{OpenSegment, Writer};
use crate::config::Durability;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::format::metadata::Metadata;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::segment::Summary;
use crate::format::settings::Settings;
use crate::quota::{Account, Growth};
use crate::storage::{Access, File};
use crate::sync::{Guard, Mutex, Rank, WaitList};

pub(crate) struct Log {
    context: Arc<Context>,
    /// Whether some rule depends on the age of messages.
    tracks_ages: bool,
    /// Guards the file that a failed or unfinished roll may have left.
    roll: Mutex<Option<SegmentNumber>>,
    /// One fsync runs at a time, because the kernel reports a failure to only one caller.
    fsync: Mutex<()>,
    writer: Mutex<Writer>,
    table: Mutex<SegmentTable>,
    /// A copy of the writer's, so that the puts that an fsync releases need no lock.
    synced_sequence: AtomicU64,
    /// The leader of a group commit, while it waits for the rest of its group.
    leaders: Arc<WaitList>,
}

/// The log's part of [`Stats`](crate::Stats).
pub(crate) struct LogStats {
    pub unsynced_bytes: u64,
    pub syncs: u64,
    pub has_failed: bool,
    pub skipped_puts: u64,
    pub is_mapping_on: bool,
}

impl Log {
    /// Writes go on at the end of `write`, whose segment may be yet to be created.
    pub fn open(
        context: Arc<Context>,
        mut table: SegmentTable,
        write: Summary,
        marks: &BTreeMap<String, u64>,
        settings: Option<Settings>,
    ) -> Result<Self> {
        let open = |&segment| -> Result<OpenSegment> {
            let file = context.directory.open(FileName::Segment(write.segment), Access::Write)?;
            Ok(OpenSegment::new(file, segment))
        };
        let (write, active) = match table.get(write.segment).map(open).transpose() {
            // A segment that has been made read-only is sealed as it is.
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                context.directory.housekeeping_failed(&error, log::Level::Warn);
                (Summary::uncreated(write.segment.next()), None)
            }
            active => (write, active?),
        };
        active.iter().for_each(|active| table.set_active_file(write.segment, &active.file));
        let retains = settings.as_ref().is_some_and(|settings| !settings.retain_acked.is_zero());
        let mut writer = Writer::new(write, active, Marks::new(marks), settings);
        let fall_back =
            |error: &_| log::warn!("{}: appending with write: {error}", context.directory);
        writer.is_mapping_on = context.config.mapped_appends
            && context.directory.check_can_map().inspect_err(fall_back).is_ok();
        Ok(Self {
            tracks_ages: retains || context.config.max_age.is_some(),
            roll: Mutex::new(Rank::Roll, None),
            fsync: Mutex::new(Rank::Fsync, ()),
            writer: Mutex::new(Rank::Append, writer),
            table: Mutex::new(Rank::SegmentTable, table),
            synced_sequence: AtomicU64::new(0),
            leaders: WaitList::new(context.directory.runtime()),
            context,
        })
    }

    #[inline]
    pub fn table(&self) -> Guard<'_, SegmentTable> {
        self.table.lock()
    }

    /// A sealed segment is open only while it is read: an idle queue then needs no descriptor for
    /// it, and removing it frees its space at once. `None` if the file is gone.
    pub fn open_for_reading(&self, segment: SegmentNumber) -> Result<Option<Arc<File>>> {
        if let Some(active) = self.table().active_file(segment) {
            return Ok(Some(active));
        }
        let file =
            self.context.directory.open_if_present(FileName::Segment(segment), Access::Read)?;
        Ok(file.map(Arc::new))
    }

    /// Makes the next put start a new segment if this is the active one, which has a bad block.
    pub fn stop_appending_to(&self, segment: SegmentNumber) {
        let mut writer = self.writer.lock();
        writer.active.iter_mut().for_each(|it| it.must_roll |= it.segment.number() == segment);
    }

    /// Books one of the queue's other files at `bytes`, if the cap has room beside the log.
    pub fn reserve(&self, account: Account, bytes: u64) -> bool {
        let mut quota = self.context.quota.lock();
        quota.reserve(account, bytes, self.table().size())
    }

    /// By how much the files would be over the cap after `growth`.
    pub fn excess(&self, growth: Growth) -> u64 {
        let quota = self.context.quota.lock();
        quota.excess(self.table().size(), growth)
    }

    /// By how much the files are over the cap now.
    pub fn overrun(&self) -> u64 {
        let quota = self.context.quota.lock();
        quota.overrun_after(self.table().size(), Growth::default())
    }

    /// How far the log is written. Its segment is the active one.
    pub fn written(&self) -> Summary {
        self.writer.lock().written.summary
    }

    pub fn synced(&self) -> Summary {
        self.writer.lock().synced.summary
    }

    pub fn settings(&self) -> Option<Settings> {
        self.writer.lock().settings.clone()
    }

    /// The log's part of a checkpoint, which describes only what is synced.
    pub fn metadata(&self) -> Metadata {
        let (writer, table) = (self.writer.lock(), self.table());
        let write = writer.synced.summary;
        Metadata {
            uid: self.context.uid,
            clean: false,
            write,
            sealed: table.predecessors(write.segment).next().map(|segment| segment.summary),
            marks: writer.marks.all_synced(),
            settings: writer.settings.clone(),
            floor: table.floor().min(write.end_position().id()),
            horizon: table.horizon(),
            consumers: Vec::new(),
        }
    }

    /// A checkpoint without the clean flag has been stored, so appends may begin.
    pub fn marked_unclean(&self) {
        self.writer.lock().is_marked_unclean = true;
    }

    /// The last mark of `source` whose put has the durability that the options ask for.
    pub fn source_mark(&self, source: &str) -> Option<u64> {
        let marks = &self.writer.lock().marks;
        match self.context.config.durability {
            Durability::Flushed => marks.written(source),
            Durability::Synced => marks.synced(source),
        }
    }

    /// The `SyncFailed` that has ended all writing, if any.
    pub fn check(&self) -> Result<()> {
        self.writer.lock().check()
    }

    pub fn check_open(&self) -> Result<()> {
        if self.writer.lock().phase == Phase::Closed { Err(Error::Closed) } else { Ok(()) }
    }

    /// Refuses puts from now on. One that is in the middle of its write is published first.
    pub fn enter(&self, phase: Phase) {
        self.stop_puts(|writer| writer.phase = writer.phase.max(phase));
    }

    /// Stops all writing for good, and returns the `SyncFailed` that puts get from now on.
    fn fail<T>(&self, error: Error) -> Result<T> {
        let Error::Io { operation, path, source } = error else { return Err(error) };
        let failure = Error::SyncFailed { operation, path, source };
        let mut is_first = false;
        self.stop_puts(|writer| {
            is_first = writer.failure.is_none();
            writer.failure.get_or_insert_with(|| failure.duplicate());
        });
        if is_first {
            log::error!("{}: {failure}", self.context.directory);
        }
        self.check().and(Err(failure))
    }

    fn stop_puts(&self, stop: impl FnOnce(&mut Writer)) {
        let mut writer = self.writer.lock();
        stop(&mut writer);
        let readers = writer.is_complete().then(|| self.table().complete());
        drop(writer);
        readers.unwrap_or_default().wake();
        self.context.putters.wake_all();
    }

    pub fn stats(&self) -> LogStats {
        let writer = self.writer.lock();
        LogStats {
            unsynced_bytes: writer.written.bytes - writer.synced.bytes,
            syncs: writer.syncs,
            has_failed: writer.failure.is_some(),
            skipped_puts: writer.skipped_puts,
            is_mapping_on: writer.is_mapping_on,
        }
    }
}
