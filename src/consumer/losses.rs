//! Counts the messages that leave other than by an ack, and paces the log lines about them.

use std::fmt;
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

impl fmt::Display for Removals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.dropped, "dropped to stay within max_disk_bytes"),
            (self.expired, "expired, being older than max_age"),
        ];
        let mut separator = "";
        for (count, why) in counts.into_iter().filter(|&(count, _)| count > 0) {
            write!(f, "{separator}{count} unacked messages {why}")?;
            separator = "; ";
        }
        Ok(())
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
