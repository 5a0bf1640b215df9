//! The results of an import and of an export.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::text::Shown;

/// What [`Source::import`](super::Source::import) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// Messages that this run queued.
    pub messages: u64,
    /// The total size of their payloads.
    pub bytes: u64,
    /// How many of those messages were past the recorded write position. If none is recorded, all
    /// count.
    pub salvaged: u64,
    /// Messages that earlier runs had queued, and this one only compared.
    pub already_imported: u64,
    /// The depth in the Go queue's metadata, or `None` if that is missing or corrupted. If
    /// [`messages`](Self::messages) and [`already_imported`](Self::already_imported) add up to
    /// less, either a crash left this depth out of date or messages were lost.
    pub recorded_depth: Option<u64>,
    /// Whether every file was read from its start, because the metadata is missing or corrupted, or
    /// the files contradict its read position. Some of the messages may then have been consumed
    /// before.
    pub read_position_ignored: bool,
    /// The byte ranges that were skipped, in the order of the files. Every run reports all of them.
    pub passed_over: Vec<PassedOver>,
    /// Files that go-diskqueue had set aside as corrupted. They were not imported.
    pub bad_files: Vec<PathBuf>,
}

/// A byte range of a data file that was skipped. Its `Display` form is one line for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassedOver {
    /// The file.
    pub path: PathBuf,
    /// The offset at which the range starts.
    pub offset: u64,
    /// The length of the range, or 0 for a file that is missing or empty.
    pub bytes: u64,
    /// Why it was skipped.
    pub reason: Reason,
}

/// Why a byte range was [skipped](PassedOver).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The last file ends inside a record, past the write position. This is normal after a crash.
    Torn,
    /// The bytes are zeros, and nothing indicates that they are empty messages. This is normal
    /// after a power cut.
    Zeros,
    /// The whole file is zeros, although it lies before the write position or before another file.
    Wiped,
    /// A length is negative, or leads past the end of the file. Nothing tells where the next record
    /// starts, so the rest of the file is lost.
    ImpossibleLength,
    /// The file is shorter than the write position, empty, or missing. A run of missing files is
    /// reported once, by its first.
    Missing,
}

impl Reason {
    /// Returns whether a crash cannot explain this, which means that messages were probably lost.
    pub fn is_damage(self) -> bool {
        matches!(self, Self::Wiped | Self::ImpossibleLength | Self::Missing)
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, Self { offset, bytes, .. }) = (Shown(&self.path), self);
        let why = match self.reason {
            Reason::Torn => "the file ends inside a record",
            Reason::Zeros => "they are zeros",
            Reason::Wiped => "the whole file is zeros",
            Reason::ImpossibleLength => "a length is impossible",
            Reason::Missing if *bytes == 0 => {
                return write!(f, "{path}: the file is missing or empty");
            }
            Reason::Missing => "they are cut off",
        };
        write!(f, "{path}: passed over {bytes} bytes at offset {offset}: {why}")
    }
}

/// What [`export`](super::export()) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// The number of messages written, which is the depth of the Go queue.
    pub messages: u64,
    /// The total size of their payloads.
    pub bytes: u64,
    /// The sizes of the shortest and the longest message, or `None` if there are no messages.
    ///
    /// go-diskqueue's `minMsgSize` and `maxMsgSize` must allow both. At a message outside those
    /// limits, it abandons the rest of the file.
    pub message_bytes: Option<RangeInclusive<usize>>,
    /// Unacked messages that were not exported, because they are corrupted, unreadable or missing.
    pub damaged: u64,
}
