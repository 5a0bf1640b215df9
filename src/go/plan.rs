//! Decides which parts of which files hold a Go queue's backlog. The metadata is trusted only where
//! the files confirm it. In doubt, a message is imported again rather than lost.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::format::{GoFile, Metadata, Position};
use super::read_metadata;
use super::records::{Evidence, Records};
use super::report::{PassedOver, Reason};
use crate::error::Result;
use crate::sys::{Access, Directory};

pub(super) struct Plan {
    /// `None` if it is missing or cannot be parsed.
    pub metadata: Option<Metadata>,
    pub read_position_ignored: bool,
    pub steps: Vec<Step>,
}

pub(super) enum Step {
    /// Read a file from `start` to its end, which is this many `bytes` on.
    Read {
        start: Position,
        bytes: u64,
    },
    Report(PassedOver),
}

/// The length of each data file, by its number.
type Lengths = BTreeMap<u64, u64>;

impl Plan {
    pub fn make(directory: &Directory, files: &BTreeSet<GoFile>) -> Result<Self> {
        let (mut stored, mut lengths) = (None, Lengths::new());
        for &file in files {
            match file {
                GoFile::Metadata => stored = read_metadata(directory, file)?,
                GoFile::Data(number) => {
                    lengths.insert(number, directory.open(file, Access::Read)?.len()?);
                }
                _ => {}
            }
        }
        let read = match stored {
            Some(stored) if is_borne_out(directory, stored, &lengths)? => Some(stored.read),
            _ => None,
        };
        Ok(Self {
            metadata: stored,
            read_position_ignored: read.is_none(),
            steps: steps(directory, &lengths, read, stored.unwrap_or_default().write),
        })
    }

    pub fn evidence(&self, directory: &Directory, skips_zero_tails: bool) -> Result<Evidence> {
        let Metadata { depth, read, write } = self.metadata.unwrap_or_default();
        let last_file = self.starts().last().map_or(0, |start| start.file);
        let evidence = Evidence { write, spare_depth: None, last_file, skips_zero_tails };
        let open = |start| {
            Records::open(directory, start, Evidence { skips_zero_tails: true, ..evidence })
        };
        let recorded = || self.starts().take_while(|&start| start < write);

        // Counting takes a pass over the files, so it is done only where it decides something.
        let mut has_zero_tail = false;
        for start in recorded() {
            has_zero_tail |= open(start)?.ends_with_zeros()?;
        }
        if skips_zero_tails || !has_zero_tail {
            return Ok(evidence);
        }
        let mut others = 0;
        for start in recorded() {
            let mut records = open(start)?;
            while let Some(record) = records.next()? {
                others += u64::from((read..write).contains(&record.start));
            }
        }
        Ok(Evidence { spare_depth: depth.checked_sub(others), ..evidence })
    }

    fn starts(&self) -> impl Iterator<Item = Position> {
        self.steps.iter().filter_map(|step| match step {
            Step::Read { start, .. } => Some(*start),
            Step::Report(_) => None,
        })
    }

    pub fn bytes(&self) -> u64 {
        let bytes = self.steps.iter().map(|step| match step {
            Step::Read { bytes, .. } => *bytes,
            Step::Report(_) => 0,
        });
        bytes.fold(0, u64::saturating_add)
    }
}

/// Whether the files agree with the read position.
fn is_borne_out(directory: &Directory, metadata: Metadata, lengths: &Lengths) -> Result<bool> {
    // go-diskqueue removes files in order, each before the metadata records that it has been read.
    match lengths.keys().next() {
        Some(&first) if first == metadata.read.file => {
            Records::open(directory, metadata.read, Evidence::default())?.is_at_boundary()
        }
        first => Ok(first.is_none_or(|&first| first > metadata.read.file)),
    }
}

/// `read` is `None` if the read position is not trusted. Otherwise no file comes before it.
fn steps(
    directory: &Directory,
    lengths: &Lengths,
    read: Option<Position>,
    write: Position,
) -> Vec<Step> {
    let report = |number, span: Range<u64>, reason| {
        let (path, bytes) = (directory.path_of(GoFile::Data(number)), span.end - span.start);
        Step::Report(PassedOver { path, offset: span.start, bytes, reason })
    };
    let mut steps = Vec::new();
    // Only the file at the read position may have been removed because it was fully read.
    let mut next_file = read.filter(|_| !lengths.is_empty()).map(|read| read.file + 1);
    let read = read.unwrap_or_default();
    let newest = lengths.keys().fold(write.file, |newest, &file| newest.max(file));
    for (&file, &len) in lengths {
        if let Some(gap) = next_file.filter(|&next| next < file) {
            steps.push(report(gap, 0..0, Reason::Missing));
        }
        let start = read.max(Position::start_of(file));
        steps.push(Step::Read { start, bytes: len.saturating_sub(start.offset) });
        if file == write.file && len < write.offset {
            steps.push(report(file, len..write.offset, Reason::Missing));
        } else if len == 0 && file < newest {
            steps.push(report(file, 0..0, Reason::Missing));
        }
        next_file = Some(file + 1);
    }
    // A file is created by its first message, so a write position at its start needs none.
    let unseen = next_file.map_or(read, Position::start_of);
    if unseen < write {
        steps.push(report(unseen.file, 0..0, Reason::Missing));
    }
    steps
}
