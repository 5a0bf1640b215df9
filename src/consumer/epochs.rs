//! Which deliveries a seek has made stale. An epoch is the time from one seek to the next.

use crate::format::position::Id;

/// What a seek does with the unacked messages before its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Older {
    Keep,
    Discard,
}

#[derive(Default)]
pub(crate) struct Epochs {
    current: u64,
    /// The epoch that a seek began, and the first id that it started afresh. Both rise, because a
    /// seek that goes further back covers the earlier ones.
    seeks: Vec<(u64, Id)>,
}

impl Epochs {
    #[inline]
    pub fn current(&self) -> u64 {
        self.current
    }

    /// The messages from `first` on start afresh.
    pub(super) fn begin(&mut self, first: Id) {
        self.current += 1;
        self.seeks.retain(|&(_, earlier)| earlier < first);
        self.seeks.push((self.current, first));
    }

    /// Whether a delivery from `epoch` still stands for its message.
    #[inline]
    pub fn is_valid(&self, epoch: u64, id: Id) -> bool {
        let first_seek_since = || self.seeks.iter().find(|&&(began, _)| began > epoch);
        epoch == self.current || first_seek_since().is_some_and(|&(_, first)| id < first)
    }
}
