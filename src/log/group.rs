//! When the leader of a group commit starts its fsync.
//!
//! The putters that an fsync releases usually come straight back. If the first of them began the
//! next fsync at once, the others would all miss it. So the leader waits for as many as took part
//! in the last round, but never for long. A lone putter does not wait at all.

use std::time::Duration;

const MAX_WAIT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Group {
    /// Puts that wait for an fsync which has not begun.
    waiting: u64,
    /// Puts that the fsync in progress will release.
    covered: u64,
    expected: u64,
    timeout: Duration,
}

impl Group {
    /// `true` if this put completes the group.
    pub fn join(&mut self) -> bool {
        self.waiting += 1;
        self.waiting == self.expected
    }

    /// How long the leader may wait for the rest of the group. `None` if it is complete.
    pub fn timeout(&self) -> Option<Duration> {
        (self.waiting < self.expected).then_some(self.timeout)
    }

    pub fn begin_sync(&mut self) {
        self.covered = std::mem::take(&mut self.waiting);
    }

    /// Waiting for longer than an fsync takes would cost more than missing one.
    pub fn end_sync(&mut self, took: Duration) {
        (self.expected, self.timeout) = (self.covered + self.waiting, took.min(MAX_WAIT));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leader_waits_for_as_many_puts_as_the_last_round_had() {
        let mut group = Group::default();
        (0..2).for_each(|_| _ = group.join());
        assert_eq!(group.timeout(), None);
        group.begin_sync();
        group.join();
        group.end_sync(Duration::from_secs(1));
        assert_eq!((group.join(), group.timeout()), (false, Some(MAX_WAIT)));
        assert_eq!((group.join(), group.timeout()), (true, None));
    }
}
