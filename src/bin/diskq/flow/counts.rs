//! How far the lines of the input have come. The main thread can read this while others block.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::failure::Failure;

#[derive(Default)]
pub struct LineCounts {
    /// Lines of which a byte or more has been read.
    pub(super) begun: AtomicU64,
    /// Lines whose put has returned, is on its way to another process, or has failed in a way that may
    /// have queued them.
    pub(super) tried: AtomicU64,
    /// Lines whose put has succeeded.
    pub(super) written: AtomicU64,
    /// Lines that have the durability that was asked for.
    pub confirmed: Arc<AtomicU64>,
    /// Lines that an fsync is known to cover.
    pub(super) synced: AtomicU64,
}

impl LineCounts {
    pub fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    pub(super) fn has_unwritten_lines(&self) -> bool {
        self.begun.load(SeqCst) > self.written()
    }

    /// The error for stopping with lines that were read but not queued.
    pub(super) fn loss(&self) -> Failure {
        let lines = match (self.written() + 1, self.begun.load(SeqCst)) {
            (first, last) if first >= last => format!("line {first}"),
            (first, last) => format!("lines {first} to {last}"),
        };
        // Another process may still carry out a put that it has been sent.
        let is_unknown = self.tried.load(SeqCst) > self.written();
        let state = if is_unknown { "not known to be queued" } else { "not queued" };
        Failure::new(format!("stopped with {lines} read but {state}"))
            .note("the queue was full, or the line had no end yet")
    }

    /// Tells the user where to resume the input after a failure. `is_all_synced` says that the queue
    /// is known to have synced every line that is written.
    pub(super) fn resume_hint(&self, is_all_synced: bool) -> String {
        let certain = if is_all_synced { self.written() } else { self.synced.load(SeqCst) };
        let known = match certain {
            0 => "no line is known to be queued".to_owned(),
            _ => format!("the input is queued up to and including line {certain}"),
        };
        match self.tried.load(SeqCst) {
            0 => "no line is queued".to_owned(),
            tried if tried == certain => known,
            tried => format!(
                "{known}; the next ones up to line {tried} may or may not be, and `diskq dump` \
                 shows what is there"
            ),
        }
    }
}
