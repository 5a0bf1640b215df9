//! go-diskqueue's metadata and records.
//!
//! A data file is records back to back: a big-endian signed length, then that many bytes. It has no
//! header and no checksum.

pub(super) use crate::format::go_names::GoFile;
use crate::format::go_names::number;

pub(super) const LENGTH_BYTES: u64 = 4;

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

/// The default is what go-diskqueue assumes when there is no metadata file.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Metadata {
    pub depth: u64,
    pub read: Position,
    pub write: Position,
}

impl Metadata {
    /// The five numbers of a valid file always fit in this many bytes.
    pub const MAX_BYTES: u64 = 256;

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.split_ascii_whitespace();
        // After a salvage, go-diskqueue's depth can be negative.
        let depth = lines.next()?.parse::<i64>().ok()?.try_into().unwrap_or(0);
        let (read, write) = (Position::parse(lines.next()?)?, Position::parse(lines.next()?)?);
        Some(Self { depth, read, write })
    }

    pub fn encode(&self) -> String {
        let Self { depth, read, write } = self;
        format!("{depth}\n{},{}\n{},{}\n", read.file, read.offset, write.file, write.offset)
    }
}
