//! The end of the queue that takes writes: how far it is written, and how far synced.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::frame::Draft;
use crate::format::position::{Position, SegmentNumber, Timestamp};
use crate::format::segment::Summary;
use crate::storage::File;

/// The metadata's clean flag, which must be unset on the disk before anything is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CleanFlag {
    Set,
    /// The next checkpoint unsets it.
    Unsetting,
    Unset,
}

/// How far the tail had come at some moment.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub summary: Summary,
    /// Messages since open, with a frame that holds none counted as one.
    puts: u64,
}

pub(crate) struct Tail {
    /// The active segment. `None` until a put creates it.
    file: Option<Arc<File>>,
    written: Progress,
    synced: Progress,
    syncs: u64,
    /// The `SyncFailed` that has ended all writing.
    failure: Option<Error>,
    pub clean_flag: CleanFlag,
    /// Whether laying zeros ahead has failed in this segment.
    pub has_failed_zeros: bool,
    /// Whether an attempt to create this segment has left a file.
    pub has_unfinished_file: bool,
}

impl Tail {
    pub fn new(summary: Summary, file: Option<File>) -> Self {
        let progress = Progress { summary, puts: 0 };
        Self {
            file: file.map(Arc::new),
            written: progress,
            synced: progress,
            syncs: 0,
            failure: None,
            clean_flag: CleanFlag::Set,
            has_failed_zeros: false,
            has_unfinished_file: false,
        }
    }

    pub fn segment(&self) -> SegmentNumber {
        self.written.summary.segment
    }

    pub fn file(&self) -> Option<Arc<File>> {
        self.file.clone()
    }

    pub fn written(&self) -> Summary {
        self.written.summary
    }

    pub fn synced(&self) -> Summary {
        self.synced.summary
    }

    pub fn syncs(&self) -> u64 {
        self.syncs
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.written().end.offset - self.synced().end.offset
    }

    pub fn unsynced_puts(&self) -> u64 {
        self.written.puts - self.synced.puts
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.duplicate()))
    }

    /// Whether everything before `position` is synced; an error if it never will be.
    pub fn is_synced(&self, position: Position) -> Result<bool> {
        if self.synced().end_position() >= position {
            Ok(true)
        } else {
            self.check().map(|()| false)
        }
    }

    /// Stops all writing for good, because what the active segment holds is no longer known.
    pub fn fail(&mut self, error: Error) {
        if let (None, Error::Io { operation, path, source }) = (&self.failure, error) {
            self.failure = Some(Error::SyncFailed { operation, path, source });
        }
    }

    /// Takes writes in `file`, which holds its header alone.
    pub(super) fn start(&mut self, file: File) {
        self.move_to(Summary::empty(self.segment()), Some(Arc::new(file)));
    }

    /// Ends the active segment, which must be synced. It is never written again.
    pub fn seal(&mut self) {
        self.move_to(Summary::uncreated(self.segment().next()), None);
    }

    fn move_to(&mut self, summary: Summary, file: Option<Arc<File>>) {
        (self.written.summary, self.synced.summary) = (summary, summary);
        (self.file, self.has_failed_zeros, self.has_unfinished_file) = (file, false, false);
    }

    pub fn close_file(&mut self) {
        self.file = None;
    }

    pub(super) fn append(&mut self, draft: &Draft, time: Timestamp) {
        let start = self.written().end;
        self.written.summary.extend(start, draft.end(start), time);
        self.written.puts += u64::from(draft.count().max(1));
    }

    pub(super) fn begin_sync(&self) -> Progress {
        self.written
    }

    pub(super) fn end_sync(&mut self, covered: Progress) {
        self.syncs += 1;
        self.synced = covered;
    }
}
