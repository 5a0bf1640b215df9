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
}

/// How a delivery is given back.
#[derive(Clone, Copy, Debug)]
pub(in crate::sim) enum Return {
    Nack,
    Drop,
    RetryAfter(Duration),
    /// At the time that the wall clock will show after so long.
    RetryAt(Duration),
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
    /// One if it is dead, whatever its failures are.
    deaths: Count,
    wait: Wait,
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

/// What is known of the wait for a retry. The times are uptimes, which go on across a restart.
#[derive(Clone, Debug, Default)]
struct Wait {
    /// The earliest and the latest time at which it ends.
    end: Range<Duration>,
    is_synced: bool,
    /// The latest end, and the longest length, of a wait that a checkpoint may hold.
    stored_end: Duration,
    stored_length: Duration,
}

impl Tries {
    pub fn hand_out(&mut self, attempts: u32, failures: u32, moment: &Moment) {
        let possible = self.failures.least..=self.failures.most + self.crashes;
        assert!(possible.contains(&failures), "{failures} failures of {self:?}");
        assert!(!self.is_waiting(moment), "a message is handed out while it waits: {self:?}");
        assert!(!self.is_dead(moment), "a dead message is handed out: {self:?}");
        let Count { synced, least, most } = self.attempts;
        assert!((least + 1..=most + 1).contains(&attempts), "{attempts} attempts of {self:?}");
        self.attempts = Count { synced, least: attempts, most: most.max(attempts) };
        (self.is_held, self.may_be_pending, self.was_out_in_this_life) = (true, true, true);
        self.end_wait();
    }

    /// A redrive that stops gives the rest of its batch back unseen.
    pub fn may_have_been_released(&mut self) {
        self.attempts.most += 1;
        (self.may_be_pending, self.was_out_in_this_life) = (true, true);
    }

    pub fn give_back(&mut self, why: Return, moment: &Moment) {
        self.is_held = false;
        if matches!(why, Return::BackOff(_) | Return::Release) {
            return;
        }
        self.failures.least += 1;
        self.failures.most += 1;
        let after_drop = |failures: u32| Duration::from_secs((1 << (failures - 1).min(6)).min(60));
        let length = match (why, moment.max_failures) {
            (Return::RetryAfter(delay) | Return::RetryAt(delay), _) => delay..delay,
            (Return::Drop, Some(_)) => {
                after_drop(self.failures.least)..after_drop(self.failures.most + self.crashes)
            }
            _ => Range::default(),
        };
        let end = moment.uptime + length.start..moment.uptime + length.end;
        let stored_end = self.wait.stored_end.max(end.end);
        let stored_length = self.wait.stored_length.max(length.end);
        self.wait = Wait { end, is_synced: false, stored_end, stored_length };
        if let (Return::Reject, Some(_)) = (why, moment.max_failures) {
            (self.deaths.least, self.deaths.most) = (1, 1);
        }
        self.pass_time(moment);
    }

    /// A message that has failed often enough is dead, and then waits for no retry.
    pub fn pass_time(&mut self, moment: &Moment) {
        if self.is_dead(moment) {
            self.deaths.least = 1;
        }
        if self.may_be_dead(moment) {
            (self.deaths.most, self.wait.end.start) = (1, Duration::ZERO);
        }
    }

    /// The consumer has made a get without a dead-letter queue.
    pub fn revive(&mut self) {
        self.deaths = Count { most: self.deaths.most, ..Count::default() };
    }

    pub fn end_wait(&mut self) {
        self.wait.end = Range::default();
    }

    /// The wall clock has jumped forward by so much. If it has never gone back, the wait follows it.
    pub fn jump(&mut self, by: Duration, has_gone_back: bool) {
        let Wait { end, stored_end, .. } = &mut self.wait;
        end.start = end.start.saturating_sub(by);
        if !has_gone_back {
            (end.end, *stored_end) = (end.end.saturating_sub(by), stored_end.saturating_sub(by));
        }
    }

    /// The queue opens under a clock that may be earlier than its checkpoint's. A wait then goes on
    /// from that checkpoint, and so is never longer than it was at first.
    pub fn resume_wait(&mut self, uptime: Duration) {
        if !self.wait.stored_length.is_zero() {
            self.wait.end.end = self.wait.end.end.max(uptime + self.wait.stored_length);
            self.wait.stored_end = self.wait.end.end;
        }
    }

    /// After a seek. One that a crash has made unread again stays under suspicion, and so may one that
    /// the note of this life still names.
    pub fn restarted(&self) -> Self {
        let crashes = if self.is_read() { 0 } else { self.crashes };
        Self { crashes, was_out_in_this_life: self.was_out_in_this_life, ..Self::default() }
    }

    /// Its counts and its waits may have been forgotten.
    pub fn may_restart(&mut self) {
        for count in [&mut self.attempts, &mut self.failures, &mut self.deaths] {
            *count = Count { most: count.most, ..Count::default() };
        }
        self.wait.end.start = Duration::ZERO;
    }

    pub fn sync(&mut self) {
        for count in [&mut self.attempts, &mut self.failures, &mut self.deaths] {
            count.synced = count.least;
        }
        (self.wait.is_synced, self.wait.stored_end) = (true, self.wait.end.end);
        if self.wait.end.end.is_zero() {
            self.wait.stored_length = Duration::ZERO;
        }
    }

    /// The queue was closed, so the end of this life counts against no message.
    pub fn acquit(&mut self) {
        self.was_out_in_this_life = false;
    }

    pub fn crash(&mut self) {
        self.is_held = false;
        for count in [&mut self.attempts, &mut self.failures, &mut self.deaths] {
            count.least = count.synced;
        }
        let start = if self.wait.is_synced { self.wait.end.start } else { Duration::ZERO };
        self.wait.end = start..self.wait.stored_end;
        self.crashes += u32::from(std::mem::take(&mut self.was_out_in_this_life));
    }

    /// Whether it is certain to have been handed out to this consumer.
    pub fn is_read(&self) -> bool {
        self.attempts.least > 0
    }

    pub fn is_retrying(&self, moment: &Moment) -> bool {
        self.wait.end.start > moment.uptime
    }

    pub fn may_be_retrying(&self, moment: &Moment) -> bool {
        self.wait.end.end > moment.uptime
    }

    /// The latest uptime at which its wait ends.
    pub fn latest_end(&self) -> Duration {
        self.wait.end.end
    }

    /// Whether it may count in `Stats::scheduled`.
    pub fn may_be_scheduled(&self, moment: &Moment) -> bool {
        self.may_be_retrying(moment) || self.may_be_dead(moment) || self.deaths.most > 0
    }

    pub fn is_waiting(&self, moment: &Moment) -> bool {
        self.is_held || self.is_retrying(moment)
    }

    pub fn may_wait(&self, moment: &Moment) -> bool {
        self.is_held || self.may_be_retrying(moment) || self.may_be_dead(moment)
    }

    pub fn is_on_last_try(&self, moment: &Moment) -> bool {
        moment.max_failures.is_some_and(|max| self.failures.least + 1 >= max)
    }

    pub fn is_dead(&self, moment: &Moment) -> bool {
        let has_died = |max| self.failures.least >= max || self.deaths.least > 0;
        !self.is_held && moment.max_failures.is_some_and(has_died)
    }

    pub fn may_be_dead(&self, moment: &Moment) -> bool {
        let crashes = if self.crashes >= MIN_CRASHES { self.crashes } else { 0 };
        let may_have_died = |max| self.failures.most + crashes >= max || self.deaths.most > 0;
        !self.is_held && moment.max_failures.is_some_and(may_have_died)
    }
}
