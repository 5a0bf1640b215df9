//! The append-only log: the segments, the puts that wait to be written, and the cap.
//!
//! | File | Job |
//! |---|---|
//! | `put` | A put from start to end, and the leader that writes and syncs for a group. |
//! | `line` | The puts that wait, in order. |
//! | `append` | Decides whether a frame can be written, and writes a group with one call. |
//! | `sync` | The fsync, and what a failed one means. |
//! | `roll` | Creates, trims and seals segments. |
//! | `writer`, `marks` | The state behind the append lock. |
//! | `table` | What readers see of each segment. |
//! | `cap`, `floor` | How many bytes the files may take. |
//! | `locate` | Finds a message by its id or its time. |

mod append;
mod cap;
mod floor;
mod line;
mod locate;
mod marks;
pub(crate) mod put;
mod roll;
mod sync;
mod table;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub(crate) use self::cap::{Account, Cap, Growth, MARKS_STEP_BYTES, MIN_RECORDS};
pub(crate) use self::floor::Floor;
pub(crate) use self::line::Shortage;
pub(crate) use self::locate::Target;
use self::marks::Marks;
pub(crate) use self::table::{SegmentTable, Subscription};
use self::writer::{OpenSegment, Phase, Writer};
use crate::config::{Config, Durability};
use crate::error::{Error, Result};
use crate::format::encryption::{KeyId, Sealer};
use crate::format::metadata::Metadata;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::segment::Summary;
use crate::format::segment_file::Segment;
use crate::format::settings::Settings;
use crate::recovery::Recovered;
use crate::stats::Stats;
use crate::sys::{Access, Clock, Directory, File, Guard, Job, Mutex, Rank, logger};
use crate::upkeep::Wakeup;

/// `finish` waits for the retries that are due within this time.
const FINISH_WAITS_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Log {
    pub directory: Directory,
    pub config: Config,
    pub uid: u128,
    pub clock: Clock,
    pub upkeep: Wakeup,
    /// Leads a group of puts that has no thread in it.
    leader: Job,
    /// Whether some rule depends on the age of messages.
    tracks_ages: bool,
    is_mapping_on: bool,
    /// It follows the room above the floor.
    roll_bytes: AtomicU64,
    /// One fsync runs at a time, because the kernel reports a failure to only one caller.
    fsync: Mutex<()>,
    writer: Mutex<Writer>,
    table: Mutex<SegmentTable>,
    gauges: Gauges,
}

/// Copies of the writer's state, for those who must not wait behind a write that hangs.
#[derive(Default)]
struct Gauges {
    unsynced_bytes: AtomicU64,
    syncs: AtomicU64,
    skipped_puts: AtomicU64,
    has_failed: AtomicBool,
    lacks_room: AtomicBool,
}

/// What a log is made of, beside what recovery has found. Getting it can fail, and making the log cannot.
pub(crate) struct Prepared {
    pub directory: Directory,
    config: Config,
    uid: u128,
    cap: Cap,
    /// The segment that writes go on in, if recovery has found one.
    active: Option<File>,
}

impl Prepared {
    pub fn new(
        directory: Directory,
        config: Config,
        floor: Option<Floor>,
        found: &mut Recovered,
    ) -> Result<Self> {
        let mut cap = Cap::new(&config, &found.settings, Marks::new(&found.marks).encoded_bytes());
        cap.check_is_possible()?;
        cap.floor = floor;
        let uid = found.uid.map_or_else(|| directory.random().map(u128::from_le_bytes), Ok)?;
        let number = found.active.segment;
        let exists = found.segments.iter().any(|segment| segment.number() == number);
        let active = match exists.then(|| directory.open(FileName::Segment(number), Access::Write))
        {
            // A segment that has been made read-only is sealed as it is.
            Some(Err(error)) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                directory.housekeeping_failed(&error, log::Level::Warn);
                found.active = Summary::uncreated(number.next());
                None
            }
            opened => opened.transpose()?,
        };
        Ok(Self { directory, config, uid, cap, active })
    }
}

impl Log {
    pub fn new(prepared: Prepared, found: &Recovered, upkeep: Job, leader: Job) -> Self {
        let Prepared { directory, config, uid, cap, active } = prepared;
        let marks = Marks::new(&found.marks);
        let mut table = SegmentTable::new(found.segments.iter().copied(), cap);
        table.raise_floor(found.floor);
        table.raise_horizon(found.horizon);
        let active = active.zip(table.get(found.active.segment));
        let active = active.map(|(file, &segment)| OpenSegment::new(file, segment));
        if let Some(active) = &active {
            table.set_active_file(found.active.segment, &active.file);
        }
        let mut is_mapping_on = config.mapped_appends;
        if is_mapping_on && let Err(error) = directory.check_can_map() {
            logger::warn!("{directory}: appending with write: {error}");
            is_mapping_on = false;
        }
        let writer = Writer::new(found.active, active, marks, found.settings.clone());
        Self {
            clock: Clock::new(&directory, found.time),
            upkeep: Wakeup::new(directory.runtime(), &config, upkeep),
            leader,
            tracks_ages: !found.settings.retain_acked.is_zero() || config.max_age.is_some(),
            is_mapping_on,
            roll_bytes: config.roll_bytes().into(),
            fsync: Mutex::new(Rank::Fsync, ()),
            writer: Mutex::new(Rank::Append, writer),
            table: Mutex::new(Rank::Segments, table),
            gauges: Gauges::default(),
            directory,
            config,
            uid,
        }
    }

