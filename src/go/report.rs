//! What an import and an export tell of their work.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// What [`Source::import`](super::Source::import) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// Messages that this run queued.
    pub messages: u64,
    /// Their lengths, added up.
    pub bytes: u64,
    /// Those of them that lay past the recorded write position: all, if none is recorded.
    pub salvaged: u64,
    /// Messages that earlier runs had queued, and this one only compared.
    pub already_imported: u64,
    /// The depth in the Go queue's metadata; `None` if that is missing or garbled. If
    /// [`messages`](Self::messages) and [`already_imported`](Self::already_imported) add up to less,
    /// either a crash left it stale or messages are lost.
    pub recorded_depth: Option<u64>,
    /// The metadata is missing or garbled, or the files contradict its read position. So every
    /// file was read from its start, and some messages may have been consumed before.
    pub read_position_ignored: bool,
    /// What gave no messages, in the order of the files. Every run reports all of it.
    pub passed_over: Vec<PassedOver>,
    /// Files that go-diskqueue had set aside as corrupt. They were left out.
    pub bad_files: Vec<PathBuf>,
}

/// A stretch of a data file that gave no messages. It displays as a line for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassedOver {
    /// The file.
    pub path: PathBuf,
    /// Where the stretch starts.
    pub offset: u64,
    /// How long it is; 0 for a file that is missing or empty.
    pub bytes: u64,
    /// Why it gave none.
    pub reason: Reason,
}

/// Why a stretch was [passed over](PassedOver).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Past the write position, the last file ends inside a record. It is normal after a crash.
    Torn,
    /// Zeros that nothing shows to be empty messages. They are normal after a power cut.
    Zeros,
    /// The whole file is zeros, although it lies before the write position or before another file.
    Wiped,
    /// A length is negative, or leads past the end of the file. Nothing tells where the next record
    /// starts, so the rest of the file is lost.
    ImpossibleLength,
    /// The file is shorter than the write position, or emptied; or it is gone, with any up to the
    /// next one.
    Missing,
}

impl Reason {
    /// Whether it is more than a crash explains, so that messages are probably lost.
    pub fn is_damage(self) -> bool {
        matches!(self, Self::Wiped | Self::ImpossibleLength | Self::Missing)
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, Self { offset, bytes, .. }) = (self.path.display(), self);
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
    /// Messages written: the depth of the Go queue.
    pub messages: u64,
    /// Their lengths, added up.
    pub bytes: u64,
    /// The shortest and the longest of them; `None` if there are none.
    ///
    /// go-diskqueue's `minMsgSize` and `maxMsgSize` must admit both. At a message outside them it
    /// gives up the rest of the file.
    pub message_bytes: Option<RangeInclusive<usize>>,
    /// Unacked messages that damage to the source kept out.
    pub damaged: u64,
}
