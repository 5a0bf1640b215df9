//! Reads a queue without opening it. Nothing here takes a lock or writes, so it works while a
//! service has the queue open, and on a read-only copy.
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

mod consumers;
mod messages;
mod options;
mod verify;

use std::collections::{BTreeMap, btree_map};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use self::consumers::{ConsumerState, History};
pub use self::messages::Messages;
pub use self::options::Options;
pub use self::verify::{Finding, FindingKind};
use crate::error::Result;
use crate::format::encryption::Keys;
use crate::format::metadata_file::MetadataFile;
use crate::format::names::FileName;
use crate::format::position;
use crate::format::segment_file::{Head, Segment};
pub use crate::format::settings::Limits;
use crate::recovery::{self, ConsumerBacklog, Missing, Recovered};
use crate::sys::{Access, Directory, File, Os, Unreadable};

/// How many attempts to make at a snapshot, if files are removed while they are being read.
const MAX_LOOKS: usize = 8;

/// Returns the names of the queues in `dir`, sorted.
pub fn queues(dir: impl AsRef<Path>) -> Result<Vec<String>> {
    Ok(files_by_queue(dir.as_ref())?.into_keys().collect())
}

/// Takes a snapshot of the queue `name` in `dir`. It reads the metadata, the segments' headers and
/// what was put since the last checkpoint, but not the backlog. It needs no key.
///
/// If there is no such queue, the error is [`Io`](crate::Error::Io), of the kind `NotFound`. To look at one
/// consumer, or to read encrypted messages, use [`Options`].
pub fn snapshot(dir: impl AsRef<Path>, name: &str) -> Result<Snapshot> {
    Options::new().snapshot(dir, name)
}

/// Takes a [`snapshot`] of each queue in `dir`, in the order of their names. It lists the directory
/// only once, so its time grows in proportion to the number of queues.
pub fn snapshots(dir: impl AsRef<Path>) -> Result<Snapshots> {
    let dir = dir.as_ref().to_owned();
    Ok(Snapshots { queues: files_by_queue(&dir)?.into_iter(), dir })
}

/// The iterator that [`snapshots`] returns. It yields each queue's name and snapshot.
#[derive(Debug)]
pub struct Snapshots {
    dir: PathBuf,
    queues: btree_map::IntoIter<String, Vec<FileName>>,
}

impl Iterator for Snapshots {
    type Item = (String, Result<Snapshot>);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, mut files) = self.queues.next()?;
        files.sort_unstable();
        let directory = Directory::new(Arc::new(Os), &self.dir, &name);
        Some((name, directory.and_then(|it| Snapshot::take(&it, &Options::new(), Some(files)))))
    }
}

fn files_by_queue(dir: &Path) -> Result<BTreeMap<String, Vec<FileName>>> {
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    let names = Directory::new(Arc::new(Os), dir, "any")?.list_all()?;
    for (queue, file) in names.iter().filter_map(|name| FileName::parse(name)) {
        queues.entry(queue.to_owned()).or_default().push(file);
    }
    Ok(queues)
}