    #[inline]
    pub fn table(&self) -> Guard<'_, SegmentTable> {
        self.table.lock()
    }

    /// What encrypts one frame with `key`. Each nonce comes straight from the system, because a fork
    /// or a cloned virtual machine would copy a supply of them.
    #[inline]
    pub fn sealer(&self, key: Option<KeyId>) -> Result<Option<Sealer<'_>>> {
        let Some(key) = key else { return Ok(None) };
        Ok(Some(Sealer { keys: &self.config.keys, key, nonce: self.directory.random()? }))
    }

    /// Whether any message is encrypted, or the next one will be.
    pub fn has_secrets(&self) -> bool {
        let is_encrypted = |segment: &Segment| segment.layout.key.is_some() && segment.has_frames();
        self.config.encryption_key.is_some() || self.table().range(..).any(is_encrypted)
    }

    /// A sealed segment is open only while it is read: an idle queue then needs no descriptor for
    /// it, and removing it frees its space at once. `None` if the file is gone.
    pub fn open_for_reading(&self, segment: SegmentNumber) -> Result<Option<Arc<File>>> {
        if let Some(active) = self.table().active_file(segment) {
            return Ok(Some(active));
        }
        let file = self.directory.open_if_present(FileName::Segment(segment), Access::Read)?;
        Ok(file.map(Arc::new))
    }

    /// How far the log is written. Its segment is the active one.
    pub fn written(&self) -> Summary {
        self.writer.lock().written.summary
    }

    pub fn synced(&self) -> Summary {
        self.writer.lock().synced.summary
    }

    pub fn settings(&self) -> Settings {
        self.writer.lock().settings.clone()
    }

    /// The log's part of a checkpoint, which describes only what is synced.
    pub fn metadata(&self) -> Metadata {
        let (writer, table) = (self.writer.lock(), self.table());
        let write = writer.synced.summary;
        Metadata {
            uid: self.uid,
            write,
            sealed: table.predecessors(write.segment).next().map(|segment| segment.summary),
            marks: writer.marks.all_synced(),
            settings: writer.settings.clone(),
            limits: Some(self.config.limits()),
            floor: table.floor().min(write.end_position().id()),
            horizon: table.horizon(),
            ..Metadata::default()
        }
    }

    /// A checkpoint without the clean flag has been stored, so appends may begin.
    pub fn marked_unclean(&self) {
        self.writer.lock().is_marked_unclean = true;
    }

    /// The last mark of `source` whose put has the durability that the options ask for.
    pub fn source_mark(&self, source: &str) -> Option<u64> {
        let marks = &self.writer.lock().marks;
        match self.config.durability {
            Durability::Flushed => marks.written(source),
            Durability::Synced => marks.synced(source),
        }
    }

    pub fn forget_source(&self, source: &str) {
        self.writer.lock().marks.forget(source);
    }

    /// The `SyncFailed` that has ended all writing, if any.
    pub fn check(&self) -> Result<()> {
        self.writer.lock().check()
    }

    pub fn check_open(&self) -> Result<()> {
        if self.writer.lock().phase == Phase::Closed { Err(Error::Closed) } else { Ok(()) }
    }

    /// Refuses the puts that are not yet written, and tells the consumers that no more will come.
    pub fn finish(&self) {
        self.enter(Phase::Finished(self.clock.due_now().after(FINISH_WAITS_FOR)));
    }

    /// Refuses the puts that are not yet written.
    pub fn stop_puts(&self) {
        self.enter(Phase::Closed);
    }

    fn enter(&self, phase: Phase) {
        let mut writer = self.writer.lock();
        if writer.phase == Phase::Open || phase == Phase::Closed {
            writer.phase = phase;
        }
        writer.line.fail_waiting(&Error::Closed);
        self.announce_completion(&mut writer);
        self.unlock(writer);
    }

    fn announce_completion(&self, writer: &mut Writer) {
        if let Some(last_due) = writer.completion() {
            self.table().complete(last_due, &mut writer.readers);
        }
    }

    /// The log's part of the statistics.
    pub fn stats(&self, others: Stats) -> Stats {
        let Gauges { unsynced_bytes, syncs, skipped_puts, has_failed, .. } = &self.gauges;
        Stats {
            disk_bytes: self.table().cap.used(),
            unsynced_bytes: unsynced_bytes.load(Relaxed),
            syncs: syncs.load(Relaxed),
            skipped_puts: skipped_puts.load(Relaxed),
            sync_failed: has_failed.load(Relaxed),
            mapped_appends: self.is_mapping_on,
            housekeeping_errors: self.directory.housekeeping_errors(),
            ..others
        }
    }
}
