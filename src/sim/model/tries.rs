//! How often one consumer has tried a message, and what the message waits for.

use std::ops::Range;
use std::time::{Duration, SystemTime};

/// A message that kills the process becomes a dead letter after no fewer crashes than this.
const MIN_CRASHES: u32 = 3;

/// What decides whether a consumer's messages wait.
#[derive(Clone, Copy, Debug)]
pub(in crate::sim) struct Moment {
    pub uptime: Duration,
    pub wall_clock: SystemTime,
    /// Set if the consumer has dead letters.
    pub max_failures: Option<u32>,
    /// `max_in_flight` may keep scheduled messages back after their time.
    pub is_crowded: bool,
}

/// How a delivery is given back.
#[derive(Clone, Copy, Debug)]
pub(in crate::sim) enum Return {
    RetryAfter(Duration),
    RetryAt(SystemTime),
    BackOff(Duration),
    Release,
    Reject,
}

#[derive(Clone, Debug, Default)]
pub(in crate::sim) struct Tries {
    pub is_held: bool,
    /// It may have been handed out, to this consumer or to one that it inherits from.
    pub may_be_pending: bool,
    attempts: Count,
    failures: Count,
    /// The earliest and the latest uptime at which its `retry_after` ends.
    retry: Range<Duration>,
    schedule: Schedule,
    /// The crashes that ended a life in which it was handed out.
    crashes: u32,
    was_out_in_this_life: bool,
}

/// A number that a crash may set back to what the last checkpoint holds.
#[derive(Clone, Copy, Debug, Default)]
struct Count {
    synced: u32,
    least: u32,
    most: u32,
}

/// What is known of the time of a `retry_at`.
#[derive(Clone, Copy, Debug, Default)]
struct Schedule {
    /// It waits for this time, which the wall clock has not yet shown.
    certain: Option<SystemTime>,
    is_synced: bool,
    /// The latest time that it may wait for, now and after a crash.
    latest: Option<SystemTime>,
    latest_stored: Option<SystemTime>,
}

impl Tries {
    pub fn hand_out(&mut self, attempts: u32, moment: &Moment) {
        assert!(!self.is_waiting(moment), "a message is handed out while it waits: {self:?}");
        let Count { synced, least, most } = self.attempts;
        assert!((least + 1..=most + 1).contains(&attempts), "{attempts} attempts of {self:?}");
        self.attempts = Count { synced, least: attempts, most: most.max(attempts) };
        (self.is_held, self.may_be_pending, self.was_out_in_this_life) = (true, true, true);
        (self.retry, self.schedule.latest) = Default::default();
    }

    pub fn give_back(&mut self, why: Return, moment: &Moment) {
        self.is_held = false;
        let mut at_least = 0;
        match why {
            Return::BackOff(_) | Return::Release => return,
            Return::RetryAfter(delay) => self.retry = moment.uptime + delay..moment.uptime + delay,
            Return::RetryAt(time) => {
                let latest_stored = self.schedule.latest_stored.max(Some(time));
                let (certain, latest) = (Some(time), Some(time));
                self.schedule = Schedule { certain, is_synced: false, latest, latest_stored };
            }
            Return::Reject => at_least = moment.max_failures.unwrap_or(0),
        }
        self.failures.least = at_least.max(self.failures.least + 1);
        self.failures.most = at_least.max(self.failures.most + 1);
        self.pass_time(moment);
    }

    /// A wait ends for good once the wall clock has shown its time, or the message is a dead letter.
    pub fn pass_time(&mut self, moment: &Moment) {
        self.schedule.certain.take_if(|time| *time <= moment.wall_clock);
        if self.may_be_dead(moment) {
            self.may_stop_waiting();
        }
    }

    /// Its counts and its waits may have been forgotten.
    pub fn may_restart(&mut self) {
        for count in [&mut self.attempts, &mut self.failures] {
            *count = Count { most: count.most, ..Count::default() };
        }
        self.may_stop_waiting();
    }

    fn may_stop_waiting(&mut self) {
        (self.retry.start, self.schedule.certain) = (Duration::ZERO, None);
    }

    pub fn sync(&mut self) {
        self.attempts.synced = self.attempts.least;
        self.schedule.latest_stored = self.schedule.latest;
    }

    /// A checkpoint of format 2 has succeeded. Format 1 holds neither failures nor due times.
    pub fn sync_retries(&mut self) {
        (self.failures.synced, self.schedule.is_synced) = (self.failures.least, true);
    }

    /// The queue was closed, so the end of this life counts against no message.
    pub fn acquit(&mut self) {
        self.was_out_in_this_life = false;
    }

    pub fn crash(&mut self) {
        (self.is_held, self.retry) = Default::default();
        self.attempts.least = self.attempts.synced;
        self.failures.least = self.failures.synced;
        self.schedule.latest = self.schedule.latest_stored;
        self.schedule.certain = self.schedule.certain.filter(|_| self.schedule.is_synced);
        self.crashes += u32::from(std::mem::take(&mut self.was_out_in_this_life));
    }

    /// Whether it is certain to count against `max_in_flight`, and not to be ready.
    pub fn is_busy(&self, moment: &Moment) -> bool {
        self.is_held || self.retry.start > moment.uptime
    }

    pub fn may_be_busy(&self, moment: &Moment) -> bool {
        self.is_held || self.retry.end > moment.uptime || self.may_be_dead(moment)
    }

    pub fn is_scheduled(&self) -> bool {
        self.schedule.certain.is_some()
    }

    /// The latest time that it may be scheduled for.
    pub fn may_be_scheduled_for(&self) -> Option<SystemTime> {
        self.schedule.latest
    }

    pub fn is_waiting(&self, moment: &Moment) -> bool {
        self.is_busy(moment) || self.is_scheduled()
    }

    pub fn may_wait(&self, moment: &Moment) -> bool {
        let may_be_early = |time| time > moment.wall_clock || moment.is_crowded;
        self.may_be_busy(moment) || self.schedule.latest.is_some_and(may_be_early)
    }

    pub fn is_on_last_try(&self, moment: &Moment) -> bool {
        moment.max_failures.is_some_and(|max| self.failures.least + 1 >= max)
    }

    pub fn is_dead(&self, moment: &Moment) -> bool {
        !self.is_held && moment.max_failures.is_some_and(|max| self.failures.least >= max)
    }

    pub fn may_be_dead(&self, moment: &Moment) -> bool {
        let crashes = if self.crashes >= MIN_CRASHES { self.crashes } else { 0 };
        !self.is_held && moment.max_failures.is_some_and(|max| self.failures.most + crashes >= max)
    }
}
