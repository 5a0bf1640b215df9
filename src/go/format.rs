//! go-diskqueue's file names and metadata.
//!
//! A data file is records back to back: a big-endian signed length, then that many bytes. It has no
//! header and no checksum.

use crate::storage::Entry;

pub(super) const LENGTH_BYTES: u64 = 4;

const INFIX: &str = ".diskqueue.";

/// One of a Go queue's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum GoFile {
    Data(u64),
    /// A data file that go-diskqueue could not parse, and set aside.
    Bad(u64),
    Metadata,
    /// A data file that an export has not yet given its name.
    StagedData(u64),
    /// An export creates it first and renames it last, so it marks one that is unfinished.
    StagedMetadata,
}

impl Entry for GoFile {
    fn file_name(&self, queue: &str) -> String {
        match self {
            Self::Data(number) => format!("{queue}{INFIX}{number:06}.dat"),
            Self::Bad(number) => format!("{queue}{INFIX}{number:06}.dat.bad"),
            Self::Metadata => format!("{queue}{INFIX}meta.dat"),
            Self::StagedData(number) => format!("{queue}{INFIX}{number:06}.dat.export"),
            Self::StagedMetadata => format!("{queue}{INFIX}meta.dat.export"),
        }
    }
}

impl GoFile {
    /// The queue and file that `text` names, if [`Entry::file_name`] could have written it.
    pub fn parse(text: &str) -> Option<(&str, Self)> {
        let (queue, suffix) = text.rsplit_once(INFIX)?;
        let file = match suffix.split_once('.')? {
            ("meta", "dat") => Self::Metadata,
            ("meta", "dat.export") => Self::StagedMetadata,
            (digits, "dat") => Self::Data(number(digits)?),
            (digits, "dat.bad") => Self::Bad(number(digits)?),
            (digits, "dat.export") => Self::StagedData(number(digits)?),
            _ => return None,
        };
        (file.file_name(queue) == text).then_some((queue, file))
    }
}

/// A place in a Go queue's data files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub file: u64,
    pub offset: u64,
}

impl Position {
    pub fn start_of(file: u64) -> Self {
        Self { file, offset: 0 }
    }

    fn parse(text: &str) -> Option<Self> {
        let (file, offset) = text.split_once(',')?;
        Some(Self { file: number(file)?, offset: number(offset)? })
    }
}

/// The default is what go-diskqueue assumes where there is none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Metadata {
    pub depth: u64,
    pub read: Position,
    pub write: Position,
}

impl Metadata {
    /// More than five numbers can take.
    pub const MAX_BYTES: u64 = 256;

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.split_ascii_whitespace();
        // After a salvage go-diskqueue counts its depth down past zero.
        let depth = lines.next()?.parse::<i64>().ok()?.try_into().unwrap_or(0);
        let (read, write) = (Position::parse(lines.next()?)?, Position::parse(lines.next()?)?);
        Some(Self { depth, read, write })
    }

    pub fn encode(&self) -> String {
        let Self { depth, read, write } = self;
        format!("{depth}\n{},{}\n{},{}\n", read.file, read.offset, write.file, write.offset)
    }
}

/// Go's numbers are signed, so the sum of two never overflows ours.
fn number(digits: &str) -> Option<u64> {
    digits.parse::<i64>().ok()?.try_into().ok()
}
