//! Counts the messages that leave other than by an ack, and paces the log lines about them.

use std::time::Duration;

/// A queue that drops all the time says so this often.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Losses {
    pub dropped: u64,
    pub expired: u64,
    pub damaged: u64,
    pub cleared: u64,
}

/// Why unacked messages are discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Cleared,
    Expired,
    Dropped,
}

impl Losses {
    #[inline]
    pub fn total(&self) -> u64 {
        self.dropped + self.expired + self.damaged + self.cleared
    }

    pub fn count(&mut self, reason: Reason, messages: u64) {
        *match reason {
            Reason::Cleared => &mut self.cleared,
            Reason::Expired => &mut self.expired,
            Reason::Dropped => &mut self.dropped,
        } += messages;
    }
}

/// What retention has removed since the last log line. Corruption and `clear` have lines of their own.
pub(crate) struct Removals {
    dropped: u64,
    expired: u64,
}

impl Removals {
    /// `limits` names the options that messages are dropped for.
    pub fn describe(&self, limits: &str) -> String {
        let Self { dropped, expired } = *self;
        let lines = [
            (dropped > 0)
                .then(|| format!("{dropped} unacked messages dropped to stay within {limits}")),
            (expired > 0)
                .then(|| format!("{expired} unacked messages expired, being older than max_age")),
        ];
        Vec::from_iter(lines.into_iter().flatten()).join("; ")
    }
}

#[derive(Default)]
pub(super) struct LossLog {
    logged: Losses,
    /// The uptime before which only a last line is due.
    quiet_until: Duration,
}

impl LossLog {
    #[inline]
    pub fn is_behind(&self, losses: Losses) -> bool {
        (losses.dropped, losses.expired) != (self.logged.dropped, self.logged.expired)
    }

    /// What to log now, if anything. `is_last` means that there may be no later chance.
    #[inline]
    pub fn take(
        &mut self,
        losses: Losses,
        is_last: bool,
        now: impl FnOnce() -> Duration,
    ) -> Option<Removals> {
        if !self.is_behind(losses) {
            return None;
        }
        let dropped = losses.dropped - self.logged.dropped;
        let expired = losses.expired - self.logged.expired;
        let now = now();
        (is_last || now >= self.quiet_until).then(|| {
            *self = Self { logged: losses, quiet_until: now + LOG_EVERY };
            Removals { dropped, expired }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_loss_adds_to_the_total() {
        assert_eq!(Losses { dropped: 1, expired: 10, damaged: 100, cleared: 1000 }.total(), 1111);
    }

    #[test]
    fn new_losses_are_logged_at_most_every_ten_seconds_and_at_the_end() {
        let mut log = LossLog::default();
        let mut take = |dropped, expired, second, is_last| {
            let losses = Losses { dropped, expired, ..Losses::default() };
            log.take(losses, is_last, || Duration::from_secs(second))
        };
        let counts = |removals: Removals| (removals.dropped, removals.expired);
        let first = take(1, 0, 0, false).unwrap().describe("max_disk_bytes");
        assert_eq!(first, "1 unacked messages dropped to stay within max_disk_bytes");
        assert_eq!(take(2, 5, 9, false).map(counts), None);
        assert_eq!(take(3, 5, 10, false).map(counts), Some((2, 5)));
        assert_eq!(take(4, 8, 11, true).map(counts), Some((1, 3)));
        assert_eq!(take(4, 8, 99, true).map(counts), None);
    }
}
