//! Recovery: works out what a queue holds from its files. It writes to none of them, and `open` and
//! `inspect` both start here, so they cannot disagree.
//!
//! 1. **Stat** the files: the metadata, and each segment's length and header.
//! 2. **Decide whether to rotate.** Writes go on in the active segment only if it is exactly as a
//!    clean close recorded it. Otherwise it is never written again, and writes go to a fresh file.
//! 3. **Salvage** the tail: every whole frame past the recorded write position joins the backlog.
//! 4. Work out each consumer's backlog.

mod backlog;
mod salvage;
mod stat;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use self::backlog::{ConsumerBacklog, Missing};
use self::salvage::Salvage;
use self::stat::Files;
use crate::error::Result;
use crate::format::encryption::Keys;
use crate::format::envelope::Version;
use crate::format::metadata::Horizon;
use crate::format::metadata_file::Stored;
use crate::format::names::FileName;
use crate::format::position::{Id, Position, SegmentNumber, Timestamp};
use crate::format::segment::Summary;
use crate::format::segment_file::{Head, Layout, Segment};
use crate::format::settings::{Limits, Settings};
use crate::format::{Feature, Rejected};
use crate::sys::{Access, Directory};

/// What a queue's files hold.
pub(crate) struct Recovered {
    /// `None` if no file tells it.
    pub uid: Option<u128>,
    /// The metadata was of no use, so every stored message counts as unacked.
    pub is_rebuilt: bool,
    /// The write position that the metadata records.
    pub recorded: Position,
    /// The segment of the earliest read position that it records.
    pub first_read: SegmentNumber,
    /// Where writes go: that position, or a segment that is not yet created.
    pub active: Summary,
    pub is_rotated: bool,
    pub salvaged: u64,
    pub torn_bytes: u64,

    pub segments: Vec<Segment>,
    /// What each of them says of itself.
    pub heads: BTreeMap<SegmentNumber, Head>,
    /// Files with a segment's name whose header is that of another queue or another segment.
    pub foreign: Vec<SegmentNumber>,
    pub marks: BTreeMap<String, u64>,
    pub version: Version,
    pub settings: Settings,
    pub limits: Option<Limits>,
    /// The time of the last checkpoint, if messages wait.
    pub time: Timestamp,
    /// Both slots of the metadata and the newest segment's header have these settings.
    pub are_settings_stored: bool,
    pub floor: Id,
    pub horizon: Horizon,
    /// In the order of their names.
    pub consumers: Vec<ConsumerBacklog>,
}

impl Recovered {
    /// Fails if the queue needs a key that is not among `keys`, or a Cargo feature that is off.
    /// `retain_acked` replaces the stored value. Segments that are about to be removed need nothing.
    pub fn check_readable(
        &self,
        directory: &Directory,
        keys: &Keys,
        retain_acked: Option<Duration>,
    ) -> Result<()> {
        let retains = !retain_acked.unwrap_or(self.settings.retain_acked).is_zero();
        let is_kept = |segment: &&Segment| {
            let is_needed = self.consumers.iter().any(|consumer| consumer.needs(segment));
            segment.has_frames()
                && (retains || is_needed || segment.number() == self.active.segment)
        };
        for segment in self.segments.iter().filter(is_kept) {
            check_layout(directory, FileName::Segment(segment.number()), segment.layout, keys)?;
        }
        // Even with no message left, an encrypted queue must not turn plain by mistake.
        let key = self.settings.key;
        check_layout(directory, FileName::Metadata, Layout { key, ..Layout::default() }, keys)
    }
}

/// Fails if frames that are stored in this way cannot be read.
pub(crate) fn check_layout(
    directory: &Directory,
    name: FileName,
    layout: Layout,
    keys: &Keys,
) -> Result<()> {
    let lacks_zstd = layout.is_compressed && !cfg!(feature = "compression");
    let rejected = lacks_zstd.then_some(Rejected::Unknown(Feature::Compression));
    let rejected = rejected.or(layout.key.and_then(|key| keys.check(key).err()));
    rejected.and_then(|rejected| rejected.into_error(&directory.path_of(name))).map_or(Ok(()), Err)
}

