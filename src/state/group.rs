//! When a shared sync starts.
//!
//! The putters that a sync releases usually come straight back. If the first of them began the
//! next sync at once, the others would all miss it. So it waits for as many as took part in the
//! last round, but never for long. A lone putter does not wait at all.

use std::time::Duration;

const MAX_WAIT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Group {
    /// Puts that wait for a sync which has not begun.
    waiting: u64,
    /// Puts that the sync under way will release.
    covered: u64,
    expected: u64,
    patience: Duration,
}

impl Group {
    pub fn join(&mut self) {
        self.waiting += 1;
    }

    pub fn is_complete(&self) -> bool {
        self.waiting >= self.expected
    }

    /// How long the next sync may wait for the rest of its group.
    pub fn patience(&self) -> Option<Duration> {
        (!self.is_complete()).then_some(self.patience)
    }

    pub fn begin_sync(&mut self) {
        self.covered = std::mem::take(&mut self.waiting);
    }

    /// Waiting for longer than a sync takes would cost more than missing one.
    pub fn end_sync(&mut self, took: Duration) {
        (self.expected, self.patience) = (self.covered + self.waiting, took.min(MAX_WAIT));
    }
}
