//! Reads a queue without owning it. Nothing here takes a lock or writes, so it works beside a
//! running service and on a read-only copy.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let queue = diskq::Queue::open(&dir, "events")?;
//! queue.put_batch(["a", "b"])?;
//!
//! assert_eq!(diskq::inspect::queues(&dir)?, ["events"]);
//! let snapshot = diskq::inspect::snapshot(&dir, "events")?;
//! assert_eq!(snapshot.depth, 2);
//! for message in snapshot.messages() {
//!     println!("{:?}", message?.into_vec());
//! }
//! assert!(snapshot.verify(|_, _| ())?.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod messages;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

pub use self::messages::Messages;
pub use self::verify::{Finding, FindingKind};
use crate::error::{Error, Result};
use crate::files::metadata_file::MetadataFile;
use crate::files::quarantine::Quarantine;
use crate::files::survey::{Missing, Survey};
use crate::format::metadata::Pending;
use crate::format::names::FileName;
use crate::format::position::{self, SegmentNumber};
use crate::storage::{Access, Directory, Os};

/// How often to survey a queue whose files go while they are being read.
const MAX_SURVEYS: usize = 8;

/// The names of the queues in `dir`, in order.
pub fn queues(dir: impl AsRef<Path>) -> Result<Vec<String>> {
    let names = Directory::new(Arc::new(Os), dir.as_ref(), "any")?.list_all()?;
    let queues = names.iter().filter_map(|name| Some(FileName::parse(name)?.0));
    Ok(queues.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect())
}

/// Looks at the queue `name` in `dir`. It reads the metadata, the segments' headers and what was
/// put since the last checkpoint, but not the backlog.
///
/// If there is no such queue, the error is [`Io`](Error::Io), of the kind `NotFound`.
pub fn snapshot(dir: impl AsRef<Path>, name: &str) -> Result<Snapshot> {
    Snapshot::take(Directory::new(Arc::new(Os), dir.as_ref(), name)?)
}

/// What a queue would hold if its owner died now and it were opened again: every put so far, and
/// the acks up to the last checkpoint.
#[non_exhaustive]
pub struct Snapshot {
    /// As [`Queue::uid`](crate::Queue::uid); `None` if no file tells it.
    pub uid: Option<u128>,
    /// Messages that are not acked.
    pub depth: u64,
    /// Those of them that have been handed out before.
    pub pending: u64,
    /// When the oldest of them was put, or earlier.
    pub oldest: Option<SystemTime>,
    /// The lengths of the queue's files, added up.
    pub disk_bytes: u64,
    /// How many segments there are.
    pub segments: u64,
    /// The frame of the first message that was never handed out.
    pub read: Position,
    /// The end of the last frame.
    pub write: Position,
    /// Nothing has been put since a clean close. If not, an owner is running or has crashed, or a
    /// file is damaged.
    pub clean: bool,
    /// As [`Queue::source_mark`](crate::Queue::source_mark), for every source.
    pub source_marks: BTreeMap<String, u64>,
    directory: Directory,
    survey: Survey,
}

/// A place in a queue's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Position {
    /// The number in the segment's file name.
    pub segment: u64,
    /// In bytes from the start of that file; 0 if it is not yet created.
    pub offset: u64,
}

impl From<position::Position> for Position {
    fn from(position: position::Position) -> Self {
        Self { segment: position.segment.get(), offset: position.place.offset }
    }
}

impl Snapshot {
    /// Beside a running owner, files that it removes or makes during a survey look missing. Such
    /// a loss is believed only when a second survey of the same checkpoint shows it again.
    pub(crate) fn take(directory: Directory) -> Result<Self> {
        let mut last_look = None;
        for _ in 1..MAX_SURVEYS {
            let (snapshot, generation) = Self::take_once(directory.clone())?;
            let Survey { is_rebuilt, missing, .. } = &snapshot.survey;
            let look = Some((generation, missing.clone()));
            if (!is_rebuilt && missing.messages == 0) || look == last_look {
                return Ok(snapshot);
            }
            last_look = look;
        }
        let (mut snapshot, _) = Self::take_once(directory)?;
        snapshot.survey.missing = Missing::default();
        Ok(snapshot)
    }

    /// Also returns the generation of the checkpoint that it rests on.
    fn take_once(directory: Directory) -> Result<(Self, Option<u64>)> {
        // Before the listing, so that every segment that it names has been created.
        let (metadata, stored) = MetadataFile::open(&directory, Access::Read)?;
        let generation = stored.as_ref().map(|stored| stored.generation);
        let files = directory.own_files(&directory.list_all()?);
        if files.is_empty() {
            let cause = io::Error::new(io::ErrorKind::NotFound, "there is no such queue");
            return Err(Error::io("inspect", &directory.path_of(FileName::Metadata), cause));
        }
        let survey = Survey::take(&directory, &files, stored, Access::Read)?;

        let lens = survey.segments.iter().map(|found| found.file_bytes);
        let other_lens = [metadata.len(), Quarantine::survey(&directory, &files)?.bytes()];
        let newest = survey.segments.last().map(|found| found.summary.end_position());
        let write = newest.unwrap_or_default().max(survey.write);
        let unread = survey.segments.iter().find(|found| found.unread > 0);
        let read = unread.map_or(write, |found| position::Position {
            segment: found.summary.segment,
            place: found.next,
        });
        let oldest = survey.pending.first().map(|pending| pending.time);
        let snapshot = Self {
            uid: survey.uid,
            depth: survey.depth(),
            pending: survey.pending.len() as u64,
            oldest: oldest.or(unread.map(|found| found.next_time)).map(SystemTime::from),
            disk_bytes: lens.chain(other_lens).fold(0, u64::saturating_add),
            segments: survey.segments.len() as u64,
            read: read.into(),
            write: write.into(),
            clean: !survey.is_rotated,
            source_marks: survey.marks.clone(),
            directory,
            survey,
        };
        Ok((snapshot, generation))
    }

    /// The unacked messages that went with missing segments. The depth leaves them out.
    pub fn missing(&self) -> u64 {
        self.survey.missing.messages
    }

    /// Whether the metadata is missing or unusable. Then every stored message counts as unacked,
    /// and nothing tells of missing segments.
    pub fn is_metadata_lost(&self) -> bool {
        self.survey.is_rebuilt && !self.survey.segments.is_empty()
    }

    /// The pending messages in one segment.
    fn pending_in(&self, segment: SegmentNumber) -> &[Pending] {
        let all = &self.survey.pending;
        let start = all.partition_point(|pending| pending.id.segment() < segment);
        &all[start..all.partition_point(|pending| pending.id.segment() <= segment)]
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Snapshot");
        debug.field("name", &self.directory.queue()).field("depth", &self.depth);
        debug.field("read", &self.read).field("write", &self.write).finish_non_exhaustive()
    }
}