/// `names` must have been listed after `stored` was read. With [`Access::Write`], the tail is
/// synced before it is read, so that nothing is salvaged that a power cut could still take.
pub(crate) fn recover(
    directory: &Directory,
    names: &[FileName],
    stored: Option<Stored>,
    access: Access,
) -> Result<Recovered> {
    let files = Files::stat(directory, names, stored)?;

    let write = files.metadata.write;
    let is_rotated = must_rotate(&files);
    let fresh = files.newest.unwrap_or_default().max(write.segment).next();
    let active = if is_rotated { Summary::uncreated(fresh) } else { write };

    let mut salvage = Salvage::run(directory, &files, access)?;

    if is_rotated {
        salvage.discount_unused_headers(&files);
    }

    let consumers = backlog::of_each_consumer(directory, &files, &salvage, active)?;
    salvage.discount_truncated(directory, &files, &consumers)?;
    Ok(Recovered {
        uid: files.uid,
        horizon: find_horizon(directory, &files, &salvage, active),
        is_rebuilt: files.is_rebuilt,
        recorded: write.end_position(),
        first_read: files.first_read(),
        active,
        is_rotated,
        salvaged: salvage.messages,
        torn_bytes: salvage.torn_bytes,
        segments: salvage.segments,
        // Without the metadata, marks in older segments are gone, so none can be trusted.
        marks: if files.is_rebuilt { BTreeMap::new() } else { salvage.marks },
        are_settings_stored: files.are_settings_stored(),
        version: files.version(),
        limits: files.metadata.limits,
        time: files.metadata.time,
        floor: files.metadata.floor,
        settings: files.metadata.settings,
        heads: files.heads,
        foreign: files.foreign,
        consumers,
    })
}

/// The defining rule: unless the last owner closed cleanly and left the active segment exactly as
/// long as recorded, nobody knows where that segment's frames end, so it must not be appended to.
fn must_rotate(files: &Files) -> bool {
    let write = files.metadata.write;
    let is_new_queue = files.is_rebuilt && files.newest.is_none();
    let is_as_recorded = match files.heads.get(&write.segment) {
        Some(head) => {
            let is_intact = head.header.is_some() && !head.layout.is_compacted;
            files.newest == Some(write.segment) && is_intact && head.file_bytes == write.end.offset
        }
        None => !write.is_created() && files.newest < Some(write.segment),
    };
    // The length alone is not enough: a power cut that erased the whole tail would look like a
    // close, and the ids in that tail would be given out again.
    let was_closed = files.metadata.clean && files.is_certain;
    !(is_new_queue || (was_closed && is_as_recorded))
}

/// Format 1 does not store the horizon, and a lost checkpoint may have raised it. Then only the
/// newest segments, back to the first one that is missing or rewritten, are known to be complete.
fn find_horizon(
    directory: &Directory,
    files: &Files,
    salvage: &Salvage,
    active: Summary,
) -> Horizon {
    if files.is_certain && files.metadata.version > Version::One {
        let described = salvage.summaries.values().chain([&files.metadata.write]);
        let gone = described.filter(|summary| !files.has_frames(summary.segment));
        return gone.map(Horizon::behind).fold(files.metadata.horizon, Horizon::max);
    }
    let mut first = if active.is_created() { active.segment.next() } else { active.segment };
    let mut time = directory.now();
    for segment in salvage.segments.iter().rev() {
        let is_whole = segment.summary.messages > 0 && !segment.layout.is_compacted;
        if segment.number().next() != first || !(is_whole || segment.summary == active) {
            break;
        }
        (first, time) =
            (segment.number(), if is_whole { segment.summary.first_time } else { time });
    }
    if first == SegmentNumber::default() {
        Horizon::default()
    } else {
        Horizon { id: first.id(0), time }
    }
}
