//! How old a message is and when a wait ends, although the wall clock may be wrong.
//!
//! A stored time is trusted if it is after 2020 and not in the future. Any other message ages on
//! the monotonic clock, from when the open queue first saw it. So a boot in 1970 expires nothing,
//! neither then nor when the clock is corrected.
//!
//! Waits run on a clock that follows the wall clock forward, but never back.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Directory;
use crate::format::position::{Timestamp, whole_millis};

/// The two clocks cannot be read at the same instant, so a smaller difference is no step back.
const TOLERANCE_MICROS: i64 = 50_000;

/// A time on the clock of the waits, in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due(i64);

impl Due {
    pub fn after(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(micros(delay)))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// Rounded up, and never zero.
    pub fn stored(self) -> Timestamp {
        Timestamp::from_millis(self.0.max(1).unsigned_abs().div_ceil(1000))
    }
}

impl From<Timestamp> for Due {
    fn from(time: Timestamp) -> Self {
        Self(time.millis().cast_signed() * 1000)
    }
}

impl From<Due> for Timestamp {
    fn from(Due(micros): Due) -> Self {
        Self::from_millis(micros.max(0).unsigned_abs() / 1000)
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

fn micros_since_1970(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, micros)
}

/// The clocks of one open queue.
pub(crate) struct Clock {
    directory: Directory,
    /// An uptime.
    opened_at: Duration,
    /// What the clock of the waits would have shown at uptime zero. It only rises.
    origin: AtomicI64,
}

impl Clock {
    /// The clock of the waits starts no earlier than `stored`, the time of the last checkpoint.
    pub fn new(directory: &Directory, stored: Timestamp) -> Self {
        let opened_at = directory.runtime().uptime();
        let origin = AtomicI64::new(Due::from(stored).0 - micros(opened_at));
        Self { directory: directory.clone(), opened_at, origin }
    }

    pub fn uptime(&self) -> Duration {
        self.directory.runtime().uptime()
    }

    pub fn now(&self) -> Now {
        Now { wall: self.directory.now(), uptime: self.uptime(), opened_at: self.opened_at }
    }

    /// The time on the clock of the waits.
    pub fn due_now(&self) -> Due {
        self.read_both().1
    }

    /// When a wait until `time` on the wall clock ends.
    pub fn due_at(&self, time: SystemTime) -> Due {
        let (wall, Due(now)) = self.read_both();
        let lead = if now - wall > TOLERANCE_MICROS { now - wall } else { 0 };
        let time = time.checked_add(Duration::from_nanos(999)).unwrap_or(time);
        Due(micros_since_1970(time).saturating_add(lead))
    }

    fn read_both(&self) -> (i64, Due) {
        // In this order, a delay between the two readings cannot raise the origin.
        let wall = micros_since_1970(self.directory.wall_clock());
        let uptime = micros(self.uptime());
        // Each get comes here while a retry waits, and the origin seldom rises.
        let mut origin = self.origin.load(Relaxed);
        if wall - uptime > origin {
            origin = self.origin.fetch_max(wall - uptime, Relaxed).max(wall - uptime);
        }
        (wall, Due(origin + uptime))
    }
}

/// The start of 2020. An earlier time comes from a clock that was not yet set.
const EARLIEST_TRUSTED: Timestamp = Timestamp::from_millis(1_577_836_800_000);

/// Both clocks at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub wall: Timestamp,
    pub uptime: Duration,
    /// The uptime at which the queue was opened.
    pub opened_at: Duration,
}

impl Now {
    /// What the wall clock would have shown at uptime zero, in milliseconds. It changes when that
    /// clock is set, and a new segment then starts. So within a segment, it turns the time of a
    /// message into the uptime of its put.
    pub fn clock_origin(&self) -> i64 {
        self.wall.millis().cast_signed() - whole_millis(self.uptime).cast_signed()
    }

    /// `clock_origin` is that of the message's segment, if this open queue has written to it.
    fn age_of(&self, time: Timestamp, clock_origin: impl FnOnce() -> Option<i64>) -> Duration {
        if (EARLIEST_TRUSTED..=self.wall).contains(&time) {
            return self.wall.since(time);
        }
        let put_at = clock_origin().map_or(0, |origin| time.millis().cast_signed() - origin + 1);
        let put_at = Duration::from_millis(put_at.try_into().unwrap_or(0));
        self.uptime.saturating_sub(put_at.max(self.opened_at))
    }

    /// How long until a message is older than `limit`; zero if it is.
    pub fn time_to_age(
        &self,
        limit: Duration,
        time: Timestamp,
        clock_origin: impl FnOnce() -> Option<i64>,
    ) -> Duration {
        match limit.checked_sub(self.age_of(time, clock_origin)) {
            Some(rest) => rest.saturating_add(Duration::from_millis(1)),
            None => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TODAY: u64 = 1_800_000_000_000;

    fn at(wall: u64, uptime: u64) -> Now {
        let [uptime, opened_at] = [uptime, 1000].map(Duration::from_millis);
        Now { wall: Timestamp::from_millis(wall), uptime, opened_at }
    }

    fn age(now: Now, time: u64, origin: Option<i64>) -> u128 {
        now.age_of(Timestamp::from_millis(time), || origin).as_millis()
    }

    #[test]
    fn a_trusted_time_follows_the_wall_clock() {
        assert_eq!(age(at(TODAY, 2000), TODAY - 500_000, None), 500_000);
    }

    #[test]
    fn a_stored_time_in_1970_or_in_the_future_ages_from_the_open() {
        assert_eq!(age(at(TODAY, 3000), 77, None), 2000);
        assert_eq!(age(at(77, 3000), TODAY, None), 2000);
    }

    #[test]
    fn a_put_under_a_wrong_clock_ages_from_that_put() {
        for wrong in [9000, TODAY + 86_400_000] {
            let origin = at(wrong, 5000).clock_origin();
            assert_eq!(age(at(TODAY, 8001), wrong, Some(origin)), 3000);
        }
    }
}