/// What a queue would hold if its owner crashed now and it were opened again: every put so far, and
/// the acks up to the last checkpoint.
///
/// A message counts as unacked if any consumer has not acked it, unless the snapshot was taken of
/// [one consumer](Options::consumer). A block that cannot be read is logged and treated as corrupted.
#[non_exhaustive]
pub struct Snapshot {
    /// The queue's [`uid`](crate::Queue::uid), or `None` if no file records it.
    pub uid: Option<u128>,
    /// The number of unacked messages.
    pub depth: u64,
    /// How many of them have been handed out before.
    pub pending: u64,
    /// How many of them wait for a retry, or for their move to the dead-letter queue.
    pub scheduled: u64,
    /// When the oldest of them was put, or an earlier time.
    pub oldest: Option<SystemTime>,
    /// The total size of the queue's files.
    pub disk_bytes: u64,
    /// The number of segments.
    pub segments: u64,
    /// The read position: the start of the frame with the first message that was never handed out.
    pub read: Position,
    /// The write position: the end of the last frame.
    pub write: Position,
    /// Whether the last owner closed the queue, and nothing has been put since. If not, an owner is
    /// running or has crashed, or a file is corrupted.
    pub clean: bool,
    /// The [mark](crate::Queue::source_mark) of every source.
    pub source_marks: BTreeMap<String, u64>,
    /// Every consumer of the queue, sorted by name.
    pub consumers: Vec<ConsumerState>,
    /// The version of the queue's file format: 1, 2 or 3. The next open moves it to 3.
    pub format: u32,
    /// The stored value of [`retain_acked`](crate::Options::retain_acked).
    pub retain_acked: Duration,
    /// The limits that the last owner set, unless the format is older than 3 or the metadata is lost.
    pub limits: Option<Limits>,
    /// Whether opening the queue needs a key.
    pub encrypted: bool,
    /// The total size of the segments that are compressed.
    pub compressed_bytes: u64,
    /// The total size of the payloads in those segments, before compression.
    pub uncompressed_bytes: u64,
    directory: Directory,
    keys: Keys,
    found: Recovered,
    /// The backlog of the chosen consumer, or else the union of all backlogs.
    backlog: ConsumerBacklog,
}

/// A place in a queue's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Position {
    /// The number in the segment's file name.
    pub segment: u64,
    /// The offset in that file, in bytes, or 0 if the file is not yet created.
    pub offset: u64,
}

impl From<position::Position> for Position {
    fn from(position: position::Position) -> Self {
        Self { segment: position.segment.get(), offset: position.place.offset }
    }
}

impl Snapshot {
    /// A running owner may remove or create files during an attempt, and they then seem to be
    /// missing. So a loss is reported only if a second attempt at the same checkpoint shows it
    /// again.
    ///
    /// The first attempt uses `listing`, if the caller has one.
    pub(crate) fn take(
        directory: &Directory,
        options: &Options,
        mut listing: Option<Vec<FileName>>,
    ) -> Result<Self> {
        let (directory, mut last_look) = (directory.on_unreadable(Unreadable::Report), None);
        for _ in 1..MAX_LOOKS {
            let (snapshot, generation) = Self::take_once(&directory, options, listing.take())?;
            if snapshot.was_tail_rewritten()? {
                continue;
            }
            let missing = &snapshot.backlog.missing;
            let look = Some((generation, missing.clone()));
            if (!snapshot.is_metadata_lost() && missing.messages == 0) || look == last_look {
                return Ok(snapshot);
            }
            last_look = look;
        }
        let (mut snapshot, _) = Self::take_once(&directory, options, None)?;
        snapshot.backlog.missing = Missing::default();
        Ok(snapshot)
    }

