//! When a segment whose compaction has failed may be tried again.
//!
//! Each attempt writes a copy. Without a delay, one bad block would cost a copy every second, and
//! would keep the segments behind it from their turn.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::format::position::SegmentNumber;

const MIN_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(600);
/// While a put lacks room. It still leaves the other segments a turn.
const MAX_URGENT_DELAY: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The cap has no room for the copy, beside so many bytes in use.
    Cap {
        used: u64,
    },
    Error,
}

/// A segment's last failure.
struct Failure {
    cause: Cause,
    uptime: Duration,
    delay: Duration,
    /// The cap would refuse the same copy again, so time alone brings no further attempt.
    is_in_vain: bool,
}

#[derive(Default)]
pub(super) struct Backoff(BTreeMap<SegmentNumber, Failure>);

impl Backoff {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A first failure causes no delay, and each further one doubles it.
    pub fn failed(&mut self, segment: SegmentNumber, cause: Cause, uptime: Duration) {
        let double = |last: &Failure| (2 * last.delay).clamp(MIN_DELAY, MAX_DELAY);
        let delay = self.0.get(&segment).map_or(Duration::ZERO, double);
        self.0.insert(segment, Failure { cause, uptime, delay, is_in_vain: cause != Cause::Error });
    }

    /// The segment's copy has become shorter.
    pub fn note_ack(&mut self, segment: SegmentNumber) {
        self.0.entry(segment).and_modify(|failure| failure.is_in_vain = false);
    }

    /// The queue's files now take so many bytes.
    pub fn note_use(&mut self, now: u64) {
        for failure in self.0.values_mut() {
            failure.is_in_vain &= matches!(failure.cause, Cause::Cap { used } if used <= now);
        }
    }

    pub fn cause(&self, segment: SegmentNumber) -> Option<Cause> {
        self.0.get(&segment).map(|failure| failure.cause)
    }

    pub fn forget(&mut self, segment: SegmentNumber) {
        self.0.remove(&segment);
    }

    pub fn segments(&self) -> impl Iterator<Item = SegmentNumber> {
        self.0.keys().copied()
    }

    /// The uptime before which a segment is not tried again.
    pub fn delayed_until(&self, segment: SegmentNumber, is_urgent: bool) -> Duration {
        match self.0.get(&segment) {
            None => Duration::ZERO,
            Some(failure) if is_urgent => failure.uptime + failure.delay.min(MAX_URGENT_DELAY),
            Some(failure) if failure.is_in_vain => Duration::MAX,
            Some(failure) => failure.uptime + failure.delay,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_limit_unless_a_put_lacks_room() {
        let (mut backoff, segment) = (Backoff::default(), SegmentNumber::default());
        for expected in [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600] {
            backoff.failed(segment, Cause::Error, Duration::from_secs(5));
            let delay = |segment, is_urgent| {
                backoff.delayed_until(segment, is_urgent).as_secs().saturating_sub(5)
            };
            assert_eq!((delay(segment, false), delay(segment, true)), (expected, expected.min(4)));
            assert_eq!(delay(segment.next(), false), 0);
        }
    }

    #[test]
    fn a_copy_that_the_cap_refused_waits_for_an_ack_or_for_room() {
        let segment = SegmentNumber::default();
        let changes: [fn(&mut Backoff, SegmentNumber); 3] =
            [Backoff::note_ack, |backoff, _| backoff.note_use(99), Backoff::forget];
        for change in changes {
            let mut backoff = Backoff::default();
            assert!(backoff.is_empty());
            backoff.failed(segment, Cause::Cap { used: 100 }, Duration::ZERO);
            backoff.note_use(100);
            assert!(!backoff.is_empty() && backoff.segments().eq([segment]));
            assert_eq!(backoff.delayed_until(segment, false), Duration::MAX);
            change(&mut backoff, segment);
            assert_eq!(backoff.delayed_until(segment, false), Duration::ZERO);
        }
    }
}
