//! How old a message is, when the wall clock may be wrong.
//!
//! A stored time is trusted if it is after 2020 and not in the future. Any other message ages on
//! the monotonic clock, from when the open queue first saw it. So a boot in 1970 expires nothing,
//! neither then nor when the clock is corrected.

use std::time::Duration;

use crate::format::position::{Timestamp, whole_millis};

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
    pub fn age_of(&self, time: Timestamp, clock_origin: impl FnOnce() -> Option<i64>) -> Duration {
        if (EARLIEST_TRUSTED..=self.wall).contains(&time) {
            return self.wall.since(time);
        }
        let put_at = clock_origin().map_or(0, |origin| time.millis().cast_signed() - origin + 1);
        let put_at = Duration::from_millis(put_at.try_into().unwrap_or(0));
        self.uptime.saturating_sub(put_at.max(self.opened_at))
    }
}

/// How long until something of this age is older than `limit`; zero if it is.
pub(crate) fn time_to_exceed(age: Duration, limit: Duration) -> Duration {
    if age > limit {
        Duration::ZERO
    } else {
        (limit - age).saturating_add(Duration::from_millis(1))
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
