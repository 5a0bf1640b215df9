//! Decides which parts of which files hold a Go queue's backlog. The metadata is believed only as
//! far as the files bear it out, and in doubt a message comes twice rather than never.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::format::{GoFile, Metadata, Position};
use super::records::Records;
use super::report::{PassedOver, Reason};
use crate::error::Result;
use crate::storage::{Access, Directory};

pub(super) struct Plan {
    pub metadata: Metadata,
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
            let open = || directory.open(file, Access::Read);
            match file {
                GoFile::Metadata => {
                    stored = Metadata::decode(&open()?.read(0..Metadata::MAX_BYTES)?)
                }
                GoFile::Data(number) => drop(lengths.insert(number, open()?.len()?)),
                _ => {}
            }
        }
        let read = match stored {
            Some(stored) if is_borne_out(directory, stored, &lengths)? => Some(stored.read),
            _ => None,
        };
        let metadata = stored.unwrap_or_default();
        Ok(Self {
            metadata,
            read_position_ignored: read.is_none(),
            steps: steps(directory, &lengths, read.unwrap_or_default(), metadata.write),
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
    if lengths.contains_key(&metadata.read.file) {
        return Records::open(directory, metadata.read, metadata)?.is_at_boundary();
    }
    // Files are removed in order, each before the metadata says that it has been read.
    Ok(lengths.range(..metadata.read.file).next().is_none())
}

fn steps(directory: &Directory, lengths: &Lengths, read: Position, write: Position) -> Vec<Step> {
    let report = |number, span: Range<u64>, reason| {
        let (path, bytes) = (directory.path_of(GoFile::Data(number)), span.end - span.start);
        Step::Report(PassedOver { path, offset: span.start, bytes, reason })
    };
    let mut steps = Vec::new();
    let mut next_file = None;
    for (&file, &len) in lengths {
        if file < read.file {
            steps.push(report(file, 0..len, Reason::AlreadyRead));
            continue;
        }
        if let Some(gap) = next_file.filter(|&next| next < file) {
            steps.push(report(gap, 0..0, Reason::Missing));
        }
        let start = read.max(Position::start_of(file));
        steps.push(Step::Read { start, bytes: len.saturating_sub(start.offset) });
        if file == write.file && len < write.offset {
            steps.push(report(file, len..write.offset, Reason::Missing));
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