    /// Whether a running owner has compacted a segment of the tail, perhaps before it was scanned.
    fn was_tail_rewritten(&self) -> Result<bool> {
        let is_tail = |it: &&Segment| it.number() >= self.found.recorded.segment;
        for seen in self.found.segments.iter().rev().take_while(is_tail) {
            if self.open(seen)?.is_some_and(|(_, now)| now.layout != seen.layout) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Also returns the generation of the checkpoint that it is based on.
    fn take_once(
        directory: &Directory,
        options: &Options,
        listing: Option<Vec<FileName>>,
    ) -> Result<(Self, Option<u64>)> {
        // The metadata is read before the listing, so that every segment that it names has been
        // created.
        let file = directory.open_if_present(FileName::Metadata, Access::Read)?;
        let (metadata, stored) = MetadataFile::read(directory, file, Access::Read)?;
        let generation = stored.as_ref().map(|stored| stored.generation);
        let files = listing
            .map_or_else(|| directory.list().map(|names| directory.own_files(&names)), Ok)?;
        if files.is_empty() {
            return Err(directory.no_such_queue("inspect"));
        }
        let found = recovery::recover(directory, &files, stored, Access::Read)?;
        let backlog = options.backlog_of(&found.consumers)?;

        let mut disk_bytes =
            found.segments.iter().map(|s| s.file_bytes).fold(metadata.len(), u64::saturating_add);
        for &name in &files {
            if let FileName::Bad(_) | FileName::Compacting | FileName::InFlight = name {
                disk_bytes =
                    disk_bytes.saturating_add(directory.stat(name)?.map_or(0, |stat| stat.len));
            }
        }
        let compacted = found.heads.values().filter_map(|head| head.header.as_ref()?.compacted);
        let compressed = compacted.filter(|compacted| compacted.is_compressed);
        let newest = found.segments.last().map(|segment| segment.summary.end_position());
        let write = newest.unwrap_or_default().max(found.recorded);
        let settings = &found.settings;
        let has_key = |segment: &Segment| segment.has_frames() && segment.layout.key.is_some();
        let ConsumerState { depth, pending, scheduled, oldest, .. } = ConsumerState::of(&backlog);
        let snapshot = Self {
            uid: found.uid,
            depth,
            pending,
            scheduled,
            oldest,
            disk_bytes,
            segments: found.segments.len() as u64,
            read: backlog.first_unread().unwrap_or(write).into(),
            write: write.into(),
            clean: !found.is_rotated,
            source_marks: found.marks.clone(),
            consumers: found.consumers.iter().map(ConsumerState::of).collect(),
            format: found.version as u32,
            retain_acked: settings.retain_acked,
            limits: found.limits,
            encrypted: settings.key.is_some() || found.segments.iter().any(has_key),
            compressed_bytes: compressed
                .clone()
                .map(|it| it.summary.end.offset)
                .fold(0, u64::saturating_add),
            uncompressed_bytes: compressed.map(|it| it.original_bytes).fold(0, u64::saturating_add),
            directory: directory.clone(),
            keys: options.keys.clone(),
            found,
            backlog,
        };
        Ok((snapshot, generation))
    }

    /// Returns how many unacked messages were lost with missing segments. The depth leaves them out.
    pub fn missing(&self) -> u64 {
        self.backlog.missing.messages
    }

    /// Returns whether the metadata is missing or unusable. If so, every stored message counts as
    /// unacked, and missing segments go unnoticed.
    pub fn is_metadata_lost(&self) -> bool {
        self.found.is_rebuilt && !self.found.segments.is_empty()
    }

    #[cfg(feature = "sim")]
    pub(crate) fn has_stored_key(&self) -> bool {
        self.found.settings.key.is_some()
    }

    /// Fails unless the keys and the Cargo features that [`messages`](Self::messages) needs are there.
    pub(crate) fn check_readable(&self) -> Result<()> {
        let is_needed = |segment: &&Segment| self.backlog.needs(segment);
        self.found.segments.iter().filter(is_needed).try_for_each(|segment| {
            recovery::check_layout(
                &self.directory,
                FileName::Segment(segment.number()),
                segment.layout,
                &self.keys,
            )
        })
    }

    /// Opens a segment, and describes the file as it is now. A running owner may have removed or
    /// compacted it since the snapshot.
    fn open(&self, segment: &Segment) -> Result<Option<(File, Segment)>> {
        let name = FileName::Segment(segment.number());
        let Some(file) = self.directory.open_if_present(name, Access::Read)? else {
            return Ok(None);
        };
        let head = Head::read(&file, segment.number())?;
        let compacted =
            head.own_summary().map(|summary| Segment::new(summary, head.layout, head.file_bytes));
        Ok(Some((file, compacted.unwrap_or(*segment))))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Snapshot");
        debug.field("name", &self.directory.queue()).field("depth", &self.depth);
        debug.field("read", &self.read).field("write", &self.write).finish_non_exhaustive()
    }
}
